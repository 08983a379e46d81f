//! `/spend`: where the money went, against the budgets, and what it bought.

use askama::Template;
use axum::http::StatusCode;
use jiff::{Timestamp, ToSpan as _, civil::Date};
use serde::Deserialize;

use super::{
    Page, address,
    charts::{DayChart, Stretch, share},
    html,
    visitor::Visitor,
    words::{Amount as _, Count as _, Moment as _, Name as _, Prose as _},
};
use crate::{
    config::Window,
    http::{extract::Params, failure::Failure},
    report::{Query, Report, ReviewRow, RoundRow, Slice},
    rules::money::day_of,
    view::BudgetStatus,
};

const ROWS_SHOWN: usize = 12;
const PERIODS_IN_DAYS: [i64; 3] = [7, 30, 90];

/// A form sends its empty fields too.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Filter {
    since: String,
    until: String,
    repo: String,
    rows: String,
}

#[derive(Template)]
#[template(path = "spend.html")]
struct Spend {
    visitor: Visitor,
    filter: Filter,
    report: Report,
    /// The fullest budget comes first.
    budgets: Vec<BudgetStatus>,
}

struct Bar {
    label: String,
    address: Option<String>,
    jobs: u64,
    usd: f64,
    all: Stretch,
    no_verdict: Stretch,
}

struct Meter<'a> {
    budget: &'a BudgetStatus,
    label: String,
    spent: Stretch,
    with_reserved: Stretch,
}

fn fullness(budget: &BudgetStatus) -> f64 {
    1.0 - share(budget.left_usd, budget.limit_usd)
}

impl Spend {
    fn most_rows(&self) -> usize {
        if self.filter.rows == "all" { usize::MAX } else { ROWS_SHOWN }
    }

    /// The address of this page with no table cut short.
    fn with_all_rows(&self, section: &str) -> String {
        let Filter { since, until, repo, .. } = &self.filter;
        format!(
            "{}#{section}",
            address("/spend", &[("since", since), ("until", until), ("repo", repo), ("rows", "all")])
        )
    }

    fn cost(&self, usd: &f64) -> String {
        self.part(usd, usd)
    }

    fn part(&self, usd: &f64, whole: &f64) -> String {
        if self.report.spending.is_unknown_part(*usd, *whole) { "unknown".into() } else { usd.dollars() }
    }

    /// The slices come dearest first, and those past the first few become one.
    fn bars(&self, section: &str, slices: &[Slice], describe: impl Fn(&str) -> (String, Option<String>)) -> Vec<Bar> {
        let (shown, rest) = slices.split_at(slices.len().min(self.most_rows()));
        let sum = |slices: &[Slice], part: fn(&Slice) -> f64| slices.iter().map(part).sum::<f64>();
        let most = shown.first().map_or(0.0, |first| first.usd).max(sum(rest, |slice| slice.usd));
        let bar = |(label, address), slices: &[Slice]| Bar {
            label,
            address,
            jobs: slices.iter().map(|slice| slice.jobs).sum(),
            usd: sum(slices, |slice| slice.usd),
            all: Stretch::bar(sum(slices, |slice| slice.usd), most),
            no_verdict: Stretch::bar(sum(slices, |slice| slice.no_verdict_usd), most),
        };
        let rest =
            (!rest.is_empty()).then(|| bar((format!("{} more", rest.len()), Some(self.with_all_rows(section))), rest));
        shown.chunks(1).map(|one| bar(describe(&one[0].name), one)).chain(rest).collect()
    }

    /// Each period's length in days, its address, and whether it is the one shown.
    fn periods(&self) -> [(i64, String, bool); 3] {
        let today = day_of(Timestamp::now());
        PERIODS_IN_DAYS.map(|days| {
            let since = today.saturating_sub((days - 1).days());
            let address = address("/spend", &[("since", &since.to_string()), ("repo", &self.filter.repo)]);
            (days, address, (self.report.since, self.report.until) == (since, today))
        })
    }

    fn tokens(&self) -> u64 {
        let Slice { input, output, cache_read, cache_write, .. } = self.report.spending.total;
        [output, cache_read, cache_write].into_iter().fold(input, u64::saturating_add)
    }

