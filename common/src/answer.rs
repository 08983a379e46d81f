//! What comes back from an evaluator: an answer, or a stop with its cause.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};
use strum::{EnumIter, IntoEnumIterator as _};

use crate::{
    ids::{AxisId, FindingId},
    text,
    window::Window,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AxisAnswer {
    pub id: String,
    /// The evaluator says that it read this.
    pub basis: String,
    pub findings: Vec<Raised>,
}

impl AxisAnswer {
    /// Structured output may change the letter case of an id.
    pub fn is_on(&self, axis: &AxisId) -> bool {
        self.id.trim().eq_ignore_ascii_case(axis.as_str())
    }

    /// An axis is answered by a finding, or by a basis for calling it clean.
    pub fn answers(&self, axis: &AxisId) -> bool {
        self.is_on(axis) && (!self.findings.is_empty() || !self.basis.trim().is_empty())
    }
}

/// One evaluator's finding, after its quote was looked up.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Raised {
    pub path: String,
    pub line: u32,
    pub last_line: u32,
    pub quote: String,
    pub title: Option<String>,
    #[serde(default)]
    pub severity: Severity,
    pub reason: String,
    pub found: Found,
}

/// The graver comes first. A finding of which nothing is said is major.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    #[default]
    Major,
    Minor,
}

/// Where a quote turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Found {
    AtHead,
    AtBase,
    Nowhere,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Recurrence {
    pub finding: FindingId,
    pub repeats: FindingId,
}

/// What the recurrence check has found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "SentComparison")]
pub struct Comparison {
    pub recurrences: Vec<Recurrence>,
    /// Each of these lists names new findings that are one defect.
    pub same: Vec<Vec<FindingId>>,
}

/// A worker that knows of no groups sends a bare list.
#[derive(Deserialize)]
#[serde(untagged)]
enum SentComparison {
    Bare(Vec<Recurrence>),
    Whole { recurrences: Vec<Recurrence>, same: Vec<Vec<FindingId>> },
}

impl From<SentComparison> for Comparison {
    fn from(sent: SentComparison) -> Self {
        match sent {
            SentComparison::Bare(recurrences) => Self { recurrences, same: Vec::new() },
            SentComparison::Whole { recurrences, same } => Self { recurrences, same },
        }
    }
}

/// How a job ended, in its worker's words. The scheduler decides whether an answer is a verdict.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Axes(Vec<AxisAnswer>),
    Recurrences(Comparison),
    Stopped(Stop),
}

impl Answer {
    pub fn findings(&self) -> usize {
        if let Self::Axes(axes) = self { axes.iter().map(|axis| axis.findings.len()).sum() } else { 0 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Stop {
    pub cause: Cause,
    pub message: String,
    /// How long the provider asked to be left alone.
    #[schema(value_type = Option<std::collections::BTreeMap<String, u64>>, example = json!({"secs": 30, "nanos": 0}))]
    pub retry_after: Option<Duration>,
    /// After a request that was too long, the next is made for this many tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<Window>,
}

impl Stop {
    const MAX_MESSAGE_BYTES: usize = 600;
    const LONGEST_BRIEF_WAIT: Duration = Duration::from_secs(5);

    pub fn new(cause: Cause, message: impl fmt::Display) -> Self {
        Self { cause, message: message.to_string(), retry_after: None, window: None }
    }

    /// An overload or a short rate limit is worth asking again before a whole pool is paused for it.
    pub fn is_brief(&self) -> bool {
        match (self.cause, self.retry_after) {
            (Cause::Overloaded | Cause::RateLimit, Some(wait)) => wait <= Self::LONGEST_BRIEF_WAIT,
            (cause, _) => cause == Cause::Overloaded,
        }
    }

    /// The message, set to follow the cause.
    pub fn detail(&self) -> String {
        if self.message.is_empty() { String::new() } else { format!(": {}", self.message) }
    }

    /// A message is a line in a status, so a program's whole standard error does not belong in it.
    pub fn shortened(self) -> Self {
        let one_line = text::join(self.message.split_whitespace(), " ");
        Self { message: text::shorten(&one_line, Self::MAX_MESSAGE_BYTES), ..self }
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.cause.words(), self.detail())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, EnumIter, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    RateLimit,
    SpendLimit,
    Overloaded,
    Auth,
    /// The pool's program is missing or too old, or the provider does not offer its model.
    Misconfigured,
    /// The job reached its allowance.
    Budget,
    Timeout,
    Crash,
    InvalidAnswer,
    LowerModel,
    /// The model, or a filter before it, has declined the task.
    Refusal,
    /// The provider refused the request for its length, or cut it.
    TooLong,
    Checkout,
    WorkerLost,
    /// brake1 itself was told to stop, which says nothing about the job.
    Interrupted,
    /// The operator has paused the pool. No job ends in this.
    #[serde(rename = "held")]
    OperatorsPause,
    Other,
}

impl Cause {
    /// The causes that a job can end in.
    pub fn of_jobs() -> impl Iterator<Item = Self> {
        Self::iter().filter(|cause| *cause != Self::OperatorsPause)
    }

    pub fn of_pools() -> impl Iterator<Item = Self> {
        Self::iter().filter(|cause| cause.is_the_pools())
    }

    pub fn name(self) -> String {
        text::name_of(self)
    }

    pub fn words(self) -> String {
        self.name().replace('_', " ")
    }

    /// Any other job of the pool would have met the same.
    pub fn is_the_pools(self) -> bool {
        self.is_the_providers() || self.needs_the_operator()
    }

    /// Nothing was wrong with the job itself, so it can go on from its last whole turn.
    pub fn lets_resume(self) -> bool {
        self.is_the_pools() || self == Self::Interrupted
    }

    /// A fault of the provider passes by itself.
    pub fn is_the_providers(self) -> bool {
        matches!(self, Self::RateLimit | Self::SpendLimit | Self::Overloaded)
    }

    /// Waiting will not mend a fault of this cause.
    pub fn needs_the_operator(self) -> bool {
        matches!(self, Self::Auth | Self::Misconfigured)
    }
}
