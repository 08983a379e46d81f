//! The findings that a model has written before its answer, none of which the answer may drop in silence.

use std::collections::BTreeSet;

use brake1_common::answer::{Answer, Severity};

use super::prose::{self, Sketch};
use crate::evaluator::answer;

/// A model that is asked for a draft says with this word that it has ruled it out.
pub const WITHDRAWN: &str = "WITHDRAWN";

#[derive(Default)]
pub struct Drafts {
    sketches: BTreeSet<Sketch>,
    /// The most findings that one text has spelled, in JSON that may be too broken to read.
    spelled: usize,
    may_be_withdrawn: bool,
}

impl Drafts {
    /// A finding that the text repeats counts once.
    pub fn note(&mut self, text: &str) {
        let found = prose::findings(text);
        let repeats = found.len() - BTreeSet::from_iter(&found).len();
        self.spelled = self.spelled.max(answer::findings_spelled_in(text).saturating_sub(repeats));
        self.sketches.extend(found);
    }

    /// The answer that lacks them may hold them in other words, so its findings are not added to them.
    pub fn ask_for_them(&mut self, answer: &str) {
        (self.spelled, self.may_be_withdrawn) = (self.spelled.max(answer::findings_spelled_in(answer)), true);
    }

    /// An answer that is `given_again` may word its findings anew, so those are only counted.
    pub fn are_lost_in(&self, answer: &Answer, said: &str, given_again: bool) -> bool {
        let Answer::Axes(axes) = answer else { return false };
        let bases = axes.iter().filter(|_| self.may_be_withdrawn).map(|axis| &axis.basis);
        let withdrawn: usize = bases.map(|basis| basis.matches(WITHDRAWN).count()).sum();
        let majors = axes.iter().flat_map(|axis| &axis.findings).filter(|own| own.severity == Severity::Major).count();
        answer.findings() + withdrawn < self.spelled.max(self.sketches.len())
            || majors + withdrawn < self.sketches.iter().filter(|own| !own.is_minor).count()
            || (!given_again && !self.sketches.is_subset(&prose::findings(said).into_iter().collect()))
    }
}
