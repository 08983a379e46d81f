//! What calls in a human, and the log of each time that one was called. Only a human's move ends an escalation.

use brake1_common::{ids::FindingId, usage::Money, window::Window};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::moves::{MoveKind, RecordedMove};
use crate::{config::BudgetName, rules::reads::Unshowable};

/// Of several escalations at once, a review shows the first in this order.
#[derive(Clone, Debug, PartialEq, Eq, Hash, strum::EnumDiscriminants)]
#[strum_discriminants(name(EscalationCause), serde(rename_all = "snake_case"), schema(as = Escalation))]
#[strum_discriminants(doc = "Why a human was called in. Only a human ends an escalation.")]
#[strum_discriminants(derive(PartialOrd, Ord, Hash, Serialize, Deserialize, strum::EnumIter, utoipa::ToSchema))]
pub enum Escalation {
    // These findings repeat settled ones.
    Recurrence(Vec<FindingId>),
    // This outlives the round, which a push supersedes.
    RoundFellShort,
    CheckFellShort,
    Unshowable(Unshowable),
    // The prompts of one round were too long three times, the last time for this window.
    TooLong(Window),
    CiOverdue { since: Timestamp, checks: Vec<String> },
    ReviewCeiling { ceiling: Money, estimate: Money },
    RoundTooDear { need: Money, budget: BudgetName },
    // The review has had as many rounds with findings as the policy's `escalate_after` allows.
    LongLoop,
    // The policy keeps a pass back until a human has seen these rejections.
    StandingRejections(Vec<FindingId>),
}

#[derive(Clone, Debug, Default, Hash)]
pub struct Escalations {
    /// These are in the order of their causes. A late verdict can raise a second one behind a human's back.
    pub open: Vec<Escalation>,
    pub log: Vec<Escalated>,
}

#[derive(Clone, Debug, Hash)]
pub struct Escalated {
    pub cause: EscalationCause,
    pub at: Timestamp,
    pub answered_at: Option<Timestamp>,
    /// The human found that the finding was no repeat.
    pub was_distinct: bool,
}

impl Escalation {
    pub fn cause(&self) -> EscalationCause {
        self.into()
    }

    fn takes_retry(&self) -> bool {
        !matches!(self, Self::Recurrence(_) | Self::StandingRejections(_))
    }

    pub fn findings(&self) -> &[FindingId] {
        if let Self::Recurrence(findings) | Self::StandingRejections(findings) = self { findings } else { &[] }
    }
}

impl Escalations {
    pub fn current(&self) -> Option<&Escalation> {
        self.open.first()
    }

    /// When the current escalation began.
    pub fn since(&self) -> Option<Timestamp> {
        self.log.last().filter(|last| last.answered_at.is_none()).map(|last| last.at)
    }

    fn of(&self, cause: EscalationCause) -> Option<&Escalation> {
        self.open.iter().find(|open| open.cause() == cause)
    }

    pub(super) fn has(&self, cause: EscalationCause) -> bool {
        self.of(cause).is_some()
    }

    pub(super) fn findings(&self, cause: EscalationCause) -> &[FindingId] {
        self.of(cause).map_or(&[], Escalation::findings)
    }

    pub(super) fn is_for_money(&self) -> bool {
        self.has(EscalationCause::ReviewCeiling) || self.has(EscalationCause::RoundTooDear)
    }

    /// Replaces any escalation of the same cause.
    pub(super) fn raise(&mut self, escalation: Escalation) {
        self.open.retain(|open| open.cause() != escalation.cause());
        self.open.push(escalation);
        self.open.sort_by_key(Escalation::cause);
    }

    pub(super) fn take_retry(&self) -> bool {
        self.open.iter().any(Escalation::takes_retry)
    }

    pub(super) fn end_by_retry(&mut self) {
        self.open.retain(|open| !open.takes_retry());
    }

    pub(super) fn end_by_override(&mut self) {
        self.open.clear();
    }

    /// A human has decided on this finding. An escalation over findings ends with its last one.
    pub(super) fn answer(&mut self, finding: FindingId) {
        self.open.retain_mut(|open| {
            let (Escalation::Recurrence(ids) | Escalation::StandingRejections(ids)) = open else { return true };
            ids.retain(|id| *id != finding);
            !ids.is_empty()
        });
    }

    /// Brings the log up to date, and returns an escalation that has just begun.
    pub(super) fn update_log(&mut self, moves: &[RecordedMove], now: Timestamp) -> Option<&Escalation> {
        let current = self.open.first();
        if let Some(last) = self.log.last_mut().filter(|last| last.answered_at.is_none()) {
            if Some(last.cause) == current.map(Escalation::cause) {
                return None;
            }
            last.was_distinct = moves.iter().any(|one| one.time >= last.at && one.made.kind() == MoveKind::Distinct);
            last.answered_at = Some(now);
        }
        self.log.push(Escalated { cause: current?.cause(), at: now, answered_at: None, was_distinct: false });
        current
    }
}
