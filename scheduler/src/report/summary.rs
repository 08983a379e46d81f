//! Sums a review up for reports.

use std::collections::{BTreeMap, BTreeSet};

use brake1_common::{instrument::Decision, text::shorten, usage::Money};
use jiff::civil::Date;

use crate::{
    rules::{
        money::day_of,
        review::{History, JobState, Jobs, Review, Round, merging::raised_by},
    },
    store::{Kept, RoundSummary, RulingCount, Summary, records::Record},
    view::words::review_name,
};

/// An evaluator can name an axis that was not asked, in any words.
const MAX_AXIS_BYTES: usize = 64;

pub fn summary(review: &Review) -> Summary {
    let History { rounds, jobs, findings, .. } = review.history();
    let round = |&Round { number, outcome, .. }| {
        let ruled = |decision| {
            findings.iter().filter(move |own| own.round == number && findings.decision(own) == Some(decision))
        };
        let after_fix =
            || findings.iter().filter(|own| own.round == number && own.is_shown).filter_map(|own| own.is_in_fix);
        RoundSummary {
            outcome,
            cost: jobs.iter().filter(|job| job.round == number).map(|job| job.cost()).sum(),
            accepted: ruled(Decision::Accept).count() as u64,
            accepted_from_one: ruled(Decision::Accept).filter(|own| raised_by(own.group()) == 1).count() as u64,
            rejected: ruled(Decision::Reject).count() as u64,
            deferred: ruled(Decision::Defer).count() as u32,
            after_fix: after_fix().count() as u32,
            in_fix: after_fix().filter(|is_in_fix| *is_in_fix).count() as u32,
        }
    };
    Summary {
        id: review.id().clone(),
        repo: review.subject().repo.as_str().into(),
        name: review_name(review).into(),
        opened_at: review.opened_at(),
        active_at: review.active_at(),
        inherits: review.inherits().cloned(),
        rounds: rounds.iter().map(round).collect(),
        escalations: review.escalations().log.iter().map(Record::of).collect(),
        escaped: review.passes().escaped.iter().map(Record::of).collect(),
        is_watched: review.passes().is_watched(),
        rulings: rulings(review.history()),
        costs: costs(jobs),
        days: days(jobs),
        source: review.position().pull.as_ref().map(|pull| pull.source.as_str().into()),
        kept: Kept::Open,
    }
}

fn costs(jobs: &Jobs) -> Box<[(Box<str>, Money)]> {
    let mut costs = BTreeMap::<&str, Money>::new();
    for (run, job) in jobs.iter().filter(|job| job.is_evaluator()).filter_map(|job| Some((job.run()?, job))) {
        let cost = costs.entry(&run.model).or_default();
        *cost = *cost + job.cost();
    }
    costs.into_iter().map(|(model, cost)| (model.into(), cost)).collect()
}

/// As in the ledger, a job counts on the day that it ended.
fn days(jobs: &Jobs) -> Box<[(Date, Money)]> {
    let mut days = BTreeMap::<Date, Money>::new();
    for job in jobs.iter() {
        if let JobState::Ended { at, run: Some(_), .. } = job.state {
            let cost = days.entry(day_of(at)).or_default();
            *cost = *cost + job.cost();
        }
    }
    days.into_iter().collect()
}

fn rulings(History { jobs, findings, .. }: &History) -> Box<[RulingCount]> {
    let mut counts = BTreeMap::new();
    for (finding, decision) in findings.iter().filter_map(|finding| Some((finding, findings.decision(finding)?))) {
        let (models, axis) = (finding.models(jobs), shorten(&finding.merged.axis, MAX_AXIS_BYTES));
        let is_alone = models.len() == 1 && jobs.models_of(finding.round).len() > 1;
        *counts.entry((models, is_alone, axis, finding.severity(), decision)).or_default() += 1;
    }
    let count =
        |((models, is_alone, axis, severity, decision), count): ((BTreeSet<&str>, _, String, _, _), _)| RulingCount {
            models: models.into_iter().map(Into::into).collect(),
            is_alone,
            axis: axis.into(),
            severity,
            decision,
            count,
        };
    counts.into_iter().map(count).collect()
}
