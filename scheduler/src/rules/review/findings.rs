//! Turns what evaluators raised into findings, and keeps their rulings. None is dropped, ranked or answered here.

use std::{collections::BTreeSet, ops::Deref};

use brake1_common::{
    answer::{AxisAnswer, Found, Raised, Recurrence},
    ids::FindingId,
    instrument::{Decision, Finding, Ruling},
};

use super::{
    attempts::Attempts,
    round::{RecurrenceCheck, Round},
};
use crate::{
    config::{Role, policy::REQUIREMENT},
    rules::reads::{Contents, Position},
};

/// The findings of all rounds, in the order of their ids.
#[derive(Clone, Debug, Default)]
pub struct Findings(pub Vec<KeptFinding>);

#[derive(Clone, Debug, Hash)]
pub struct KeptFinding {
    pub id: FindingId,
    pub round: u32,
    pub merged: Merged,
    /// The recurrence check has answered for the finding, or none was needed. Only then can it be ruled on.
    pub is_checked: bool,
    /// A finding is shown once it is checked, or sooner if the review escalates.
    pub is_shown: bool,
    pub repeats: Option<FindingId>,
    pub ruled: Option<Ruled>,
    /// A human has let the finding stand, so it blocks nothing any more.
    pub is_waived: bool,
}

/// What one or more evaluators raised on the same axis and overlapping lines of one file.
#[derive(Clone, Debug, Hash)]
pub struct Merged {
    pub axis: String,
    /// This is never empty.
    pub raised: Vec<Raised>,
    pub raised_by: usize,
}

#[derive(Clone, Debug, Hash)]
pub struct Ruled {
    pub ruling: Ruling,
    pub role: Role,
    /// There had been this many rounds.
    pub after_round: usize,
    /// An acceptance promises to change these contents.
    pub contents: Contents,
}

impl Merged {
    /// Findings come in the order of the files, so that ids do not depend on which evaluator answered first.
    pub fn of<'a>(verdicts: impl IntoIterator<Item = &'a [AxisAnswer]>) -> Vec<Self> {
        let mut all = Vec::new();
        for (evaluator, verdict) in verdicts.into_iter().enumerate() {
            for axis in verdict {
                all.extend(axis.findings.iter().map(|raised| (axis.id.as_str(), raised, evaluator)));
            }
        }
        all.sort_by_key(|(axis, raised, _)| {
            (*axis, &raised.path, raised.found, (raised.found == Found::Nowhere).then_some(&raised.quote), raised.line)
        });

        let (mut groups, mut evaluators) = (Vec::<Self>::new(), BTreeSet::new());
        for (axis, raised, evaluator) in all {
            if !groups.last().is_some_and(|group| group.touches(axis, raised)) {
                groups.push(Self { axis: axis.to_owned(), raised: Vec::new(), raised_by: 0 });
                evaluators.clear();
            }
            if let Some(group) = groups.last_mut() {
                group.raised.push(raised.clone());
                group.raised_by += usize::from(evaluators.insert(evaluator));
            }
        }
        groups.sort_by_cached_key(|group| (group.raised[0].path.clone(), group.raised[0].line));
        groups
    }

    /// The lines of a quote that is nowhere mean nothing, so only its text can match it to another.
    fn touches(&self, axis: &str, other: &Raised) -> bool {
        let overlaps = |own: &Raised| match own.found {
            Found::Nowhere => own.quote == other.quote,
            _ => own.line <= other.last_line && other.line <= own.last_line,
        };
        self.axis == axis
            && self.raised.iter().any(|own| own.path == other.path && own.found == other.found && overlaps(own))
    }

    pub fn shown(&self, id: FindingId, round: u32) -> Finding {
        // The widest quote is the likeliest to cover what each reason speaks of.
        let widest = self.raised.iter().rev().max_by_key(|raised| raised.quote.len()).unwrap_or(&self.raised[0]);
        Finding {
            id,
            round,
            axis: self.axis.clone(),
            path: widest.path.clone(),
            line: widest.line,
            quote: widest.quote.clone(),
            reasons: self.raised.iter().map(|raised| raised.reason.clone()).collect(),
            raised_by: self.raised_by,
            verified: widest.found != Found::Nowhere,
            removed: widest.found == Found::AtBase,
            repeats: None,
            ruling: None,
            overturned_by: None,
        }
    }
}

impl KeptFinding {
    /// The finding's own ruling, which a later one may have overturned.
    pub(super) fn decision(&self) -> Option<Decision> {
        self.ruled.as_ref().map(|ruled| ruled.ruling.decision)
    }

    pub fn needs_ruling(&self) -> bool {
        self.is_checked && self.ruled.is_none() && !self.is_waived
    }

    /// The finding's acceptance, if that was of the very contents that are now at the head.
    pub(super) fn faults(&self, position: &Position) -> Option<&Ruled> {
        let ruled = self.ruled.as_ref().filter(|ruled| ruled.ruling.decision == Decision::Accept && !self.is_waived)?;
        // Where the change and its description disagree, either may be the one to mend.
        let has_other_description = self.merged.axis == REQUIREMENT && ruled.contents != position.contents();
        (ruled.contents.tree == position.tree && !has_other_description).then_some(ruled)
    }
}

