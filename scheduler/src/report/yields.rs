//! What reviews found and asked of people, set against what they cost: the evidence for changing a policy.

use std::{cmp::Reverse, collections::BTreeMap, ops::RangeInclusive, sync::Arc};

use brake1_common::{instrument::Decision, text::name_of, usage::Money};
use jiff::{Timestamp, civil::Date};
use serde::{Deserialize, Serialize};

use crate::{
    rules::{
        money::day_of,
        review::{EscalationCause, Outcome},
    },
    store::{Kept, RoundSummary, RulingCount, Summary, records::Escalated},
};

const CAPS_SHOWN: usize = 5;
const DEAREST_SHOWN: usize = 5;

/// The yield is that of the reviews that were active in the period, each taken whole.
#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Yield {
    /// The number of reviews that had a round.
    pub reviews: usize,
    pub rounds_per_review: Spread,
    pub usd_per_review: Spread,
    pub accepted: u64,
    pub accepted_from_one_evaluator: u64,
    pub rounds: Vec<RoundRow>,
    /// A finding that several models raised counts for each of them.
    #[serde(default)]
    pub models: Vec<ModelRow>,
    #[serde(default)]
    pub axes: Vec<RulingRow>,
    #[serde(default)]
    pub severities: Vec<RulingRow>,
    pub caps: Vec<CapRow>,
    pub dearest: Vec<ReviewRow>,
    pub escalations: Vec<EscalationRow>,
    pub escaped: Vec<EscapeRow>,
    pub watch: Vec<ReviewRow>,
}

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Spread {
    pub median: f64,
    pub p90: f64,
    pub p99: f64,
    pub max: f64,
}

#[derive(Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct RoundRow {
    pub number: usize,
    pub rounds: usize,
    pub usd: f64,
    pub accepted: u64,
    pub rejected: u64,
    #[serde(default)]
    pub deferred: u64,
    /// The share of the findings that lay in the lines of the fix before their round. It is null if there were none.
    pub in_fix_share: Option<f64>,
}

/// How the findings of one model, axis or severity were ruled.
#[derive(Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct RulingRow {
    pub name: String,
    pub accepted: u64,
    pub deferred: u64,
    pub rejected: u64,
}

#[derive(Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ModelRow {
    #[serde(flatten)]
    pub rulings: RulingRow,
    /// The accepted findings that only this model raised, in rounds where another had a verdict too.
    #[serde(default)]
    pub accepted_alone: u64,
    /// What its evaluators have cost, with or without a verdict.
    #[serde(default)]
    pub usd: f64,
}

/// The rounds that this `max_rounds` would not have run.
#[derive(Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct CapRow {
    pub max_rounds: usize,
    pub saved_rounds: usize,
    pub saved_usd: f64,
    /// The share is of all that these reviews cost.
    pub saved_share: f64,
    pub missed_accepted: u64,
}

#[derive(Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ReviewRow {
    pub review: String,
    pub name: String,
    pub rounds: usize,
    pub usd: f64,
    /// The part of `usd` that was spent in the period.
    #[serde(default)]
    pub period_usd: f64,
    /// The review is still stored, and can be shown.
    #[serde(default)]
    pub kept: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct EscalationRow {
    pub cause: String,
    pub count: usize,
    pub unanswered: usize,
    pub median_answer_seconds: Option<f64>,
    pub longest_answer_seconds: Option<f64>,
    pub distinct: usize,
}

#[derive(Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct EscapeRow {
    pub time: Timestamp,
    pub review: String,
    pub name: String,
    pub head: String,
    /// This is false if the review passed by a round cap or an override.
    pub reverified: bool,
    pub by: String,
    pub reason: String,
    /// The review is still stored, and can be shown.
    #[serde(default)]
    pub kept: bool,
}

impl Spread {
    /// Percentiles are taken by nearest rank, so each figure is one that occurred.
    fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.collect();
        let mut at = |percent: usize| match (values.len() * percent).div_ceil(100).checked_sub(1) {
            Some(rank) => *values.select_nth_unstable_by(rank, f64::total_cmp).1,
            None => 0.0,
        };
        Self { median: at(50), p90: at(90), p99: at(99), max: at(100) }
    }
}

fn cost<'a>(rounds: impl IntoIterator<Item = &'a RoundSummary>) -> Money {
    rounds.into_iter().map(|round| round.cost).sum()
}

/// An older summary does not tell its days, so it counts only if all of it lies in the period.
fn cost_in(period: &RangeInclusive<Date>, summary: &Summary) -> Money {
    if summary.days.is_empty() && [summary.opened_at, summary.active_at].iter().all(|at| period.contains(&day_of(*at)))
    {
        return cost(&summary.rounds);
    }
    summary.days.iter().filter(|(day, _)| period.contains(day)).map(|(_, cost)| *cost).sum()
}

