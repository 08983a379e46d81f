//! The findings that a model has written before its answer. Each is in the verdict, unless the model withdraws it.

use std::sync::LazyLock;

use brake1_common::{
    answer::{Answer, AxisAnswer, Raised},
    text::{join, shorten},
};
use regex::Regex;
use serde_json::{Value, json};

use super::prose;
use crate::evaluator::answer;

/// The word must start a sentence, which it does not in "NOT WITHDRAWN".
static WITHDRAWAL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)(?:^|[^\w\s])\s*WITHDRAWN\W{0,3}(\d+)").expect("the pattern is valid"));

struct Draft {
    axis: Option<String>,
    raised: Raised,
    /// Its JSON could not be read, so its reason is the whole text that it stood in.
    is_garbled: bool,
}

impl Draft {
    /// A model may word a finding anew as it reads on. One that it makes lighter may be another finding.
    fn is_kept_as(&self, other: &Raised) -> bool {
        let own = &self.raised;
        if self.is_garbled {
            let opening = other.reason.split(['"', '\\', '\n']).next().unwrap_or_default();
            return !opening.is_empty() && own.reason.contains(&other.path) && own.reason.contains(opening);
        }
        let is_same_place = own.line == other.line || (!own.quote.is_empty() && own.quote == other.quote);
        own.path == other.path && is_same_place && other.severity <= own.severity
    }

    fn is_in(&self, axes: &[AxisAnswer]) -> bool {
        axes.iter().flat_map(|axis| &axis.findings).any(|finding| self.is_kept_as(finding))
    }
}

/// Drafts are numbered from 1, in the order in which they were first written.
#[derive(Default)]
pub struct Drafts {
    drafts: Vec<Draft>,
    /// The model has been asked about the drafts with these numbers, and may withdraw no others.
    asked: Option<Vec<usize>>,
}

impl Drafts {
    pub fn note(&mut self, text: &str) {
        let written = prose::objects_with_a_reason(text);
        if answer::findings_spelled_in(text) > written.len()
            && let Some(raised) = answer::read_finding(&json!({ "reason": shorten(text.trim(), 4_000) }))
        {
            self.drafts.push(Draft { axis: None, raised, is_garbled: true });
        }
        // The change's own JSON may have a `reason` too, and a model may quote that.
        let is_finding = |object: &Value| ["path", "quote", "severity"].iter().any(|key| object.get(key).is_some());

        for (axis, object) in written.into_iter().filter(|(_, object)| is_finding(object)) {
            let Some(raised) = answer::read_finding(&object) else { continue };
            if !self.drafts.iter().any(|own| own.raised.reason == raised.reason && own.is_kept_as(&raised)) {
                self.drafts.push(Draft { axis, raised, is_garbled: false });
            }
        }
    }

    /// The request about the drafts that this answer lacks. A model is asked once.
    pub fn ask_about(&mut self, answer: &Answer) -> Option<String> {
        let Answer::Axes(axes) = answer else { return None };
        let lacking = Vec::from_iter((1..).zip(&self.drafts).filter(|(_, draft)| !draft.is_in(axes)));
        if lacking.is_empty() || self.asked.is_some() {
            return None;
        }
        self.asked = Some(lacking.iter().map(|(number, _)| *number).collect());
        let line = |(number, draft): (usize, &Draft)| format!("{number}. {}", shorten(&draft.raised.reason, 300));
        Some(format!(
            "Earlier you wrote these findings, which your answer lacks:\n\n{}\n\nGive the whole answer again, with \
             each of them that still holds. For each that you have ruled out since, add a sentence to the basis \
             of its axis that starts with WITHDRAWN and its number, and gives your reason.",
            join(lacking.into_iter().map(line), "\n")
        ))
    }

    /// The answer, with every draft that it has neither kept nor withdrawn.
    pub fn add_to(&self, answer: Answer) -> Answer {
        let Answer::Axes(mut axes) = answer else { return answer };
        let withdrawals = axes.iter().flat_map(|axis| WITHDRAWAL.captures_iter(&axis.basis));
        let was_asked = |number: &usize| self.asked.iter().flatten().any(|asked| asked == number);
        let withdrawn = Vec::from_iter(withdrawals.filter_map(|found| found[1].parse().ok()).filter(was_asked));
        let is_lacking = |(number, draft): &(usize, &Draft)| !withdrawn.contains(number) && !draft.is_in(&axes);
        for (_, draft) in Vec::from_iter((1..).zip(&self.drafts).filter(is_lacking)) {
            let own_axis = axes.iter().position(|axis| Some(&axis.id) == draft.axis.as_ref());
            if let Some(axis) = axes.get_mut(own_axis.unwrap_or(0)) {
                axis.findings.push(draft.raised.clone());
            }
        }
        Answer::Axes(axes)
    }
}
