//! A review's findings, and their rulings. None is dropped or answered here.

use std::ops::Deref;

use std::collections::BTreeSet;

use brake1_common::{
    answer::{Comparison, Found, Raised, Severity},
    ids::FindingId,
    instrument::{Decision, Finding, Ruling},
};

use super::{
    Jobs,
    attempts::Attempts,
    merging::{self, Merged},
    round::{RecurrenceCheck, Round},
};
use crate::{
    config::{Role, policy::REQUIREMENT},
    rules::reads::{Contents, Lines, Position},
};

/// The findings of all rounds, in the order of their ids.
#[derive(Clone, Debug, Default)]
pub struct Findings(pub Vec<KeptFinding>);

#[derive(Clone, Debug, Hash)]
pub struct KeptFinding {
    pub id: FindingId,
    pub round: u32,
    pub merged: Merged,
    /// The recurrence check has found that these are the same defect.
    pub same: Vec<Merged>,
    /// This finding is among the `same` of that one, and is never shown by itself.
    pub joined_to: Option<FindingId>,
    /// Whether the finding lies in the lines that were edited before its round, if any were.
    pub is_in_fix: Option<bool>,
    /// The recurrence check has answered for the finding, or none was needed. Only then can it be ruled on.
    pub is_checked: bool,
    /// A finding is shown once it is checked, or sooner if the review escalates.
    pub is_shown: bool,
    pub repeats: Option<FindingId>,
    pub ruled: Option<Ruled>,
    /// A human has let the finding stand, so it blocks nothing any more.
    pub is_waived: bool,
    pub passed_as_minor: bool,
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

impl KeptFinding {
    /// The models whose evaluators raised it. A finding of format 1 names no jobs, and counts for the models of its round.
    pub fn models<'a>(&self, jobs: &'a Jobs) -> BTreeSet<&'a str> {
        let numbers = Vec::from_iter(self.group().flat_map(|merged| &merged.jobs));
        let model = |number: &&u32| Some(jobs.get(**number as usize - 1)?.run()?.model.as_str());
        if numbers.is_empty() { jobs.models_of(self.round) } else { numbers.iter().filter_map(model).collect() }
    }

    fn new(id: FindingId, round: u32, merged: Merged, is_in_fix: Option<bool>) -> Self {
        let (same, joined_to, is_checked, is_shown, repeats, ruled, is_waived, passed_as_minor) = Default::default();
        Self {
            id,
            round,
            merged,
            same,
            joined_to,
            is_in_fix,
            is_checked,
            is_shown,
            repeats,
            ruled,
            is_waived,
            passed_as_minor,
        }
    }

    /// All that was raised of this defect.
    pub fn group(&self) -> impl Iterator<Item = &Merged> + Clone {
        [&self.merged].into_iter().chain(&self.same)
    }

    pub fn severity(&self) -> Severity {
        merging::severity(self.group())
    }

    /// The finding's own ruling, which a later one may have overturned.
    pub(super) fn decision(&self) -> Option<Decision> {
        self.ruled.as_ref().map(|ruled| ruled.ruling.decision)
    }

    pub fn needs_ruling(&self) -> bool {
        self.is_checked && self.is_shown && self.ruled.is_none() && !self.is_waived && !self.passed_as_minor
    }

    /// The finding's acceptance, if that was of the very contents that are now at the head.
    pub(super) fn faults(&self, position: &Position) -> Option<&Ruled> {
        let ruled = self.ruled.as_ref().filter(|ruled| ruled.ruling.decision == Decision::Accept && !self.is_waived)?;
        // Where the change and its description disagree, either may be the one to mend.
        let has_other_description =
            self.group().all(|own| own.axis == REQUIREMENT) && ruled.contents != position.contents();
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

    /// Major findings come first.
    pub fn ids(&self, is_wanted: impl Fn(&KeptFinding) -> bool) -> Vec<FindingId> {
        let mut wanted = Vec::from_iter(self.iter().filter(|finding| is_wanted(finding)));
        wanted.sort_by_key(|finding| finding.severity());
        wanted.into_iter().map(|finding| finding.id).collect()
    }

    pub fn shown(&self, finding: &KeptFinding) -> Finding {
        let overturner = self.overturner(finding);
        let ruling = overturner.unwrap_or(finding).ruled.as_ref().map(|ruled| ruled.ruling.clone());
        let overturned_by = overturner.map(|repeat| repeat.id);
        let KeptFinding { id, round, repeats, passed_as_minor, .. } = *finding;
        Finding {
            repeats,
            ruling,
            overturned_by,
            passed_as_minor,
            ..merging::shown(&finding.merged, &finding.same, id, round)
        }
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

    /// The repeat by whose acceptance a human has overturned this finding's rejection or deferral.
    pub(super) fn overturner(&self, finding: &KeptFinding) -> Option<&KeptFinding> {
        finding.decision().filter(|decision| decision.declines())?;
        self.last_repeat(finding).filter(|repeat| repeat.decision() == Some(Decision::Accept))
    }

    /// What evaluators are told of. Where the rulings on one defect differ, they are told only of the last.
    pub(super) fn settled(&self) -> Vec<Finding> {
        let stands = |own: &&KeptFinding| {
            self.last_repeat(own)
                .is_none_or(|last| last.decision().map(Decision::declines) == own.decision().map(Decision::declines))
        };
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
            let is_open = |own: &KeptFinding| own.round == round.number && (own.needs_ruling() || !own.is_checked);
            match self.0[..known].iter_mut().find(|own| is_open(own) && own.merged.takes(&merged)) {
                Some(twin) => twin.merged.take(merged),
                None => {
                    let is_in_fix =
                        (!round.fix.is_empty()).then(|| merged.raised.iter().any(|own| lies_in(own, &round.fix)));
                    self.0.push(KeptFinding::new(FindingId(self.len() as u32 + 1), round.number, merged, is_in_fix));
                }
            }
        }
        self.len() > known
    }

    /// The check that the oldest unchecked findings are due. It may have nothing to compare.
    pub(super) fn next_check(&self) -> Option<RecurrenceCheck> {
        let round = self.iter().find(|finding| !finding.is_checked)?.round;
        let findings = self.ids(|finding| !finding.is_checked && finding.round == round);
        let settled = self.ids(|finding| finding.ruled.is_some() && finding.round < round);
        Some(RecurrenceCheck { round, findings, settled, attempts: Attempts::default() })
    }

    /// Joins the findings that are one defect under the first of their ids, and shows them. A group repeats if any of
    /// its members does.
    pub(super) fn take_comparison(&mut self, ids: &[FindingId], Comparison { recurrences, same }: &Comparison) {
        recurrences.iter().for_each(|recurrence| self.note_repeat(recurrence.finding, Some(recurrence.repeats)));
        for group in same {
            // An escalation may have shown a finding already, and then it keeps its id.
            let members = group.iter().filter_map(|id| self.named(*id)).filter(|own| !own.is_shown);
            let mut heads = Vec::from_iter(members.map(|own| self.head_of(own.id)));
            heads.sort_unstable();
            heads.dedup();
            heads.iter().skip(1).for_each(|id| self.join(heads[0], *id));
        }
        for finding in self.0.iter_mut().filter(|finding| ids.contains(&finding.id)) {
            (finding.is_checked, finding.is_shown) = (true, finding.joined_to.is_none());
        }
    }

    /// The finding under whose id this one is shown.
    pub(super) fn head_of(&self, id: FindingId) -> FindingId {
        std::iter::successors(Some(id), |id| self.named(*id)?.joined_to).last().unwrap_or(id)
    }

    fn join(&mut self, head: FindingId, member: FindingId) {
        let member = self.at(member);
        member.joined_to = Some(head);
        let (repeats, is_in_fix) = (member.repeats.take(), member.is_in_fix);
        let group = [vec![member.merged.clone()], std::mem::take(&mut member.same)].concat();
        self.note_repeat(head, repeats);
        let head = self.at(head);
        head.same.extend(group);
        head.is_in_fix = head.is_in_fix.max(is_in_fix);
    }

    /// Of several findings that one repeats, a declined one counts, since the human's ruling may overturn that.
    fn note_repeat(&mut self, id: FindingId, repeats: Option<FindingId>) {
        let is_accepted = |id: &FindingId| self.named(*id).and_then(|own| self.decision(own)) == Some(Decision::Accept);
        let known = self.named(id).and_then(|own| own.repeats);
        self.at(id).repeats = known.into_iter().chain(repeats).min_by_key(is_accepted);
    }

    /// The findings that are not a member of another.
    pub(super) fn heads_mut(&mut self) -> impl Iterator<Item = &mut KeptFinding> {
        self.0.iter_mut().filter(|finding| finding.joined_to.is_none())
    }

    pub(super) fn at(&mut self, id: FindingId) -> &mut KeptFinding {
        &mut self.0[id.0 as usize - 1]
    }
}

fn lies_in(raised: &Raised, fix: &[Lines]) -> bool {
    let overlaps =
        |lines: &Lines| lines.path == raised.path && lines.first <= raised.last_line && raised.line <= lines.last;
    raised.found == Found::AtHead && fix.iter().any(overlaps)
}