impl Deref for Findings {
    type Target = [KeptFinding];

    fn deref(&self) -> &[KeptFinding] {
        &self.0
    }
}

impl Findings {
    pub fn named(&self, id: FindingId) -> Option<&KeptFinding> {
        self.0.get((id.0 as usize).checked_sub(1)?)
    }

    pub fn ids(&self, is_wanted: impl Fn(&KeptFinding) -> bool) -> Vec<FindingId> {
        self.iter().filter(|finding| is_wanted(finding)).map(|finding| finding.id).collect()
    }

    pub fn shown(&self, finding: &KeptFinding) -> Finding {
        let overturner = self.overturner(finding);
        let ruling = overturner.unwrap_or(finding).ruled.as_ref().map(|ruled| ruled.ruling.clone());
        let overturned_by = overturner.map(|repeat| repeat.id);
        Finding { repeats: finding.repeats, ruling, overturned_by, ..finding.merged.shown(finding.id, finding.round) }
    }

    /// The decision that is in force.
    pub fn decision(&self, finding: &KeptFinding) -> Option<Decision> {
        self.overturner(finding).unwrap_or(finding).decision()
    }

    /// The finding of a later round on the same defect that was ruled on last. Of several, an accepted one counts.
    fn last_repeat(&self, finding: &KeptFinding) -> Option<&KeptFinding> {
        let first = |of| std::iter::successors(Some(of), |id| self.named(*id)?.repeats).last();
        let repeats =
            self.iter().filter(|own| own.repeats.is_some() && own.round > finding.round && own.ruled.is_some());
        let repeats = repeats.filter(|own| first(own.id) == first(finding.id));
        repeats.max_by_key(|own| (own.round, own.decision() == Some(Decision::Accept)))
    }

    /// The repeat by whose acceptance a human has overturned this finding's rejection.
    pub(super) fn overturner(&self, finding: &KeptFinding) -> Option<&KeptFinding> {
        finding.decision().filter(|decision| *decision == Decision::Reject)?;
        self.last_repeat(finding).filter(|repeat| repeat.decision() == Some(Decision::Accept))
    }

    /// What evaluators are told of. Where the rulings on one defect differ, they are told only of the last.
    pub(super) fn settled(&self) -> Vec<Finding> {
        let stands = |own: &&KeptFinding| self.last_repeat(own).is_none_or(|last| last.decision() == own.decision());
        self.iter().filter(|own| own.ruled.is_some()).filter(stands).map(|own| self.shown(own)).collect()
    }

    pub(super) fn are_ruled(&self) -> bool {
        self.iter().all(|finding| finding.is_checked && !finding.needs_ruling())
    }

    /// The accepted findings whose contents are still the current ones. A later round, once complete, has checked them.
    pub(super) fn unfixed(&self, position: &Position, rounds: &[Round]) -> Vec<FindingId> {
        let is_rechecked = |ruled: &Ruled| rounds[ruled.after_round..].iter().any(Round::is_complete);
        self.ids(|finding| finding.faults(position).is_some_and(|ruled| !is_rechecked(ruled)))
    }

    /// Adds what a round's verdicts raised. Returns whether any of it is a new finding.
    pub(super) fn add(&mut self, round: &Round, raised: Vec<Merged>) -> bool {
        let known = self.len();
        for merged in raised {
            // A late reason joins only a finding that is still to be ruled on, or the ruling would bury it.
            let twin = self.0[..known].iter_mut().find(|own| {
                let is_open = own.round == round.number && own.ruled.is_none() && !own.is_waived;
                is_open && merged.raised.iter().any(|raised| own.merged.touches(&merged.axis, raised))
            });
            if let Some(KeptFinding { merged: twin, .. }) = twin {
                twin.raised.extend(merged.raised);
                twin.raised_by = (twin.raised_by + merged.raised_by).min(round.audit.evaluators);
            } else {
                let (id, (is_checked, is_shown, repeats, ruled, is_waived)) =
                    (FindingId(self.len() as u32 + 1), Default::default());
                self.0.push(KeptFinding {
                    id,
                    round: round.number,
                    merged,
                    is_checked,
                    is_shown,
                    repeats,
                    ruled,
                    is_waived,
                });
            }
        }
        self.len() > known
    }

    /// The check that the oldest unchecked findings need. Those with nothing settled before them are shown at once.
    pub(super) fn next_check(&mut self) -> Option<RecurrenceCheck> {
        loop {
            let round = self.iter().find(|finding| !finding.is_checked)?.round;
            let findings = self.ids(|finding| !finding.is_checked && finding.round == round);
            let settled = self.ids(|finding| finding.ruled.is_some() && finding.round < round);
            if !settled.is_empty() {
                return Some(RecurrenceCheck { round, findings, settled, attempts: Attempts::default() });
            }
            self.show(&findings, &[]);
        }
    }

    pub(super) fn show(&mut self, ids: &[FindingId], recurrences: &[Recurrence]) {
        for finding in self.0.iter_mut().filter(|finding| ids.contains(&finding.id)) {
            (finding.is_checked, finding.is_shown) = (true, true);
            finding.repeats = recurrences.iter().find(|found| found.finding == finding.id).map(|found| found.repeats);
        }
    }
}
