//! A round that has passed also passes a later baseline, if its evaluators would have seen exactly the same there.
//! The rules choose the round, and the planner compares what was seen.

use brake1_common::models::Class;

use super::{Job, Pass, Review, Round, TranscriptUse};
use crate::{
    config::Settings,
    rules::reads::{Carriable, Plan},
};

impl Review {
    /// The last complete round, if it has passed and nothing has been raised since.
    fn round_to_carry(&self) -> Option<&Round> {
        let round = self.rounds_of_this_change().filter(|round| round.is_complete()).last()?;
        let is_last_word = self.history.findings.iter().all(|finding| finding.round <= round.number)
            && !self.history.jobs.iter().any(|job| job.round > round.number && job.has_raised());
        (self.has_passed(round) && is_last_word).then_some(round)
    }

    /// The jobs whose verdicts have let the round pass, with their numbers.
    fn vouching<'a>(&'a self, round: &'a Round) -> impl Iterator<Item = (u32, &'a Job)> {
        let gates = |job: &Job| round.audit.gating().any(|panel| job.is_on(round.number, panel));
        (1..).zip(self.history.jobs.iter()).filter(move |(_, job)| job.verdict().is_some() && gates(job))
    }

    pub fn carriable(&self) -> Option<Carriable> {
        let round = self.round_to_carry()?;
        let transcripts = self.vouching(round).map(|(number, job)| {
            job.run().filter(|run| run.transcript == Some(TranscriptUse::Replay))?;
            Some((job.panel()?.instrument.clone(), self.history.jobs.transcripts_up_to(Some(number))))
        });
        Some(Carriable {
            round: round.number,
            baseline: round.baseline.clone(),
            tree: round.contents.tree.clone(),
            panels: round.audit.gating().cloned().collect(),
            made_from: round.audit.made_from.clone()?,
            transcripts: transcripts.collect(),
        })
    }

    /// The round must meet today's floor, on models as strong as any that would be asked today. It says nothing
    /// of other contents that an accepted finding has faulted.
    pub fn round_carried_by(&self, plan: &Plan, settings: &Settings) -> Option<&Round> {
        let round = self.round_to_carry().filter(|round| plan.carries == Some(round.number))?;
        let wanted = |job: &Job| {
            let listed = plan.terms.pool.of_slot(job.slot()?, round.audit.evaluators);
            settings.with_fallbacks(listed).map(|(_, pool)| pool.class).min()
        };
        let class = |job: &Job| job.run().and_then(|run| Class::of(&run.model).or(run.declared_class));
        let is_strong_enough = self.vouching(round).all(|(_, job)| class(job) >= wanted(job));
        let is_faulted = round.contents.tree != self.position.tree
            && self.history.findings.iter().any(|finding| finding.faults(&self.position).is_some());
        (is_strong_enough && !is_faulted && round.has_floor(&self.history.jobs, settings.floor)).then_some(round)
    }

    /// The round that passes the current baseline, where that was at another.
    pub fn carried_from(&self) -> Option<&Round> {
        let (Pass::Clean { round } | Pass::Minor { round }) = self.standing_pass()? else { return None };
        self.history.rounds.get(round as usize - 1).filter(|round| round.baseline != self.position.baseline)
    }
}
