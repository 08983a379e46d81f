//! Keeps its own account of what was granted, billed and stored, and holds the gate to each promise against it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use brake1_common::{
    answer::Answer,
    ids::{ClaimId, JobId, PoolName, ReviewId, Sha, WorkerId},
    usage::{Money, Usage},
    wire::{Claim, Grant, Report, Task, ToScheduler},
};
use brake1_scheduler::{
    config::{Budget, Per, Settings},
    rules::{
        money::Account,
        review::{EscalationCause, Outcome},
    },
    view::{JobPhase, Phase, Status},
};
use jiff::{Timestamp, civil::Date};

use super::{LONGEST_READ, SECOND};

const FLOOR: usize = 3;
/// The message of a stop that is its worker's fault, and says nothing of the pool.
pub const DEFECT: &str = "a defect of this worker";

pub struct Run {
    pub claim: Claim,
    pub grant: Arc<Grant>,
    pub granted_at: Timestamp,
    /// The day of the grant, by the scheduler's clock.
    day: Date,
    pub ended: Option<(Timestamp, Answer)>,
    pub billed: Usage,
    /// As much of that as the scheduler has stored.
    known: Usage,
    is_stored: bool,
    /// What it counts for against the budgets.
    committed: Money,
}

#[derive(Default)]
pub struct Oracle {
    seed: u64,
    budgets: Vec<Budget>,
    concurrency: HashMap<PoolName, usize>,
    pub runs: Vec<Run>,
    by_claim: HashMap<ClaimId, usize>,
    by_review: HashMap<ReviewId, Vec<usize>>,
    started: HashMap<JobId, ClaimId>,
    replaced: HashMap<(ReviewId, Sha), Timestamp>,
    /// What the runs granted in each purse's window cost, or may yet.
    committed: BTreeMap<(usize, String, Date), Money>,
    /// What a job that started before this says of its pool is old news.
    refused_at: HashMap<PoolName, Timestamp>,
    /// Each with the probe that is out.
    down: HashMap<PoolName, Option<JobId>>,
    pub dead_workers: HashSet<WorkerId>,
    pub attended: HashSet<ReviewId>,
    pub opened_at: HashMap<usize, Timestamp>,
    /// With the time at which each did.
    pub passed: HashMap<usize, Timestamp>,
    pub escalations: HashSet<(ReviewId, u8)>,
    pub notices: Vec<String>,
    /// The kinds of situation that came up.
    pub seen: HashSet<&'static str>,
    pub kept_verdicts: u64,
}

impl Run {
    fn findings(&self) -> Option<usize> {
        let Some((_, Answer::Axes(axes))) = &self.ended else { return None };
        Some(axes.first().filter(|_| matches!(self.grant.task, Task::Evaluate { .. }))?.findings.len())
    }

    pub fn was_turned_away(&self) -> bool {
        matches!(&self.ended, Some((_, Answer::Stopped(stop))) if stop.cause.is_the_pools())
            && self.billed.tokens() == 0
    }
}

impl Oracle {
    pub fn new(settings: &Settings, seed: u64) -> Self {
        let concurrency = settings.pools.iter().map(|(name, pool)| (name.clone(), pool.concurrency)).collect();
        Self { seed, budgets: settings.budgets.clone(), concurrency, ..Self::default() }
    }

    pub fn replaced(&mut self, review: &ReviewId, head: Sha, now: Timestamp) {
        self.replaced.insert((review.clone(), head), now);
    }

    fn is_long_replaced(&self, review: &ReviewId, head: &Sha, now: Timestamp) -> bool {
        self.replaced.get(&(review.clone(), head.clone())).is_some_and(|at| *at + LONGEST_READ + SECOND < now)
    }

    fn commit(&mut self, run: usize, now: Money) {
        let before = std::mem::replace(&mut self.runs[run].committed, now);
        let Run { grant, day, .. } = &self.runs[run];
        for (index, budget) in self.budgets.iter().enumerate().filter(|(_, budget)| budget.covers(&grant.repo)) {
            let whose = if budget.per == Per::Repo { grant.repo.clone() } else { String::new() };
            let total = self.committed.entry((index, whose, budget.window.first_day(*day))).or_default();
            *total = *total + now - before;
            assert!(*total <= budget.limit, "a budget holds: {total} is granted of {}", budget.limit);
        }
    }