fn dearest(summaries: &[&Summary], period: &RangeInclusive<Date>) -> Vec<ReviewRow> {
    let mut costs = Vec::from_iter(
        summaries
            .iter()
            .filter(|own| !own.rounds.is_empty())
            .map(|own| (Reverse(cost_in(period, own)), own.opened_at, *own)),
    );
    if costs.len() > DEAREST_SHOWN {
        costs.select_nth_unstable_by_key(DEAREST_SHOWN, |(cost, at, _)| (*cost, *at));
        costs.truncate(DEAREST_SHOWN);
    }
    costs.sort_by_key(|(cost, at, _)| (*cost, *at));
    costs.into_iter().map(|(.., summary)| review_row(summary, period)).collect()
}

fn review_row(summary: &Summary, period: &RangeInclusive<Date>) -> ReviewRow {
    let (review, name) = (summary.id.to_string(), summary.name.to_string());
    let (usd, period_usd) = (cost(&summary.rounds).usd(), cost_in(period, summary).usd());
    ReviewRow { review, name, rounds: summary.rounds.len(), usd, period_usd, kept: summary.kept != Kept::No }
}

/// A clean round is a pass, and the cap starts anew after it.
fn beyond_cap(rounds: &[RoundSummary], cap: usize) -> impl Iterator<Item = &RoundSummary> {
    rounds.split_inclusive(|round| round.outcome == Outcome::Clean).flat_map(move |to_pass| {
        let mut with_findings = (1..).zip(to_pass).filter(|(_, round)| round.outcome == Outcome::Findings);
        &to_pass[with_findings.nth(cap - 1).map_or(to_pass.len(), |(after, _)| after)..]
    })
}

fn escalation_row((cause, all): (EscalationCause, Vec<&Escalated>)) -> EscalationRow {
    let waits = || all.iter().filter_map(|one| Some(one.at.duration_until(one.answered_at?).as_secs_f64()));
    let spread = waits().next().map(|_| Spread::of(waits()));
    EscalationRow {
        cause: name_of(cause),
        count: all.len(),
        unanswered: all.len() - waits().count(),
        median_answer_seconds: spread.as_ref().map(|spread| spread.median),
        longest_answer_seconds: spread.map(|spread| spread.max),
        distinct: all.iter().filter(|one| one.was_distinct).count(),
    }
}

fn model_rows(summaries: &[&Summary]) -> Vec<ModelRow> {
    let mut totals = BTreeMap::<&str, (RulingRow, u64, Money)>::new();
    for Summary { costs, rulings, .. } in summaries {
        for (model, cost) in costs {
            let (.., total) = totals.entry(model).or_default();
            *total = *total + *cost;
        }
        for (ruled, model) in rulings.iter().flat_map(|ruled| ruled.models.iter().map(move |model| (ruled, model))) {
            let (row, accepted_alone, _) = totals.entry(model).or_default();
            row.add(ruled);
            if ruled.is_alone && ruled.decision == Decision::Accept {
                *accepted_alone += u64::from(ruled.count);
            }
        }
    }
    let row = |(name, (rulings, accepted_alone, cost)): (&str, (_, _, Money))| ModelRow {
        rulings: RulingRow { name: name.into(), ..rulings },
        accepted_alone,
        usd: cost.usd(),
    };
    totals.into_iter().map(row).collect()
}

