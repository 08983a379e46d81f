//! Keeps one check on each head, and on each commit that a merge queue has built from it.

use axum::http::Method;
use brake1_common::ids::{ReviewId, Sha};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Publisher, Writes};
use crate::{
    config::CHECK_NAME,
    forge::github::{
        Repo,
        api::Api,
        ci, lock,
        models::{CheckRun, CheckRuns, Empty},
        wording::{self, Check},
    },
    rules::review::Clearance,
    store::{Table, Write},
    view::Posting,
};

/// What stands on a commit. It is forgotten before each write, so one whose outcome is unknown leads to a look-up.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Posted {
    digest: String,
    lets_merge: bool,
    #[serde(default)]
    is_on_course: bool,
    #[serde(default)]
    tells_long_wait: bool,
    /// A run that has completed cannot be opened again.
    open_run: Option<u64>,
    at: Timestamp,
}

impl Publisher {
    pub(super) async fn post_checks(
        &self,
        api: &Api,
        repo: &Repo,
        own: &Posting,
        sharing: &[Posting],
        writes: Writes,
    ) -> anyhow::Result<()> {
        self.post_check(api, repo, &own.status.head, sharing, writes).await?;
        let groups = lock(&self.merge_groups).get(&own.status.id).cloned().unwrap_or_default();
        for commit in groups {
            // A commit that is some pull request's head has that one's result and no other.
            if self.handle.sharing_head(repo.id, commit.clone()).await?.is_empty() {
                self.post_check(api, repo, &commit, std::slice::from_ref(own), writes).await?;
            }
        }
        Ok(())
    }

    async fn post_check(
        &self,
        api: &Api,
        repo: &Repo,
        commit: &Sha,
        postings: &[Posting],
        writes: Writes,
    ) -> anyhow::Result<()> {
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
        // One write says that the review is under way. Only a long wait for CI is worth telling in more detail.
        let is_told = check.is_on_course
            && noted.as_ref().is_some_and(|noted| noted.is_on_course && noted.lets_merge == lets_merge);
        let tells_long_wait = postings[0].has_long_awaited_ci;
        let has_news =
            tells_long_wait && (writes == Writes::Spare || noted.as_ref().is_some_and(|noted| !noted.tells_long_wait));
        if is_told && !has_news {
            return Ok(());
        }
        if noted.is_some() && postings.iter().all(|posting| posting.is_briefly_unreadable) {
            return Ok(());
        }
        let is_on_course = check.is_on_course;
        let mut posted = match noted {
            Some(noted) => noted,
            None => self.look_up_check(api, repo, commit).await?,
        };
        if posted.digest != digest {
            self.handle.store.commit(&[Write::delete(Table::Notes, &key)]).await?;
            posted.open_run =
                self.write_check(api, repo, commit, &check.masked(&postings[0].status), posted.open_run).await?;
        }
        let posted = Posted { digest, lets_merge, is_on_course, tells_long_wait, at: Timestamp::now(), ..posted };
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

    pub(in crate::forge::github) fn has_group(&self, review: &ReviewId, commit: &Sha) -> bool {
        lock(&self.merge_groups).get(review).is_some_and(|groups| groups.contains(commit))
    }

    pub(in crate::forge::github) fn add_group(&self, review: ReviewId, commit: Sha) {
        if lock(&self.merge_groups).entry(review.clone()).or_default().insert(commit) {
            self.post_soon([review]);
        }
    }

    /// Re-run leaves the suite waiting for a new run.
    pub(in crate::forge::github) async fn post_again(
        &self,
        repo: u64,
        commit: Sha,
        mut reviews: Vec<ReviewId>,
    ) -> anyhow::Result<()> {
        let key = check_key(repo, &commit);
        if let Some(noted) = self.handle.store.record::<Posted>(Table::Notes, &key).await? {
            self.handle
                .store
                .commit(&[Write::put(
                    Table::Notes,
                    &key,
                    &Posted { digest: String::new(), is_on_course: false, ..noted },
                )])
                .await?;
        }
        reviews.extend(
            lock(&self.merge_groups).iter().filter(|(_, groups)| groups.contains(&commit)).map(|(id, _)| id.clone()),
        );
        self.post_soon(reviews);
        Ok(())
    }
}

fn check_key(repo: u64, commit: &Sha) -> String {
    format!("check-{repo}-{commit}")
}