    pub fn granted(&mut self, claim: &Claim, grant: &Arc<Grant>, now: Timestamp, day: Date) {
        let known = self.by_claim.get(&claim.id).map(|run| &self.runs[*run]);
        // The same claim gets the same grant again.
        if known.is_some() {
            return;
        }
        let is_evaluator = matches!(grant.task, Task::Evaluate { .. });
        let is_superseded = is_evaluator && self.is_long_replaced(&claim.job.review, &grant.baseline.head, now);
        assert!(!is_superseded, "no job starts for a superseded SHA: {}", claim.job);
        if let Some(probe) = self.down.get_mut(&grant.pool) {
            assert!(probe.replace(claim.job.clone()).is_none(), "only one probe reaches a pool that is down");
        }
        self.let_go_of_dead_runs(now);
        self.by_claim.insert(claim.id, self.runs.len());
        self.by_review.entry(claim.job.review.clone()).or_default().push(self.runs.len());
        let (claim, (ended, billed, known, is_stored, committed)) = (claim.clone(), Default::default());
        self.runs.push(Run {
            claim,
            grant: grant.clone(),
            granted_at: now,
            day,
            ended,
            billed,
            known,
            is_stored,
            committed,
        });
        self.commit(self.runs.len() - 1, grant.allowance);
    }

    /// Once its timeout has passed, the run of a dead worker can spend no more.
    fn let_go_of_dead_runs(&mut self, now: Timestamp) {
        for index in 0..if self.dead_workers.is_empty() { 0 } else { self.runs.len() } {
            let Run { claim, grant, granted_at, known, .. } = &self.runs[index];
            if self.dead_workers.contains(&claim.worker) && *granted_at + grant.timeout <= now {
                self.commit(index, grant.price.of(known));
            }
        }
    }

    pub fn billed(&mut self, claim: &Claim, usage: Usage) {
        let first = *self.started.entry(claim.job.clone()).or_insert(claim.id);
        assert_eq!(first, claim.id, "no job is started twice: {}", claim.job);
        self.runs[self.by_claim[&claim.id]].billed = usage;
    }

    pub fn ended(&mut self, report: &Report, now: Timestamp) {
        self.runs[self.by_claim[&report.claim.id]].ended = Some((now, report.answer.clone()));
    }

    /// The scheduler has committed this message.
    pub fn stored(&mut self, message: &ToScheduler, now: Timestamp) {
        let (claims, report) = match message {
            ToScheduler::Heartbeat(beat) => (beat.jobs.iter().map(|job| (&job.claim, job.pulse.usage)).collect(), None),
            ToScheduler::Report(report) => (vec![(&report.claim, report.pulse.usage)], Some(report)),
            _ => return,
        };
        for (claim, usage) in claims {
            let Some(&index) = self.by_claim.get(&claim.id) else { continue };
            let run = &mut self.runs[index];
            let is_first_report = report.is_some() && !std::mem::replace(&mut run.is_stored, true);
            run.known = run.known.latest(usage.unwrap_or_default());
            if let Some(report) = report.filter(|_| is_first_report) {
                let (pool, granted_at) = (run.grant.pool.clone(), run.granted_at);
                let cost = run.grant.price.of(&run.known);
                let is_since_refusal = self.refused_at.get(&pool).is_none_or(|refused_at| granted_at >= *refused_at);
                match &report.answer {
                    Answer::Stopped(stop) if stop.message == DEFECT => drop(self.seen.insert("broken worker")),
                    Answer::Stopped(stop) if stop.cause.is_the_pools() && is_since_refusal => {
                        self.refused_at.insert(pool.clone(), now);
                        self.down.insert(pool, None);
                    }
                    Answer::Axes(_) | Answer::Recurrences(_) if is_since_refusal => drop(self.down.remove(&pool)),
                    _ => {}
                }
                self.commit(index, cost);
            }
        }
    }

