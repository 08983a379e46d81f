//! Where the money went, from the ledger, and what it bought, from the reviews' summaries.

mod spend;
mod summary;
mod yields;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use anyhow::ensure;
use jiff::{Timestamp, ToSpan as _, civil::Date};
use serde::{Deserialize, Serialize};

pub use self::{
    spend::{LedgerRow, Slice, Spending},
    summary::summary,
    yields::{CapRow, EscalationRow, EscapeRow, ModelRow, ReviewRow, RoundRow, RulingRow, Spread, Yield},
};
use crate::{
    config::RepoPattern,
    rules::money::day_of,
    store::{Store, Summary},
};

const DEFAULT_DAYS: i64 = 30;
const LONGEST_YEARS: i64 = 10;

#[derive(Clone, Debug, Default, Serialize, Deserialize, utoipa::IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Query {
    /// The first day, in UTC. By default the period is 30 days long.
    pub since: Option<Date>,
    /// The last day is today by default.
    pub until: Option<Date>,
    /// A repository, or a glob of them.
    pub repo: Option<String>,
    /// Include every line of the ledger.
    pub ledger: bool,
}

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Report {
    pub since: Date,
    pub until: Date,
    pub repo: Option<String>,
    #[serde(flatten)]
    pub spending: Spending,
    #[serde(flatten)]
    pub yields: Yield,
}

/// A query that has been found valid.
pub struct Period<'a> {
    query: &'a Query,
    since: Date,
    until: Date,
    pattern: Option<RepoPattern>,
}

impl Query {
    pub fn period(&self) -> anyhow::Result<Period<'_>> {
        let today = day_of(Timestamp::now());
        let until = self.until.unwrap_or(today).min(today);
        let since = self.since.unwrap_or(until.saturating_sub((DEFAULT_DAYS - 1).days()));
        ensure!(since <= until, "the period starts on {since}, after its last day, {until}");
        let earliest = today.saturating_sub(LONGEST_YEARS.years());
        ensure!(since >= earliest, "a report reaches back {LONGEST_YEARS} years at most, to {earliest}");
        let pattern = self.repo.as_deref().map(RepoPattern::new).transpose().map_err(anyhow::Error::msg)?;
        Ok(Period { query: self, since, until, pattern })
    }
}

/// `open` are the reviews that have not come to rest, of which the store has no current summary.
pub async fn report(store: &(dyn Store + 'static), open: Vec<Summary>, period: Period<'_>) -> anyhow::Result<Report> {
    let Period { query, since, until, pattern } = period;
    // A wanted repository keeps one copy of its name for all its summaries.
    let mut known = HashMap::<Arc<str>, Option<Arc<str>>>::new();
    let mut if_wanted = |repo: &Arc<str>| {
        let judge = || pattern.as_ref().is_none_or(|pattern| pattern.matches(repo)).then(|| repo.clone());
        known.entry(repo.clone()).or_insert_with(judge).clone()
    };
    let mut accounts = store.accounts(since, until).await?;
    accounts.retain(|account| if_wanted(&account.key.repo).is_some());
    let mut summaries = Vec::new();
    let mut take =
        |summary: Summary| summaries.extend(if_wanted(&summary.repo).map(|repo| Summary { repo, ..summary }));
    store.summaries(since, day_of(Timestamp::now()), &mut take).await?;
    open.into_iter().for_each(take);
    summaries.reverse();
    // An heir's rounds include those that it inherited.
    let mut seen: HashSet<_> = summaries.iter().filter_map(|summary| summary.inherits.clone()).collect();
    summaries.retain(|summary| {
        seen.insert(summary.id.clone()) && day_of(summary.opened_at) <= until && day_of(summary.active_at) >= since
    });
    let (spending, yields) = (Spending::of(&accounts, since, until, query.ledger), Yield::of(&summaries));
    Ok(Report { since, until, repo: query.repo.clone(), spending, yields })
}
