//! `/spend`: where the money went, against the budgets, and what it bought.

use askama::Template;
use axum::http::StatusCode;
use jiff::{Timestamp, ToSpan as _, civil::Date};
use serde::Deserialize;

use super::{
    Page, Trouble, address,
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

fn scope(budget: &BudgetStatus) -> &str {
    budget.repo.as_deref().unwrap_or_else(|| budget.name.split_once(':').map_or("*", |(_, scope)| scope))
}

/// The slices come dearest first, and those past the first few become one.
fn bars(slices: &[Slice], describe: impl Fn(&str) -> (String, Option<String>)) -> Vec<Bar> {
    let (shown, rest) = slices.split_at(slices.len().min(ROWS_SHOWN));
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
    let rest = (!rest.is_empty()).then(|| bar((format!("{} more", rest.len()), None), rest));
    shown.chunks(1).map(|one| bar(describe(&one[0].name), one)).chain(rest).collect()
}

impl Spend {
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
        let over_shown = daily.filter(|budget| scope(budget).short_repo().eq_ignore_ascii_case(shown.short_repo()));
        over_shown.map(|budget| budget.limit_usd).reduce(f64::min)
    }

    fn days(&self) -> DayChart<'_> {
        DayChart::of(&self.report.spending.days, self.daily_budget())
    }

    fn repos(&self) -> Vec<Bar> {
        let Filter { since, until, .. } = &self.filter;
        bars(&self.report.spending.repos, |repo| {
            let alone = address("/spend", &[("since", since), ("until", until), ("repo", repo.short_repo())]);
            (repo.short_repo().to_owned(), Some(alone))
        })
    }

    fn pools(&self) -> Vec<Bar> {
        bars(&self.report.spending.pools, |pool| (pool.to_owned(), None))
    }

    fn rounds(&self) -> Vec<(&RoundRow, Stretch)> {
        let most = self.report.yields.rounds.iter().map(|row| row.usd).fold(0.0, f64::max);
        self.report.yields.rounds.iter().map(|row| (row, Stretch::bar(row.usd, most))).collect()
    }

    /// The id, title and rows of each table of reviews that has any.
    fn reviews(&self) -> Vec<(&'static str, &'static str, &[ReviewRow])> {
        let yields = &self.report.yields;
        let watched = &yields.watch[..yields.watch.len().min(ROWS_SHOWN)];
        let tables =
            [("dearest", "The dearest", &yields.dearest[..]), ("watch", "Merged with reduced confidence", watched)];
        tables.into_iter().filter(|(.., rows)| !rows.is_empty()).collect()
    }

    fn meters(&self) -> Vec<Meter<'_>> {
        let mut meters = Vec::new();
        for budget in self.budgets.iter().take(ROWS_SHOWN) {
            let whose = if scope(budget) == "*" { "All repositories" } else { scope(budget).short_repo() };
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

fn day(text: &str) -> Result<Option<Date>, Trouble> {
    let day = (!text.is_empty()).then(|| text.parse()).transpose();
    day.map_err(|_| Trouble::new(StatusCode::BAD_REQUEST, format!("{text:?} is not a day such as 2027-01-31")))
}

pub(super) async fn show(visitor: Visitor, query: Result<Params<Filter>, Failure>) -> Page {
    let Params(filter) = query?;
    let repo = Some(filter.repo.trim().to_owned()).filter(|repo| !repo.is_empty());
    let query = Query { since: day(&filter.since)?, until: day(&filter.until)?, repo, ledger: false };
    let (report, mut overview) = tokio::try_join!(visitor.handle.report(&query), visitor.handle.overview())?;
    overview.budgets.sort_by(|one, other| fullness(other).total_cmp(&fullness(one)));
    Ok(html(&Spend { visitor, filter, report, budgets: overview.budgets }))
}