    fn no_verdict_share(&self) -> f64 {
        share(self.report.spending.total.no_verdict_usd, self.report.spending.total.usd)
    }

    /// The daily budget that is over exactly what is shown, if there is one.
    fn daily_budget(&self) -> Option<f64> {
        let shown = self.report.repo.as_deref().unwrap_or("*");
        let daily = self.budgets.iter().filter(|budget| budget.window == Window::Day);
        let over_shown =
            daily.filter(|budget| budget.scope().unwrap_or("*").short_repo().eq_ignore_ascii_case(shown.short_repo()));
        over_shown.map(|budget| budget.limit_usd).reduce(f64::min)
    }

    fn days(&self) -> DayChart<'_> {
        DayChart::of(&self.report.spending.days, self.daily_budget())
    }

    fn repos(&self) -> Vec<Bar> {
        let Filter { since, until, .. } = &self.filter;
        self.bars("repos", &self.report.spending.repos, |repo| {
            let alone = address("/spend", &[("since", since), ("until", until), ("repo", repo.short_repo())]);
            (repo.short_repo().to_owned(), Some(alone))
        })
    }

    fn pools(&self) -> Vec<Bar> {
        self.bars("pools", &self.report.spending.pools, |pool| (pool.to_owned(), None))
    }

    fn rounds(&self) -> Vec<(&RoundRow, Stretch)> {
        let most = self.report.yields.rounds.iter().map(|row| row.usd).fold(0.0, f64::max);
        self.report.yields.rounds.iter().map(|row| (row, Stretch::bar(row.usd, most))).collect()
    }

    /// The id, title and rows of each table of reviews that has any.
    fn reviews(&self) -> Vec<(&'static str, &'static str, &[ReviewRow])> {
        let yields = &self.report.yields;
        // A review of which no cost is known would seem to have cost nothing.
        let dearest = &yields.dearest[..yields.dearest.partition_point(|row| row.period_usd > 0.0)];
        let tables = [
            ("dearest", "The dearest in the period", dearest),
            ("watch", "Merged with reduced confidence", &yields.watch[..]),
        ];
        tables.into_iter().filter(|(.., rows)| !rows.is_empty()).collect()
    }

    fn meters(&self) -> Vec<Meter<'_>> {
        let mut meters = Vec::new();
        for budget in self.budgets.iter().take(self.most_rows()) {
            let whose = budget.scope().map_or("All repositories", |scope| scope.short_repo());
            meters.push(Meter {
                budget,
                label: format!("{whose}, {}", if budget.window == Window::Day { "today" } else { "this month" }),
                spent: Stretch::bar(budget.spent_usd, budget.limit_usd),
                with_reserved: Stretch::bar(budget.spent_usd + budget.reserved_usd, budget.limit_usd),
            });
        }
        meters
    }
}

#[derive(Template)]
#[template(path = "spend_refused.html")]
struct Refused<'a> {
    visitor: Visitor,
    filter: Filter,
    fault: &'a str,
}

fn day(text: &str) -> Result<Option<Date>, Failure> {
    let day = (!text.trim().is_empty()).then(|| text.trim().parse()).transpose();
    day.map_err(|_| Failure::new(StatusCode::BAD_REQUEST, format!("{text:?} is not a day such as 2027-01-31")))
}

pub(super) async fn show(visitor: Visitor, query: Result<Params<Filter>, Failure>) -> Page {
    let (mut budgets, Params(filter)) = (visitor.handle.overview().await?.budgets, query?);
    budgets.sort_by(|one, other| fullness(other).total_cmp(&fullness(one)));
    let report = async {
        let repo = Some(filter.repo.trim().to_owned()).filter(|repo| !repo.is_empty());
        let query = Query { since: day(&filter.since)?, until: day(&filter.until)?, repo, ledger: false };
        Ok::<_, Failure>(visitor.handle.report(&query).await?)
    };
    Ok(match report.await {
        Ok(report) => html(&Spend { visitor, filter, report, budgets }),
        Err(failure) if failure.code.is_client_error() => {
            failure.around(html(&Refused { visitor, filter, fault: &failure.message }))
        }
        Err(failure) => return Err(failure.into()),
    })
}
