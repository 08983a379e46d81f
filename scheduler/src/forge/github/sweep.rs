//! Finds whatever webhooks missed, or everything where there are none. An unchanged repository costs one free request.

use std::{convert::identity, time::Duration};

use jiff::Timestamp;

use super::{
    GitHub, Intake, Repo,
    api::Limited,
    backlog,
    models::{self, Installation, ListedPull, Repositories, Repository},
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
            match self.github.repositories().await {
                Ok(repos) => self.sweep(repos).await,
                Err(error) => {
                    self.github.note_public(Vec::new());
                    tracing::warn!("cannot list GitHub's repositories: {error:#}");
                }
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

    async fn sweep_one(&self, repo: &Repo, default_branch: &str) -> anyhow::Result<()> {
        let pulls = self.github.gated_pulls(repo, default_branch).await?;
        let listed = |pull: &ListedPull| Listed {
            number: pull.number,
            head: pull.head.sha.clone(),
            below: Some(pull.base.name.clone()).filter(|base| base != models::target(&pull.base, pull.stack.as_ref())),
            updated_at: pull.updated_at,
        };
        let reconcile = Command::Reconcile { repo: repo.id, listed: pulls.iter().map(listed).collect() };
        let (reviewed, ()) = tokio::try_join!(self.handle.pulls_in(repo.id), self.handle.apply(reconcile))?;
        let (fresh, older) = backlog::to_open(&pulls, &reviewed.numbers, Timestamp::now());
        self.backlog.replace(repo, &older);
        for ListedPull { number, .. } in fresh {
            self.open_listed(repo, *number).await?;
        }
        if reviewed.may_be_queued {
            self.sweep_groups(repo).await?;
        }
        Ok(())
    }

    /// Fails only at a rate limit, so that one pull request cannot keep the others from being opened.
    pub(super) async fn open_listed(&self, repo: &Repo, number: u64) -> anyhow::Result<()> {
        match self.read_or_open(repo, number).await {
            Err(error) if !error.is::<Limited>() => {
                tracing::warn!("cannot open the review of {}#{number}: {error:#}", repo.name);
                Ok(())
            }
            opened => opened,
        }
    }
}

impl GitHub {
    /// The repositories that the operator allows, each with its default branch.
    pub(super) async fn repositories(&self) -> anyhow::Result<Vec<(Repo, String)>> {
        let mut found: Vec<(Repository, Option<u64>)> = Vec::new();
        if self.app_id().is_none() {
            let repos = self.root.list("/user/repos", identity::<Vec<Repository>>).await?;
            found.extend(repos.into_iter().map(|repo| (repo, None)));
        } else {
            for Installation { id } in self.root.list("/app/installations", identity::<Vec<Installation>>).await? {
                let api = self.api(Some(id))?;
                match api.list("/installation/repositories", |page: Repositories| page.repositories).await {
                    Ok(repos) => found.extend(repos.into_iter().map(|repo| (repo, Some(id)))),
                    // An installation that is suspended must not keep the others from being swept.
                    Err(error) => tracing::warn!("cannot list the repositories of installation {id}: {error:#}"),
                }
            }
        }
        found.retain(|(repo, _)| !repo.archived && self.may_read(&repo.full_name));
        let named = |(repo, installation): &(Repository, _)| Repo {
            id: repo.id,
            name: repo.full_name.clone(),
            installation: *installation,
        };
        let public = found.iter().filter(|(repo, _)| repo.visibility.as_deref() == Some("public"));
        self.note_public(public.map(named).collect());
        let repos = found.iter().map(|one| (named(one), one.0.default_branch.clone()));
        Ok(repos.inspect(|(repo, _)| self.remember(repo.clone())).collect())
    }

    pub(super) async fn gated_pulls(&self, repo: &Repo, default_branch: &str) -> anyhow::Result<Vec<ListedPull>> {
        let route = format!("/repos/{}/pulls?state=open&direction=asc", repo.name);
        let mut pulls = self.api(repo.installation)?.list(&route, identity::<Vec<ListedPull>>).await?;
        pulls.retain(|pull| self.gates(models::target(&pull.base, pull.stack.as_ref()), default_branch));
        Ok(pulls)
    }
}
