//! Reads CI from both of GitHub's systems for it, statuses and check runs.

use std::collections::HashMap;

use anyhow::Context as _;
use brake1_common::ids::Sha;
use jiff::Timestamp;

use super::{
    api::{self, Api},
    models::{CheckRun, CheckRuns, CheckSuites, CombinedStatus, CommitStatus, WorkflowJobs, WorkflowRuns},
};
use crate::{
    config::CHECK_NAME,
    rules::review::{CiCheck, CiState},
};

const ACTIONS: &str = "github-actions";

pub async fn statuses(api: &Api, repo: &str, head: &Sha) -> anyhow::Result<Vec<CommitStatus>> {
    api.list(&format!("/repos/{repo}/commits/{head}/status"), |page: CombinedStatus| page.statuses).await
}

pub async fn checks(api: &Api, repo: &str, head: &Sha) -> anyhow::Result<Vec<CiCheck>> {
    let statuses = statuses(api, repo, head).await?;
    let runs = match from_checks(api, repo, head).await {
        Err(error) if api::has_status(&error, &[403]) => from_actions(api, repo, head).await.context(
            "CI cannot be read; an App needs to read checks, and a fine-grained token, which cannot, needs to read Actions",
        )?,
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
        statuses.chain(runs).filter(|check| !check.name.eq_ignore_ascii_case(CHECK_NAME)).collect();
    checks.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(checks)
}

async fn from_checks(api: &Api, repo: &str, head: &Sha) -> anyhow::Result<Vec<CiCheck>> {
    let commit = format!("/repos/{repo}/commits/{head}");
    let runs = api.list(&format!("{commit}/check-runs"), |page: CheckRuns| page.check_runs).await?;
    let mut suites = api.list(&format!("{commit}/check-suites"), |page: CheckSuites| page.check_suites).await?;
    suites.retain(|suite| suite.latest_check_runs_count == 0);
    let without_runs = suites
        .into_iter()
        .filter_map(|suite| without_jobs(&suite.app?.slug, suite.conclusion.as_deref(), suite.updated_at));
    Ok(current(runs).chain(without_runs).collect())
}

async fn from_actions(api: &Api, repo: &str, head: &Sha) -> anyhow::Result<Vec<CiCheck>> {
    let (route, mut jobs, mut others) = (format!("/repos/{repo}/actions/runs"), Vec::new(), Vec::new());
    for run in api.list(&format!("{route}?head_sha={head}"), |page: WorkflowRuns| page.workflow_runs).await? {
        let own = api.list(&format!("{route}/{}/jobs", run.id), |page: WorkflowJobs| page.jobs).await?;
        others
            .extend(without_jobs(ACTIONS, run.conclusion.as_deref(), Some(run.updated_at)).filter(|_| own.is_empty()));
        jobs.extend(own);
    }
    Ok(current(jobs).chain(others).collect())
}

/// What a suite or a workflow with no job tells. GitHub makes a suite for every App, and one that is never used stays
/// queued for ever, so nothing waits for that. A workflow that has just been approved only gets time to show its jobs.
fn without_jobs(app: &str, conclusion: Option<&str>, changed_at: Option<Timestamp>) -> Option<CiCheck> {
    let (name, state) = match conclusion {
        Some("action_required") => (format!("{app}, which awaits approval"), CiState::Pending),
        Some("startup_failure") => (format!("{app}, which could not start"), CiState::Failed),
        None if app == ACTIONS => (app.to_owned(), CiState::Passed),
        _ => return None,
    };
    Some(CiCheck { name, state, changed_at })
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
