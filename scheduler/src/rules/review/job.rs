//! One run of an evaluator, and the account of what it used.

use std::{sync::Arc, time::Duration};

use brake1_common::{
    answer::{AxisAnswer, Cause, Stop},
    ids::{FindingId, PoolName},
    models::Class,
    pool::PoolKind,
    usage::{Money, Price, Usage},
    wire::Claim,
};
use jiff::{Timestamp, civil::Date};

use super::TranscriptUse;
use crate::{
    config::Settings,
    rules::{
        money::{AccountKey, Allowance, Bought, Charge, Heading, Line, open_days},
        reads::Panel,
    },
};

#[derive(Clone, Debug, Hash)]
pub struct Job {
    pub round: u32,
    pub attempt: u32,
    pub task: Task,
    /// A waiting job names the policy's pool, and a started one the pool that runs it.
    pub pool: PoolName,
    pub allowance: Allowance,
    pub state: JobState,
    pub refusals: u32,
    /// This many of the refusals came while other jobs got through.
    pub singled_out: u32,
    pub turned_away_at: Option<Timestamp>,
    /// The job's verdict was kept for a later attempt.
    pub is_kept: bool,
    /// What the job's verdict raised is among the review's findings.
    pub is_collected: bool,
    /// The job was cancelled by a `stop` or a draft mark.
    pub was_halted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    Evaluate { slot: u32, panel: Panel },
    Recurrence { findings: Vec<FindingId>, settled: Vec<FindingId> },
}

#[derive(Clone, Debug, Hash)]
pub enum JobState {
    Waiting { since: Timestamp },
    Running(Run),
    // A job that was cancelled or given up for lost keeps its run, since its worker may still report.
    Ended { at: Timestamp, end: End, run: Option<Run> },
}

#[derive(Clone, Debug, Hash)]
pub enum End {
    /// A recurrence check has no axes, since its answer is written on the findings.
    Verdict(Vec<AxisAnswer>),
    Stopped(Stop),
    Cancelled,
}

#[derive(Clone, Debug, Hash)]
pub struct Run {
    pub claim: Claim,
    pub started_at: Timestamp,
    pub model: String,
    /// The class that the operator gave the model, where its name tells of none.
    pub declared_class: Option<Class>,
    /// The price is that of the grant, so that a later change of prices does not rewrite the account.
    pub price: Price,
    pub usage: Option<Usage>,
    /// A guess at the cost of what the provider gave no count for.
    pub uncounted: Money,
    pub reported: bool,
    /// What a run can have spent beyond its last count, once it is over. A command keeps no such count.
    pub one_request: Option<Money>,
    pub timeout: Duration,
    /// The run has not reported, and its process has ended or its timeout has passed.
    pub is_dead: bool,
    /// The other slots of the panel wait for this run's response to begin.
    pub leads: bool,
    pub booked: Booked,
    /// The number of the job whose turns this run goes on from.
    pub resumes: Option<u32>,
    /// A run has a transcript once it has reported a turn of its own.
    pub transcript: Option<TranscriptUse>,
}

/// How much of a run is in the ledger.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Booked {
    Nothing,
    As { day: Date, usage: Usage, held: Option<Money>, is_kept: bool },
    // The review that this one has inherited from answers for the run.
    Elsewhere,
}

impl Task {
    pub fn slot(&self) -> Option<u32> {
        if let Self::Evaluate { slot, .. } = self { Some(*slot) } else { None }
    }

    pub fn panel(&self) -> Option<&Panel> {
        if let Self::Evaluate { panel, .. } = self { Some(panel) } else { None }
    }
}

impl Job {
    pub(super) fn waiting(
        round: u32,
        attempt: u32,
        task: Task,
        pool: PoolName,
        allowance: Allowance,
        now: Timestamp,
    ) -> Self {
        let (refusals, singled_out, turned_away_at, is_kept, is_collected, was_halted) = Default::default();
        let state = JobState::Waiting { since: now };
        Self {
            round,
            attempt,
            task,
            pool,
            allowance,
            state,
            refusals,
            singled_out,
            turned_away_at,
            is_kept,
            is_collected,
            was_halted,
        }
    }

