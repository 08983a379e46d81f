//! Brings GitHub into line with the reviews: one check on each head, and each comment once.
//!
//! What should stand there is derived from a review as it is now, so states that passed meanwhile cost no write.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    convert::identity,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::http::Method;
use brake1_common::clock::steady;
use brake1_common::ids::{ReviewId, Sha};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Notify;

use super::{
    GitHub, Repo,
    api::{Api, Limited},
    ci, lock,
    models::{CheckRun, CheckRuns, Empty, IssueComment},
    wording::{self, Check},
};
use crate::{
    config::CHECK_NAME,
    rules::review::Clearance,
    store::{Table, Write},
    view::{Credentials, Posting},
    writer::{ChangedPulls, Handle},
};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_mins(5);

pub struct Publisher {
    github: Arc<GitHub>,
    handle: Handle,
    due: Mutex<BTreeMap<ReviewId, Due>>,
    /// These checks' reason or time is out of date. An outage makes many, so they get only the writes that are spare.
    reworded: Mutex<BTreeSet<ReviewId>>,
    woken: Notify,
    /// The commits that a merge queue has built for each review.
    merge_groups: Mutex<HashMap<ReviewId, BTreeSet<Sha>>>,
}

#[derive(Clone, Copy)]
struct Due {
    at: Timestamp,
    failures: u32,
}

/// What stands on a commit. It is forgotten before each write, so one whose outcome is unknown leads to a look-up.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Posted {
    digest: String,
    lets_merge: bool,
    /// A run that has completed cannot be opened again.
    open_run: Option<u64>,
    at: Timestamp,
}

#[derive(Default, Serialize, Deserialize)]
struct Covered {
    keys: BTreeSet<String>,
    at: Timestamp,
}

impl Publisher {
    pub fn new(github: Arc<GitHub>, handle: Handle) -> Arc<Self> {
        let (due, reworded, woken, merge_groups) = Default::default();
        Arc::new(Self { github, handle, due, reworded, woken, merge_groups })
    }

    /// This never ends.
    pub async fn run(&self) -> anyhow::Result<()> {
        let collect = async {
            loop {
                let ChangedPulls { changed, mut reworded } = self.handle.changed_pulls().await;
                lock(&self.reworded).append(&mut reworded);
                self.mark(changed);
            }
        };
        tokio::join!(collect, self.work());
        Ok(())
    }

    fn mark(&self, ids: impl IntoIterator<Item = ReviewId>) {
        let mut due = lock(&self.due);
        for id in ids {
            due.entry(id).or_insert(Due { at: steady(), failures: 0 });
        }
        self.woken.notify_one();
    }

    async fn work(&self) {
        loop {
            let now = steady();
            let mut ready: Vec<_> = lock(&self.due).iter().map(|(id, due)| (due.at, id.clone())).collect();
            ready.sort();
            let wait = ready.first().map_or(LONGEST_RETRY, |(at, _)| now.duration_until(now.max(*at)).unsigned_abs());
            for (_, id) in ready.into_iter().take_while(|(at, _)| *at <= now) {
                let failures = lock(&self.due).remove(&id).map_or(0, |due| due.failures);
                if let Err(error) = self.try_again_or_publish(&id, failures).await {
                    let growing = steady() + (FIRST_RETRY * (1 << failures.min(16))).min(LONGEST_RETRY);
                    let at = error.downcast_ref::<Limited>().map_or(growing, |limited| limited.0);
                    tracing::warn_span!("review", review = %id)
                        .in_scope(|| tracing::warn!("cannot post yet: {error:#}"));
                    lock(&self.due).insert(id, Due { at, failures: failures + 1 });
                }
            }
            let reworded = lock(&self.reworded).pop_first();
            match reworded {
                Some(id) => self.reword(&id).await.unwrap_or_else(|error| tracing::debug!("not rewording: {error:#}")),
                None => drop(tokio::time::timeout(wait, self.woken.notified()).await),
            }
        }
    }

    async fn repo_of(&self, posting: &Posting) -> anyhow::Result<(Arc<Api>, Repo)> {
        let name = posting.position.pull.as_ref().map_or("", |pull| &pull.repo_name);
        let repo = self.github.repo(posting.pull.repo, name).await?;
        Ok((self.github.api(repo.installation)?, repo))
    }

