//! When a review asks for the forge to be read, and what it makes of the reading.

use std::time::Duration;

use jiff::Timestamp;

use super::{CiCheck, CiWait, Comment, Count, Job, Outcome, Pass, Review, Shared, Standing, Unready, attempts::Step};
use crate::{
    config::Settings,
    rules::reads::{
        Bookmark, Confidence, Plan, PlanRequest, Position, Problem, Read, Seen, Skip, Subject, Trial, Wants, Work,
    },
};

/// A commit that is named by its SHA never moves, but its target does.
const FIXED_COMMIT_INTERVAL: Duration = Duration::from_hours(1);
/// Such a commit has no branch whose deletion would close its review, so that closes after this long with no activity.
const FIXED_COMMIT_LIFETIME: Duration = Duration::from_hours(24 * 7);

#[derive(Debug)]
pub struct Reading {
    pub seen: Seen,
    pub news: News,
}

/// What a read finds besides the refs.
#[derive(Debug, Default)]
pub struct News {
    pub renamed_to: Option<String>,
    pub checks: Option<Vec<CiCheck>>,
    /// The new bookmark, and the comments with commands since the last one.
    pub comments: Option<(Bookmark, Vec<Comment>)>,
}

impl From<Seen> for Reading {
    fn from(seen: Seen) -> Self {
        Self { seen, news: News::default() }
    }
}

impl Review {
    /// Someone has run `review`, or a pull request has been found.
    pub(in crate::rules) fn request(&mut self, subject: Subject, position: &Position, mut trial: Trial) {
        trial.no_apply &= self.readiness.approved.as_ref() != Some(&position.baseline.head);
        // A pull request has its target from the forge alone.
        if subject.pull.is_none() {
            self.aim_at(subject.target);
            (self.subject.repo, self.subject.branch) = (subject.repo, subject.branch);
        }
        (self.planning.trial, self.is_stopped) = (trial, false);
        self.mark_for_plan();
        self.reads.outdate();
        self.reads.want();
    }

    pub(in crate::rules) fn want_read(&mut self) {
        self.reads.want();
    }

    /// CI could not be called green sooner than it has fallen quiet, so one read then will do.
    pub(in crate::rules) fn note_ci(&mut self, shared: &mut Shared) {
        if self.wants_ci() {
            self.reads.hint(shared.now + shared.settings.ci_quiet);
            self.update(shared);
        }
    }

    /// CI costs requests, so it is read only when a round may be about to open.
    fn wants_ci(&self) -> bool {
        !self.is_decided() && self.unfinished_round().is_none() && self.is_answered()
    }

    pub(super) fn is_decided(&self) -> bool {
        matches!(self.standing, Some(Standing::Passed(_) | Standing::Skipped(_)))
    }

    /// When the review next needs a plan, read afresh, to move on.
    pub(super) fn plan_due(&self, Shared { settings, is_unattended, .. }: &Shared) -> Option<Timestamp> {
        match (&self.standing, self.open_round()) {
            _ if self.is_closed || self.is_stopped => None,
            _ if self.planning.is_due => Some(Timestamp::MIN),
            _ if self.escalations.current().is_some() || self.funding.wait.is_some() => None,
            (Some(Standing::Unready(Unready::Ci(wait))), _) => wait.ends_at(),
            (Some(_), _) => None,
            (None, None) => (self.is_answered() && !is_unattended).then_some(Timestamp::MIN),
            (None, Some(round)) if self.is_draft() && !round.has_floor(&self.history.jobs, settings.floor) => None,
            (None, Some(round)) => match round.step(&self.history.jobs, settings) {
                Step::Running => None,
                Step::RetryAt(at) if !round.has_floor(&self.history.jobs, settings.floor) => Some(at),
                _ => Some(Timestamp::MIN),
            },
        }
    }

    fn is_of_a_fixed_commit(&self) -> bool {
        self.subject.branch == self.position.baseline.head.as_str()
    }

    /// Whoever asks for the review opens it again, with all that it had.
    fn is_abandoned(&self, now: Timestamp) -> bool {
        let is_wanted = self.reads.is_awaited()
            || self.open_round().is_some()
            || self.escalations.current().is_some()
            || self.funding.wait.is_some();
        self.is_of_a_fixed_commit() && !is_wanted && self.active_at() + FIXED_COMMIT_LIFETIME <= now
    }

