//! Reads CI from both of GitHub's systems for it, statuses and check runs.

use std::collections::HashMap;

use brake1_common::ids::Sha;

use super::{
    api::{self, Api},
    models::{CheckRun, CheckRuns, CombinedStatus, CommitStatus},
};
use crate::{
    config::CHECK_NAME,
    rules::review::{CiCheck, CiState},
};

pub async fn statuses(api: &Api, repo: &str, head: &Sha) -> anyhow::Result<Vec<CommitStatus>> {
    api.list(&format!("/repos/{repo}/commits/{head}/status"), |page: CombinedStatus| page.statuses).await
}

/// Check suites are not read: GitHub makes one for every App, and those that are never used stay queued for ever.
pub async fn checks(api: &Api, repo: &str, head: &Sha) -> anyhow::Result<Vec<CiCheck>> {
    let statuses = statuses(api, repo, head).await?;
    let runs =
        match api.list(&format!("/repos/{repo}/commits/{head}/check-runs"), |page: CheckRuns| page.check_runs).await {
            Err(error) if api::has_status(&error, &[403]) => {
                return Err(error.context("the credential needs to read checks"));
            }
            runs => runs?,
        };
    let statuses = statuses.into_iter().map(|status| CiCheck {
        state: match status.state.as_str() {
            "success" => CiState::Passed,
            "pending" => CiState::Pending,
            _ => CiState::Failed,
        },
        name: status.context,
        changed_at: Some(status.updated_at),
    });
    let mut checks: Vec<_> =
        statuses.chain(current(runs)).filter(|check| !check.name.eq_ignore_ascii_case(CHECK_NAME)).collect();
    checks.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(checks)
}

/// A run stays listed beside its replacement, and nothing in it tells that from another workflow's job of the same
/// name. So a newer run stands for an older one only if that was given up, or had ended before the newer began.
fn current(runs: Vec<CheckRun>) -> impl Iterator<Item = CiCheck> {
    let key = |run: &CheckRun| (run.app.as_ref().map(|app| app.id), run.name.clone());
    let mut newest = HashMap::new();
    for run in &runs {
        let own = (run.id, run.started_at);
        newest.entry(key(run)).and_modify(|newest: &mut (u64, _)| *newest = own.max(*newest)).or_insert(own);
    }
    let is_replaced = move |run: &CheckRun| {
        let (id, started_at) = newest[&key(run)];
        let had_ended = run.completed_at.zip(started_at).is_some_and(|(ended, started)| ended < started);
        id != run.id && (had_ended || matches!(run.conclusion.as_deref(), Some("cancelled" | "stale")))
    };
    runs.into_iter().filter(move |run| !is_replaced(run)).map(|run| CiCheck {
        state: match run.conclusion.as_deref().filter(|_| run.status == "completed") {
            None => CiState::Pending,
            Some("success" | "neutral" | "skipped") => CiState::Passed,
            Some(_) => CiState::Failed,
        },
        name: run.name,
        changed_at: run.completed_at,
    })
}
