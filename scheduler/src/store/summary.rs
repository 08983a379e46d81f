//! What is kept of a review for reports. It outlives the review, and has nothing of the change in it.
//! A report has a period's worth in memory, so nothing here has room to grow.

use std::sync::Arc;

use brake1_common::{answer::Severity, ids::ReviewId, instrument::Decision, usage::Money};
use jiff::{Timestamp, civil::Date};
use serde::{Deserialize, Serialize};

use super::records::{Escalated, Escape};
use crate::rules::review::Outcome;

#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub id: ReviewId,
    pub repo: Arc<str>,
    pub name: Box<str>,
    pub opened_at: Timestamp,
    pub active_at: Timestamp,
    pub inherits: Option<ReviewId>,
    pub rounds: Box<[RoundSummary]>,
    pub escalations: Box<[Escalated]>,
    pub escaped: Box<[Escape]>,
    pub is_watched: bool,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub rulings: Box<[RulingCount]>,
    /// What the evaluators of each model have cost.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub costs: Box<[(Box<str>, Money)]>,
    /// What was spent on each day.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub days: Box<[(Date, Money)]>,
    /// The branch that a pull request comes from, which its name does not tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Box<str>>,
    #[serde(skip)]
    pub kept: Kept,
}

/// Whether the review itself is still stored.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Kept {
    Open,
    ClosedAt(Timestamp),
    #[default]
    No,
}

/// The findings of one review that agree in all of these.
#[derive(Serialize, Deserialize)]
pub struct RulingCount {
    /// The models whose evaluators raised them.
    pub models: Box<[Box<str>]>,
    /// Another model had a verdict in their round, and did not raise them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_alone: bool,
    pub axis: Box<str>,
    pub severity: Severity,
    pub decision: Decision,
    pub count: u32,
}

#[derive(Serialize, Deserialize)]
pub struct RoundSummary {
    pub outcome: Outcome,
    pub cost: Money,
    pub accepted: u64,
    /// Only one evaluator raised this many of the accepted findings.
    pub accepted_from_one: u64,
    pub rejected: u64,
    #[serde(default)]
    pub deferred: u32,
    /// The round had this many findings after a fix, and so many of them lay in its lines.
    #[serde(default)]
    pub after_fix: u32,
    #[serde(default)]
    pub in_fix: u32,
}