    async fn reword(&self, id: &ReviewId) -> anyhow::Result<()> {
        let Some(posting) = self.handle.postings(id).await?.pop() else { return Ok(()) };
        if self.repo_of(&posting).await?.0.has_writes_to_spare() { self.publish(id).await } else { Ok(()) }
    }

    /// A pass that had to wait for GitHub is not posted on what was known before the wait.
    async fn try_again_or_publish(&self, id: &ReviewId, failures: u32) -> anyhow::Result<()> {
        let has_passed = |posting: &Posting| posting.status.id == *id && posting.clearance == Clearance::Cleared;
        if failures > 0 && self.handle.postings(id).await?.iter().any(has_passed) {
            self.handle.status(id).await?;
        }
        self.publish(id).await
    }

    /// Posts all that is missing for one review.
    pub async fn publish(&self, id: &ReviewId) -> anyhow::Result<()> {
        let sharing = self.handle.postings(id).await?;
        let Some(own) = sharing.iter().find(|posting| posting.status.id == *id) else {
            // The review has closed, so no merge queue waits for it.
            lock(&self.merge_groups).remove(id);
            return Ok(());
        };
        let (api, repo) = self.repo_of(own).await?;
        // The check goes first, since it is what keeps a change out. Its failure does not stop the comments.
        let checked = self.post_checks(&api, &repo, own, &sharing).await;
        self.post_comments(&api, &repo, own).await.and(checked)
    }

    async fn post_checks(&self, api: &Api, repo: &Repo, own: &Posting, sharing: &[Posting]) -> anyhow::Result<()> {
        self.post_check(api, repo, &own.status.head, sharing).await?;
        let groups = lock(&self.merge_groups).get(&own.status.id).cloned().unwrap_or_default();
        for commit in groups {
            // A commit that is some pull request's head has that one's result and no other.
            if self.handle.sharing_head(repo.id, commit.clone()).await?.is_empty() {
                self.post_check(api, repo, &commit, std::slice::from_ref(own)).await?;
            }
        }
        Ok(())
    }

    async fn post_check(&self, api: &Api, repo: &Repo, commit: &Sha, postings: &[Posting]) -> anyhow::Result<()> {
        let Some(check) = wording::check(postings) else { return Ok(()) };
        let (key, digest, lets_merge) =
            (check_key(repo.id, commit), check.digest(self.github.app_id().is_some()), check.clearance.lets_merge());
        let noted = self.handle.store.record::<Posted>(Table::Notes, &key).await?;
        let withdraws = noted.as_ref().is_some_and(|noted| noted.lets_merge) && !lets_merge;
        if noted.as_ref().is_some_and(|noted| noted.digest == digest)
            || (postings.iter().any(|posting| posting.is_in_transit) && !withdraws)
        {
            return Ok(());
        }
        if noted.is_some() && postings.iter().all(|posting| posting.is_briefly_unreadable) {
            return Ok(());
        }
        let mut posted = match noted {
            Some(noted) => noted,
            None => self.look_up_check(api, repo, commit).await?,
        };
        if posted.digest != digest {
            self.handle.store.commit(&[Write::delete(Table::Notes, &key)]).await?;
            posted.open_run =
                self.write_check(api, repo, commit, &check.masked(&postings[0].status), posted.open_run).await?;
        }
        let posted = Posted { digest, lets_merge, at: Timestamp::now(), ..posted };
        self.handle.store.commit(&[Write::put(Table::Notes, &key, &posted)]).await
    }

    async fn look_up_check(&self, api: &Api, repo: &Repo, commit: &Sha) -> anyhow::Result<Posted> {
        let Some(app_id) = self.github.app_id() else {
            let statuses = ci::statuses(api, &repo.name, commit).await?;
            let own = statuses.into_iter().find(|status| status.context.eq_ignore_ascii_case(CHECK_NAME));
            let digest =
                own.map(|status| wording::status_digest(&status.state, &status.description.unwrap_or_default()));
            return Ok(Posted { digest: digest.unwrap_or_default(), ..Posted::default() });
        };
        let route = format!("/repos/{}/commits/{commit}/check-runs?check_name={CHECK_NAME}&app_id={app_id}", repo.name);
        let latest = api.list(&route, |page: CheckRuns| page.check_runs).await?.into_iter().max_by_key(|run| run.id);
        Ok(latest.map_or_else(Posted::default, |run| Posted {
            open_run: (run.status != "completed").then_some(run.id),
            digest: run.external_id.unwrap_or_default(),
            ..Posted::default()
        }))
    }

