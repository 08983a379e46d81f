//! How much a first start would review, and roughly what that would cost.

use std::{collections::BTreeSet, time::Duration};

use brake1_common::{clock::steady, text::count, usage::Money};
use jiff::Timestamp;

use super::{GitHub, api::Limited, backlog};
use crate::{config::Config, rules::money::estimate_of_round};

/// So many pull requests are asked for their size, and stand for the others.
const SAMPLE: usize = 30;
/// A diff has this many bytes for each changed line, with the lines around it.
const BYTES_PER_LINE: usize = 80;
/// The task, and rules of a usual length.
const BYTES_BESIDES_THE_DIFF: usize = 30_000;

impl GitHub {
    pub async fn forecast(&self, config: &Config) -> anyhow::Result<String> {
        let (repos, mut awake, mut open) = (self.repositories().await?, Vec::new(), 0);
        for (repo, default_branch) in &repos {
            let pulls = patiently(|| self.gated_pulls(repo, default_branch)).await?;
            let (fresh, older) = backlog::to_open(&pulls, &BTreeSet::new(), Timestamp::now());
            awake.extend(fresh.into_iter().chain(older).filter(|pull| !pull.draft).map(|pull| (repo, pull.number)));
            open += pulls.len();
        }
        let (policy, mut costs) = (config.policy.without_a_file(), Vec::new());
        for (repo, number) in awake.iter().step_by(awake.len().div_ceil(SAMPLE).max(1)) {
            let pull = patiently(|| self.pull_request(repo, *number)).await?;
            let bytes = BYTES_BESIDES_THE_DIFF + (pull.additions + pull.deletions) * BYTES_PER_LINE;
            costs.push(estimate_of_round(bytes, policy, &config.settings).min(config.settings.max_review));
        }
        let cost = Money(costs.iter().copied().sum::<Money>().0 / costs.len().max(1) as u64 * awake.len() as u64);
        Ok(format!(
            "it would review up to {} in {} {}, for roughly {cost} a round; {} more are drafts, or idle for two weeks",
            count(awake.len(), "pull request"),
            repos.len(),
            if repos.len() == 1 { "repository" } else { "repositories" },
            open - awake.len()
        ))
    }
}

/// A large organisation takes more reads than one minute allows.
async fn patiently<T, F: Future<Output = anyhow::Result<T>>>(read: impl Fn() -> F) -> anyhow::Result<T> {
    match read().await {
        Err(error)
            if let Some(Limited(until)) = error.downcast_ref()
                && *until < steady() + Duration::from_mins(1) =>
        {
            tokio::time::sleep(Duration::from_mins(1)).await;
            read().await
        }
        read => read,
    }
}
