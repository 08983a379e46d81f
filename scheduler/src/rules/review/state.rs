//! Where a review stands, as one value. Exit codes, checks, pages and `next` are all derived from it.

use brake1_common::{
    answer::Stop,
    ids::{FindingId, PoolName},
    usage::Money,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator as _;

use super::{
    CiWait, Escalation, EscalationCause, FundingWait, Job, JobState, KeptFinding, Outcome, Pass, Review, Round, Shared,
    Standing, Unready, attempts::Step,
};
use crate::rules::{
    money::{Balance, Shortage},
    reads::{Problem, RefusedApply, Skip},
};

/// `Phase` is a state without its data. The most urgent comes first.
#[derive(strum::EnumDiscriminants)]
#[strum_discriminants(name(Phase), serde(rename_all = "snake_case"), schema(as = State))]
#[strum_discriminants(doc = "Where a review stands.")]
#[strum_discriminants(derive(PartialOrd, Ord, Hash, Serialize, Deserialize, strum::EnumIter, utoipa::ToSchema))]
pub enum State<'a> {
    Escalated(&'a Escalation),
    WaitingApproval(Approval<'a>),
    Evaluating(Activity<'a>),
    Paused(Pause<'a>),
    WaitingCi(&'a CiWait),
    NeedsAuthor(Owed),
    Passed(Pass),
    Skipped(Skip),
    Closed,
}

pub enum Owed {
    Rulings(Vec<FindingId>),
    /// These findings were accepted, and the contents have not changed.
    Fix(Vec<FindingId>),
}

pub enum Approval<'a> {
    /// The author has no write access.
    Head,
    Apply(&'a RefusedApply),
}

pub struct Pause<'a> {
    pub cause: PauseCause<'a>,
    pub resume_at: Option<Timestamp>,
}

pub enum PauseCause<'a> {
    Repository(&'a Problem),
    Budget {
        balance: &'a Balance,
        need: Money,
        is_spent: bool,
    },
    Pool(&'a PoolName, &'a Stop),
    /// Every worker has failed to fetch the repository, one of them with this stop.
    Unfetchable(&'a Stop),
    Stopped,
}

pub struct Activity<'a> {
    pub doing: Doing<'a>,
    pub retry_at: Option<Timestamp>,
    /// A job has waited for a whole lease, and none is running.
    pub lacks_worker: bool,
}

pub enum Doing<'a> {
    Planning,
    Round(&'a Round),
    RecurrenceCheck,
}

/// What a review lets the check on its head say. Where reviews share a head, the least of theirs decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Clearance {
    Blocked,
    Pending,
    /// The review has not passed, but the policy only advises.
    Advisory,
    Cleared,
}

impl Clearance {
    pub fn lets_merge(self) -> bool {
        self >= Self::Advisory
    }
}

impl Phase {
    pub fn of_open_reviews() -> impl Iterator<Item = Self> {
        Self::iter().filter(|phase| *phase != Self::Closed)
    }

    pub fn goes_on_by_itself(self, resume_at: Option<Timestamp>, is_stopped: bool) -> bool {
        self == Self::Evaluating
            || (self == Self::Paused && !is_stopped)
            || (self == Self::WaitingCi && resume_at.is_some())
    }

    pub fn lets_merge(self) -> bool {
        matches!(self, Self::Passed | Self::Skipped)
    }

    pub fn needs_human(self) -> bool {
        matches!(self, Self::Escalated | Self::WaitingApproval)
    }
}

impl State<'_> {
    pub fn is_stopped(&self) -> bool {
        matches!(self, Self::Paused(Pause { cause: PauseCause::Stopped, .. }))
    }

    pub fn goes_on_by_itself(&self) -> bool {
        Phase::from(self).goes_on_by_itself(self.resume_at(), self.is_stopped())
    }

    pub fn resume_at(&self) -> Option<Timestamp> {
        match self {
            Self::WaitingCi(wait) => wait.ends_at(),
            Self::Paused(Pause { resume_at: at, .. }) | Self::Evaluating(Activity { retry_at: at, .. }) => *at,
            _ => None,
        }
    }
}

impl Review {
    pub fn state<'a>(&'a self, shared: &'a Shared, now: Timestamp) -> State<'a> {
        // What was decided on another command's terms is in question until this command's plan is in.
        let is_in_question = self.planning.trial != self.history.terms.trial;
        let problem = self.reads.problem().filter(|_| !self.history.jobs.any_running());
        match (&self.standing, self.escalations.current()) {
            _ if self.is_closed => State::Closed,
            (_, Some(escalation)) => State::Escalated(escalation),
            (Some(Standing::Passed(pass)), _)
                if !self.reads.is_unreadable() && (*pass == Pass::Override || !is_in_question) =>
            {
                State::Passed(*pass)
            }
            (Some(Standing::Skipped(skip)), _) if !self.reads.is_unreadable() && !is_in_question => {
                State::Skipped(*skip)
            }
            _ if self.is_stopped => State::Paused(Pause { cause: PauseCause::Stopped, resume_at: None }),
            _ if let Some(problem) = problem => {
                let resume_at = self.reads.retry_at(&shared.settings);
                State::Paused(Pause { cause: PauseCause::Repository(problem), resume_at })
            }
            _ if let Some(owed) = self.owed_by_author() => State::NeedsAuthor(owed),
            (Some(Standing::AwaitingApproval(refused)), _) if !is_in_question => {
                State::WaitingApproval(Approval::Apply(refused))
            }
            (Some(Standing::Unready(Unready::Unapproved)), _) => State::WaitingApproval(Approval::Head),
            (Some(Standing::Unready(Unready::Ci(wait))), _) => State::WaitingCi(wait),
            _ if self.is_draft() && self.has_work() => State::WaitingCi(&CiWait::Draft),
            _ => self.budget_pause(shared).map_or_else(|| self.activity(shared, now), State::Paused),
        }
    }

    fn has_work(&self) -> bool {
        self.open_round().is_some() || self.recurrence_check.is_some()
    }

    pub(super) fn owed_by_author(&self) -> Option<Owed> {
        let if_any = |findings: Vec<_>| Some(findings).filter(|findings| !findings.is_empty());
        let rulings = if_any(self.history.findings.ids(KeptFinding::needs_ruling)).map(Owed::Rulings);
        rulings.or_else(|| if_any(self.unfixed()).map(Owed::Fix)).filter(|_| !self.has_work())
    }

    fn budget_pause<'a>(&self, Shared { budgets, .. }: &'a Shared) -> Option<Pause<'a>> {
        let wait = self.funding.wait.filter(|_| self.reservation.set_aside == Money(0));
        let Some(FundingWait::Budget { need, .. }) = wait else { return None };
        let (shortage, balance) = budgets.shortage(&self.reservation.repo, need, Money(0), false)?;
        let is_spent = shortage == Shortage::Spent;
        let (cause, resume_at) = (
            PauseCause::Budget { balance, need: budgets.amount_for(&self.reservation.repo, need), is_spent },
            is_spent.then(|| budgets.renewed_at(balance)),
        );
        (shortage != Shortage::TooSmall).then_some(Pause { cause, resume_at })
    }

    fn activity<'a>(&'a self, shared: &'a Shared, now: Timestamp) -> State<'a> {
        let (settings, jobs) = (&shared.settings, &self.history.jobs);
        let (doing, step) = match self.open_round() {
            Some(round) if round.has_floor(jobs, settings.floor) => (Doing::Round(round), None),
            Some(round) => (Doing::Round(round), Some(round.step(jobs, settings))),
            None if self.recurrence_check.is_some() => (Doing::RecurrenceCheck, self.recurrence_step(settings)),
            None => return State::Evaluating(Activity { doing: Doing::Planning, retry_at: None, lacks_worker: false }),
        };
        let retry_at = step.and_then(Step::retry_at);
        let of_live_jobs = jobs.iter().filter(|job| job.is_live()).map(|job| &job.pool);
        let awaited = of_live_jobs.chain(self.history.terms.pool.iter().filter(|_| retry_at.is_some()));
        let stoppages: Option<Vec<_>> = awaited.map(|pool| shared.pools.stoppage(pool, settings, now)).collect();
        if let Some(&(pool, outage)) = stoppages.iter().flatten().next()
            && !self.has_admitted_job(shared)
        {
            let resume_at = outage.resume_at().and_then(|at| retry_at.max(Some(at)));
            return State::Paused(Pause { cause: PauseCause::Pool(pool, &outage.stop), resume_at });
        }
        if let Some(bench) = self.unfetchable(shared, now).filter(|_| !jobs.any_running()) {
            return State::Paused(Pause { cause: PauseCause::Unfetchable(&bench.stop), resume_at: Some(bench.until) });
        }
        let is_overdue = |job: &Job| matches!(job.state, JobState::Waiting { since } if since + settings.lease <= now);
        State::Evaluating(Activity {
            doing,
            retry_at,
            lacks_worker: jobs.iter().any(is_overdue) && !jobs.any_running(),
        })
    }

    /// The findings that someone has to act on.
    pub fn pending(&self) -> Vec<FindingId> {
        let rejected = self.escalations.findings(EscalationCause::StandingRejections);
        let ruled = [&self.unfixed(), rejected].concat();
        self.history
            .findings
            .ids(|own| own.needs_ruling() || (own.is_shown && !own.is_checked) || ruled.contains(&own.id))
    }

    /// The round has ended, and all that its verdicts have raised is shown. A transcript would give away the rest.
    pub fn shows_findings_of(&self, round: &Round) -> bool {
        let is_hidden = |job: &Job| job.has_raised() && !job.is_collected && !round.is_complete();
        round.outcome != Outcome::Open
            && !self.history.jobs.evaluators(round.number).any(is_hidden)
            && self.history.findings.iter().all(|own| own.round != round.number || own.is_shown || own.is_checked)
    }

    /// The skip that was decided for this baseline, even if something else now comes first in `state`.
    pub fn standing_skip(&self) -> Option<Skip> {
        if let Some(Standing::Skipped(skip)) = self.standing { Some(skip) } else { None }
    }

    /// What this review alone would let its check say.
    pub(in crate::rules) fn clearance(&self, state: &State) -> Clearance {
        match state {
            State::Passed(_) | State::Skipped(_) => Clearance::Cleared,
            State::NeedsAuthor(_) | State::Escalated(_) | State::WaitingApproval(_) => {
                self.unless_advisory(Clearance::Blocked)
            }
            State::WaitingCi(_) | State::Paused(_) | State::Evaluating(_) | State::Closed => {
                self.unless_advisory(Clearance::Pending)
            }
        }
    }

    pub(in crate::rules) fn unless_advisory(&self, clearance: Clearance) -> Clearance {
        // A policy that has changed and cannot be read may no longer be advisory.
        let is_in_doubt = self.planning.terms_are_old && self.reads.problem().is_some();
        if self.history.terms.advisory && !is_in_doubt { Clearance::Advisory } else { clearance }
    }

    /// The rounds up to this number were followed by a pass.
    pub fn passed_rounds(&self) -> usize {
        if self.passes.has_passed { self.history.rounds.len() } else { self.passes.capped_from }
    }

    /// CI has been awaited for so long that it may be another gate, which waits for this one.
    pub fn has_long_awaited_ci(&self, shared: &Shared, now: Timestamp) -> bool {
        self.readiness.ci_since.is_some_and(|since| since + shared.settings.ci_timeout / 24 <= now)
    }

    /// A merge queue could be waiting for this review's result.
    pub fn may_be_queued(&self) -> bool {
        self.history.terms.advisory || self.is_decided()
    }

    /// The review will have moved on in a moment, so its state is not worth a write to the forge.
    pub fn is_in_transit(&self, shared: &Shared, now: Timestamp) -> bool {
        let is_quiet_soon = matches!(self.standing, Some(Standing::Unready(Unready::Ci(CiWait::CiNotYetQuiet { .. }))));
        (is_quiet_soon || self.plan_due(shared).is_some_and(|due| due <= now)) && self.reads.problem().is_none()
    }

    /// The forge could not be read just now, which is no reason yet to change what was posted there.
    pub fn is_briefly_unreadable(&self) -> bool {
        self.reads.is_briefly_unreadable() && !self.planning.is_due
    }
}
