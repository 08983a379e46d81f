//! Where the money went, from the ledger, and what it bought, from the reviews' summaries.

mod archive;
mod spend;
mod summary;
mod yields;

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use anyhow::ensure;
use jiff::{Timestamp, ToSpan as _, civil::Date};
use serde::{Deserialize, Serialize};

pub use self::{
    archive::Archive,
    spend::{LedgerRow, Slice, Spending},
    summary::summary,
    yields::{CapRow, EscalationRow, EscapeRow, ModelRow, ReviewRow, RoundRow, RulingRow, Spread, Yield},
};
use crate::{
    config::{RepoPattern, Window, without_suffix},
    rules::money::day_of,
    store::{Store, Summary},
    view::Reach,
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
    /// A repository, an owner, or a glob of repositories.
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
        let earliest = earliest_day(today);
        ensure!(since >= earliest, "a report reaches back {LONGEST_YEARS} years at most, to {earliest}");
        // A bare name may be a repository's or its owner's.
        let is_bare = |name: &str| name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c)) && !name.is_empty();
        let glob = |repo: &str| match is_bare(repo) {
            true => format!("{{{0},{0}/*}}", without_suffix(repo)),
            false => repo.to_owned(),
        };
        let pattern =
            self.repo.as_deref().map(|repo| RepoPattern::new(&glob(repo))).transpose().map_err(anyhow::Error::msg)?;
        Ok(Period { query: self, since, until, pattern })
    }
}

fn earliest_day(today: Date) -> Date {
    today.saturating_sub(LONGEST_YEARS.years())
}

/// Judges each repository once, however many reviews it has.
fn memoised(judge: impl Fn(&str) -> bool) -> impl FnMut(&Arc<str>) -> bool {
    let mut known = foldhash::HashMap::<Arc<str>, bool>::default();
    move |repo| known.get(repo).copied().unwrap_or_else(|| *known.entry(repo.clone()).or_insert(judge(repo)))
}

pub async fn report(
    store: &(dyn Store + 'static),
    archive: &Archive,
    period: Period<'_>,
    reach: &Reach,
) -> anyhow::Result<Report> {
    let Period { query, since, until, pattern } = period;
    let mut is_wanted = memoised(|repo| pattern.as_ref().is_none_or(|pattern| pattern.matches(repo)));
    let mut accounts = store.accounts(since, until).await?;
    accounts.retain(|account| is_wanted(&account.key.repo));
    let mut older = BTreeMap::new();
    if since < archive.since {
        let take = |summary: Summary| {
            if is_wanted(&summary.repo) && !archive.has(&summary.id) {
                older.insert(summary.id.clone(), summary);
            }
        };
        store.summaries(since, archive.since, take).await?;
    }
    let all = || archive.summaries().iter().chain(older.values());
    // An heir's rounds include those that it inherited.
    let inherited: HashSet<_> = all().filter_map(|summary| summary.inherits.as_ref()).collect();
    let (start, end) = (Window::Day.end(since.saturating_sub(1.day())), Window::Day.end(until));
    let is_in_period = |summary: &&Summary| summary.opened_at < end && summary.active_at >= start;
    let summaries = all().filter(is_in_period).filter(|own| is_wanted(&own.repo) && !inherited.contains(&own.id));
    let yields = Yield::of(&Vec::from_iter(summaries), &(since..=until), memoised(|repo| reach.covers(repo)));
    Ok(Report {
        since,
        until,
        repo: query.repo.clone(),
        spending: Spending::of(&accounts, since, until, query.ledger),
        yields,
    })
}