    /// Returns the run, if it is left open.
    async fn write_check(
        &self,
        api: &Api,
        repo: &Repo,
        commit: &Sha,
        check: &Check,
        open_run: Option<u64>,
    ) -> anyhow::Result<Option<u64>> {
        let with_link = |mut body: serde_json::Value, field: &str| {
            if let Some(pages) = &self.github.config.public_url {
                body[field] = pages.of_review(&check.review).into();
            }
            body
        };
        if self.github.app_id().is_none() {
            let (state, description) = (check.status_state(), check.description());
            let status =
                with_link(json!({ "context": CHECK_NAME, "state": state, "description": description }), "target_url");
            let route = format!("/repos/{}/statuses/{commit}", repo.name);
            return api.write::<Empty>(Method::POST, &route, &status).await.map(|_| None);
        }
        let run = json!({
            "name": CHECK_NAME, "external_id": check.run_digest, "status": "in_progress",
            "output": { "title": check.title, "summary": check.summary },
        });
        let mut run = with_link(run, "details_url");
        if let Some(conclusion) = check.conclusion() {
            (run["status"], run["conclusion"]) = ("completed".into(), conclusion.into());
            // Each update adds its annotations to the earlier ones, so only the last carries any.
            run["output"]["annotations"] = check.annotations.clone().into();
        }
        let runs = format!("/repos/{}/check-runs", repo.name);
        let written: CheckRun = match open_run {
            Some(id) => api.write(Method::PATCH, &format!("{runs}/{id}"), &run).await?,
            None => {
                run["head_sha"] = commit.as_str().into();
                api.write(Method::POST, &runs, &run).await?
            }
        };
        Ok((check.clearance == Clearance::Pending).then_some(written.id))
    }

    /// Creating a comment has no idempotency key, so each says what it covers, and is looked for before it is posted.
    async fn post_comments(&self, api: &Api, repo: &Repo, posting: &Posting) -> anyhow::Result<()> {
        let key = format!("covered-{}", posting.status.id);
        let mut covered = self.handle.store.record::<Covered>(Table::Notes, &key).await?.unwrap_or_default().keys;
        if wording::next_comment(posting, &covered).is_none() {
            return Ok(());
        }
        let (route, login) =
            (format!("/repos/{}/issues/{}/comments", repo.name, posting.pull.number), self.github.login().await?);
        for comment in api.list(&route, identity::<Vec<IssueComment>>).await? {
            if comment.user.is_some_and(|user| user.login == login) {
                covered.extend(wording::covered_by(&comment.body).into_iter().flatten());
            }
        }
        let credentials = Credentials::in_all_of(&posting.status);
        while let Some(body) = wording::next_comment(posting, &covered) {
            // A scheduler that was frozen since it listed the comments would post what its successor has posted.
            self.handle.store.commit(&[]).await?;
            api.write::<Empty>(Method::POST, &route, &json!({ "body": wording::masked(&body, &credentials) })).await?;
            covered.extend(wording::covered_by(&body).into_iter().flatten());
        }
        self.handle
            .store
            .commit(&[Write::put(Table::Notes, &key, &Covered { keys: covered, at: Timestamp::now() })])
            .await
    }

    pub(super) fn has_group(&self, review: &ReviewId, commit: &Sha) -> bool {
        lock(&self.merge_groups).get(review).is_some_and(|groups| groups.contains(commit))
    }

    pub(super) fn add_group(&self, review: ReviewId, commit: Sha) {
        if lock(&self.merge_groups).entry(review.clone()).or_default().insert(commit) {
            self.mark([review]);
        }
    }

    /// Re-run leaves the suite waiting for a new run.
    pub(super) async fn post_again(&self, repo: u64, commit: Sha, mut reviews: Vec<ReviewId>) -> anyhow::Result<()> {
        let key = check_key(repo, &commit);
        if let Some(noted) = self.handle.store.record::<Posted>(Table::Notes, &key).await? {
            self.handle
                .store
                .commit(&[Write::put(Table::Notes, &key, &Posted { digest: String::new(), ..noted })])
                .await?;
        }
        reviews.extend(
            lock(&self.merge_groups).iter().filter(|(_, groups)| groups.contains(&commit)).map(|(id, _)| id.clone()),
        );
        self.mark(reviews);
        Ok(())
    }
}

fn check_key(repo: u64, commit: &Sha) -> String {
    format!("check-{repo}-{commit}")
}
