//! The scheduler's counters. No label holds a review, a SHA or free text.

use brake1_common::{answer::Cause, ids::PoolName, usage::Usage, wire::Grant};
use metrics::{counter, describe_counter};

use crate::rules::Charge;

const TOKENS: &str = "brake1_tokens_total";
const COST: &str = "brake1_cost_microusd_total";
const STOPS: &str = "brake1_stops_total";

pub fn describe() {
    describe_counter!(TOKENS, "Tokens that ended jobs have used.");
    describe_counter!(COST, "What ended jobs have cost, in millionths of a US dollar.");
    describe_counter!(STOPS, "Jobs that ended without a verdict.");
}

/// A series that first appears with its first spend hides that spend from `increase()`.
pub fn start_at_zero(grant: &Grant) {
    for outcome in Charge::OUTCOMES {
        let (repo, pool, model) = (grant.repo.clone(), grant.pool.clone(), grant.model.clone());
        charge(&Charge { repo, pool, model, outcome, usage: Usage::default(), cost: Default::default() });
    }
}

pub fn charge(charge: &Charge) {
    let labels = |name, value: &str| {
        let Charge { repo, pool, model, .. } = charge;
        [("repo", repo.clone()), ("pool", pool.to_string()), ("model", model.clone()), (name, value.to_owned())]
    };
    for (kind, tokens) in charge.usage.by_kind() {
        counter!(TOKENS, &labels("kind", kind)).increment(tokens);
    }
    counter!(COST, &labels("outcome", charge.outcome)).increment(charge.cost.0);
}

pub fn count_stop(pool: &PoolName, cause: Cause) {
    counter!(STOPS, "pool" => pool.to_string(), "cause" => cause.name()).increment(1);
}