    pub fn check(&mut self, pull: usize, status: &Status, now: Timestamp) {
        let all = self.by_review.get(&status.id).into_iter().flatten().map(|run| &self.runs[*run]);
        let of_round = |number| all.clone().filter(move |run| run.grant.round == number && run.is_stored);
        let known: Usage = all.clone().map(|run| run.known).sum();
        let (counted, is_closed) = ((status.usage.input, status.usage.output), status.state == Phase::Closed);
        // A heartbeat for a review that lives only in the store is not taken in. Its report will be.
        let is_exact = !is_closed && all.clone().all(|run| run.is_stored);
        assert!(counted.0 <= known.input && counted.1 <= known.output, "every reported token is counted once");
        assert!(!is_exact || counted == (known.input, known.output), "every reported token is counted: {status:#?}");

        for round in &status.rounds {
            let verdicts = of_round(round.number).filter_map(Run::findings).count();
            assert_eq!(round.verdicts, verdicts, "no verdict is lost or taken twice: {status:#?}");
            let is_live = |state| matches!(state, JobPhase::Waiting | JobPhase::Running);
            let seats = status.jobs.iter().filter(|job| job.round == round.number && job.slot.is_some());
            let live = seats.filter(|job| is_live(job.state)).count();
            assert!(live == 0 || verdicts + live <= FLOOR, "no kept verdict is bought again: {status:#?}");
        }

        if status.state == Phase::Passed {
            let is_clean = |number| {
                let findings: Vec<_> = of_round(number).filter_map(Run::findings).collect();
                findings.len() >= FLOOR && findings.iter().all(|findings| *findings == 0)
            };
            let mut rounds = status.rounds.iter().filter(|round| round.outcome != Outcome::Superseded);
            assert!(
                rounds.any(|round| round.head == status.head && is_clean(round.number)),
                "no false pass: {status:#?}"
            );
            let is_new = !self.passed.contains_key(&pull);
            assert!(!is_new || !self.is_long_replaced(&status.id, &status.head, now), "no pass of a replaced head");
            self.passed.entry(pull).or_insert(now);
        } else if status.problem.is_none() {
            self.passed.remove(&pull);
        }

        for probe in self.down.values_mut() {
            let runs_still = |job: &JobId| status.jobs[job.number as usize - 1].state == JobPhase::Running;
            probe.take_if(|job| job.review == status.id && !runs_still(job));
        }
        self.escalations.extend(status.escalation.map(|cause| (status.id.clone(), cause as u8)));
        let stops = || status.jobs.iter().filter_map(|job| Some(job.stop.as_ref()?.cause.name()));
        let situations = [
            ("reopened", is_closed),
            ("superseded", status.rounds.iter().any(|round| round.outcome == Outcome::Superseded)),
            ("worker lost", stops().any(|cause| cause == "worker_lost")),
            ("late verdict", status.rounds.iter().any(|round| round.verdicts > FLOOR)),
            ("recurrence", status.escalation == Some(EscalationCause::Recurrence)),
            ("fell short", status.escalation == Some(EscalationCause::RoundFellShort)),
            ("budget spent", status.reason.contains("is spent")),
            ("pool paused", status.pause.is_some()),
        ];
        self.seen.extend(situations.into_iter().filter(|(_, arose)| *arose).map(|(name, _)| name));
    }

    pub fn audit(&mut self, statuses: &[Status], ledger: &[Account]) {
        for run in self.runs.iter().filter(|run| !self.dead_workers.contains(&run.claim.worker)) {
            assert_eq!(run.known, run.billed, "all that a living worker's job used is stored (seed {})", self.seed);
        }
        let lines = || ledger.iter().flat_map(|account| &account.lines);
        let booked: Usage = lines().map(|line| line.usage).sum();
        let shown =
            statuses.iter().fold((0, 0), |sum, status| (sum.0 + status.usage.input, sum.1 + status.usage.output));
        assert_eq!((booked.input, booked.output), shown, "the ledger has every token once");
        for budget in self.budgets.iter().filter(|budget| budget.per == Per::All) {
            let mut windows = BTreeMap::<Date, Money>::new();
            for account in ledger {
                let total = windows.entry(budget.window.first_day(account.key.day)).or_default();
                *total = *total + account.lines.iter().map(|line| line.cost).sum() + account.held;
            }
            assert!(windows.values().all(|total| *total <= budget.limit), "a budget holds in the ledger: {windows:?}");
        }
        self.kept_verdicts = ledger.iter().map(|account| account.kept_verdicts).sum();
    }

    /// The most jobs that ran on a pool at one time, against its cap.
    pub fn assert_within_caps(&self) {
        for (pool, cap) in &self.concurrency {
            let runs = self.runs.iter().filter(|run| run.grant.pool == *pool && run.findings().is_some());
            let mut edges: Vec<_> = runs
                .flat_map(|run| [(run.granted_at, 1), (run.ended.as_ref().unwrap().0 - Duration::from_millis(50), -1)])
                .collect();
            edges.sort();
            let peak =
                edges.iter().scan(0_i64, |running, (_, step)| Some(*running + step).inspect(|now| *running = *now));
            assert!(peak.max().unwrap_or(0) <= *cap as i64, "the pool {pool} ran more than {cap} jobs at once");
        }
    }
}
