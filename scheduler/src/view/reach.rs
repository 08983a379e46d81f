//! What one caller may see.

use std::collections::HashMap;

use crate::{
    config::{RepoPattern, Role, canonical_name},
    rules::{reads::Subject, review::Review},
};

#[derive(Debug, Default)]
pub enum Reach {
    #[default]
    Everything,
    /// A token that is limited to these repositories.
    Repos(Vec<RepoPattern>),
    Person(Person),
}

/// Someone who has signed in with GitHub, and what GitHub last said that they may do.
#[derive(Debug, Default)]
pub struct Person {
    pub id: u64,
    pub login: String,
    pub is_operator: bool,
    /// The repositories that they can read, by GitHub's id, each with whether they can write to it.
    pub by_id: HashMap<u64, bool>,
    /// The same by canonical name, since the review of a plain branch knows no id.
    pub by_url: HashMap<String, bool>,
}

impl Person {
    /// None if they cannot read the repository.
    fn may_write(&self, subject: &Subject) -> Option<bool> {
        subject
            .pull
            .map_or_else(|| self.by_url.get(&canonical_name(&subject.repo)), |pull| self.by_id.get(&pull.repo))
            .copied()
    }
}

impl Reach {
    pub fn covers(&self, url: &str) -> bool {
        match self {
            Self::Everything => true,
            Self::Repos(patterns) => patterns.iter().any(|pattern| pattern.matches(url)),
            Self::Person(person) => person.by_url.contains_key(&canonical_name(url)),
        }
    }

    pub fn sees(&self, subject: &Subject) -> bool {
        if let Self::Person(person) = self { person.may_write(subject).is_some() } else { self.covers(&subject.repo) }
    }

    /// Transcripts and the text of failures can tell of the operator's systems.
    pub fn sees_details(&self, subject: &Subject) -> bool {
        if let Self::Person(person) = self { person.may_write(subject) == Some(true) } else { self.sees(subject) }
    }

    /// The spend, the pools and the workers tell of all repositories.
    pub fn sees_fleet(&self) -> bool {
        match self {
            Self::Everything => true,
            Self::Repos(_) => false,
            Self::Person(person) => person.is_operator,
        }
    }

    /// A person has the role that their comments would have. A token has its own, everywhere.
    pub fn role_on(&self, review: &Review) -> Option<Role> {
        let Self::Person(person) = self else { return None };
        let may_write = person.may_write(review.subject()) == Some(true);
        // Nothing tells who wrote a plain branch, so anyone who could have counts as its author.
        let has_opened_it = review.position().pull.as_ref().map_or(may_write, |pull| {
            pull.author_id == Some(person.id) || pull.author.eq_ignore_ascii_case(&person.login)
        });
        Some(Role::on_pull_request(has_opened_it, may_write))
    }
}
