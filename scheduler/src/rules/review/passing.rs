//! When a review has earned a pass, and what is remembered of a pass.

use brake1_common::{ids::Sha, instrument::Decision};
use jiff::Timestamp;

use super::{Escalation, History, Outcome, Review, Round, Standing};
use crate::rules::reads::{Audit, Confidence};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pass {
    Clean { round: u32 },
    // All that the round raised is minor, and it came after the strict rounds.
    Minor { round: u32 },
    // No evaluator has seen these contents.
    CapSpent,
    Override,
}

#[derive(Clone, Debug, Default, Hash)]
pub struct Passes {
    /// The current baseline has passed at some time, even if that no longer stands.
    pub has_passed: bool,
    /// The rounds before this index led to an earlier pass, and do not count toward the round cap.
    pub capped_from: usize,
    /// The last pass outlasts its baseline, since a defect can surface long after the merge.
    pub last: Option<Passed>,
    /// The head of the last pass has gone into the target, as far as the forge tells.
    pub is_merged: bool,
    pub escaped: Vec<Escape>,
}

#[derive(Clone, Debug, Hash)]
pub struct Passed {
    pub by: Pass,
    pub head: Sha,
    pub confidence: Confidence,
}

/// A defect that surfaced after a pass.
#[derive(Clone, Debug, Hash)]
pub struct Escape {
    pub time: Timestamp,
    pub reason: String,
    pub by: String,
    pub head: Sha,
    /// The pass was by a clean round, and not by a round cap or an override.
    pub reverified: bool,
}

impl Pass {
    /// The pass of a round that has passed.
    pub(super) fn by(&Round { number: round, outcome, .. }: &Round) -> Self {
        if outcome == Outcome::Clean { Self::Clean { round } } else { Self::Minor { round } }
    }
}

impl Passes {
    /// The review passed with reduced confidence, and has been merged.
    pub fn is_watched(&self) -> bool {
        self.is_merged && self.last.as_ref().is_some_and(|pass| pass.confidence == Confidence::Reduced)
    }
}

impl Review {
    /// The pass that an answered review has earned instead of another round, if any.
    pub(super) fn earned_pass(&self, audit: &Audit, floor: usize) -> Option<Pass> {
        let History { rounds, jobs, findings, terms, .. } = &self.history;
        // Any round will do that asked the very same of the very same baseline: its verdicts are not bought again.
        let clean = rounds.iter().rev().find(|round| {
            round.baseline == self.position.baseline
                && self.has_passed(round)
                && round.audit.gating().eq(audit.gating())
                && round.has_floor(jobs, floor)
        });
        if let Some(round) = clean {
            return Some(Pass::by(round));
        }
        if findings.iter().any(|finding| finding.faults(&self.position).is_some()) {
            return None;
        }
        let with_findings = rounds[self.passes.capped_from..].iter().filter(|round| round.outcome == Outcome::Findings);
        terms.max_rounds.filter(|cap| with_findings.count() >= *cap).map(|_| Pass::CapSpent)
    }

    /// Passes, unless the policy wants a human to see the rejections first.
    pub(super) fn pass_or_escalate(&mut self, pass: Pass) {
        let findings = &self.history.findings;
        let rejected = findings.ids(|own| findings.decision(own).is_some_and(Decision::declines) && !own.is_waived);
        if self.history.terms.hold_on_rejections && !rejected.is_empty() {
            self.escalations.raise(Escalation::StandingRejections(rejected));
        } else {
            self.pass(pass);
        }
    }

    pub(super) fn pass(&mut self, pass: Pass) {
        (self.standing, self.passes.has_passed) = (Some(Standing::Passed(pass)), true);
        let (head, confidence) = (self.position.baseline.head.clone(), self.history.terms.confidence);
        // What was merged with reduced confidence stays on watch when its branch is used again.
        if !self.passes.is_watched() {
            (self.passes.last, self.passes.is_merged) = (Some(Passed { by: pass, head, confidence }), false);
        }
    }

    /// What was decided for the last baseline or target no longer holds. After a pass, the round cap starts anew.
    pub(super) fn leave_standing(&mut self) {
        if std::mem::take(&mut self.passes.has_passed) {
            self.passes.capped_from = self.history.rounds.len();
        }
        self.standing = None;
        self.mark_for_plan();
    }

    /// The pass that was decided for this baseline, even if something else now comes first in `state`.
    pub fn standing_pass(&self) -> Option<Pass> {
        if let Some(Standing::Passed(pass)) = self.standing { Some(pass) } else { None }
    }
}
