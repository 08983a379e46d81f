//! An organisation around the real gate: repositories, authors, a broker, a store, workers and a provider.
//! One seed decides everything, so it replays a failure.

mod containment;
mod forge;
mod oracle;
mod outages;
mod promises;
mod scheduler;
mod workers;

use std::{collections::BTreeMap, ops::Range, path::PathBuf, time::Duration};

use brake1_common::{
    answer::Cause,
    ids::{JobId, PoolName},
    wire::{Claim, ToScheduler, ToWorker},
};
use brake1_scheduler::{
    config::{Config, Settings},
    rules::{reads::Read, review::Reading},
};
use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};

use self::{forge::PullRequest, oracle::Oracle, scheduler::Scheduler, workers::Worker};

const SECOND: Duration = Duration::from_secs(1);
const YEAR: SignedDuration = SignedDuration::from_hours(24 * 365);
/// Six hours before a midnight in UTC.
const START: Timestamp = Timestamp::constant(1_800_036_000, 0);
const LONGEST_READ: Duration = Duration::from_secs(3);

#[derive(Clone)]
struct Scenario {
    seed: u64,
    config: String,
    /// The repository of each pull request.
    pulls: Vec<u64>,
    opened_after: Duration,
    opened_within: Duration,
    workers: usize,
    places: usize,
    job_seconds: Range<u64>,
    /// The chance that a verdict has a finding.
    findings: f64,
    /// How long authors keep pushing, and faults keep coming.
    unrest: Duration,
    push_every: Duration,
    has_faults: bool,
    /// Why the provider refuses a pool at this time from the start, if it does.
    refusal: fn(&str, Duration) -> Option<Cause>,
    restarts: Vec<Duration>,
    /// Why this worker fails every job at this time from the start, if it does.
    defect: fn(usize, Duration) -> Option<Cause>,
    /// When the scheduler's wall clock is set, and by how much.
    clock_steps: Vec<(Duration, SignedDuration)>,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            seed: 1,
            config: "[pools.default]\nkind = 'claude-code'".into(),
            pulls: Vec::new(),
            opened_after: Duration::ZERO,
            opened_within: SECOND,
            workers: 2,
            places: 6,
            job_seconds: 20..50,
            findings: 0.0,
            unrest: Duration::ZERO,
            push_every: Duration::from_mins(1),
            has_faults: false,
            refusal: |_, _| None,
            restarts: Vec::new(),
            defect: |_, _| None,
            clock_steps: Vec::new(),
        }
    }
}

enum Event {
    Open(usize),
    Push,
    Hint(usize),
    Sweep,
    /// Whoever the review waits for looks at it.
    Attend(usize),
    /// A read comes with the life of the scheduler that asked for it.
    Read(u32, Box<Read>),
    Reading(u32, Box<(Read, Reading)>),
    Inbox(ToScheduler),
    Echo,
    Wake,
    Restart,
    StepClock(SignedDuration),
    Queue(PoolName, JobId),
    Reply(ToWorker),
    Beat(usize),
    /// The provider answers a job's first request, or its last.
    Begin(Claim),
    Finish(Claim),
    Fault,
}

struct Fleet {
    scenario: Scenario,
    settings: Settings,
    rng: Rng,
    now: Timestamp,
    events: BTreeMap<(Timestamp, u64), Event>,
    scheduled: u64,
    pulls: Vec<PullRequest>,
    scheduler: Scheduler,
    queue: Vec<(PoolName, JobId)>,
    /// Nothing passes through the broker before this.
    broker_is_back_at: Timestamp,
    workers: Vec<Worker>,
    oracle: Oracle,
}

impl Fleet {
    /// Runs until every review has passed and all is reported, checking the promises after each step.
    fn run(scenario: Scenario) -> Oracle {
        let mut settings = Config::parse("", scenario.config.as_bytes(), PathBuf::new()).unwrap().settings;
        settings.ci_quiet = Duration::ZERO;
        let mut fleet = Self {
            rng: Rng::with_seed(scenario.seed),
            now: START,
            events: BTreeMap::new(),
            scheduled: 0,
            pulls: (1..).zip(&scenario.pulls).map(|(number, repo)| PullRequest::new(*repo, number)).collect(),
            scheduler: Scheduler::new(&settings),
            queue: Vec::new(),
            broker_is_back_at: START,
            workers: Vec::new(),
            oracle: Oracle::new(&settings, scenario.seed),
            settings,
            scenario,
        };
        fleet.begin();
        let give_up_at = START + fleet.scenario.unrest + Duration::from_hours(24 * 14);
        let mut steps_at_once = 0;
        while fleet.is_restless() || !fleet.is_done() {
            let ((at, _), event) = fleet.events.pop_first().unwrap();
            steps_at_once = if at < fleet.now + Duration::from_micros(2) { steps_at_once + 1 } else { 0 };
            assert!(steps_at_once < 20_000, "no timer spins");
            fleet.now = at;
            assert!(at < give_up_at, "no review is stuck: {:#?}", fleet.first_unfinished());
            fleet.take(event);
        }
        fleet.audit();
        std::mem::replace(&mut fleet.oracle, Oracle::new(&fleet.settings, 0))
    }

