//! The geometry of charts. It is all in percent, so that a chart fills any width and its text keeps its size.

use std::fmt;

use crate::report::Slice;

/// Any amount above zero is drawn at least this thick, so that it can be seen.
const THINNEST: f64 = 0.006;
/// A budget that is further above the dearest day would flatten every column.
const HIGHEST_BUDGET_SHOWN: f64 = 4.0;

pub(super) fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (part / whole).clamp(0.0, 1.0) } else { 0.0 }
}

#[derive(Clone, Copy)]
pub(super) struct Percent(f64);

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}%", self.0 * 100.0)
    }
}

/// A part of one axis.
#[derive(Clone, Copy)]
pub(super) struct Stretch {
    pub start: Percent,
    pub length: Percent,
}

impl Stretch {
    pub fn new(start: f64, length: f64) -> Self {
        let length = if length > 0.0 { length.max(THINNEST) } else { 0.0 };
        Self { start: Percent(start.min(1.0 - length)), length: Percent(length) }
    }

    pub fn bar(value: f64, most: f64) -> Self {
        Self::new(0.0, share(value, most))
    }

    /// A column stands on the bottom edge.
    fn column(value: f64, most: f64) -> Self {
        Self::new(1.0, share(value, most))
    }
}

pub(super) struct DayChart<'a> {
    pub columns: Vec<Column<'a>>,
    /// The amount at the top edge.
    pub top: f64,
    /// How far down the line of the daily budget is.
    pub budget: Option<Percent>,
}

pub(super) struct Column<'a> {
    pub day: &'a Slice,
    pub across: Stretch,
    pub all: Stretch,
    pub no_verdict: Stretch,
}

/// The least round number that is not below `amount`.
fn round_up(amount: f64) -> f64 {
    let magnitude = 10_f64.powf(amount.log10().floor());
    let steps = [1.0, 1.2, 1.6, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0, 10.0].map(|step| step * magnitude);
    steps.into_iter().find(|step| *step >= amount).unwrap_or(amount)
}

impl<'a> DayChart<'a> {
    pub fn of(days: &'a [Slice], budget: Option<f64>) -> Self {
        let dearest = days.iter().map(|day| day.usd).fold(0.01, f64::max);
        let budget = budget.filter(|limit| *limit <= dearest * HIGHEST_BUDGET_SHOWN);
        let (top, width) = (round_up(dearest.max(budget.unwrap_or(0.0) * 1.1)), 1.0 / days.len() as f64);
        let column = |(index, day): (usize, &'a Slice)| Column {
            day,
            across: Stretch { start: Percent((index as f64 + 0.14) * width), length: Percent(0.72 * width) },
            all: Stretch::column(day.usd, top),
            no_verdict: Stretch::column(day.no_verdict_usd, top),
        };
        let budget = budget.map(|limit| Percent(1.0 - share(limit, top)));
        Self { columns: days.iter().enumerate().map(column).collect(), top, budget }
    }
}
