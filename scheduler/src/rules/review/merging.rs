//! Puts what evaluators raised together, and keeps every reason and every place.

use std::collections::BTreeSet;

use brake1_common::{
    answer::{AxisAnswer, Found, Raised, Severity},
    ids::FindingId,
    instrument::{Finding, Place},
    text::{join, shorten},
};

const MAX_TITLE_BYTES: usize = 200;
/// So many earlier findings on the same lines are tried as a match, which bounds the time for a flood of them.
const MATCHES_TRIED: usize = 100;

/// What one or more evaluators raised on the same axis and overlapping lines of one file.
#[derive(Clone, Debug, Hash)]
pub struct Merged {
    pub axis: String,
    /// This is never empty.
    pub raised: Vec<Raised>,
    pub raised_by: usize,
    /// The numbers of those evaluators' jobs. A finding of format 1 has only their count.
    pub jobs: Vec<u32>,
}

impl Merged {
    /// Each verdict comes with its job's number. Major findings come first, and then the order of the files decides, so
    /// that ids do not depend on which evaluator answered first.
    pub fn of<'a>(verdicts: impl IntoIterator<Item = (u32, &'a [AxisAnswer])>) -> Vec<Self> {
        let mut all = Vec::new();
        for (job, axis) in verdicts.into_iter().flat_map(|(job, axes)| axes.iter().map(move |axis| (job, axis))) {
            let alone = |raised: &Raised| Self {
                axis: axis.id.clone(),
                raised: vec![raised.clone()],
                raised_by: 1,
                jobs: vec![job],
            };
            all.extend(axis.findings.iter().map(alone));
        }
        all.sort_by_cached_key(|Self { axis, raised, .. }| {
            let Raised { path, found, quote, line, .. } = &raised[0];
            (axis.clone(), path.clone(), *found, (*found == Found::Nowhere).then(|| quote.clone()), *line)
        });
        let mut merged = Vec::<Self>::new();
        for one in all {
            match merged.iter_mut().rev().take(MATCHES_TRIED).rfind(|other| other.takes(&one)) {
                Some(other) => other.take(one),
                None => merged.push(one),
            }
        }
        merged.sort_by_cached_key(|one| (severity([one]), one.raised[0].path.clone(), one.raised[0].line));
        merged
    }

    /// An evaluator that raises two findings on one line means two defects, so overlap never joins those.
    pub(super) fn takes(&self, other: &Self) -> bool {
        let overlaps = |own: &Raised| {
            other
                .raised
                .iter()
                .any(|theirs| is_at(own, theirs, |own, theirs| own[0] <= theirs[1] && theirs[0] <= own[1]))
        };
        self.axis == other.axis
            && other.jobs.iter().all(|job| !self.jobs.contains(job))
            && self.raised.iter().any(overlaps)
    }

    pub(super) fn take(&mut self, other: Self) {
        self.raised.extend(other.raised);
        self.jobs.extend(other.jobs);
        self.raised_by += other.raised_by;
    }
}

/// Compares the first and last lines of two quotes. For one that is nowhere, its text and the cited line must agree.
fn is_at(one: &Raised, other: &Raised, by_lines: fn([u32; 2], [u32; 2]) -> bool) -> bool {
    (&one.path, one.found) == (&other.path, other.found)
        && (one.found != Found::Nowhere || one.quote == other.quote)
        && by_lines([one.line, one.last_line], [other.line, other.last_line])
}

/// Of several, the highest counts.
pub fn severity<'a>(group: impl IntoIterator<Item = &'a Merged>) -> Severity {
    group.into_iter().flat_map(|merged| &merged.raised).map(|raised| raised.severity).min().unwrap_or_default()
}

/// How many evaluators raised any of these.
pub fn raised_by<'a>(group: impl Iterator<Item = &'a Merged> + Clone) -> usize {
    let jobs = BTreeSet::from_iter(group.clone().flat_map(|merged| &merged.jobs));
    group.map(|merged| merged.raised_by).fold(jobs.len(), usize::max)
}

/// One finding for all that was raised of one defect, as yet with no ruling.
pub fn shown(first: &Merged, same: &[Merged], id: FindingId, round: u32) -> Finding {
    let group = [first].into_iter().chain(same);
    let mut raised = Vec::from_iter(group.clone().flat_map(|merged| &merged.raised));
    raised.sort_by_key(|raised| (raised.severity, raised.title.is_none()));

    // The widest quote is the likeliest to cover what each reason speaks of.
    let mut places = Vec::<&Raised>::new();
    for merged in group.clone() {
        let mut widest_first = Vec::from_iter(&merged.raised);
        widest_first.sort_by_key(|raised| std::cmp::Reverse(raised.quote.len()));
        for raised in widest_first {
            let is_covered =
                places.iter().any(|place| is_at(place, raised, |own, inner| own[0] <= inner[0] && inner[1] <= own[1]));
            places.extend((!is_covered).then_some(raised));
        }
    }
    let place = |&&Raised { ref path, line, ref quote, found, .. }| Place {
        path: path.clone(),
        line,
        quote: quote.clone(),
        verified: found != Found::Nowhere,
        removed: found == Found::AtBase,
    };
    let Place { path, line, quote, verified, removed } = place(&places[0]);
    let title = raised.iter().find_map(|raised| raised.title.as_ref());
    Finding {
        id,
        round,
        title: title.map(|title| shorten(&join(title.split_whitespace(), " "), MAX_TITLE_BYTES)),
        severity: severity(group.clone()),
        axis: first.axis.clone(),
        path,
        line,
        quote,
        also: places[1..].iter().map(place).collect(),
        reasons: raised.iter().map(|raised| raised.reason.clone()).collect(),
        raised_by: raised_by(group),
        models: Vec::new(),
        verified,
        removed,
        repeats: None,
        ruling: None,
        overturned_by: None,
        passed_as_minor: false,
    }
}
