//! What the fake GitHub holds, and how each thing reads in its API.

use std::{collections::HashMap, time::Instant};

use jiff::Timestamp;
use serde_json::{Value, json};

pub const APP_ID: u64 = 7;
pub const REPO_ID: u64 = 1;
pub const INSTALLATION: u64 = 3;
pub const CLIENT_ID: &str = "Iv1.scripted";
pub const CLIENT_SECRET: &str = "scripted-client-secret";
pub const PERSONAL_TOKEN: &str = "ghp_scripted-personal-token";

#[derive(Clone, Debug)]
pub struct Pull {
    pub number: u64,
    pub title: String,
    pub body: String,
    pub author: String,
    pub branch: String,
    pub base: String,
    pub head: String,
    pub draft: bool,
    pub from_fork: bool,
    pub is_open: bool,
    pub is_merged: bool,
    pub updated_at: String,
    pub labels: Vec<&'static str>,
    /// The trunk of the stack that it is a layer of.
    pub trunk: Option<&'static str>,
}

#[derive(Clone, Debug)]
pub struct Comment {
    pub id: u64,
    pub pull: u64,
    pub author: String,
    pub body: String,
    pub first_body: String,
    pub created_at: String,
    pub updated_at: String,
}

/// What a bearer token lets its holder do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    App,
    Installation,
    ReadOneRepository,
    User,
    /// Someone who has signed in through the App.
    Person(&'static str),
}

#[derive(Default)]
pub struct State {
    /// The last is the current one, and the others lead to it.
    pub names: Vec<String>,
    pub empty_repositories: u64,
    pub pulls: Vec<Pull>,
    pub issues: HashMap<u64, (String, String)>,
    pub comments: Vec<Comment>,
    /// Each as it was written, with its id, commit and App.
    pub check_runs: Vec<Value>,
    pub statuses: Vec<Value>,
    /// The conclusion of a workflow on a commit, where that has no job.
    pub jobless_workflows: HashMap<String, &'static str>,
    /// These people cannot see the repository.
    pub strangers: Vec<&'static str>,
    /// Each sign-in's code, with whose it is and its PKCE challenge.
    pub codes: HashMap<String, (&'static str, String)>,
    /// The browser at GitHub is signed in as this person.
    pub at_the_browser: &'static str,
    pub manifest: Option<Value>,
    /// The personal token may not read routes with one of these parts.
    pub denied_to_token: Vec<&'static str>,
    pub tokens: HashMap<String, Access>,

    /// Anyone may fetch the repository.
    pub is_public: bool,
    pub is_down: bool,
    /// One that the App asks for and its installation has not granted.
    pub unaccepted_permission: Option<&'static str>,
    pub limited_until: Option<Instant>,
    /// So many writes are stored and then answered with a 502.
    pub replies_to_lose: usize,
    /// So many requests for a worker's token are answered with a 500.
    pub job_tokens_to_refuse: usize,
    /// A worker's token is about to expire when it is minted, so each use needs a new one.
    pub job_tokens_expire: bool,
    /// While this is Some, webhooks wait in it.
    pub held_webhooks: Option<Vec<(&'static str, Value)>>,

    pub reads: Vec<String>,
    /// The reads that were not answered with a 304.
    pub charged_reads: usize,
    pub writes: Vec<Instant>,
    pub edits: usize,
    pub git_access: Vec<Access>,
    /// Whatever the real GitHub would not have taken, or not have said.
    pub violations: Vec<String>,
}

/// In whole seconds, as GitHub has them.
pub fn now() -> String {
    format!("{:.0}", Timestamp::now())
}

pub fn user(login: &str) -> Value {
    let id = login.bytes().fold(0_u32, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
    json!({ "id": id, "login": login, "type": if login.ends_with("[bot]") { "Bot" } else { "User" } })
}

impl State {
    pub fn name(&self) -> &str {
        self.names.last().unwrap()
    }

    pub fn repository(&self, id: u64) -> Value {
        let name = if id == REPO_ID { self.name().to_owned() } else { format!("acme/empty-{id}") };
        let visibility = if self.is_public { "public" } else { "private" };
        json!({ "id": id, "full_name": name, "default_branch": "main", "visibility": visibility })
    }

    pub fn pull(&mut self, number: u64) -> &mut Pull {
        &mut self.pulls[number as usize - 1]
    }

    pub fn listed(&self, pull: &Pull) -> Value {
        let (source, owner) = if pull.from_fork { (9_999, pull.author.as_str()) } else { (REPO_ID, "acme") };
        json!({
            "number": pull.number, "title": pull.title, "body": pull.body, "user": user(&pull.author), "draft": pull.draft,
            "state": if pull.is_open { "open" } else { "closed" }, "updated_at": pull.updated_at,
            "merged_at": pull.is_merged.then_some(&pull.updated_at),
            "head": { "ref": pull.branch, "label": format!("{owner}:{}", pull.branch), "sha": pull.head, "repo": self.repository(source) },
            "labels": Vec::from_iter(pull.labels.iter().map(|name| json!({ "name": name }))),
            "stack": pull.trunk.map(|trunk| json!({ "base": { "ref": trunk } })),
            // This one is stale at GitHub too.
            "base": { "ref": pull.base, "sha": "0".repeat(40), "repo": self.repository(REPO_ID) },
        })
    }

    pub fn add_comment(&mut self, pull: u64, author: &str, body: &str) -> Comment {
        let (id, author, body) = (self.comments.len() as u64 + 1, author.to_owned(), body.to_owned());
        self.pull(pull).updated_at = now();
        self.comments.push(Comment {
            id,
            pull,
            author,
            first_body: body.clone(),
            body,
            created_at: now(),
            updated_at: now(),
        });
        self.comments.last().unwrap().clone()
    }
}

impl Comment {
    pub fn json(&self) -> Value {
        let Self { id, body, created_at, updated_at, .. } = self;
        json!({ "id": id, "body": body, "user": user(&self.author), "created_at": created_at, "updated_at": updated_at })
    }
}
