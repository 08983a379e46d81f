//! Which review someone means. However a change is named, it continues the review that it has, so that no other name
//! is a way out of its findings and nothing is bought twice.

use std::sync::Arc;

use anyhow::bail;
use brake1_common::{
    ids::{Digest, ReviewId, Sha},
    text::join,
};

use super::{BranchPull, Planner, Wanted};
use crate::{
    config::{canonical_name, spellings},
    rules::{reads::Subject, review::Review},
    store::{Store, Table, Write},
    view::words::short_name,
};

/// A server has one store. A repository on this machine has one for each of its worktrees.
pub type Stores<'a> = &'a [Arc<dyn Store>];

/// What someone wants, by its lasting names and with its review if it has one.
pub struct Named<'a> {
    pub wanted: &'a Wanted,
    pub id: ReviewId,
    pub subject: Subject,
    pub existing: Option<Review>,
    /// The commit that was named, where that stands for a branch, which may move on from it.
    pub commit: Option<Sha>,
    /// The closed pull request that a branch with no review of its own had last.
    pub(crate) last_pull: Option<Subject>,
}

/// The reviews that a branch's name has had.
struct UnderName {
    /// The review that the name has now, unless another branch or a pull request has taken that over.
    own: Option<Review>,
    /// The branch has stood at that review's head, so the review is not left over from an earlier branch of its name.
    is_sure: bool,
    others: Vec<Review>,
}

impl Planner {
    pub async fn name<'a>(&self, wanted: &'a Wanted, stores: Stores<'_>) -> anyhow::Result<Named<'a>> {
        let (open, closed) = self.pulls_from(wanted).await?.into_iter().partition(|pull| pull.is_open);
        let pull = choose(open, wanted)?.map(|pull| Wanted { pull: Some(pull.name), ..Wanted::default() });
        let asked = pull.as_ref().unwrap_or(wanted);
        let subject = self.forges.of(asked.pull.is_some())?.subject(asked).await?;
        if subject.pull.is_some() {
            let id = subject.review_id();
            let existing = stored(stores, std::slice::from_ref(&id)).await?.pop();
            return Ok(Named { wanted, id, subject, existing, commit: None, last_pull: None });
        }
        let last_pull = Vec::into_iter(closed).max_by_key(|pull| pull.name.number).map(|pull| pull.subject);
        let UnderName { own, is_sure, others } = self.under_name(&subject, stores).await?;
        let commit = subject.branch.parse().ok();
        let other = if is_sure { None } else { self.under_other_names(wanted, &subject, stores).await? };
        let (subject, existing) = match other {
            Some((subject, other)) if own.is_none() || !is_commit(&other.subject().branch) => (subject, Some(other)),
            _ => (subject, own),
        };
        let after = |last: &Review| ReviewId::of(&subject.repo, &format!("{}^{}", subject.branch, last.id()));
        let new_id =
            || others.iter().max_by_key(|review| review.opened_at()).map_or_else(|| subject.review_id(), after);
        Ok(Named {
            wanted,
            id: existing.as_ref().map_or_else(new_id, |review| review.id().clone()),
            last_pull: last_pull.filter(|_| existing.is_none()),
            subject,
            existing,
            commit,
        })
    }

    /// The review that a branch has, whichever way its repository's URL was spelled.
    pub(super) async fn review_of_branch(
        &self,
        subject: &Subject,
        stores: Stores<'_>,
    ) -> anyhow::Result<Option<Review>> {
        Ok(self.under_name(subject, stores).await?.own)
    }

    /// Leads from a branch's name to its review, where that has another id than the name gives.
    pub(super) fn note_of_name(&self, subject: &Subject, id: &ReviewId) -> Option<Write> {
        (!self.first_ids(subject).contains(id)).then(|| Write::put(Table::Notes, &self.note_key(subject), id))
    }

    async fn pulls_from(&self, wanted: &Wanted) -> anyhow::Result<Vec<BranchPull>> {
        match (&self.forges.pulls, &wanted.pull, &wanted.head) {
            (Some(forge), None, Some(head)) if !is_commit(head) => forge.pulls_from(&wanted.repo, head).await,
            _ => Ok(Vec::new()),
        }
    }

    fn urls(&self, url: &str) -> Vec<String> {
        let hosted = self.forges.pulls.iter().flat_map(|forge| forge.urls(url));
        hosted.chain([url.to_owned()]).collect()
    }

    fn note_key(&self, Subject { repo, branch, .. }: &Subject) -> String {
        format!("branch-{}", Digest::of([&canonical_name(&self.urls(repo)[0]), plain_name(branch)]).short())
    }

