//! Rulings and a human's moves: who may make them, when, and what they do.

use brake1_common::{
    ids::FindingId,
    instrument::{Baseline, Decision, Ruling},
};
use jiff::Timestamp;

use super::{
    Actor, Comment, CommentCommand, Escalation, EscalationCause, Escape, HumanOnly, Move, MoveKind, Outcome, Pass,
    RecordedMove, Refusal, Review, Ruled, Standing,
};
use crate::{
    config::Role,
    rules::reads::{Bookmark, RefusedApply},
};

const MAX_REASON_BYTES: usize = 16 << 10;
const WHOLE_SHA_DIGITS: usize = 40;

fn refuse_if(is_refused: bool, refusal: Refusal) -> Result<(), Refusal> {
    if is_refused { Err(refusal) } else { Ok(()) }
}

/// How much of a review a page showed to whoever makes a move on it.
#[derive(Clone, Debug)]
pub struct Shown {
    pub baseline: Baseline,
    pub escalations: usize,
    pub moves: usize,
    pub findings: usize,
}

impl Review {
    /// The move is refused if something has happened since that bears on it. If it was made already, nothing happens.
    pub(in crate::rules) fn make_as_shown(
        &mut self,
        made: Move,
        actor: &Actor,
        shown: Shown,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let since = self.history.moves.get(shown.moves..).unwrap_or_default();
        if since.iter().any(|later| later.made == made && later.by == actor.name) {
            return Ok(());
        }
        let is_on_other_findings = |later: &Move| {
            made.kind().is_on_findings()
                && later.kind().is_on_findings()
                && !later.findings().iter().any(|id| made.findings().contains(id))
        };
        if let Some(later) = since.iter().rfind(|later| !is_on_other_findings(&later.made)) {
            return Err(Refusal::Overtaken { by: later.by.clone(), kind: later.made.kind() });
        }
        let has_new_findings = self.history.findings.ids(|own| own.is_shown).len() > shown.findings;
        refuse_if(made.kind() == MoveKind::Override && has_new_findings, Refusal::NewFindings)?;
        if made.kind().is_on_baseline() && !self.is_closed {
            let Baseline { head, base } = &self.position.baseline;
            refuse_if(*head != shown.baseline.head, Refusal::HeadHasMoved(head.clone()))?;
            refuse_if(*base != shown.baseline.base, Refusal::BaseHasMoved)?;
        }
        let has_new_escalation = self.escalations.log.len() > shown.escalations;
        refuse_if(made.kind() == MoveKind::Retry && has_new_escalation, Refusal::NewEscalation)?;
        self.make(made, actor, now)
    }

    /// Either the whole move is made and recorded, or nothing changes.
    pub(in crate::rules) fn make(&mut self, made: Move, actor: &Actor, now: Timestamp) -> Result<(), Refusal> {
        let made = self.permit(made, actor.role)?;
        match &made {
            Move::Accept { .. } | Move::AcceptAll { .. } => self.rule(&made, Decision::Accept, actor),
            Move::Reject { .. } => self.rule(&made, Decision::Reject, actor),
            Move::Defer { .. } => self.rule(&made, Decision::Defer, actor),
            Move::Distinct { findings, .. } => findings.iter().for_each(|id| self.distinguish(*id)),
            Move::Retry { .. } => self.retry(),
            Move::Stop { .. } => self.is_stopped = true,
            Move::Approve { .. } => self.approve(),
            Move::Override { .. } => self.override_gate(now),
            Move::Escaped { reason } => self.passes.escaped.extend(self.passes.last.as_ref().map(|pass| Escape {
                time: now,
                reason: reason.clone(),
                by: actor.name.clone(),
                head: pass.head.clone(),
                reverified: matches!(pass.by, Pass::Clean { .. } | Pass::Minor { .. }),
            })),
        }
        if self.standing.is_none() && made.kind() != MoveKind::Escaped {
            self.mark_for_plan();
        }
        let baseline = self.position.baseline.clone();
        self.history.moves.push(RecordedMove { made, by: actor.name.clone(), role: actor.role, time: now, baseline });
        self.reads.outdate();
        Ok(())
    }

