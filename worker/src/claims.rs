//! A worker's conversation with the scheduler. The worker repeats every message that goes unanswered.

use std::{collections::HashMap, sync::Arc, time::Duration};

use brake1_common::{
    answer::{Answer, Cause, Stop},
    ids::{ClaimId, PoolName, ReviewId},
    link::{Offer, WorkerLink, beat_interval},
    usage::Usage,
    wire::{Claim, Grant, Heartbeat, Progress, Pulse, Reply, Report, ToScheduler, ToWorker},
};
use nix::unistd::gethostname;
use tokio::{
    sync::{Notify, OwnedSemaphorePermit},
    task::{self, JoinError, JoinSet},
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument as _;

use crate::{Controls, Outcome};

const REPORT_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub struct Shutdown {
    /// A draining worker takes no more jobs, and ends once it has reported those that it has.
    pub drain: CancellationToken,
    /// An interrupt also stops the running jobs, and uses up none of their attempts.
    pub interrupt: CancellationToken,
}

pub trait RunsJobs: Send + Sync + 'static {
    fn run(&self, review: &ReviewId, grant: &Grant, controls: &Controls) -> impl Future<Output = Outcome> + Send;

    /// The pools whose jobs it can run, and how many times they have been replaced.
    fn pools(&self) -> (Vec<PoolName>, u32) {
        Default::default()
    }

    /// A runner gives a reason here while every job would fail on its machine.
    fn unfitness(&self) -> Option<String> {
        None
    }
}

enum ClaimState {
    Claimed(Offer),
    Running(Controls),
    Reported { report: Box<Report>, again_at: Instant, wait: Duration },
}

struct Worker<R> {
    link: WorkerLink,
    runner: Arc<R>,
    beat_now: Arc<Notify>,
    shutdown: Shutdown,
    claims: HashMap<Claim, ClaimState>,
    jobs: JoinSet<Outcome>,
    claim_of: HashMap<task::Id, Claim>,
    /// Each grant replaces this lease with the scheduler's own.
    lease: Duration,
    /// An idle worker sends heartbeats less often than a busy one.
    last_heartbeat: Option<Instant>,
    /// An unfit worker takes its own free places, so that no job is offered to it.
    blocked_places: Option<Vec<OwnedSemaphorePermit>>,
}

/// The worker serves until it has drained.
pub async fn serve(link: WorkerLink, runner: impl RunsJobs, lease: Duration, shutdown: Shutdown) {
    let mut worker = Worker {
        link,
        runner: Arc::new(runner),
        beat_now: Arc::default(),
        shutdown,
        claims: HashMap::new(),
        jobs: JoinSet::new(),
        claim_of: HashMap::new(),
        lease,
        last_heartbeat: None,
        blocked_places: None,
    };
    // The scheduler must know of every worker before it judges whether one's fault is shared.
    worker.beat();
    let (mut last_beat, mut last_job_ended) = (Instant::now(), Instant::now());
    while !(worker.is_draining() && worker.claims.is_empty()) {
        tokio::select! {
            Some(offer) = worker.link.offers.recv() => worker.claim(offer),
            Some(replies) = worker.link.replies.recv() => replies.into_iter().for_each(|reply| worker.receive(reply)),
            Some(ended) = worker.jobs.join_next_with_id() => {
                worker.finish(ended);
                last_job_ended = Instant::now();
            }
            () = worker.shutdown.drain.cancelled(), if !worker.is_draining() => worker.drain(),
            () = worker.beat_now.notified() => worker.beat(),
            () = sleep_until(last_beat + beat_interval(worker.lease)) => {
                worker.beat();
                last_beat = Instant::now();
                // Only an interrupt gives up on reports, since their verdicts have been paid for.
                let is_interrupted = worker.shutdown.interrupt.is_cancelled() && worker.jobs.is_empty();
                if is_interrupted && last_beat > last_job_ended + REPORT_DEADLINE {
                    return tracing::warn!("{} reports are unconfirmed, and may be lost", worker.claims.len());
                }
            }
        }
    }
}

fn never_started(claim: Claim) -> Report {
    let answer = Answer::Stopped(Stop::new(Cause::Interrupted, "its worker gave it back before it started"));
    Report::new(claim, answer, Some(Usage::default()))
}

impl<R: RunsJobs> Worker<R> {
    fn is_draining(&self) -> bool {
        self.link.places.is_closed()
    }

    fn send(&self, message: ToScheduler) {
        self.link.outbox.try_send(message).ok();
    }

    fn heartbeat(&self, jobs: Vec<Progress>) -> ToScheduler {
        let host = gethostname().unwrap_or_default().to_string_lossy().into_owned();
        let places =
            if self.is_draining() || self.blocked_places.is_some() { 0 } else { *self.link.concurrency.borrow() };
        let (pools, reloads) = self.runner.pools();
        ToScheduler::Heartbeat(Heartbeat { worker: self.link.id, host, places, jobs, pools, reloads })
    }

    fn claim(&mut self, offer: Offer) {
        if let Some(blocked_places) = &mut self.blocked_places {
            blocked_places.push(offer.place);
        } else if !self.is_draining() {
            let claim = Claim { job: offer.job.clone(), id: ClaimId(uuid::Uuid::new_v4()), worker: self.link.id };
            self.send(ToScheduler::Claim { claim: claim.clone(), pool: offer.pool.clone() });
            self.claims.insert(claim, ClaimState::Claimed(offer));
        }
    }

