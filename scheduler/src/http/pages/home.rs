//! `/`: what needs a human first, then the other open reviews, the pools and the workers.

use askama::Template;
use axum::response::{IntoResponse as _, Redirect};
use brake1_common::ids::PoolName;
use serde::Deserialize;

use super::{
    Page, address, html,
    visitor::{Posted, Visitor},
    words::{Count as _, Moment as _, Name as _, Prose as _},
};
use crate::{
    config::Role,
    http::{
        extract::{Named, Params},
        failure::Failure,
    },
    rules::PoolOrder,
    view::{BudgetStatus, Phase, PoolState, Row, Rows, Selection, words},
};

const BUDGETS_SHOWN: usize = 3;
const WORKERS_SHOWN: usize = 20;
const BENCHES_SHOWN: usize = 3;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Filter {
    state: Option<Phase>,
    q: String,
    page: usize,
}

#[derive(Template)]
#[template(path = "home.html")]
struct Home {
    visitor: Visitor,
    filter: Filter,
    found: Rows,
}

/// A link to the reviews in one state, or in any.
struct StateLink {
    label: String,
    count: usize,
    address: String,
    is_current: bool,
}

fn heading(state: Phase) -> &'static str {
    use Phase::*;
    match state {
        Escalated | WaitingApproval => "Needs a human",
        Evaluating | Paused => "Running or paused",
        WaitingCi | NeedsAuthor => "Waiting for CI or the author",
        Passed | Skipped | Closed => "Passed or skipped",
    }
}

impl Home {
    fn count(&self, is_wanted: impl Fn(Phase) -> bool) -> usize {
        self.found.overview.reviews.iter().filter(|(state, _)| is_wanted(**state)).map(|(_, count)| count).sum()
    }

    fn needing_a_human(&self) -> usize {
        self.count(Phase::needs_human)
    }

    fn is_filtered(&self) -> bool {
        self.filter.state.is_some() || !self.filter.q.trim().is_empty()
    }

    fn address(&self, state: Option<Phase>, page: usize) -> String {
        let (state, page) = (state.code(), if page > 1 { page.to_string() } else { String::new() });
        address("/", &[("state", &state), ("q", &self.filter.q), ("page", &page)])
    }

    fn previous(&self) -> Option<String> {
        (self.found.page > 1).then(|| self.address(self.filter.state, self.found.page - 1))
    }

    fn next(&self) -> Option<String> {
        (self.found.page < self.found.pages).then(|| self.address(self.filter.state, self.found.page + 1))
    }

    fn state_links(&self) -> Vec<StateLink> {
        let link = |wanted: Option<Phase>| StateLink {
            label: wanted.map_or_else(|| "all".into(), |state| state.in_words()),
            count: self.count(|state| wanted.is_none_or(|wanted| wanted == state)),
            address: self.address(wanted, 1),
            is_current: wanted == self.filter.state,
        };
        let states = Phase::of_open_reviews().map(Some).map(link);
        [link(None)].into_iter().chain(states.filter(|link| link.count > 0 || link.is_current)).collect()
    }

    fn awaited_budgets(&self) -> impl Iterator<Item = &BudgetStatus> {
        self.found.overview.budgets.iter().filter(|budget| budget.waiting_reviews > 0).take(BUDGETS_SHOWN)
    }

    fn benched_workers(&self) -> usize {
        self.found.overview.workers.iter().filter(|worker| !worker.benched.is_empty()).count()
    }

    fn groups(&self) -> Vec<(&'static str, &[Row])> {
        let groups = self.found.rows.chunk_by(|one, other| heading(one.state) == heading(other.state));
        groups.map(|rows| (heading(rows[0].state), rows)).collect()
    }
}

pub(super) async fn show(visitor: Visitor, query: Result<Params<Filter>, Failure>) -> Page {
    let Params(filter) = query?;
    let selection = Selection { state: filter.state, search: filter.q.clone(), page: filter.page };
    let found = visitor.handle.rows(selection).await?;
    Ok(html(&Home { visitor, filter, found }))
}

pub(super) async fn give_order(
    pool: Result<Named<PoolName>, Failure>,
    Posted(visitor, mut order): Posted<PoolOrder>,
) -> Page {
    if let PoolOrder::Pause { reason } = &mut order {
        reason.take_if(|reason| reason.trim().is_empty());
    }
    visitor.handle.order(pool?.0, order, visitor.actor).await?;
    Ok(Redirect::to("/").into_response())
}