    /// Returns the move with its findings spelled out, if it may be made.
    fn permit(&self, mut made: Move, role: Role) -> Result<Move, Refusal> {
        let (kind, reason, head) = (made.kind(), made.reason().unwrap_or_default(), &self.position.baseline.head);
        let is_all = matches!(made, Move::AcceptAll { .. });
        refuse_if(role == Role::Viewer, Refusal::Viewer)?;
        refuse_if(kind.needs_human() && role < Role::Human, Refusal::NeedsHuman(HumanOnly::Move(kind)))?;
        refuse_if(kind.is_on_findings() && !is_all && made.findings().is_empty(), Refusal::NoFindingNamed)?;
        refuse_if(kind.needs_reason() && reason.trim().is_empty(), Refusal::NeedsReason(kind))?;
        refuse_if(reason.len() > MAX_REASON_BYTES, Refusal::ReasonTooLong)?;
        let is_other_head = |at: &str| at.len() < 4 || !head.as_str().starts_with(&at.to_ascii_lowercase());
        refuse_if(!self.is_closed && made.at().is_some_and(is_other_head), Refusal::HeadHasMoved(head.clone()))?;
        self.permit_now(kind)?;
        if let Move::AcceptAll { reason } = made {
            let findings =
                self.history.findings.ids(|own| own.needs_ruling() && (own.repeats.is_none() || role == Role::Human));
            refuse_if(findings.is_empty(), Refusal::NothingToAccept)?;
            made = Move::Accept { findings, reason };
        }
        made.findings().iter().try_for_each(|id| self.permit_on(*id, kind, role, made.reason()))?;
        Ok(made)
    }

    /// Whether the review as a whole takes a move of this kind now.
    pub(super) fn permit_now(&self, kind: MoveKind) -> Result<(), Refusal> {
        match (kind, &self.standing) {
            (MoveKind::Escaped, _) => refuse_if(self.passes.last.is_none(), Refusal::NeverPassed),
            _ if self.is_closed => Err(Refusal::Closed),
            (MoveKind::Retry, _) => refuse_if(!self.escalations.take_retry(), Refusal::NothingToRetry),
            (MoveKind::Stop, _) => refuse_if(!self.can_be_stopped(), Refusal::NothingToStop),
            (MoveKind::Approve, _) if self.readiness.lacks_approval(&self.position) => Ok(()),
            (MoveKind::Approve, Some(Standing::AwaitingApproval(RefusedApply { by_operator, .. }))) => {
                refuse_if(*by_operator, Refusal::ApplyForbidden)
            }
            (MoveKind::Approve, _) => Err(Refusal::NothingToApprove),
            (MoveKind::Override, Some(Standing::Passed(_))) => Err(Refusal::AlreadyPassed),
            _ => Ok(()),
        }
    }

    /// Whether one finding takes a ruling or `distinct`. To repeat a ruling is allowed, and changes nothing.
    pub(super) fn permit_on(
        &self,
        id: FindingId,
        kind: MoveKind,
        role: Role,
        reason: Option<&str>,
    ) -> Result<(), Refusal> {
        let head = self.history.findings.head_of(id);
        refuse_if(head != id, Refusal::Joined { finding: id, to: head })?;
        let finding = self.history.findings.named(id).filter(|own| own.is_shown).ok_or(Refusal::NoSuchFinding(id))?;
        refuse_if(!finding.is_checked, Refusal::Unchecked(id))?;
        refuse_if(finding.passed_as_minor, Refusal::PassedAsMinor(id))?;
        match &finding.ruled {
            _ if kind == MoveKind::Distinct => {
                refuse_if(!self.escalations.findings(EscalationCause::Recurrence).contains(&id), Refusal::NoRepeat(id))
            }
            _ if finding.repeats.is_some() && role < Role::Human => {
                Err(Refusal::NeedsHuman(HumanOnly::RuleOnRepeat(id)))
            }
            _ if self.answers_standing_rejection(id, role) => Ok(()),
            _ if let Some(repeat) = self.history.findings.overturner(finding) => {
                Err(Refusal::Overturned { finding: id, by: repeat.id })
            }
            Some(Ruled { ruling, .. }) if Some(ruling.decision) == kind.decision() => {
                refuse_if(reason.is_some() && reason != ruling.reason.as_deref(), Refusal::AlreadyRuled(id))
            }
            _ if finding.is_waived => Err(Refusal::Waived(id)),
            Some(ruled) if ruled.ruling.decision.declines() => Err(Refusal::RejectionIsFinal(id)),
            Some(ruled) if ruled.after_round < self.history.rounds.len() || self.standing_pass().is_some() => {
                Err(Refusal::AcceptedEarlier(id))
            }
            Some(ruled) => refuse_if(ruled.role > role, Refusal::NeedsHuman(HumanOnly::ChangeHumansRuling(id))),
            None => Ok(()),
        }
    }

    pub(super) fn answers_standing_rejection(&self, id: FindingId, role: Role) -> bool {
        role == Role::Human && self.escalations.findings(EscalationCause::StandingRejections).contains(&id)
    }

