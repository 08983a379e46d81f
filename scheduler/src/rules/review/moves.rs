//! The moves that people and agents make on a review, and why one can be refused.

use brake1_common::{
    ids::{FindingId, PoolName, ReviewId, Sha},
    instrument::{Baseline, Decision},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::config::Role;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Actor {
    pub name: String,
    pub role: Role,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(tag = "move", rename_all = "snake_case")]
pub enum Move {
    Accept {
        findings: Vec<FindingId>,
        reason: Option<String>,
    },
    /// Accepts every finding that waits for this actor's ruling.
    AcceptAll {
        reason: Option<String>,
    },
    Reject {
        findings: Vec<FindingId>,
        reason: String,
    },
    /// The findings are true, and not for this change.
    Defer {
        findings: Vec<FindingId>,
        reason: String,
    },
    Distinct {
        findings: Vec<FindingId>,
        reason: Option<String>,
    },
    Retry {
        reason: Option<String>,
    },
    /// Cancels the jobs, and holds the review until the next `review`.
    Stop {
        reason: Option<String>,
    },
    /// With `at`, this and `Override` hold only if the head still starts with those digits.
    Approve {
        reason: Option<String>,
        at: Option<String>,
    },
    Override {
        reason: String,
        at: Option<String>,
    },
    /// A defect has surfaced after a pass. This is for the record, and changes nothing.
    Escaped {
        reason: String,
    },
}

/// What someone can do next: make a move, or run `review` to go on.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    utoipa::ToSchema,
    strum::EnumIter,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum MoveKind {
    Accept,
    Reject,
    Defer,
    Distinct,
    Retry,
    Approve,
    Override,
    Escaped,
    Stop,
    Review,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
pub struct RecordedMove {
    #[serde(flatten)]
    pub made: Move,
    pub by: String,
    pub role: Role,
    pub time: Timestamp,
    #[serde(flatten)]
    pub baseline: Baseline,
}

/// Why a command changed nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Refusal {
    Viewer,
    NeedsHuman(HumanOnly),
    NoSuchReview(ReviewId),
    NoSuchPool { pool: PoolName, known: Vec<PoolName> },
    NoSuchFinding(FindingId),
    // A comment's command could not be read, for the reason that its parser gives.
    Malformed(String),
    NoFindingNamed,
    NeedsReason(MoveKind),
    ReasonTooLong,
    Closed,
    HeadHasMoved(Sha),
    HeadMayHaveMoved(Sha),
    // The finding may be a repeat, on which only a human rules.
    Unchecked(FindingId),
    Overturned { finding: FindingId, by: FindingId },
    Joined { finding: FindingId, to: FindingId },
    PassedAsMinor(FindingId),
    AlreadyRuled(FindingId),
    Waived(FindingId),
    RejectionIsFinal(FindingId),
    AcceptedEarlier(FindingId),
    NoRepeat(FindingId),
    NothingToAccept,
    NothingToRetry,
    NothingToStop,
    Overtaken { by: String, kind: MoveKind },
    NewFindings,
    NewEscalation,
    BaseHasMoved,
    PauseHasChanged,
    NothingToApprove,
    ApplyForbidden,
    AlreadyPassed,
    NeverPassed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HumanOnly {
    Move(MoveKind),
    RuleOnRepeat(FindingId),
    ChangeHumansRuling(FindingId),
    Pause,
    Resume,
}

impl MoveKind {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn is_on_findings(self) -> bool {
        matches!(self, Self::Accept | Self::Reject | Self::Defer | Self::Distinct)
    }

    /// The decision that a ruling makes.
    pub fn decision(self) -> Option<Decision> {
        match self {
            Self::Accept => Some(Decision::Accept),
            Self::Reject => Some(Decision::Reject),
            Self::Defer => Some(Decision::Defer),
            _ => None,
        }
    }

    pub fn is_on_head(self) -> bool {
        matches!(self, Self::Approve | Self::Override)
    }

    /// A person who makes such a move vouches for the change as they saw it.
    pub fn is_on_baseline(self) -> bool {
        self.is_on_head() || self == Self::Retry
    }

    pub fn needs_reason(self) -> bool {
        matches!(self, Self::Reject | Self::Defer | Self::Override | Self::Escaped)
    }

    pub(super) fn needs_human(self) -> bool {
        matches!(self, Self::Distinct | Self::Retry | Self::Approve | Self::Override)
    }

    /// The move of this kind, with those of the arguments that it takes. `review` is no move.
    pub fn with(self, findings: Vec<FindingId>, reason: Option<String>, at: Option<String>) -> Option<Move> {
        Some(match self {
            Self::Accept => Move::Accept { findings, reason },
            Self::Reject => Move::Reject { findings, reason: reason.unwrap_or_default() },
            Self::Defer => Move::Defer { findings, reason: reason.unwrap_or_default() },
            Self::Distinct => Move::Distinct { findings, reason },
            Self::Retry => Move::Retry { reason },
            Self::Stop => Move::Stop { reason },
            Self::Approve => Move::Approve { reason, at },
            Self::Override => Move::Override { reason: reason.unwrap_or_default(), at },
            Self::Escaped => Move::Escaped { reason: reason.unwrap_or_default() },
            Self::Review => return None,
        })
    }
}

impl Move {
    pub fn kind(&self) -> MoveKind {
        match self {
            Self::Accept { .. } | Self::AcceptAll { .. } => MoveKind::Accept,
            Self::Reject { .. } => MoveKind::Reject,
            Self::Defer { .. } => MoveKind::Defer,
            Self::Distinct { .. } => MoveKind::Distinct,
            Self::Retry { .. } => MoveKind::Retry,
            Self::Stop { .. } => MoveKind::Stop,
            Self::Approve { .. } => MoveKind::Approve,
            Self::Override { .. } => MoveKind::Override,
            Self::Escaped { .. } => MoveKind::Escaped,
        }
    }

    pub fn findings(&self) -> &[FindingId] {
        match self {
            Self::Accept { findings, .. }
            | Self::Reject { findings, .. }
            | Self::Defer { findings, .. }
            | Self::Distinct { findings, .. } => findings,
            _ => &[],
        }
    }

    pub fn at(&self) -> Option<&str> {
        if let Self::Approve { at, .. } | Self::Override { at, .. } = self { at.as_deref() } else { None }
    }

    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Reject { reason, .. }
            | Self::Defer { reason, .. }
            | Self::Override { reason, .. }
            | Self::Escaped { reason } => Some(reason),
            Self::Accept { reason, .. }
            | Self::AcceptAll { reason }
            | Self::Distinct { reason, .. }
            | Self::Retry { reason }
            | Self::Stop { reason }
            | Self::Approve { reason, .. } => reason.as_deref(),
        }
    }
}
