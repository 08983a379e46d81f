//! One page of the open reviews, most urgent first. Only that page's rows are built, so it is cheap among thousands.

use std::collections::BTreeMap;

use brake1_common::{
    ids::{ReviewId, Sha},
    usage::Money,
};
use jiff::Timestamp;

use super::{
    overview::Overview,
    reach::Reach,
    reasons::reason,
    status::Status,
    words::{pull_name, source_branch},
};
use crate::{
    config::Role,
    rules::{
        Gate,
        review::{Phase, Review},
    },
};

const ROWS_ON_A_PAGE: usize = 40;
/// Each word is looked for in every review, while the gate waits.
const WORDS_SEARCHED: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub state: Option<Phase>,
    /// All of these words must be in a review's name, branch, repository or id.
    pub search: String,
    /// Pages count from 1, and one past the end is taken as the last.
    pub page: usize,
}

#[derive(Debug)]
pub struct Rows {
    pub rows: Vec<Row>,
    pub page: usize,
    pub pages: usize,
    /// The overview counts the reviews that match the search, in any state.
    pub overview: Overview,
}

#[derive(Debug)]
pub struct Row {
    pub id: ReviewId,
    pub state: Phase,
    pub reason: String,
    pub repo: String,
    pub pull: Option<String>,
    pub branch: String,
    pub head: Sha,
    pub read_at: Option<Timestamp>,
    pub since: Timestamp,
    pub rounds: usize,
    pub is_long: bool,
    pub cost: Money,
}

/// A review as its page shows it, without reading the forge.
pub struct LastSeen {
    pub status: Status,
    pub branch: String,
    /// The caller's role on this review, where that differs from review to review.
    pub role: Option<Role>,
    /// When the forge last told where the head is, unless it has not since the scheduler started, or just failed to.
    pub read_at: Option<Timestamp>,
}

impl LastSeen {
    pub fn of(reach: &Reach, review: &Review, gate: &Gate, now: Timestamp) -> Self {
        let (status, branch) = (Status::within(reach, review, gate.shared(), now), source_branch(review).to_owned());
        Self { status, branch, role: reach.role_on(review), read_at: review.reads().read_at() }
    }
}

fn since(review: &Review) -> Timestamp {
    review.escalations().since().unwrap_or_else(|| review.active_at())
}

fn mentions(review: &Review, words: &[String]) -> bool {
    words.is_empty() || {
        let pull = pull_name(review).unwrap_or_default();
        let text =
            [review.id().as_str(), &pull, source_branch(review), &review.subject().repo].join(" ").to_lowercase();
        words.iter().all(|word| text.contains(word))
    }
}

impl Rows {
    pub fn of(reach: &Reach, gate: &Gate, selection: &Selection, now: Timestamp) -> Self {
        let words: Vec<_> = selection.search.split_whitespace().take(WORDS_SEARCHED).map(str::to_lowercase).collect();
        let (mut counts, mut selected) = (BTreeMap::new(), Vec::new());
        for review in gate
            .reviews()
            .filter(|review| !review.is_closed() && reach.sees(review.subject()) && mentions(review, &words))
        {
            let phase = Phase::from(&review.state(gate.shared(), now));
            *counts.entry(phase).or_default() += 1;
            if selection.state.is_none_or(|wanted| wanted == phase) {
                // Whoever has waited longest for a human leads. Elsewhere the latest news does.
                let time = since(review).as_millisecond() * if phase.needs_human() { 1 } else { -1 };
                selected.push(((phase, time, review.id()), review));
            }
        }
        selected.sort_unstable_by_key(|(order, ..)| *order);
        let pages = selected.len().div_ceil(ROWS_ON_A_PAGE).max(1);
        let page = selection.page.clamp(1, pages);
        let rows =
            selected.into_iter().skip((page - 1) * ROWS_ON_A_PAGE).take(ROWS_ON_A_PAGE).map(|((state, ..), review)| {
                Row {
                    id: review.id().clone(),
                    state,
                    reason: reason(review, &review.state(gate.shared(), now)),
                    repo: review.subject().repo.clone(),
                    pull: pull_name(review),
                    branch: source_branch(review).to_owned(),
                    head: review.position().baseline.head.clone(),
                    read_at: review.reads().read_at(),
                    since: since(review),
                    rounds: review.history().rounds.len(),
                    is_long: review.is_long(),
                    cost: review.history().jobs.cost(),
                }
            });
        let overview = match reach.sees_fleet() {
            true => Overview::with_counts(counts, gate.shared(), now),
            false => Overview { reviews: counts, ..Overview::default() },
        };
        Self { rows: rows.collect(), page, pages, overview }
    }
}
