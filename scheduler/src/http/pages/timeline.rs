//! Each round's jobs, placed on the stretch of time that the round took.

use jiff::Timestamp;

use super::charts::{Stretch, share};
use crate::view::{JobStatus, RoundStatus, Status, words::cost};

pub(super) struct RoundLine<'a> {
    pub round: &'a RoundStatus,
    pub began_at: Option<Timestamp>,
    pub seconds: f64,
    pub cost: String,
    pub jobs: Vec<JobLine<'a>>,
}

pub(super) struct JobLine<'a> {
    pub job: &'a JobStatus,
    /// A job that has not started has neither seconds nor a stretch.
    pub seconds: Option<f64>,
    pub stretch: Option<Stretch>,
}

/// The latest round comes first.
pub(super) fn timeline(status: &Status, now: Timestamp) -> Vec<RoundLine<'_>> {
    let times = |job: &JobStatus| Some((job.started_at?, job.ended_at.unwrap_or(now)));
    let seconds = |(start, end): (Timestamp, Timestamp)| start.duration_until(end).as_secs_f64().max(0.0);
    let mut lines = Vec::new();
    for round in status.rounds.iter().rev() {
        let mut jobs = Vec::from_iter(status.jobs.iter().filter(|job| job.round == round.number));
        jobs.sort_by_key(|job| (job.slot.is_none(), job.attempt, job.slot));
        let whole = jobs.iter().copied().filter_map(times).reduce(|all, own| (all.0.min(own.0), all.1.max(own.1)));
        let stretch = |(own, whole): ((Timestamp, Timestamp), (Timestamp, Timestamp))| {
            Stretch::new(share(seconds((whole.0, own.0)), seconds(whole)), share(seconds(own), seconds(whole)))
        };
        let line = |job| JobLine { job, seconds: times(job).map(seconds), stretch: times(job).zip(whole).map(stretch) };
        lines.push(RoundLine {
            round,
            began_at: whole.map(|(start, _)| start),
            seconds: whole.map_or(0.0, seconds),
            cost: cost(
                jobs.iter().filter_map(|job| Some(job.usage?.cost())).sum(),
                jobs.iter().filter(|job| job.usage_is_unknown()).count(),
            ),
            jobs: jobs.into_iter().map(line).collect(),
        });
    }
    lines
}
