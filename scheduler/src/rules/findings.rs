//! Turns what evaluators raised into findings. None is dropped, ranked or answered here.

use std::collections::BTreeSet;

use brake1_common::{
    answer::{AxisAnswer, Found, Raised},
    ids::FindingId,
    instrument::{Decision, Finding, Ruling},
};
use serde::{Deserialize, Serialize};

use super::{
    moves::Role,
    plan::Draft,
    review::{Review, Standing},
    round::Outcome,
};

/// What one or more evaluators raised on the same axis and overlapping lines of one file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Merged {
    pub axis: String,
    /// Never empty.
    pub raised: Vec<Raised>,
    pub raised_by: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    pub id: FindingId,
    pub round: u32,
    pub merged: Merged,
    /// The recurrence check has answered for it, or none was needed. Until then nobody sees it.
    pub checked: bool,
    pub repeats: Option<FindingId>,
    pub ruled: Option<Ruled>,
    /// A human has let it stand, so it holds nothing up any more.
    pub waived: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Ruled {
    pub ruling: Ruling,
    pub role: Role,
    /// How many rounds there had been.
    pub after_round: usize,
    /// The draft that an acceptance promises to change.
    pub draft: Draft,
}

impl Merged {
    fn touches(&self, axis: &str, other: &Raised) -> bool {
        self.axis == axis && self.raised.iter().any(|own| same_place(own, other))
    }

    pub fn shown(&self, id: FindingId, round: u32) -> Finding {
        // The widest quote is the likeliest to cover what each reason speaks of.
        let widest = self.raised.iter().fold(&self.raised[0], |widest, raised| {
            if raised.quote.len() > widest.quote.len() { raised } else { widest }
        });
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
        }
    }
}

/// The lines of a quote that is nowhere mean nothing, so only its text can match it to another.
fn same_place(one: &Raised, other: &Raised) -> bool {
    let overlap = one.line <= other.last_line && other.line <= one.last_line;
    one.path == other.path
        && one.found == other.found
        && if one.found == Found::Nowhere { one.quote == other.quote } else { overlap }
}

/// In the order of the files, so that ids do not depend on which evaluator answered first.
pub(super) fn merge<V: AsRef<[AxisAnswer]>>(verdicts: &[V]) -> Vec<Merged> {
    let mut all = Vec::new();
    for (evaluator, verdict) in verdicts.iter().enumerate() {
        for axis in verdict.as_ref() {
            all.extend(axis.findings.iter().map(|raised| (axis.id.as_str(), raised, evaluator)));
        }
    }
    all.sort_by_key(|(axis, raised, _)| {
        (*axis, &raised.path, raised.found, (raised.found == Found::Nowhere).then_some(&raised.quote), raised.line)
    });

    let mut groups: Vec<(Merged, BTreeSet<usize>)> = Vec::new();
    for (axis, raised, evaluator) in all {
        match groups.last_mut().filter(|(merged, _)| merged.touches(axis, raised)) {
            Some((merged, evaluators)) => {
                merged.raised.push(raised.clone());
                evaluators.insert(evaluator);
                merged.raised_by = evaluators.len();
            }
            None => groups.push((
                Merged { axis: axis.to_owned(), raised: vec![raised.clone()], raised_by: 1 },
                BTreeSet::from([evaluator]),
            )),
        }
    }
    let mut merged: Vec<_> = groups.into_iter().map(|(merged, _)| merged).collect();
    merged.sort_by_cached_key(|merged| (merged.raised[0].path.clone(), merged.raised[0].line));
    merged
}

impl Entry {
    pub fn shown(&self) -> Finding {
        let ruling = self.ruled.as_ref().map(|ruled| ruled.ruling.clone());
        Finding { repeats: self.repeats, ruling, ..self.merged.shown(self.id, self.round) }
    }

    pub fn decision(&self) -> Option<Decision> {
        self.ruled.as_ref().map(|ruled| ruled.ruling.decision)
    }

    pub fn needs_ruling(&self) -> bool {
        self.checked && self.ruled.is_none() && !self.waived
    }

    pub fn recurs(&self) -> bool {
        self.repeats.is_some() && self.needs_ruling()
    }
}

impl Review {
    /// Adds the findings of verdicts to a complete round. Any that is new withdraws a pass.
    pub(super) fn add_findings(&mut self, round: u32, verdicts: &[Vec<AxisAnswer>]) {
        let known = self.findings.len();
        for merged in merge(verdicts) {
            // A late reason joins only a finding that is still to be ruled on, or the ruling would bury it.
            let twin = self.findings[..known].iter_mut().find(|entry| {
                let open = entry.round == round && entry.ruled.is_none() && !entry.waived;
                open && merged.raised.iter().any(|raised| entry.merged.touches(&merged.axis, raised))
            });
            if let Some(twin) = twin {
                twin.merged.raised.extend(merged.raised);
                twin.merged.raised_by =
                    (twin.merged.raised_by + 1).min(self.rounds[round as usize - 1].audit.evaluators);
                continue;
            }
            let id = FindingId(self.findings.len() as u32 + 1);
            self.findings.push(Entry { id, round, merged, checked: false, repeats: None, ruled: None, waived: false });
            self.rounds[round as usize - 1].outcome = Outcome::Findings;
            self.standing.take_if(|standing| matches!(standing, Standing::Passed(_)));
        }
    }

    pub(super) fn finding(&self, id: FindingId) -> Option<&Entry> {
        self.findings.get((id.0 as usize).checked_sub(1)?)
    }

    pub(super) fn finding_ids(&self, wanted: impl Fn(&Entry) -> bool) -> Vec<FindingId> {
        self.findings.iter().filter(|entry| wanted(entry)).map(|entry| entry.id).collect()
    }
}
