//! Workers that keep the real one's side of the conversation, and the provider that their evaluators call.

use std::{sync::Arc, time::Duration};

use brake1_common::{
    answer::{Answer, AxisAnswer, Cause, Comparison, Found, Raised, Recurrence, Severity, Stop},
    ids::{ClaimId, PoolName, WorkerId},
    usage::Usage,
    wire::{Claim, Grant, Heartbeat, Progress, Pulse, Reply, Report, Task, ToScheduler, ToWorker},
};
use fastrand::Rng;
use jiff::Timestamp;
use uuid::Uuid;

use super::{Event, Fleet, SECOND, START, oracle::DEFECT};

const BEAT: Duration = Duration::from_millis(2_500);

pub struct Worker {
    id: WorkerId,
    held: Vec<(Claim, Held)>,
    pub frozen_until: Timestamp,
}

enum Held {
    Claimed(PoolName),
    Running(Arc<Grant>, Pulse),
    Reported(Report),
}

impl Worker {
    pub fn new(rng: &mut Rng) -> Self {
        Self { id: WorkerId(Uuid::from_u128(rng.u128(..))), held: Vec::new(), frozen_until: START }
    }

    pub fn is_idle(&self) -> bool {
        self.held.is_empty()
    }

    fn heartbeat(&self) -> ToScheduler {
        let progress = |(claim, held): &(Claim, Held)| match held {
            Held::Claimed(_) => None,
            Held::Running(_, pulse) => Some(Progress { claim: claim.clone(), pulse: *pulse }),
            Held::Reported(report) => Some(Progress { claim: claim.clone(), pulse: report.pulse }),
        };
        let jobs = self.held.iter().filter_map(progress).collect();
        ToScheduler::Heartbeat(Heartbeat {
            worker: self.id,
            host: String::new(),
            places: 1,
            jobs,
            pools: Vec::new(),
            reloads: 0,
        })
    }
}

fn stopped(cause: Cause) -> Answer {
    Answer::Stopped(Stop::new(cause, "simulated"))
}

impl Fleet {
    fn send(&mut self, message: ToScheduler) {
        self.through_broker(|_| Event::Inbox(message.clone()));
    }

    /// The worker and the place in it. What a frozen one was to do comes again when it wakes.
    fn holder(&mut self, claim: &Claim, again: impl FnOnce() -> Event) -> Option<(usize, Option<usize>)> {
        let worker = self.workers.iter().position(|worker| worker.id == claim.worker)?;
        if self.now < self.workers[worker].frozen_until {
            self.after(self.now.duration_until(self.workers[worker].frozen_until).unsigned_abs(), again());
            return None;
        }
        Some((worker, self.workers[worker].held.iter().position(|(own, _)| own == claim)))
    }

    pub fn offer_jobs(&mut self) {
        while !self.queue.is_empty() {
            let busy =
                |worker: &Worker| worker.held.iter().filter(|(_, held)| !matches!(held, Held::Reported(_))).count();
            let is_free = |worker: &&mut Worker| worker.frozen_until <= self.now && busy(worker) < self.scenario.places;
            let Some(worker) = self.rng.choice(Vec::from_iter(self.workers.iter_mut().filter(is_free))) else { return };
            let (pool, job) = self.queue.remove(0);
            let claim = Claim { job, id: ClaimId(Uuid::from_u128(self.rng.u128(..))), worker: worker.id };
            worker.held.push((claim.clone(), Held::Claimed(pool.clone())));
            self.send(ToScheduler::Claim { claim, pool });
        }
    }

    pub fn hear(&mut self, message: ToWorker) {
        let Some((worker, place)) = self.holder(&message.claim, || Event::Reply(message.clone())) else { return };
        let (held, ToWorker { claim, reply }) = (&mut self.workers[worker].held, message);
        match (place.map(|place| (place, &held[place].1)), reply) {
            (Some((place, Held::Claimed(_))), Reply::Grant(grant)) => {
                held[place].1 = Held::Running(grant, Pulse::default());
                self.after(SECOND, Event::Begin(claim));
            }
            (Some((place, Held::Claimed(_))), Reply::Refuse) | (Some((place, Held::Reported(_))), Reply::Stored) => {
                held.remove(place);
            }
            (Some((place, Held::Running(_, pulse))), Reply::Cancel) => {
                let usage = pulse.usage.unwrap_or_default();
                self.report(worker, place, stopped(Cause::Interrupted), usage);
            }
            (None, Reply::Grant(_)) => {
                let (answer, usage) = (stopped(Cause::Interrupted), Some(Usage::default()));
                self.send(ToScheduler::Report(Report::new(claim, answer, usage)));
            }
            _ => {}
        }
        self.offer_jobs();
    }

