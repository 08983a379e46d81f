//! What is kept of a review for reports. It outlives the review, and has nothing of the change in it.
//! A report has a period's worth in memory, so nothing here has room to grow.

use std::sync::Arc;

use brake1_common::{ids::ReviewId, usage::Money};
use jiff::Timestamp;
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
}

#[derive(Serialize, Deserialize)]
pub struct RoundSummary {
    pub outcome: Outcome,
    pub cost: Money,
    pub accepted: u64,
    /// Only one evaluator raised this many of the accepted findings.
    pub accepted_from_one: u64,
    pub rejected: u64,
}
