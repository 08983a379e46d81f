//! Reads CI from both of GitHub's systems for it, statuses and check runs.

use std::collections::HashMap;

use brake1_common::ids::Sha;

use super::{
    CHECK_NAME,
    api::{self, Api},
    models::{CheckRun, CheckRuns, CombinedStatus, CommitStatus},
};
use crate::rules::{CiCheck, CiState};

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

/// A run that was cancelled or failed is still listed beside its replacement, so the newest of a name stands for it.
/// An older one that is unfinished is another workflow's job of the same name, and is waited for too.
fn current(runs: Vec<CheckRun>) -> impl Iterator<Item = CiCheck> {
    let key = |run: &CheckRun| (run.app.as_ref().map(|app| app.id), run.name.clone());
    let mut newest = HashMap::new();
    for run in &runs {
        newest.entry(key(run)).and_modify(|id: &mut u64| *id = run.id.max(*id)).or_insert(run.id);
    }
    runs.into_iter().filter(move |run| run.status != "completed" || newest[&key(run)] == run.id).map(|run| CiCheck {
        state: match run.conclusion.as_deref().filter(|_| run.status == "completed") {
            None => CiState::Pending,
            Some("success" | "neutral" | "skipped") => CiState::Passed,
            Some(_) => CiState::Failed,
        },
        name: run.name,
        changed_at: run.completed_at,
    })
}
