//! A job that was stopped through no fault of its own goes on from its last whole turn, as a new job of the same task.

use std::{iter::successors, sync::Arc, time::Duration};

use brake1_common::{
    answer::Cause,
    ids::{ClaimId, JobId},
    transcript::Transcript,
    usage::Money,
};
use jiff::Timestamp;

use super::{Action, Count, End, Job, JobState, Jobs, Review, Run, Shared};

/// What a run's stored transcript is good for, besides being shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TranscriptUse {
    Resume,
    Replay,
    Show,
}

impl Run {
    /// Has the transcript stored with the report. The rules keep only what it is good for.
    pub(super) fn keep(&mut self, mut transcript: Arc<Transcript>, is_needed: bool, shared: &mut Shared) {
        if !is_needed && transcript.bound_to.is_some() {
            Arc::make_mut(&mut transcript).give_up_resuming();
        }
        self.transcript = Some(match (&transcript.bound_to, &transcript.tools) {
            (Some(_), _) => TranscriptUse::Resume,
            (None, Some(_)) => TranscriptUse::Replay,
            (None, None) => TranscriptUse::Show,
        });
        shared.count(Count::ResumedTurns(transcript.resumed_turns));
        shared.actions.push(Action::KeepTranscript(self.claim.id, transcript));
    }
}

impl Job {
    /// The job has bought a turn that another can go on from.
    pub(super) fn can_be_resumed(&self) -> bool {
        self.run().is_some_and(|run| run.transcript == Some(TranscriptUse::Resume))
    }

    /// The job's end casts doubt on its turns, or they cannot be used, so its task starts afresh.
    fn spoils_its_turns(&self) -> bool {
        let is_at_fault = |cause: Cause| !cause.lets_resume() && !matches!(cause, Cause::Checkout | Cause::WorkerLost);
        matches!(&self.state, JobState::Ended { end: End::Stopped(stop), .. } if is_at_fault(stop.cause))
            || self.run().is_some_and(|run| run.transcript.is_some_and(|own| own != TranscriptUse::Resume))
    }
}

impl Jobs {
    /// The jobs that had this one's task before it, with their numbers, latest first.
    fn forerunners(&self, id: &JobId) -> impl Iterator<Item = (u32, &Job)> {
        let job = self.named(id);
        let earlier = self.iter().enumerate().take(id.number as usize - 1).rev();
        let is_same = move |other: &Job| job.is_some_and(|job| (job.round, &job.task) == (other.round, &other.task));
        earlier.filter(move |(_, other)| is_same(other)).map(|(index, other)| (index as u32 + 1, other))
    }

    /// The number of the job that this one goes on from, if it runs on this model.
    pub(super) fn to_resume(&self, id: &JobId, model: &str) -> Option<u32> {
        let on_model = self.forerunners(id).filter(|(_, job)| job.run().is_some_and(|run| run.model == model));
        on_model
            .take_while(|(_, job)| !job.spoils_its_turns())
            .find(|(_, job)| job.can_be_resumed())
            .map(|found| found.0)
    }

    /// A cancelled job's report is about to bring the turns that this one would otherwise buy again.
    pub(super) fn awaits_turns(&self, id: &JobId, lease: Duration, now: Timestamp) -> bool {
        self.forerunners(id).any(|(_, job)| job.report_due_by(lease, now).is_some())
    }

    /// The job of this number and those that it has resumed, latest first.
    fn chain(&self, number: Option<u32>) -> impl Iterator<Item = (u32, &Run)> {
        let numbered = |number: u32| Some((number, self.get(number as usize - 1)?.run()?));
        successors(number.and_then(numbered), move |(_, run)| numbered(run.resumes?))
    }

    /// The keys of the transcripts that together make that of the job of this number, oldest first.
    pub(super) fn transcripts_up_to(&self, number: Option<u32>) -> Vec<ClaimId> {
        let mut keys = Vec::from_iter(self.chain(number).map(|(_, run)| run.claim.id));
        keys.reverse();
        keys
    }

    /// What a job's task has cost since it last started afresh, since one allowance spans all those runs.
    pub(super) fn spent_before(&self, id: &JobId, resumes: Option<u32>) -> Money {
        let Some((first, Run { model, .. })) = self.chain(resumes).last() else { return Money(0) };
        let since = self.forerunners(id).take_while(|(number, _)| *number >= first);
        let spent = |(_, job): (u32, &Job)| Some(job.cost() + job.run().filter(|run| run.model == *model)?.uncounted);
        since.filter_map(spent).sum()
    }
}

impl Review {
    /// The transcripts that a granted job goes on from.
    pub fn resumed_transcripts(&self, id: &JobId) -> Vec<ClaimId> {
        let jobs = &self.history.jobs;
        jobs.transcripts_up_to(jobs.named(id).and_then(|job| job.run()?.resumes))
    }

    /// The transcripts that go when this review is forgotten. An heir may still need those that it has inherited.
    pub fn own_transcripts(&self) -> impl Iterator<Item = ClaimId> {
        let runs = self.history.jobs.iter().filter_map(Job::run).filter(|run| run.transcript.is_some());
        runs.filter(|_| self.heir.is_none()).map(|run| run.claim.id)
    }
}
