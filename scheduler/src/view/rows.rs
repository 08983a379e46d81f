//! One page of the reviews, most urgent first. Only that page's rows are built, so it is cheap among thousands.

use std::{collections::BTreeMap, ops::Range};

use brake1_common::ids::{ReviewId, Sha};
use jiff::Timestamp;

use super::{
    overview::Overview,
    reach::Reach,
    reasons::reason,
    search::Search,
    status::{JobStatus, Status},
    words::{cost, pull_name, source_branch},
};
use crate::{
    config::Role,
    rules::{
        Gate,
        reads::{Position, Subject},
        review::{Phase, Review},
    },
};

const ROWS_ON_A_PAGE: usize = 40;

#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub state: Option<Phase>,
    pub search: Search,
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
    pub needs_the_operator: bool,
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
    pub cost: String,
}

/// A review as its page shows it, without reading the forge.
pub struct LastSeen {
    pub status: Status,
    pub escalations: usize,
    pub subject: Subject,
    pub position: Position,
    /// A pull request's title, description and linked issues, as its evaluators got them.
    pub intent: Option<String>,
    pub branch: String,
    /// The caller's role on this review, where that differs from review to review.
    pub role: Option<Role>,
    /// When the forge last told where the head is, unless it has not since the scheduler started, or just failed to.
    pub read_at: Option<Timestamp>,
}

impl LastSeen {
    pub fn of(reach: &Reach, review: &Review, gate: &Gate, now: Timestamp) -> Self {
        let (status, branch) = (Status::within(reach, review, gate.shared(), now), source_branch(review).to_owned());
        let intent = review.history().intent.as_ref().map(|intent| intent.text.clone());
        Self {
            status,
            escalations: review.escalations().log.len(),
            subject: review.subject().clone(),
            position: review.position().clone(),
            intent,
            branch,
            role: reach.role_on(review),
            read_at: review.reads().read_at(),
        }
    }
}

fn since(review: &Review) -> Timestamp {
    review.escalations().since().unwrap_or_else(|| review.active_at())
}

fn is_found(review: &Review, search: &Search) -> bool {
    search.is_empty()
        || search
            .finds(review.id(), [&review.subject().repo, &pull_name(review).unwrap_or_default(), source_branch(review)])
}

impl Row {
    pub fn of(review: &Review, gate: &Gate, now: Timestamp) -> Self {
        let (state, jobs) = (review.state(gate.shared(), now), &review.history().jobs);
        Self {
            id: review.id().clone(),
            state: Phase::from(&state),
            reason: reason(review, &state),
            repo: review.subject().repo.clone(),
            pull: pull_name(review),
            branch: source_branch(review).to_owned(),
            head: review.position().baseline.head.clone(),
            read_at: review.reads().read_at(),
            since: since(review),
            rounds: review.history().rounds.len(),
            is_long: review.is_long(),
            cost: cost(jobs.cost(), jobs.iter().filter(|job| JobStatus::of(job).usage_is_unknown()).count()),
        }
    }
}

impl Rows {
    /// The open reviews on the page, and which of the `closed` ones follow them there.
    pub fn of(
        reach: &Reach,
        gate: &Gate,
        selection: &Selection,
        closed: Option<usize>,
        now: Timestamp,
    ) -> (Self, Range<usize>) {
        let (mut counts, mut selected) = (BTreeMap::from_iter(closed.map(|count| (Phase::Closed, count))), Vec::new());
        let is_listed = |review: &&Review| {
            !review.is_closed() && reach.sees(review.subject()) && is_found(review, &selection.search)
        };
        let is_selected = |phase| selection.state.is_none_or(|wanted| wanted == phase);
        for review in gate.reviews().filter(is_listed) {
            let phase = Phase::from(&review.state(gate.shared(), now));
            *counts.entry(phase).or_default() += 1;
            if is_selected(phase) {
                // Whoever has waited longest for a human leads. Elsewhere the latest news does.
                let time = since(review).as_millisecond() * if phase.needs_human() { 1 } else { -1 };
                selected.push(((phase, time, review.id()), review));
            }
        }
        selected.sort_unstable_by_key(|(order, ..)| *order);
        let (open, closed) = (selected.len(), closed.filter(|_| is_selected(Phase::Closed)).unwrap_or(0));
        let pages = (open + closed).div_ceil(ROWS_ON_A_PAGE).max(1);
        let page = selection.page.clamp(1, pages);
        let [start, end] = [page - 1, page].map(|page| (page * ROWS_ON_A_PAGE).min(open + closed));
        let rows =
            selected[start.min(open)..end.min(open)].iter().map(|(_, review)| Row::of(review, gate, now)).collect();
        let overview = Overview::with_counts(counts, gate.shared(), now);
        let needs_the_operator = overview.needs_the_operator();
        let overview =
            if reach.sees_fleet() { overview } else { Overview { reviews: overview.reviews, ..Overview::default() } };
        (Self { rows, page, pages, overview, needs_the_operator }, start.saturating_sub(open)..end.saturating_sub(open))
    }
}
