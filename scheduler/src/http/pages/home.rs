//! `/`: what needs a human first, then the other open reviews, the pools and the workers.

use askama::Template;
use axum::{
    http::StatusCode,
    response::{IntoResponse as _, Redirect},
};
use brake1_common::ids::PoolName;
use serde::Deserialize;
use strum::IntoEnumIterator as _;

use super::{
    Page, address, html,
    visitor::{Posted, Visitor},
    words::{Amount as _, Count as _, Moment as _, Name as _, Prose as _},
};
use crate::{
    config::Role,
    http::{
        extract::{Named, Params},
        failure::Failure,
    },
    rules::PoolOrder,
    view::{BudgetStatus, Phase, PoolState, Row, Rows, Search, Selection, words},
};

const BUDGETS_SHOWN: usize = 3;
const WORKERS_SHOWN: usize = 20;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Query {
    state: String,
    q: String,
    page: String,
}

struct Filter {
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
    fault: Option<String>,
}

/// A link to the reviews in one state, or in any.
struct StateLink {
    label: String,
    /// The closed reviews are counted only when they are searched.
    count: Option<usize>,
    address: String,
    is_current: bool,
}

fn heading(state: Phase) -> &'static str {
    use Phase::*;
    match state {
        Escalated | WaitingApproval => "Needs a human",
        Evaluating | Paused => "Running or paused",
        WaitingCi | NeedsAuthor => "Waiting for CI or the author",
        Passed | Skipped => "Passed or skipped",
        Closed => "Closed",
    }
}

impl Filter {
    fn on(&self, path: &str, state: Option<Phase>, page: usize) -> String {
        let (state, page) = (state.code(), if page > 1 { page.to_string() } else { String::new() });
        address(path, &[("state", &state), ("q", &self.q), ("page", &page)])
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
        self.filter.on("/", state, page)
    }

    /// An order leads back to the list as it was filtered.
    fn order_address(&self, pool: &PoolName) -> String {
        self.filter.on(&format!("/pools/{pool}"), self.filter.state, self.found.page)
    }

    fn previous(&self) -> Option<String> {
        (self.found.page > 1).then(|| self.address(self.filter.state, self.found.page - 1))
    }

    fn next(&self) -> Option<String> {
        (self.found.page < self.found.pages).then(|| self.address(self.filter.state, self.found.page + 1))
    }

    fn state_links(&self) -> Vec<StateLink> {
        let is_searched = !self.filter.q.trim().is_empty();
        let link = |wanted: Option<Phase>| StateLink {
            label: wanted.map_or_else(|| if is_searched { "all" } else { "all open" }.into(), |state| state.in_words()),
            count: match wanted {
                Some(Phase::Closed) => self.found.overview.reviews.get(&Phase::Closed).copied(),
                Some(wanted) => Some(self.count(|state| state == wanted)),
                None => Some(self.count(|state| is_searched || state != Phase::Closed)),
            },
            address: self.address(wanted, 1),
            is_current: wanted == self.filter.state,
        };
        let states = Phase::iter().map(Some).map(link);
        [link(None)].into_iter().chain(states.filter(|link| link.count != Some(0) || link.is_current)).collect()
    }

    fn awaited_budgets(&self) -> Vec<&BudgetStatus> {
        self.found.overview.budgets.iter().filter(|budget| budget.waiting_reviews > 0).collect()
    }

    fn lacks_workers(&self) -> bool {
        self.visitor.sees_fleet() && self.found.overview.workers.iter().all(|worker| worker.places == 0)
    }

    fn benched_workers(&self) -> usize {
        self.found.overview.workers.iter().filter(|worker| !worker.benched.is_empty()).count()
    }

    fn groups(&self) -> Vec<(&'static str, &[Row])> {
        let groups = self.found.rows.chunk_by(|one, other| heading(one.state) == heading(other.state));
        groups.map(|rows| (heading(rows[0].state), rows)).collect()
    }
}

impl Query {
    /// A part that cannot be read is left out, and the fault says so.
    fn read(self) -> (Filter, Option<String>) {
        let (state, page) = (Phase::iter().find(|state| state.code() == self.state), self.page.trim().parse().ok());
        let fault = match (state, page) {
            (None, _) if !self.state.is_empty() => {
                Some(format!("no review has the state {:?}, so all are shown", self.state))
            }
            (_, None) if !self.page.is_empty() => {
                Some(format!("{:?} is no page number, so this is the first", self.page))
            }
            _ => None,
        };
        (Filter { state, q: self.q, page: page.unwrap_or(1) }, fault)
    }
}

async fn render(visitor: Visitor, filter: Filter, failure: Option<Failure>) -> Page {
    let selection = Selection { state: filter.state, search: Search::new(&filter.q), page: filter.page };
    let found = visitor.handle.rows(selection).await?;
    let page = html(&Home { visitor, filter, found, fault: failure.as_ref().map(|failure| failure.message.clone()) });
    Ok(match failure {
        Some(failure) => failure.around(page),
        None => page,
    })
}

pub(super) async fn show(visitor: Visitor, query: Result<Params<Query>, Failure>) -> Page {
    let (filter, fault) = query?.0.read();
    render(visitor, filter, fault.map(|fault| Failure::new(StatusCode::BAD_REQUEST, fault))).await
}

#[derive(Deserialize)]
pub(super) struct Order {
    #[serde(flatten)]
    order: PoolOrder,
    /// The operator's pause that the page showed, if it showed one.
    #[serde(default)]
    shown: String,
}

pub(super) async fn give_order(
    pool: Result<Named<PoolName>, Failure>,
    query: Result<Params<Query>, Failure>,
    Posted(visitor, Order { mut order, shown }): Posted<Order>,
) -> Page {
    if let PoolOrder::Pause { reason } = &mut order {
        reason.take_if(|reason| reason.trim().is_empty());
    }
    let (filter, _) = query?.0.read();
    let written = if let PoolOrder::Pause { reason: Some(reason) } = &order {
        format!(". You had written: {reason}")
    } else {
        String::new()
    };
    match visitor.handle.order_as_shown(pool?.0, order, visitor.actor.clone(), shown.parse().ok()).await {
        Ok(()) => Ok(Redirect::to(&filter.on("/", filter.state, filter.page)).into_response()),
        Err(error) => {
            let mut failure = Failure::from(error);
            failure.message += &written;
            render(visitor, filter, Some(failure)).await
        }
    }
}