    fn first_ids(&self, Subject { repo, branch, .. }: &Subject) -> Vec<ReviewId> {
        self.urls(repo).iter().flat_map(|url| spellings(url)).map(|url| ReviewId::of(&url, branch)).collect()
    }

    async fn under_name(&self, subject: &Subject, stores: Stores<'_>) -> anyhow::Result<UnderName> {
        let (key, ids) = (self.note_key(subject), self.first_ids(subject));
        let noted = futures_util::future::try_join_all(stores.iter().map(|store| store.record(Table::Notes, &key)));
        let (noted, mut reviews) = tokio::try_join!(noted, stored(stores, &ids))?;
        reviews.extend(stored(stores, &Vec::from_iter(noted.into_iter().flatten())).await?);
        let is_own = |review: &Review| {
            review.heir().is_none() && plain_name(&review.subject().branch) == plain_name(&subject.branch)
        };
        let (named, mut others): (Vec<_>, Vec<_>) = reviews.into_iter().partition(is_own);
        let mut candidates = Vec::new();
        for review in named {
            let (forge, head) = (self.forge(subject)?, &review.position().baseline.head);
            let is_sure = forge.has_been_at(subject, head).await?;
            if is_sure || forge.renamed_to(subject, head).await?.is_none() {
                candidates.push((is_sure, review));
            } else {
                others.push(review);
            }
        }
        let (is_sure, own) =
            candidates.into_iter().max_by_key(|(is_sure, review)| (*is_sure, review.precedence())).unzip();
        Ok(UnderName { own, is_sure: is_sure == Some(true), others })
    }

    /// A commit that is the tip of a branch with a review stands for that branch, so the subject may change too.
    async fn under_other_names(
        &self,
        wanted: &Wanted,
        subject: &Subject,
        stores: Stores<'_>,
    ) -> anyhow::Result<Option<(Subject, Review)>> {
        let forge = self.forge(subject)?;
        for branch in forge.other_names(subject).await? {
            let other = Subject { branch, ..subject.clone() };
            let UnderName { own, others, .. } = self.under_name(&other, stores).await?;
            if is_commit(&subject.branch) {
                // A look at one commit against another base must not narrow the branch's review.
                let (Some(review), base) = (own, wanted.base.as_deref()) else { continue };
                if base.is_none() || self.has_same_base(&review, forge.target(subject, base).await?).await? {
                    return Ok(Some((other, review)));
                }
                continue;
            }
            for review in own.into_iter().chain(others) {
                let (name, head) = (&review.subject().branch, &review.position().baseline.head);
                let has_come_here = *name == other.branch
                    && (is_commit(name) || forge.renamed_to(&other, head).await?.as_ref() == Some(&subject.branch));
                if has_come_here || *name == subject.branch {
                    return Ok(Some((subject.clone(), review)));
                }
            }
        }
        Ok(None)
    }

    async fn has_same_base(&self, review: &Review, target: String) -> anyhow::Result<bool> {
        let (own, forge) = (review.subject(), self.forge(review.subject())?);
        let [own, other] =
            [forge.locate(own, None).await?, forge.locate(&Subject { target, ..own.clone() }, None).await?];
        Ok(own.map(|own| own.baseline) == other.map(|other| other.baseline))
    }
}

pub(super) fn is_commit(name: &str) -> bool {
    name.parse::<Sha>().is_ok()
}

fn plain_name(branch: &str) -> &str {
    branch.strip_prefix("refs/heads/").unwrap_or(branch)
}

/// A branch with an open pull request means that pull request.
fn choose(mut open: Vec<BranchPull>, wanted: &Wanted) -> anyhow::Result<Option<BranchPull>> {
    let is_meant = |pull: &BranchPull| wanted.base.as_deref().is_none_or(|base| plain_name(base) == pull.target);
    if open.is_empty() || open.iter().filter(|pull| is_meant(pull)).count() == 1 {
        return Ok(open.drain(..).find(is_meant));
    }
    open.sort_by_key(|pull| pull.name.number);
    let branch = short_name(wanted.head.as_deref().unwrap_or_default());
    let pulls = join(open.iter().map(|pull| format!("{} into {}", pull.name, pull.target)), ", ");
    bail!("{branch} is reviewed as a pull request; name the one that you mean ({pulls})")
}

pub(super) async fn stored(stores: Stores<'_>, ids: &[ReviewId]) -> anyhow::Result<Vec<Review>> {
    let mut reviews = Vec::new();
    for store in stores {
        reviews.extend(store.reviews_among(ids).await?.into_iter().map(|stored| stored.review));
    }
    Ok(reviews)
}