    pub fn is_live(&self) -> bool {
        !matches!(self.state, JobState::Ended { .. })
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.state, JobState::Waiting { .. })
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state, JobState::Running(_))
    }

    pub fn is_cancelled(&self) -> bool {
        matches!(self.state, JobState::Ended { end: End::Cancelled, .. })
    }

    pub fn is_evaluator(&self) -> bool {
        self.slot().is_some()
    }

    pub fn slot(&self) -> Option<u32> {
        self.task.slot()
    }

    pub fn panel(&self) -> Option<&Panel> {
        self.task.panel()
    }

    pub fn is_on(&self, round: u32, panel: &Panel) -> bool {
        self.round == round && self.panel() == Some(panel)
    }

    /// brake1 cannot tell when a command's response begins, so such a job gets and gives no head start.
    pub(super) fn shares_a_cache(&self, settings: &Settings) -> bool {
        self.is_evaluator() && settings.pools.get(&self.pool).is_some_and(|pool| pool.kind != PoolKind::Command)
    }

    pub fn verdict(&self) -> Option<&[AxisAnswer]> {
        if let JobState::Ended { end: End::Verdict(axes), .. } = &self.state { Some(axes) } else { None }
    }

    pub(super) fn is_refused(&self) -> bool {
        self.failure().is_some_and(|(_, stop)| stop.cause == Cause::Refusal)
    }

    /// The job sends the same prompt as one with this task would.
    pub(super) fn asks_the_same(&self, round: u32, task: &Task) -> bool {
        task.panel().map_or(self.task == *task, |panel| self.is_on(round, panel))
    }

    pub(super) fn has_raised(&self) -> bool {
        self.verdict().is_some_and(|axes| axes.iter().any(|axis| !axis.findings.is_empty()))
    }

    /// The stop that the job ended in, if that is one that uses up an attempt.
    pub fn failure(&self) -> Option<(Timestamp, &Stop)> {
        let JobState::Ended { at, end: End::Stopped(stop), .. } = &self.state else { return None };
        let is_divided = stop.window.is_some() && self.is_evaluator();
        let has_got_further = stop.cause.is_the_pools() && self.can_be_resumed();
        (stop.cause != Cause::Interrupted && !is_divided && !has_got_further).then_some((*at, stop))
    }

    pub fn run(&self) -> Option<&Run> {
        match &self.state {
            JobState::Waiting { .. } => None,
            JobState::Running(run) => Some(run),
            JobState::Ended { run, .. } => run.as_ref(),
        }
    }

    /// The run that this claim was granted, until its report is in.
    pub(super) fn run_of(&mut self, claim: &Claim) -> Option<&mut Run> {
        let (JobState::Running(run) | JobState::Ended { run: Some(run), .. }) = &mut self.state else { return None };
        (run.claim == *claim && !run.reported).then_some(run)
    }

    pub(super) fn end(&mut self, end: End, at: Timestamp) {
        self.state = JobState::Ended { at, end, run: self.run().cloned() };
    }

    /// What the job is known to have cost.
    pub fn cost(&self) -> Money {
        self.run().and_then(|run| Some(run.price.of(&run.usage?))).unwrap_or_default()
    }

    /// What the job may have spent, or may yet spend, besides what is known. While it may be running, that is the rest
    /// of its allowance.
    fn held(&self) -> Option<Money> {
        // A job that runs for free may yet be turned away, and go to a pool that has a price.
        let is_free = self.run().map_or(self.allowance.is_free, |run| {
            run.price == Price::default() && (self.allowance.is_free || !self.is_live())
        });
        let rest = if is_free { Money(0) } else { self.allowance.usd - self.cost() };
        let Some(run) = self.run() else { return self.is_live().then_some(rest) };
        match run.one_request {
            _ if run.reported && run.usage.is_some() => Some(run.uncounted).filter(|guess| *guess > Money(0)),
            Some(request) if run.reported => Some(run.uncounted.max(request.min(rest))),
            Some(request) if run.is_dead => Some(rest.min(run.uncounted + request)),
            _ => Some(rest),
        }
    }

    /// A job that was given up may still be running until this time, and holds less from then on.
    pub(super) fn may_run_until(&self) -> Option<Timestamp> {
        let JobState::Ended { at, run: Some(run), .. } = &self.state else { return None };
        run.one_request.filter(|_| !run.reported && !run.is_dead).map(|_| *at + run.timeout)
    }

    pub(super) fn note_dead(&mut self) {
        if let JobState::Running(run) | JobState::Ended { run: Some(run), .. } = &mut self.state {
            run.is_dead = !run.reported;
        }
    }

    /// A cancelled job's report is due in a moment. Until that or this time, what it holds is reserved and not spent.
    pub(super) fn report_due_by(&self, lease: Duration, now: Timestamp) -> Option<Timestamp> {
        let JobState::Ended { at, end: End::Cancelled, run: Some(Run { reported: false, is_dead: false, .. }) } =
            self.state
        else {
            return None;
        };
        Some(at + lease).filter(|due| now < *due)
    }

    pub(super) fn reserved(&self, lease: Duration, now: Timestamp) -> Money {
        match self.report_due_by(lease, now) {
            Some(_) => self.held().unwrap_or_default(),
            None if self.is_live() => self.most_it_costs(),
            None => Money(0),
        }
    }

    pub(super) fn most_it_costs(&self) -> Money {
        self.cost() + self.held().unwrap_or_default()
    }

    /// Spend is counted under the job's outcome, so not before it has one, and on the day that it was first booked.
    pub(super) fn take_charge(
        &mut self,
        repo: &Arc<str>,
        today: Date,
        lease: Duration,
        now: Timestamp,
    ) -> Option<Charge> {
        let (held, is_kept) = (self.held().filter(|_| self.report_due_by(lease, now).is_none()), self.is_kept);
        let JobState::Ended { end, run: Some(run), .. } = &mut self.state else { return None };
        let usage = run.usage.unwrap_or_default();
        let (day, before, was_held, was_kept) = match run.booked {
            Booked::Nothing => (today, Usage::default(), None, false),
            Booked::As { day, .. } if run.booked == (Booked::As { day, usage, held, is_kept }) => return None,
            Booked::As { day, usage, held, is_kept } if open_days(today).contains(&day) => (day, usage, held, is_kept),
            Booked::As { usage, is_kept, .. } => (today, usage, None, is_kept),
            Booked::Elsewhere => return None,
        };
        let is_new = std::mem::replace(&mut run.booked, Booked::As { day, usage, held, is_kept }) == Booked::Nothing;
        let outcome = match end {
            End::Verdict(_) => Bought::Verdict,
            End::Stopped(_) => Bought::Stopped,
            End::Cancelled => Bought::Cancelled,
        };
        let Price { input, .. } = run.price;
        let uncached = Price { cache_read: input, cache_write: input, cache_write_1h: input, ..run.price };
        let line = Line {
            heading: Heading { pool: self.pool.clone(), model: run.model.clone(), outcome, round: self.round },
            jobs: is_new.into(),
            usage: usage.since(before),
            cost: run.price.of(&usage) - run.price.of(&before),
            uncached_cost: uncached.of(&usage) - uncached.of(&before),
        };
        let account = AccountKey { day, repo: repo.clone() };
        Some(Charge { account, line, held: [was_held, held], is_kept: is_kept && !was_kept })
    }
}

impl Run {
    pub(super) fn note_usage(&mut self, usage: Option<Usage>) {
        self.usage = usage.map(|usage| self.usage.unwrap_or_default().latest(usage)).or(self.usage);
    }
}
