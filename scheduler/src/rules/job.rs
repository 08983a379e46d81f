//! One evaluator spawn, and the account of what it used.

use brake1_common::{
    answer::{AxisAnswer, Cause, Stop},
    ids::{FindingId, PoolName},
    usage::{Money, Price, Usage},
    wire::Claim,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::plan::Panel;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Job {
    pub round: u32,
    pub attempt: u32,
    pub task: Task,
    pub pool: PoolName,
    pub state: JobState,
    /// How often the pool turned it away while other jobs got through.
    pub singled_out: u32,
    pub turned_away_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Task {
    Evaluate { slot: u32, panel: Panel },
    Recurrence { findings: Vec<FindingId>, settled: Vec<FindingId> },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum JobState {
    Waiting {
        since: Timestamp,
    },
    Running(Run),
    /// A job that was cancelled or given up for lost keeps its run, since its worker may still report.
    Ended {
        at: Timestamp,
        end: End,
        run: Option<Run>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum End {
    /// Empty for a recurrence check, whose answer is written on the findings.
    Verdict(Vec<AxisAnswer>),
    Stopped(Stop),
    Cancelled,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Run {
    pub claim: Claim,
    pub started_at: Timestamp,
    pub model: String,
    /// As it was at the grant, so that a later change of prices does not rewrite the account.
    pub price: Price,
    pub usage: Option<Usage>,
    /// The part of `usage` that has gone to the metrics.
    pub charged: Usage,
    pub reported: bool,
}

/// Spend that has not been counted before.
#[derive(Clone, Debug)]
pub struct Charge {
    pub repo: String,
    pub pool: PoolName,
    pub model: String,
    pub outcome: &'static str,
    pub usage: Usage,
    pub cost: Money,
}

impl Charge {
    pub const OUTCOMES: [&str; 3] = ["verdict", "stopped", "cancelled"];
}

impl Job {
    pub fn waiting(round: u32, attempt: u32, task: Task, pool: PoolName, since: Timestamp) -> Self {
        Self { round, attempt, task, pool, state: JobState::Waiting { since }, singled_out: 0, turned_away_at: None }
    }

    pub fn is_live(&self) -> bool {
        !matches!(self.state, JobState::Ended { .. })
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state, JobState::Running(_))
    }

    pub fn is_cancelled(&self) -> bool {
        matches!(self.state, JobState::Ended { end: End::Cancelled, .. })
    }

    /// Its slot and panel, unless it is a recurrence check.
    pub fn seat(&self) -> Option<(u32, &Panel)> {
        match &self.task {
            Task::Evaluate { slot, panel } => Some((*slot, panel)),
            Task::Recurrence { .. } => None,
        }
    }

    pub fn sits_on(&self, round: u32, panel: &Panel) -> bool {
        self.round == round && self.seat().is_some_and(|(_, own)| own == panel)
    }

    pub fn verdict(&self) -> Option<&[AxisAnswer]> {
        match &self.state {
            JobState::Ended { end: End::Verdict(axes), .. } => Some(axes),
            _ => None,
        }
    }

    /// The stop that it ended in, if that is one that uses up an attempt.
    pub fn failure(&self) -> Option<(Timestamp, &Stop)> {
        match &self.state {
            JobState::Ended { at, end: End::Stopped(stop), .. } if stop.cause != Cause::Interrupted => {
                Some((*at, stop))
            }
            _ => None,
        }
    }

    pub fn run(&self) -> Option<&Run> {
        match &self.state {
            JobState::Waiting { .. } => None,
            JobState::Running(run) => Some(run),
            JobState::Ended { run, .. } => run.as_ref(),
        }
    }

    /// The run that this claim was granted, until its report is in.
    pub fn run_of(&mut self, claim: &Claim) -> Option<&mut Run> {
        let run = match &mut self.state {
            JobState::Running(run) | JobState::Ended { run: Some(run), .. } => run,
            _ => return None,
        };
        (run.claim == *claim && !run.reported).then_some(run)
    }

    pub fn end(&mut self, end: End, at: Timestamp) {
        self.state = JobState::Ended { at, end, run: self.run().cloned() };
    }

    /// Spend is counted under the job's outcome, so not before it has one.
    pub fn take_charge(&mut self, repo: &str) -> Option<Charge> {
        let JobState::Ended { end, run: Some(run), .. } = &mut self.state else { return None };
        let usage = run.usage.filter(|usage| *usage != run.charged)?;
        let charged = std::mem::replace(&mut run.charged, usage);
        let [verdict, stopped, cancelled] = Charge::OUTCOMES;
        Some(Charge {
            repo: repo.to_owned(),
            pool: self.pool.clone(),
            model: run.model.clone(),
            outcome: match end {
                End::Verdict(_) => verdict,
                End::Stopped(_) => stopped,
                End::Cancelled => cancelled,
            },
            usage: usage.since(charged),
            cost: Money(run.price.of(&usage).0.saturating_sub(run.price.of(&charged).0)),
        })
    }
}

impl Run {
    pub fn note_usage(&mut self, usage: Option<Usage>) {
        if let Some(usage) = usage {
            self.usage = Some(self.usage.unwrap_or_default().latest(usage));
        }
    }
}