    /// How often the forge is read for what can change without an event.
    fn polling_interval(&self, settings: &Settings) -> Option<Duration> {
        match (self.subject.pull, &self.standing) {
            // A push would make the open round's jobs a waste.
            (None, _) if self.open_round().is_some() => Some(settings.watch_interval),
            (None, _) if self.is_of_a_fixed_commit() => Some(FIXED_COMMIT_INTERVAL),
            (None, _) => Some(settings.lease),
            // GitHub's sweep sees every change to a pull request itself, but not to its target's policy or its CI.
            _ if self.rests_on_policy_alone() || self.is_let_through_as_advice() => Some(settings.sweep),
            (_, Some(Standing::Unready(Unready::Ci(wait)))) if *wait != CiWait::Draft => {
                Some(self.reads.ci_interval(settings))
            }
            _ if settings.obeys_edits && (self.is_stopped || self.owed_by_author().is_some()) => Some(settings.sweep),
            _ => None,
        }
    }

    pub(super) fn read_due(&self, shared @ Shared { settings, is_passive, .. }: &Shared) -> Option<Timestamp> {
        let scheduled = || self.reads.scheduled(self.polling_interval(settings), self.plan_due(shared), settings);
        self.reads.due(|| if self.is_closed || *is_passive { None } else { scheduled() })
    }

    pub(super) fn begin_read(&mut self, shared: &Shared) -> Read {
        self.reads.begin();
        let is_unready = matches!(self.standing, Some(Standing::Unready(_))) && !self.is_stopped;
        let has_had_round = !self.history.rounds.is_empty();
        let wants = if shared.is_passive {
            Wants::Skip { is_in_doubt: self.needs_policy_in_force(), has_had_round }
        } else if is_unready || self.plan_due(shared).is_some_and(|due| due <= shared.now) {
            Wants::Plan(Box::new(PlanRequest {
                trial: self.planning.trial.clone(),
                earlier: self.earlier(),
                past: self.past(),
                carriable: self.carriable(),
                sizing: self.planning.sizing.clone(),
                intent: self.history.intent.clone(),
                has_had_round,
                has_unfinished_round: self.unfinished_round().is_some(),
                last_plan: self.reads.plan.clone(),
            }))
        } else {
            Wants::Position
        };
        Read {
            review: self.id.clone(),
            subject: self.subject.clone(),
            position: self.position.clone(),
            bookmark: self.conversation.bookmark.clone(),
            is_routine: matches!(wants, Wants::Position) && !self.reads.is_awaited() && self.open_round().is_none(),
            wants_ci: matches!(wants, Wants::Plan(_)) && self.wants_ci(),
            asks_if_merged: self.history.terms.confidence == Confidence::Reduced && !self.passes.is_merged,
            wants,
        }
    }

    pub(in crate::rules) fn take_reading(&mut self, Reading { seen, news }: Reading, shared: &mut Shared) {
        let stays_closed = self.heir.is_some()
            || self.is_abandoned(shared.now)
            || (self.is_closed && matches!(seen, Seen::Missing(_)));
        let seen = if stays_closed {
            Seen::Gone { is_merged: false }
        } else {
            self.reads.decide_if_gone(seen, shared.settings.lease, shared.now)
        };
        self.reads.end(&seen, shared.now);
        if let Some(branch) = news.renamed_to {
            self.subject.branch = branch;
        }
        match &seen {
            Seen::Gone { is_merged } => {
                // A plain git repository cannot tell a branch that was squashed from one that was dropped.
                self.passes.is_merged |=
                    self.passes.has_passed && (*is_merged || self.subject.pull.is_none()) && !stays_closed;
                self.close(shared.now);
            }
            Seen::At(position) | Seen::Failed(Some(position), _) => self.observe(position, shared.now),
            Seen::Planned(plan) => self.observe(&plan.position, shared.now),
            Seen::Failed(None, _) | Seen::Missing(_) => {}
        }
        if let Some((bookmark, comments)) = news.comments {
            self.obey(bookmark, comments, shared.now);
        }
        let had_passed = self.standing_pass().is_some();
        match seen {
            Seen::Planned(plan) if shared.is_passive => self.reconsider(&plan, shared),
            Seen::Planned(plan) if self.reads.is_trusted() && !self.is_stopped => {
                self.follow(&plan, news.checks.as_deref(), shared)
            }
            Seen::Planned(_) if matches!(self.standing, Some(Standing::Unready(_))) => self.mark_for_plan(),
            Seen::Failed(_, Problem::Unplannable(_)) if self.rests_on_policy_alone() => self.leave_standing(),
            _ => {}
        }
        if !had_passed && self.carried_from().is_some() {
            shared.count(Count::CarriedPass);
        }
        self.reads.count_failed_ci(matches!(self.standing, Some(Standing::Unready(Unready::Ci(CiWait::CiFailed(_))))));
        self.update(shared);
        self.answer_waiting_claims(shared);
    }

