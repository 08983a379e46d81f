//! The one answer to what can be done next. It asks the same checks that a move must pass.

use std::collections::BTreeMap;

use brake1_common::ids::{FindingId, Sha};
use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator as _;

use super::{
    Approval, Escalation, KeptFinding,
    MoveKind::{self, Accept, Approve, Defer, Distinct, Override, Reject, Retry},
    Owed, Review, State,
};
use crate::config::Role;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Choice {
    #[serde(rename = "move")]
    pub kind: MoveKind,
    /// The move can be made on any of these.
    pub findings: Vec<FindingId>,
    /// The head to name, where the move is about a commit that could be replaced.
    pub at: Option<Sha>,
    /// The least role that may make the move.
    pub role: Role,
    /// The review waits for this move, or for another that is asked.
    pub asked: bool,
}

impl State<'_> {
    /// The moves that the review waits for, the usual one first, and the findings that it waits on.
    fn asks(&self) -> (&'static [MoveKind], &[FindingId]) {
        match self {
            Self::NeedsAuthor(Owed::Rulings(findings)) => (&[Accept, Reject, Defer], findings),
            Self::Escalated(Escalation::Recurrence(findings)) => {
                (&[Accept, Reject, Defer, Distinct, Override], findings)
            }
            Self::Escalated(Escalation::StandingRejections(findings)) => (&[Override, Accept, Reject], findings),
            Self::Escalated(_) => (&[Retry, Override], &[]),
            Self::WaitingApproval(Approval::Apply(refused)) if refused.by_operator => (&[Override], &[]),
            Self::WaitingApproval(_) => (&[Approve, Override], &[]),
            Self::NeedsAuthor(_) | Self::WaitingCi(_) | Self::Paused(_) | Self::Evaluating(_) => {
                (&[MoveKind::Review], &[])
            }
            Self::Passed(_) | Self::Skipped(_) | Self::Closed => (&[], &[]),
        }
    }
}

impl Review {
    /// Every move that is open in this state, which must be the review's own. Those that are asked come first.
    pub fn choices(&self, state: &State) -> Vec<Choice> {
        let ((asked_kinds, asked_findings), mut open) = (state.asks(), BTreeMap::<_, Vec<_>>::new());
        let findings = &self.history.findings;
        let major_first =
            Vec::from_iter(findings.ids(|own| own.is_shown).into_iter().filter_map(|id| findings.named(id)));
        for kind in MoveKind::iter() {
            let rank = asked_kinds.iter().position(|asked| *asked == kind);
            if self.permit_now(kind).is_err() || (kind == MoveKind::Review && rank.is_none()) {
                continue;
            }
            let least_role = if kind.needs_human() { Role::Human } else { Role::Author };
            if !kind.is_on_findings() {
                open.insert((rank.is_none(), rank, kind, least_role), Vec::new());
            }
            for finding in major_first.iter().filter(|_| kind.is_on_findings()) {
                let rank = rank.filter(|_| asked_findings.contains(&finding.id));
                if let Some(role) =
                    [least_role, Role::Human].into_iter().find(|role| self.changes(finding, kind, *role))
                {
                    open.entry((rank.is_none(), rank, kind, role)).or_default().push(finding.id);
                }
            }
        }
        // To lift `--no-apply` is about the command, and not about a commit.
        let is_on_commit =
            |kind| kind == Override || (kind == Approve && self.readiness.lacks_approval(&self.position));
        let at = |kind| is_on_commit(kind).then(|| self.position.baseline.head.clone());
        let choice = |((_, rank, kind, role), findings): ((_, Option<_>, _, _), _)| Choice {
            kind,
            findings,
            at: at(kind),
            role,
            asked: rank.is_some(),
        };
        open.into_iter().map(choice).collect()
    }

    fn changes(&self, finding: &KeptFinding, kind: MoveKind, role: Role) -> bool {
        let is_same = kind.decision().is_some() && kind.decision() == finding.decision();
        (!is_same || self.answers_standing_rejection(finding.id, role))
            && self.permit_on(finding.id, kind, role, None).is_ok()
    }
}