    fn begin(&mut self) {
        for pull in 0..self.pulls.len() {
            let delay = self.scenario.opened_within.mul_f64(pull as f64 / self.pulls.len() as f64);
            self.after(self.scenario.opened_after + delay, Event::Open(pull));
        }
        for worker in 0..self.scenario.workers {
            let fresh = Worker::new(&mut self.rng);
            self.workers.push(fresh);
            self.after(Duration::ZERO, Event::Beat(worker));
        }
        self.scenario.restarts.clone().into_iter().for_each(|at| self.after(at, Event::Restart));
        self.scenario.clock_steps.clone().into_iter().for_each(|(at, step)| self.after(at, Event::StepClock(step)));
        [Event::Echo, Event::Sweep, Event::Push, Event::Fault].into_iter().for_each(|event| self.after(SECOND, event));
    }

    fn take(&mut self, event: Event) {
        match event {
            Event::Open(pull) => self.open(pull),
            Event::Push => self.push_somewhere(),
            Event::Hint(pull) => self.follow_hint(pull),
            Event::Sweep => self.sweep(),
            Event::Attend(pull) => self.attend(pull),
            Event::Read(life, read) => self.read(life, *read),
            Event::Reading(life, reading) => self.take_reading(life, *reading),
            Event::Inbox(message) => self.receive(message),
            Event::Echo => {
                self.through_broker(|fleet| Event::Inbox(ToScheduler::Echo { sent_at: fleet.wall() }));
                self.after(self.settings.lease / 5, Event::Echo);
            }
            Event::Wake => self.wake(),
            Event::Restart => self.restart(),
            Event::StepClock(step) => self.step_clock(step),
            Event::Queue(pool, job) => {
                self.queue.push((pool, job));
                self.offer_jobs();
            }
            Event::Reply(message) => self.hear(message),
            Event::Beat(worker) => self.beat(worker),
            Event::Begin(claim) => self.begin_job(claim),
            Event::Finish(claim) => self.finish_job(claim),
            Event::Fault => self.fault(),
        }
    }

    fn after(&mut self, delay: Duration, event: Event) {
        self.scheduled += 1;
        self.events.insert((self.now + delay, self.scheduled), event);
    }

    fn up_to(&mut self, longest: Duration) -> Duration {
        longest.mul_f64(self.rng.f64())
    }

    fn since_start(&self) -> Duration {
        START.duration_until(self.now).unsigned_abs()
    }

    fn is_restless(&self) -> bool {
        self.now < START + self.scenario.unrest
    }

    fn mishap(&mut self, chance: f64) -> bool {
        self.scenario.has_faults && self.is_restless() && self.rng.f64() < chance
    }

    /// A message can be lost, repeated, or overtaken by a later one.
    fn through_broker(&mut self, message: impl Fn(&Self) -> Event) {
        let copies = if self.now < self.broker_is_back_at || self.mishap(0.03) { 0 } else { 1 };
        for _ in 0..copies + usize::from(self.mishap(0.03)) {
            let longest = if self.mishap(0.02) { SECOND * 90 } else { SECOND / 50 };
            let delay = self.up_to(longest);
            self.after(delay, message(self));
        }
    }

    fn fault(&mut self) {
        if !self.mishap(1.0) {
            return;
        }
        let (worker, span) = (self.rng.usize(..self.workers.len()), self.up_to(SECOND * 100));
        match self.rng.u8(..6) {
            0 => self.crash(span),
            1 => self.kill_worker(worker),
            2 => self.workers[worker].frozen_until = self.now + span,
            3 => self.queue.clear(),
            4 => self.broker_is_back_at = self.now + span,
            _ => self.scheduler.stalled_until = self.now + span,
        }
        let next = self.up_to(SECOND * 180);
        self.after(next, Event::Fault);
    }

    fn is_done(&self) -> bool {
        self.oracle.passed.len() == self.pulls.len()
            && self.workers.iter().all(Worker::is_idle)
            && self.scheduler.gate.is_some()
            && self.first_unfinished().is_none()
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("this was seed {}, {:#} after the start", self.scenario.seed, START.duration_until(self.now));
        }
    }
}
