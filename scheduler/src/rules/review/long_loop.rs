//! What changes as rounds with findings add up: minor ones may stop blocking, the review is marked, a human is called.

use brake1_common::answer::Severity;

use super::{Escalation, EscalationCause, KeptFinding, Notice, Outcome, Review, Round, Shared};
use crate::rules::reads::{Past, Position};

/// A review is long from this round with findings on.
pub const LONG_FROM: usize = 4;

#[derive(Clone, Debug, Default, Hash)]
pub struct Length {
    /// So many rounds were of earlier changes on this branch, which have been merged.
    pub merged_rounds: usize,
    /// The operator has been told that the review is long.
    pub is_told: bool,
    /// `escalate_after` counts from this many rounds with findings, which a human has last let pass.
    pub granted_at: usize,
}

impl Review {
    pub fn rounds_with_findings(&self) -> usize {
        self.rounds_of_this_change().filter(|round| round.outcome == Outcome::Findings).count()
    }

    pub(super) fn rounds_of_this_change(&self) -> impl Iterator<Item = &Round> {
        self.history.rounds.iter().skip(self.length.merged_rounds)
    }

    /// Once what passed is in the target, further work on the branch is another change, with its own counts and ceiling.
    pub(super) fn start_over_if_merged(&mut self, position: &Position) {
        let base = &position.baseline.base;
        let is_merged = self.passes.last.as_ref().is_some_and(|pass| pass.head == *base);
        // A look at the last commits alone, with `--base`, has merged nothing.
        if is_merged && *base != self.position.baseline.base && self.subject.target != base.as_str() {
            let merged_rounds = self.history.rounds.iter().rposition(|round| round.baseline.head == *base);
            let merged_rounds = merged_rounds.map_or(self.history.rounds.len(), |index| index + 1);
            self.length = Length { merged_rounds, ..Length::default() };
            self.funding.ceiling_from = self.history.jobs.committed();
        }
    }

    pub fn is_long(&self) -> bool {
        self.rounds_with_findings() >= LONG_FROM
    }

    /// The round is complete, and nothing that it raised blocks.
    pub(super) fn has_passed(&self, round: &Round) -> bool {
        let mut own = self.history.findings.iter().filter(|own| own.round == round.number && own.joined_to.is_none());
        round.is_complete() && own.all(|finding| finding.passed_as_minor)
    }

    pub fn past(&self) -> Past {
        let mut past = Past::default();
        for round in self.rounds_of_this_change().filter(|round| round.is_complete()) {
            if self.has_passed(round) {
                past.passed.push(round.baseline.clone());
            } else {
                past = Past { blocked: Some(round.baseline.clone()), passed: Vec::new() };
            }
        }
        past
    }

    fn is_after_strict_rounds(&self, number: u32) -> bool {
        let earlier = self.rounds_of_this_change().take_while(|round| round.number < number);
        let with_findings = earlier.filter(|round| round.outcome == Outcome::Findings).count();
        self.history.rounds[number as usize - 1].is_complete()
            && self.history.terms.strict_rounds.is_some_and(|strict| with_findings >= strict)
    }

    /// After the strict rounds, a round whose findings are all minor and none a repeat passes.
    pub(super) fn pass_minor_findings(&mut self, round: u32) {
        let is_lenient = self.is_after_strict_rounds(round);
        let mut own = Vec::from_iter(self.history.findings.heads_mut().filter(|finding| finding.round == round));
        let is_minor =
            |own: &&mut KeptFinding| own.is_checked && own.severity() == Severity::Minor && own.repeats.is_none();
        if is_lenient && own.iter().all(is_minor) {
            own.iter_mut().for_each(|finding| finding.passed_as_minor = true);
        }
    }

    /// What a policy let pass blocks again under a stricter one, such as after `review --policy`.
    pub(super) fn block_minor_findings_of_strict_rounds(&mut self) {
        let last = self.rounds_of_this_change().filter(|round| round.is_complete()).last().map(|round| round.number);
        let can_still_pass = |round: &&Round| round.baseline == self.position.baseline || Some(round.number) == last;
        let rounds = self.rounds_of_this_change().filter(can_still_pass).map(|round| round.number);
        let strict = Vec::from_iter(rounds.filter(|number| !self.is_after_strict_rounds(*number)));
        for id in self.history.findings.ids(|own| own.passed_as_minor && strict.contains(&own.round)) {
            self.history.findings.at(id).passed_as_minor = false;
        }
    }

    pub(super) fn watch_length(&mut self, shared: &mut Shared) {
        let rounds = self.rounds_with_findings();
        if self.is_long() && !std::mem::replace(&mut self.length.is_told, true) {
            shared.tell(Notice::Long(self.id.clone()));
        }
        let is_over = self.history.terms.escalate_after.is_some_and(|most| rounds >= self.length.granted_at + most);
        // A policy that is only tried must leave no escalation behind.
        if is_over
            && self.history.terms.trial.policy.is_none()
            && !self.escalations.has(EscalationCause::LongLoop)
            && self.history.findings.iter().any(KeptFinding::needs_ruling)
        {
            self.escalations.raise(Escalation::LongLoop);
        }
    }

    pub(super) fn grant_more_rounds(&mut self) {
        self.length.granted_at = self.rounds_with_findings();
    }
}
