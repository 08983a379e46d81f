//! Posts each comment once, and keeps those on findings current.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::identity,
};

use axum::http::Method;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Publisher;
use crate::{
    forge::github::{
        Repo,
        api::{self, Api},
        models::IssueComment,
        wording,
    },
    store::{Table, Write},
    view::{Credentials, Posting},
};

/// What brake1's comments on one pull request cover.
#[derive(Default, Serialize, Deserialize)]
struct Covered {
    keys: BTreeSet<String>,
    /// The keys in the marker of each comment, by its id.
    #[serde(default)]
    comments: BTreeMap<u64, Vec<String>>,
    at: Timestamp,
}

impl Covered {
    fn add(&mut self, comment: u64, body: &str) {
        let Some(keys) = wording::covered_by(body) else { return };
        self.keys.extend(keys.iter().filter(|key| !key.starts_with('=')).cloned());
        self.comments.insert(comment, keys);
    }
}

fn note_key(posting: &Posting) -> String {
    format!("covered-{}", posting.status.id)
}

fn request(body: &str, posting: &Posting) -> Value {
    json!({ "body": wording::masked(body, &Credentials::in_all_of(&posting.status)) })
}

impl Publisher {
    async fn covered(&self, posting: &Posting) -> anyhow::Result<Covered> {
        Ok(self.handle.store.record(Table::Notes, &note_key(posting)).await?.unwrap_or_default())
    }

    async fn note(&self, posting: &Posting, covered: Covered) -> anyhow::Result<()> {
        let covered = Covered { at: Timestamp::now(), ..covered };
        self.handle.store.commit(&[Write::put(Table::Notes, &note_key(posting), &covered)]).await
    }

    /// Creating a comment has no idempotency key, so each says what it covers, and is looked for before it is posted.
    pub(super) async fn post_comments(&self, api: &Api, repo: &Repo, posting: &Posting) -> anyhow::Result<()> {
        let mut covered = self.covered(posting).await?;
        if wording::next_comment(posting, &covered.keys).is_none() {
            return Ok(());
        }
        let (route, login) =
            (format!("/repos/{}/issues/{}/comments", repo.name, posting.pull.number), self.github.login().await?);
        for comment in api.list(&route, identity::<Vec<IssueComment>>).await? {
            if comment.user.is_some_and(|user| user.login == login) {
                covered.add(comment.id, &comment.body);
            }
        }
        while let Some(body) = wording::next_comment(posting, &covered.keys) {
            // A scheduler that was frozen since it listed the comments would post what its successor has posted.
            self.handle.store.commit(&[]).await?;
            let posted: IssueComment = api.write(Method::POST, &route, &request(&body, posting)).await?;
            covered.add(posted.id, &body);
        }
        self.note(posting, covered).await
    }

    /// Edits the first comment that is out of date. Returns false if there is none.
    pub(super) async fn edit_a_comment(&self, api: &Api, repo: &Repo, posting: &Posting) -> anyhow::Result<bool> {
        let mut covered = self.covered(posting).await?;
        let edited = |(id, keys): (&u64, &Vec<String>)| Some((*id, wording::edited_comment(posting, keys)?));
        let Some((id, body)) = covered.comments.iter().find_map(edited) else { return Ok(false) };
        let route = format!("/repos/{}/issues/comments/{id}", repo.name);
        match api.write::<IssueComment>(Method::PATCH, &route, &request(&body, posting)).await {
            // Someone has deleted the comment, or locked the conversation.
            Err(error) if api::has_status(&error, &[403, 404, 422]) => drop(covered.comments.remove(&id)),
            edited => covered.add(edited?.id, &body),
        }
        self.note(posting, covered).await.map(|()| true)
    }
}
