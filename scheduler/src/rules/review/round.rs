//! One audit of one baseline, with its slots and its floor; and the check for repeats that follows its findings.

use brake1_common::{
    answer::AxisAnswer,
    ids::FindingId,
    instrument::{Baseline, Finding},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    attempts::{Attempts, Step},
    dividing::Overflow,
    job::{Job, Task},
    jobs::Jobs,
};
use crate::{
    config::Settings,
    rules::reads::{Audit, Contents, Lines},
};

#[derive(Clone, Debug, Hash)]
pub struct Round {
    pub number: u32,
    pub baseline: Baseline,
    pub contents: Contents,
    pub opened_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub audit: Audit,
    /// The earlier findings are frozen when the round opens, and dropped when it ends.
    pub earlier: Vec<Finding>,
    /// The lines that were edited since the last round are kept for as long as `earlier`.
    pub fix: Vec<Lines>,
    pub attempts: Attempts,
    pub overflow: Overflow,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Open,
    Clean,
    Findings,
    Superseded,
    /// The round cannot reach its floor without a human. A `retry` opens it again.
    Short,
}

/// Asks a model which of a round's findings are the same defect, and whether any is one that a ruling has settled.
#[derive(Clone, Debug, Hash)]
pub struct RecurrenceCheck {
    pub round: u32,
    pub findings: Vec<FindingId>,
    pub settled: Vec<FindingId>,
    pub attempts: Attempts,
}

impl Round {
    /// The round reached its floor and was closed on its verdicts.
    pub fn is_complete(&self) -> bool {
        matches!(self.outcome, Outcome::Clean | Outcome::Findings)
    }

    pub fn gating_verdicts<'a>(&'a self, jobs: &'a Jobs) -> impl Iterator<Item = &'a [AxisAnswer]> {
        self.audit.gating().flat_map(|panel| jobs.verdicts(self.number, panel))
    }

    pub(super) fn has_floor(&self, jobs: &Jobs, floor: usize) -> bool {
        let fewest = self.audit.gating().map(|panel| jobs.verdicts(self.number, panel).count()).min();
        fewest.is_some_and(|verdicts| verdicts >= floor.max(1))
    }

    pub(super) fn step(&self, jobs: &Jobs, settings: &Settings) -> Step {
        self.attempts.step(jobs.evaluators(self.number), settings.retry_delay)
    }

    pub(super) fn end(&mut self, outcome: Outcome) {
        self.outcome = outcome;
        if outcome != Outcome::Short {
            (self.earlier, self.fix) = Default::default();
        }
    }

    /// The empty slots of each panel that is below the floor.
    pub(super) fn empty_slots(&self, jobs: &Jobs, floor: usize) -> Vec<Task> {
        let (width, mut slots) = (self.audit.evaluators, Vec::new());
        for (panel, first_slot) in self.audit.panels.iter().zip((1..).step_by(width)) {
            let answered = jobs.iter().filter(|job| job.is_on(self.number, panel) && job.verdict().is_some());
            let filled: Vec<u32> = answered.filter_map(Job::slot).collect();
            if filled.len() < floor {
                // A late verdict may share its slot's number with a newer one, and then it fills some other.
                let empty = (first_slot..).filter(|slot| !filled.contains(slot));
                let empty = empty.take(width.saturating_sub(filled.len()));
                slots.extend(empty.map(|slot| Task::Evaluate { slot, panel: panel.clone() }));
            }
        }
        slots
    }

    pub(super) fn could_close(&self, jobs: &Jobs, floor: usize) -> bool {
        !jobs.evaluators(self.number).any(Job::is_live) && self.has_floor(jobs, floor)
    }
}

impl RecurrenceCheck {
    pub(super) fn task(&self) -> Task {
        Task::Recurrence { findings: self.findings.clone(), settled: self.settled.clone() }
    }

    pub(super) fn step(&self, jobs: &Jobs, settings: &Settings) -> Step {
        let task = self.task();
        self.attempts.step(jobs.iter().filter(|job| job.task == task), settings.retry_delay)
    }
}
