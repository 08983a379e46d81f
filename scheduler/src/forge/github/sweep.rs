//! Finds whatever webhooks missed, or everything where there are none. An unchanged repository costs one free request.

use std::{convert::identity, time::Duration};

use jiff::Timestamp;

use super::{
    Intake, Repo,
    api::Limited,
    models::{Installation, ListedPull, Repositories, Repository},
};
use crate::rules::{Command, Listed};

/// So many repositories are swept without a rest.
const BURST: usize = 50;
/// This rest leaves about half of the reads that a minute allows to the reviews.
const BETWEEN_REPOSITORIES: Duration = Duration::from_millis(200);
/// Failures and events can ask for a sweep early, but not for one after another.
const SHORTEST_REST: Duration = Duration::from_secs(5);

impl Intake {
    pub(super) async fn sweep_for_ever(&self) {
        let interval = self.github.config.sweep;
        loop {
            let started = Timestamp::now();
            match self.repositories().await {
                Ok(repos) => self.sweep(repos).await,
                Err(error) => tracing::warn!("cannot list GitHub's repositories: {error:#}"),
            }
            tracing::debug!("swept in {:#}", started.duration_until(Timestamp::now()));
            let rest = SHORTEST_REST.min(interval);
            tokio::time::sleep(rest).await;
            tokio::time::timeout(interval - rest, self.sweep_now.notified()).await.ok();
        }
    }

    async fn sweep(&self, repos: Vec<(Repo, String)>) {
        for (index, (repo, default_branch)) in repos.iter().enumerate() {
            if index >= BURST {
                tokio::time::sleep(BETWEEN_REPOSITORIES).await;
            }
            match self.sweep_one(repo, default_branch).await {
                Err(error) if error.is::<Limited>() => tracing::debug!("not sweeping {}: {error:#}", repo.name),
                Err(error) => tracing::warn!("cannot sweep {}: {error:#}", repo.name),
                Ok(()) => {}
            }
        }
    }

    /// The repositories that the operator allows, each with its default branch.
    async fn repositories(&self) -> anyhow::Result<Vec<(Repo, String)>> {
        let github = &self.github;
        let mut found: Vec<(Repository, Option<u64>)> = Vec::new();
        if github.app_id().is_none() {
            let repos = github.root.list("/user/repos", identity::<Vec<Repository>>).await?;
            found.extend(repos.into_iter().map(|repo| (repo, None)));
        } else {
            for Installation { id } in github.root.list("/app/installations", identity::<Vec<Installation>>).await? {
                let api = github.api(Some(id))?;
                match api.list("/installation/repositories", |page: Repositories| page.repositories).await {
                    Ok(repos) => found.extend(repos.into_iter().map(|repo| (repo, Some(id)))),
                    // An installation that is suspended must not keep the others from being swept.
                    Err(error) => tracing::warn!("cannot list the repositories of installation {id}: {error:#}"),
                }
            }
        }
        found.retain(|(repo, _)| !repo.archived && github.may_read(&repo.full_name));
        let repos = found.into_iter().map(|(repo, installation)| {
            (Repo { id: repo.id, name: repo.full_name, installation }, repo.default_branch)
        });
        Ok(repos.inspect(|(repo, _)| github.remember(repo.clone())).collect())
    }

    async fn sweep_one(&self, repo: &Repo, default_branch: &str) -> anyhow::Result<()> {
        let api = self.github.api(repo.installation)?;
        let route = format!("/repos/{}/pulls?state=open&direction=asc", repo.name);
        let mut pulls = api.list(&route, identity::<Vec<ListedPull>>).await?;
        pulls.retain(|pull| self.github.gates(&pull.base.name, default_branch));
        let listed = |pull: &ListedPull| Listed {
            number: pull.number,
            head: pull.head.sha.clone(),
            updated_at: pull.updated_at,
        };
        let reconcile = Command::Reconcile { repo: repo.id, listed: pulls.iter().map(listed).collect() };
        let (reviewed, ()) = tokio::try_join!(self.handle.pulls_in(repo.id), self.handle.apply(reconcile))?;
        for number in pulls.iter().map(|pull| pull.number).filter(|number| !reviewed.numbers.contains(number)) {
            match self.read_or_open(repo, number).await {
                Err(error) if error.is::<Limited>() => return Err(error),
                Err(error) => tracing::warn!("cannot open the review of {}#{number}: {error:#}", repo.name),
                Ok(()) => {}
            }
        }
        if reviewed.may_be_queued {
            self.sweep_groups(repo).await?;
        }
        Ok(())
    }
}
