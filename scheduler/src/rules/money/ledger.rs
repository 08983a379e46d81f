//! The exact account of what each repository spent on each day. It outlives the reviews.

use std::{ops::RangeInclusive, sync::Arc};

use brake1_common::{
    ids::PoolName,
    usage::{Money, Usage},
};
use jiff::{Timestamp, ToSpan as _, civil::Date, tz::Offset};

use crate::config::BudgetName;

/// A report that comes later than this after its job's end is booked on the day that it comes.
const DAYS_OPEN: i64 = 7;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct AccountKey {
    pub day: Date,
    pub repo: Arc<str>,
}

#[derive(Clone, Debug, Default)]
pub struct Account {
    pub key: AccountKey,
    pub lines: Vec<Line>,
    /// Jobs whose usage is not known hold the rest of their allowances.
    pub held: Money,
    pub unknown_jobs: u64,
    /// Later attempts did not have to buy this many verdicts again.
    pub kept_verdicts: u64,
    /// The operator has been told that this repository found these budgets spent.
    pub told: Vec<BudgetName>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Heading {
    pub pool: PoolName,
    pub model: String,
    pub outcome: Bought,
    pub round: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Bought {
    Verdict,
    Stopped,
    Cancelled,
}

#[derive(Clone, Debug)]
pub struct Line {
    pub heading: Heading,
    pub jobs: u64,
    pub usage: Usage,
    pub cost: Money,
    /// The same tokens would have cost this much with no prompt cache.
    pub uncached_cost: Money,
}

/// The part of one job's spend that has not been counted before.
#[derive(Clone, Debug)]
pub struct Charge {
    pub account: AccountKey,
    pub line: Line,
    /// What the job held before and holds now. It holds none once its usage is known in full.
    pub held: [Option<Money>; 2],
    pub is_kept: bool,
}

impl Bought {
    pub const ALL: [Self; 3] = [Self::Verdict, Self::Stopped, Self::Cancelled];

    pub fn name(self) -> &'static str {
        self.into()
    }
}

pub fn day_of(time: Timestamp) -> Date {
    Offset::UTC.to_datetime(time).date()
}

/// Budgets need the accounts of these days, and a late report can still change them. Tomorrow is among them, so that a
/// clock which is set back across midnight hides nothing that was spent.
pub fn open_days(today: Date) -> RangeInclusive<Date> {
    today.first_of_month().min(today.saturating_sub(DAYS_OPEN.days()))..=today.saturating_add(1.day())
}

impl Account {
    /// The amount that counts against a budget.
    pub(super) fn used(&self) -> Money {
        self.lines.iter().map(|line| line.cost).sum::<Money>() + self.held
    }

    pub(super) fn book(&mut self, charge: &Charge) {
        match self.lines.iter_mut().find(|line| line.heading == charge.line.heading) {
            Some(line) => {
                (line.jobs, line.usage) = (line.jobs + charge.line.jobs, line.usage + charge.line.usage);
                line.cost = line.cost + charge.line.cost;
                line.uncached_cost = line.uncached_cost + charge.line.uncached_cost;
            }
            None => self.lines.push(charge.line.clone()),
        }
        let [before, now] = charge.held;
        self.held = self.held + now.unwrap_or_default() - before.unwrap_or_default();
        self.unknown_jobs = (self.unknown_jobs + u64::from(now.is_some())).saturating_sub(before.is_some().into());
        self.kept_verdicts += u64::from(charge.is_kept);
    }
}