    fn report(&mut self, worker: usize, place: usize, answer: Answer, usage: Usage) {
        let (claim, held) = &mut self.workers[worker].held[place];
        let is_cut_off = matches!(&answer, Answer::Stopped(stop) if stop.cause == Cause::Checkout);
        let mut report = Report::new(claim.clone(), answer, Some(usage));
        report.pulse.is_cut_off = is_cut_off;
        self.oracle.ended(&report, self.now);
        *held = Held::Reported(report.clone());
        self.send(ToScheduler::Report(report));
        self.offer_jobs();
    }

    fn refusal(&self, grant: &Grant) -> Option<Cause> {
        (self.scenario.refusal)(grant.pool.as_str(), self.since_start())
    }

    pub fn begin_job(&mut self, claim: Claim) {
        let Some((worker, Some(place))) = self.holder(&claim, || Event::Begin(claim.clone())) else { return };
        let Held::Running(grant, _) = &self.workers[worker].held[place].1 else { return };
        let grant = grant.clone();
        if let Some(cause) = (self.scenario.defect)(worker, self.since_start()) {
            return self.report(worker, place, Answer::Stopped(Stop::new(cause, DEFECT)), Usage::default());
        }
        let refusal = self.refusal(&grant).or(self.mishap(0.01).then_some(Cause::RateLimit));
        if let Some(cause) = refusal {
            return self.report(worker, place, stopped(cause), Usage::default());
        }
        let affordable = grant.allowance.0 * 1_000_000 / grant.price.input.0;
        let usage = Usage { input: self.rng.u64(20_000..100_000).min(affordable), ..Usage::default() };
        self.oracle.billed(&claim, usage);
        self.workers[worker].held[place].1 =
            Held::Running(grant, Pulse { usage: Some(usage), has_begun: true, has_fetched: true, ..Pulse::default() });
        self.send(self.workers[worker].heartbeat());
        let takes = Duration::from_secs(self.rng.u64(self.scenario.job_seconds.clone()));
        self.after(takes, Event::Finish(claim));
    }

    pub fn finish_job(&mut self, claim: Claim) {
        let Some((worker, Some(place))) = self.holder(&claim, || Event::Finish(claim.clone())) else { return };
        let Held::Running(grant, pulse) = &self.workers[worker].held[place].1 else { return };
        let (grant, mut usage) = (grant.clone(), pulse.usage.unwrap_or_default());
        // Up to the whole allowance, so that a budget has nothing to spare.
        let left = grant.allowance - grant.price.of(&usage);
        usage.output = self.rng.u64(..=left.0 * 1_000_000 / grant.price.output.0);
        let has_finding = self.rng.f64() < self.scenario.findings;
        let answer = match (self.refusal(&grant), &grant.task) {
            (Some(cause), _) => stopped(cause),
            _ if self.mishap(0.05) => stopped(Cause::Crash),
            _ if self.mishap(0.02) => Answer::Axes(Vec::new()),
            (None, Task::Recurrence { findings, settled, .. }) => {
                let repeat = settled.first().map(|settled| Recurrence { finding: findings[0].id, repeats: settled.id });
                Answer::Recurrences(Comparison {
                    recurrences: Vec::from_iter(repeat.filter(|_| has_finding)),
                    same: Vec::new(),
                })
            }
            (None, Task::Evaluate { .. }) => {
                let (path, quote, reason) = ("a".into(), "q".into(), claim.id.0.to_string());
                let raised = Raised {
                    path,
                    line: 1,
                    last_line: 1,
                    quote,
                    title: None,
                    severity: Severity::Major,
                    reason,
                    found: Found::AtHead,
                };
                let findings = has_finding.then_some(raised).into_iter().collect();
                Answer::Axes(vec![AxisAnswer { id: "defects".into(), basis: "all".into(), findings }])
            }
        };
        self.oracle.billed(&claim, usage);
        self.report(worker, place, answer, usage);
    }

    pub fn beat(&mut self, index: usize) {
        self.after(BEAT, Event::Beat(index));
        self.offer_jobs();
        let worker = &self.workers[index];
        // Days of waiting would be slow to simulate with every idle beat.
        if (worker.is_idle() && !self.is_restless()) || self.now < worker.frozen_until {
            return;
        }
        let unanswered = worker.held.iter().filter_map(|(claim, held)| match held {
            Held::Claimed(pool) => Some(ToScheduler::Claim { claim: claim.clone(), pool: pool.clone() }),
            Held::Running(..) => None,
            Held::Reported(report) => Some(ToScheduler::Report(report.clone())),
        });
        unanswered.chain([worker.heartbeat()]).collect::<Vec<_>>().into_iter().for_each(|message| self.send(message));
    }

    pub fn kill_worker(&mut self, index: usize) {
        self.oracle.dead_workers.insert(self.workers[index].id);
        self.workers[index] = Worker::new(&mut self.rng);
    }
}