    fn observe(&mut self, position: &Position, now: Timestamp) {
        self.passes.is_merged |= position.is_in_target() && self.passes.has_passed && self.subject.pull.is_none();
        self.start_over_if_merged(position);
        if let Some(pull) = &position.pull {
            self.planning.terms_are_old |= position.tip != self.position.tip || pull.target != self.subject.target;
            if self.planning.terms_are_old && self.is_let_through_as_advice() {
                self.mark_for_plan();
            }
            let is_relabelled = self.position.pull.as_ref().is_some_and(|last| last.labels != pull.labels);
            if is_relabelled && self.standing_skip() == Some(Skip::Unlabelled) {
                self.leave_standing();
            }
            self.aim_at(pull.target.clone());
            self.subject.repo.clone_from(&pull.url);
        }
        if position.baseline != self.position.baseline || self.is_closed {
            self.readiness.ci_since = None;
        }
        if position.baseline != self.position.baseline {
            self.supersede(now);
            self.leave_standing();
            self.planning.sizing.leave_baseline();
        } else if position.tip != self.position.tip && self.rests_on_policy_alone() {
            self.leave_standing();
        }
        (self.position, self.is_closed) = (position.clone(), false);
    }

    /// Another target has another policy, even where the merge base is the same.
    fn aim_at(&mut self, target: String) {
        if target != self.subject.target {
            self.leave_standing();
            self.subject.target = target;
        }
    }

    pub(super) fn close(&mut self, now: Timestamp) {
        self.supersede(now);
        (self.funding.wait, self.is_closed) = (None, true);
    }

    /// Ends the unfinished round for good. A recurrence check is about findings, so it goes on.
    pub(super) fn supersede(&mut self, now: Timestamp) {
        if self.unfinished_round().is_some() {
            self.history.jobs.cancel(now, Job::is_evaluator);
            self.end_round(Outcome::Superseded);
        }
    }

    /// In a passive gate, a result that no evaluator vouches for gives way to the skip in this plan, if it has one.
    fn reconsider(&mut self, plan: &Plan, shared: &Shared) {
        self.leave_standing();
        self.planning.trial = plan.terms.trial.clone();
        if let Work::Skip(_) = plan.work {
            self.adopt(plan, None, shared);
        }
    }

    /// The review's check does not block, though it has not passed, so it must notice when the policy enforces.
    fn is_let_through_as_advice(&self) -> bool {
        self.history.terms.advisory && self.standing_pass().is_none()
    }

    pub(super) fn rests_on_policy_alone(&self) -> bool {
        self.is_skipped_by_policy() || matches!(self.standing, Some(Standing::AwaitingApproval(_)))
    }

    /// The review lets a change through unseen, on the word of a policy that may have changed or was only being tried.
    fn needs_policy_in_force(&self) -> bool {
        let is_lenient = matches!(self.standing_pass(), Some(Pass::CapSpent | Pass::Minor { .. }));
        self.is_skipped_by_policy() || (is_lenient && self.history.terms.trial.policy.is_some())
    }

    fn is_skipped_by_policy(&self) -> bool {
        matches!(
            self.standing,
            Some(Standing::Skipped(Skip::ModeOff | Skip::Exempt | Skip::OtherAuthor | Skip::Unlabelled))
        )
    }
}