    fn receive(&mut self, ToWorker { claim, reply }: ToWorker) {
        let state = match (self.claims.remove(&claim), reply) {
            (Some(ClaimState::Claimed(offer)), Reply::Grant(grant)) => self.start(claim.clone(), offer, grant),
            (Some(ClaimState::Claimed(_)), Reply::Refuse) | (Some(ClaimState::Reported { .. }), Reply::Stored) => {
                return;
            }
            // The scheduler refused this claim and then granted its repeat, so the job must be given back.
            (None, Reply::Grant(_)) => return self.send(ToScheduler::Report(never_started(claim))),
            (None, _) => return,
            (Some(ClaimState::Running(controls)), Reply::Cancel) => {
                controls.cancel.cancel();
                ClaimState::Running(controls)
            }
            (Some(state), _) => state,
        };
        self.claims.insert(claim, state);
    }

    fn start(&mut self, claim: Claim, Offer { job, place, .. }: Offer, grant: Arc<Grant>) -> ClaimState {
        self.lease = grant.lease;
        let controls = Controls::new(self.shutdown.interrupt.child_token(), self.beat_now.clone());
        let (runner, jobs_controls) = (self.runner.clone(), controls.clone());
        let review = job.review.clone();
        let run = async move {
            let _place = place;
            runner.run(&review, &grant, &jobs_controls).await
        };
        let task =
            self.jobs.spawn(run.instrument(tracing::info_span!("job", review = %job.review, job = job.number))).id();
        self.claim_of.insert(task, claim);
        ClaimState::Running(controls)
    }

    fn finish(&mut self, ended: Result<(task::Id, Outcome), JoinError>) {
        let (ended, outcome) = ended.unwrap_or_else(|panic| (panic.id(), Stop::new(Cause::Crash, &panic).into()));
        let running = self.claim_of.remove(&ended).and_then(|claim| self.claims.remove_entry(&claim));
        if let Some((claim, ClaimState::Running(controls))) = running {
            let pulse = controls.take_pulse();
            let (mut answer, usage) = (outcome.answer, outcome.usage.or(pulse.usage));
            if let Answer::Stopped(Stop { cause: cause @ Cause::Checkout, .. }) = &mut answer
                && !self.update_fitness()
            {
                *cause = Cause::Interrupted;
            }
            let (models, transcript) = (outcome.models, outcome.transcript.map(Arc::new));
            self.report(Report { claim, answer, pulse: Pulse { usage, ..pulse }, models, transcript });
        }
    }

    fn report(&mut self, report: Report) {
        self.send(ToScheduler::Report(report.clone()));
        let wait = beat_interval(self.lease);
        let again_at = Instant::now() + wait;
        self.claims.insert(report.claim.clone(), ClaimState::Reported { report: report.into(), again_at, wait });
    }

    fn drain(&mut self) {
        self.link.places.close();
        // A grant may be on its way for any unanswered claim, so its job is given back.
        let claimed: Vec<_> = self.claims.extract_if(|_, state| matches!(state, ClaimState::Claimed(_))).collect();
        claimed.into_iter().for_each(|(claim, _)| self.report(never_started(claim)));
    }

    /// An unfit worker takes no jobs, since failing each at once would use up the whole fleet's attempts.
    fn update_fitness(&mut self) -> bool {
        match (self.runner.unfitness(), &mut self.blocked_places) {
            (Some(_), Some(_)) | (None, None) => {}
            (Some(why), None) => {
                tracing::warn!("taking no jobs: {why}");
                (self.blocked_places, self.last_heartbeat) = (Some(Vec::new()), None);
            }
            (None, Some(_)) => {
                tracing::info!("taking jobs again");
                self.blocked_places = None;
            }
        }
        if let Some(blocked_places) = &mut self.blocked_places {
            blocked_places.extend(std::iter::from_fn(|| self.link.places.clone().try_acquire_owned().ok()));
        }
        self.blocked_places.is_none()
    }

    fn beat(&mut self) {
        self.update_fitness();
        let (mut messages, mut progress) = (Vec::new(), Vec::new());
        for (claim, state) in &mut self.claims {
            match state {
                ClaimState::Claimed(Offer { pool, .. }) => {
                    messages.push(ToScheduler::Claim { claim: claim.clone(), pool: pool.clone() })
                }
                ClaimState::Running(controls) => {
                    progress.push(Progress { claim: claim.clone(), pulse: controls.take_pulse() })
                }
                ClaimState::Reported { report, again_at, wait } => {
                    progress.push(Progress { claim: claim.clone(), pulse: Pulse { ease_off: None, ..report.pulse } });
                    // Reports are durable, so the repeats thin out instead of filling the queue through an outage.
                    if *again_at <= Instant::now() {
                        *wait = (*wait * 2).min(self.lease / 3);
                        *again_at = Instant::now() + *wait;
                        messages.push(ToScheduler::Report(Report::clone(report)));
                    }
                }
            }
        }
        if !progress.is_empty() || self.last_heartbeat.is_none_or(|at| at + self.lease / 4 <= Instant::now()) {
            self.last_heartbeat = Some(Instant::now());
            messages.push(self.heartbeat(progress));
        }
        messages.into_iter().for_each(|message| self.send(message));
    }
}