fn ruling_rows<'a, K: Ord>(
    summaries: &[&'a Summary],
    key: fn(&'a RulingCount) -> K,
    name: fn(K) -> String,
) -> Vec<RulingRow> {
    let mut rows = BTreeMap::<K, RulingRow>::new();
    for ruled in summaries.iter().flat_map(|summary| &summary.rulings) {
        rows.entry(key(ruled)).or_default().add(ruled);
    }
    rows.into_iter().map(|(key, row)| RulingRow { name: name(key), ..row }).collect()
}

impl RulingRow {
    fn add(&mut self, ruled: &RulingCount) {
        *match ruled.decision {
            Decision::Accept => &mut self.accepted,
            Decision::Defer => &mut self.deferred,
            Decision::Reject => &mut self.rejected,
        } += u64::from(ruled.count);
    }
}

fn in_fix_share(rounds: &[&RoundSummary]) -> Option<f64> {
    let sum = |count: fn(&RoundSummary) -> u32| rounds.iter().map(|round| f64::from(count(round))).sum::<f64>();
    Some(sum(|round| round.in_fix) / sum(|round| round.after_fix)).filter(|share| share.is_finite())
}

impl Yield {
    /// The tables of rulings, each with what it is divided by.
    pub fn rulings(&self) -> [(&'static str, &[RulingRow]); 2] {
        [("axis", &self.axes), ("severity", &self.severities)]
    }

    /// A review is named only if the caller `can_read` its repository. The figures are of all.
    pub(super) fn of(
        summaries: &[&Summary],
        period: &RangeInclusive<Date>,
        mut can_read: impl FnMut(&Arc<str>) -> bool,
    ) -> Self {
        let named = Vec::from_iter(summaries.iter().copied().filter(|summary| can_read(&summary.repo)));
        let reviewed: Vec<_> = summaries.iter().copied().filter(|summary| !summary.rounds.is_empty()).collect();
        let all_rounds = || reviewed.iter().flat_map(|summary| &summary.rounds);
        let mut by_number = BTreeMap::<usize, Vec<&RoundSummary>>::new();
        for (number, round) in reviewed.iter().flat_map(|summary| (1..).zip(&summary.rounds)) {
            by_number.entry(number).or_default().push(round);
        }
        let round_row = |(number, rounds): (usize, Vec<&RoundSummary>)| RoundRow {
            number,
            rounds: rounds.len(),
            accepted: rounds.iter().map(|round| round.accepted).sum(),
            rejected: rounds.iter().map(|round| round.rejected).sum(),
            deferred: rounds.iter().map(|round| u64::from(round.deferred)).sum(),
            in_fix_share: in_fix_share(&rounds),
            usd: cost(rounds).usd(),
        };
        let total = cost(all_rounds());
        let cap_row = |max_rounds| {
            let saved: Vec<_> = reviewed.iter().flat_map(|summary| beyond_cap(&summary.rounds, max_rounds)).collect();
            let (saved_rounds, missed_accepted) = (saved.len(), saved.iter().map(|round| round.accepted).sum());
            let saved = cost(saved);
            let saved_share = saved.0 as f64 / total.0.max(1) as f64;
            CapRow { max_rounds, saved_rounds, saved_usd: saved.usd(), saved_share, missed_accepted }
        };
        let mut by_cause = BTreeMap::<_, Vec<_>>::new();
        for escalated in summaries.iter().flat_map(|summary| &summary.escalations) {
            by_cause.entry(escalated.cause).or_default().push(escalated);
        }
        let escapes = named.iter().flat_map(|summary| summary.escaped.iter().map(move |escape| (summary, escape)));
        let mut escaped: Vec<_> = escapes
            .map(|(summary, escape)| EscapeRow {
                time: escape.time,
                review: summary.id.to_string(),
                name: summary.name.to_string(),
                head: escape.head.to_string(),
                reverified: escape.reverified,
                by: escape.by.clone(),
                reason: escape.reason.clone(),
                kept: summary.kept != Kept::No,
            })
            .collect();
        escaped.sort_by_key(|escape| escape.time);
        Self {
            reviews: reviewed.len(),
            rounds_per_review: Spread::of(reviewed.iter().map(|summary| summary.rounds.len() as f64)),
            usd_per_review: Spread::of(reviewed.iter().map(|summary| cost(&summary.rounds).usd())),
            accepted: all_rounds().map(|round| round.accepted).sum(),
            accepted_from_one_evaluator: all_rounds().map(|round| round.accepted_from_one).sum(),
            rounds: by_number.into_iter().map(round_row).collect(),
            models: model_rows(summaries),
            axes: ruling_rows(summaries, |ruled| &*ruled.axis, str::to_owned),
            severities: ruling_rows(summaries, |ruled| ruled.severity, name_of),
            caps: (1..=CAPS_SHOWN).map(cap_row).take_while(|row| row.saved_rounds > 0).collect(),
            dearest: dearest(&named, period),
            escalations: by_cause.into_iter().map(escalation_row).collect(),
            escaped,
            watch: named
                .iter()
                .filter(|summary| summary.is_watched)
                .map(|summary| review_row(summary, period))
                .collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;
    use serde_json::json;

    use super::*;

    #[test]
    fn dearest_are_ranked_by_what_they_cost_in_the_period_and_say_whether_they_are_kept() {
        let summary = |id: &str, [first, second]: [u64; 2], kept| {
            let round = json!({ "outcome": "clean", "cost": first + second, "accepted": 0, "accepted_from_one": 0, "rejected": 0 });
            let written = json!({
                "id": id, "repo": "repo", "name": id, "opened_at": "2027-01-01T00:00:00Z", "active_at": "2027-01-02T00:00:00Z",
                "rounds": [round], "escalations": [], "escaped": [], "is_watched": false,
                "days": [["2027-01-01", first], ["2027-01-02", second]],
            });
            Summary { kept, ..serde_json::from_value(written).unwrap() }
        };
        let summaries =
            [summary("long", [11_000_000, 1_000_000], Kept::No), summary("short", [0, 3_000_000], Kept::Open)];
        let rows = Yield::of(&summaries.each_ref(), &(date(2027, 1, 2)..=date(2027, 1, 2)), |_| true).dearest;
        let rows = Vec::from_iter(rows.iter().map(|row| (&*row.name, row.period_usd, row.usd, row.kept)));
        assert_eq!(rows, [("short", 3.0, 3.0, true), ("long", 1.0, 12.0, false)]);
    }
}
