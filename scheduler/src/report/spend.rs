//! The ledger, added up in each way that someone asks about it.

use std::{cmp::Reverse, collections::BTreeMap};

use brake1_common::usage::{Money, Usage};
use jiff::{ToSpan as _, civil::Date};
use serde::{Deserialize, Serialize};

use crate::config::Spellings;
use crate::rules::money::{Account, Bought, Line};

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Spending {
    pub total: Slice,
    /// Jobs whose usage is unknown, in whole or in part. It is in no figure here.
    pub unknown_jobs: u64,
    /// What those jobs hold against the budgets.
    pub held_usd: f64,
    pub verdicts_carried: u64,
    pub days: Vec<Slice>,
    pub repos: Vec<Slice>,
    pub pools: Vec<Slice>,
    pub outcomes: Vec<Slice>,
    /// The ledger is empty unless it was asked for.
    pub ledger: Vec<LedgerRow>,
}

#[derive(Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Slice {
    pub name: String,
    pub jobs: u64,
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub usd: f64,
    /// The part of `usd` that stopped and cancelled jobs cost.
    pub no_verdict_usd: f64,
    /// What the prompt cache saved. This is below zero where more was written to it than that was worth.
    pub cache_saved_usd: f64,
}

#[derive(Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct LedgerRow {
    pub day: Date,
    pub repo: String,
    pub pool: String,
    pub model: String,
    pub outcome: String,
    pub round: u32,
    pub jobs: u64,
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub usd: f64,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    jobs: u64,
    usage: Usage,
    cost: Money,
    no_verdict: Money,
    uncached: Money,
}

impl Sum {
    fn add(&mut self, line: &Line) {
        (self.jobs, self.usage) = (self.jobs + line.jobs, self.usage + line.usage);
        (self.cost, self.uncached) = (self.cost + line.cost, self.uncached + line.uncached_cost);
        if line.heading.outcome != Bought::Verdict {
            self.no_verdict = self.no_verdict + line.cost;
        }
    }

    fn slice(self, name: String) -> Slice {
        let Self { jobs, usage: Usage { input, output, cache_read, cache_write, .. }, cost, no_verdict, uncached } =
            self;
        let (usd, no_verdict_usd) = (cost.usd(), no_verdict.usd());
        let cache_saved_usd = (uncached - cost).usd() - (cost - uncached).usd();
        Slice { name, jobs, input, output, cache_read, cache_write, usd, no_verdict_usd, cache_saved_usd }
    }
}

fn dearest_first<K>(sums: BTreeMap<K, Sum>, name: impl Fn(K) -> String) -> Vec<Slice> {
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, sum)| Reverse(sum.cost));
    sums.into_iter().map(|(key, sum)| sum.slice(name(key))).collect()
}

impl Spending {
    /// Beside jobs of unknown usage, nothing can be said to have cost nothing.
    pub fn is_unknown(&self, usd: f64) -> bool {
        usd == 0.0 && self.unknown_jobs > 0
    }

    /// A part of a cost that is known may truly be nothing.
    pub fn is_unknown_part(&self, usd: f64, whole: f64) -> bool {
        usd == 0.0 && self.is_unknown(whole)
    }

    pub(super) fn of(accounts: &[Account], since: Date, until: Date, with_ledger: bool) -> Self {
        let period = since.series(1.day()).take_while(|day| *day <= until);
        let mut days: BTreeMap<_, _> = period.map(|day| (day, Sum::default())).collect();
        let (mut total, mut ledger) = (Sum::default(), Vec::new());
        let (mut repos, mut pools, mut outcomes) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        let mut spellings = Spellings::default();
        for (key, line) in accounts.iter().flat_map(|account| account.lines.iter().map(|line| (&account.key, line))) {
            let (heading, repo) = (&line.heading, spellings.first(&key.repo));
            let sums: [&mut Sum; 5] = [
                &mut total,
                days.entry(key.day).or_default(),
                repos.entry(repo.clone()).or_default(),
                pools.entry((&heading.pool, &heading.model)).or_default(),
                outcomes.entry(heading.outcome.name()).or_default(),
            ];
            sums.into_iter().for_each(|sum| sum.add(line));
            ledger.extend(with_ledger.then(|| LedgerRow {
                day: key.day,
                repo: repo.to_string(),
                pool: heading.pool.to_string(),
                model: heading.model.clone(),
                outcome: heading.outcome.name().to_owned(),
                round: heading.round,
                jobs: line.jobs,
                input: line.usage.input,
                output: line.usage.output,
                cache_read: line.usage.cache_read,
                cache_write: line.usage.cache_write,
                usd: line.cost.usd(),
            }));
        }
        ledger.sort_by(|one: &LedgerRow, other| (one.day, &one.repo).cmp(&(other.day, &other.repo)));
        Self {
            total: total.slice("total".into()),
            unknown_jobs: accounts.iter().map(|account| account.unknown_jobs).sum(),
            held_usd: accounts.iter().map(|account| account.held).sum::<Money>().usd(),
            verdicts_carried: accounts.iter().map(|account| account.kept_verdicts).sum(),
            days: days.into_iter().map(|(day, sum)| sum.slice(day.to_string())).collect(),
            repos: dearest_first(repos, |repo| repo.to_string()),
            pools: dearest_first(pools, |(pool, model)| format!("{pool} ({model})")),
            outcomes: dearest_first(outcomes, str::to_owned),
            ledger,
        }
    }
}