    fn rule(&mut self, made: &Move, decision: Decision, actor: &Actor) {
        for &id in made.findings() {
            let (is_standing, rounds) = (self.answers_standing_rejection(id, actor.role), &self.history.rounds);
            let finding = self.history.findings.at(id);
            if finding.decision() == Some(decision) || (is_standing && decision.declines()) {
                finding.is_waived |= is_standing;
            } else {
                let raised_on = || rounds[finding.round as usize - 1].contents.clone();
                // A rejection that a human overturns is about today's contents, whichever round raised it.
                let contents = if is_standing { self.position.contents() } else { raised_on() };
                let ruling = Ruling { decision, reason: made.reason().map(str::to_owned), by: actor.name.clone() };
                finding.ruled = Some(Ruled { ruling, role: actor.role, after_round: rounds.len(), contents });
            }
            if actor.role == Role::Human {
                self.escalations.answer(id);
            }
        }
    }

    fn distinguish(&mut self, id: FindingId) {
        self.history.findings.at(id).repeats = None;
        self.escalations.answer(id);
    }

    fn retry(&mut self) {
        for escalation in self.escalations.open.clone() {
            match (escalation, &mut self.recurrence_check) {
                (Escalation::ReviewCeiling { ceiling, estimate }, _) => self.renew_ceiling(ceiling, estimate),
                (Escalation::CheckFellShort, Some(check)) => check.attempts.renew(),
                (Escalation::LongLoop, _) => self.grant_more_rounds(),
                (Escalation::Unshowable(why), _) => self.forget_window(&why),
                _ => {}
            }
        }
        if let Some(round) = self.history.rounds.last_mut().filter(|round| round.outcome == Outcome::Short) {
            (round.outcome, round.ended_at) = (Outcome::Open, None);
            round.attempts.renew();
            round.overflow.times = 0;
        }
        self.escalations.end_by_retry();
        self.funding.wait = None;
    }

    fn approve(&mut self) {
        if !self.is_decided() {
            self.standing = None;
        }
        (self.readiness.approved, self.planning.trial.no_apply) = (Some(self.position.baseline.head.clone()), false);
    }

    fn override_gate(&mut self, now: Timestamp) {
        self.supersede(now);
        self.history.jobs.cancel(now, |_| true);
        self.grant_more_rounds();
        for finding in self.history.findings.heads_mut() {
            (finding.is_shown, finding.is_checked, finding.is_waived) = (true, true, true);
        }
        (self.recurrence_check, self.funding.wait, self.is_stopped) = (None, None, false);
        self.escalations.end_by_override();
        self.pass(Pass::Override);
    }

    /// Each command in a pull request's comments takes effect once, in the order in which it was written.
    pub(super) fn obey(&mut self, bookmark: Bookmark, comments: Vec<Comment>, now: Timestamp) {
        let read_up_to = self.conversation.bookmark.last_comment;
        for mut comment in comments.into_iter().filter(|comment| comment.id > read_up_to || comment.is_by_author_bot) {
            let (actor, mut refusals) = (Actor { name: comment.login.clone(), role: comment.role() }, Vec::new());
            let asks_for_help = comment.commands.extract_if(.., |own| *own == Ok(CommentCommand::Help)).count() > 0;
            for command in std::mem::take(&mut comment.commands) {
                let refusal = command.and_then(|command| self.obey_one(command, &actor, now)).err();
                refusals.extend(refusal.filter(|refusal| !refusals.contains(refusal)));
            }
            self.conversation.reply(comment, refusals, asks_for_help);
        }
        (self.conversation.bookmark, self.conversation.baseline) = (bookmark, Some(self.position.baseline.clone()));
    }

    fn obey_one(&mut self, command: CommentCommand, actor: &Actor, now: Timestamp) -> Result<(), Refusal> {
        refuse_if(actor.role == Role::Viewer, Refusal::Viewer)?;
        let CommentCommand::Move(made) = command else {
            self.is_stopped = false;
            self.mark_for_plan();
            self.reads.outdate();
            return Ok(());
        };
        // A push could slip in between a human's look at the change and brake1's read of the comment.
        // An author can make two commits that start with the same digits, so only a whole SHA tells them apart.
        let is_in_doubt = self.conversation.baseline.as_ref() != Some(&self.position.baseline)
            && made.kind().is_on_head()
            && made.at().is_none_or(|at| at.len() < WHOLE_SHA_DIGITS);
        refuse_if(
            is_in_doubt && actor.role == Role::Human,
            Refusal::HeadMayHaveMoved(self.position.baseline.head.clone()),
        )?;
        self.make(made, actor, now)
    }
}
