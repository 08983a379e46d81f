//! The scheduler's counters and histograms. No label has a review, a SHA or free text in it.

use brake1_common::{
    answer::Cause,
    ids::PoolName,
    text::{name_of, visible},
    wire::Grant,
};
use metrics::{counter, describe_counter, describe_histogram, histogram};
use strum::IntoEnumIterator as _;

use crate::{
    config::{Settings, Spellings},
    rules::{
        money::Bought,
        review::{Count, EscalationCause, Outcome},
    },
};

const TOKENS: &str = "brake1_tokens_total";
const COST: &str = "brake1_cost_microusd_total";
const KEPT_VERDICTS: &str = "brake1_verdicts_carried_total";
const CARRIED_PASSES: &str = "brake1_passes_carried_total";
const RESUMED_TURNS: &str = "brake1_turns_resumed_total";
const STOPS: &str = "brake1_stops_total";
const TURNED_AWAY: &str = "brake1_turned_away_total";
const ESCALATIONS: &str = "brake1_escalations_total";
const NOTIFICATIONS: &str = "brake1_notifications_total";
const JOB_DURATION: &str = "brake1_job_duration_seconds";
const ROUND_DURATION: &str = "brake1_round_duration_seconds";

/// Describes the counters, and starts at zero those whose labels are known.
pub(super) fn start(settings: &Settings) {
    describe_counter!(TOKENS, "Tokens that ended jobs have used.");
    describe_counter!(COST, "What ended jobs have cost, in millionths of a US dollar.");
    describe_counter!(CARRIED_PASSES, "Baselines that an earlier round has passed, with no model call.");
    describe_counter!(RESUMED_TURNS, "Turns that a job has gone on from instead of buying them again.");
    describe_counter!(KEPT_VERDICTS, "Verdicts that a later attempt kept instead of buying them again.");
    describe_counter!(STOPS, "Jobs that ended without a verdict.");
    describe_counter!(TURNED_AWAY, "Times that a pool refused a job before any token was billed.");
    describe_counter!(ESCALATIONS, "Times that a review has called in a human.");
    describe_counter!(NOTIFICATIONS, "Requests to the notification URL.");
    describe_histogram!(JOB_DURATION, "From a job's grant to its report.");
    describe_histogram!(ROUND_DURATION, "From a round's opening until it closed on its verdicts, waits included.");
    for pool in settings.pools.keys() {
        Cause::of_jobs().for_each(|cause| by_cause(STOPS, pool, cause).increment(0));
        Cause::of_pools().for_each(|cause| by_cause(TURNED_AWAY, pool, cause).increment(0));
        drop(histogram!(JOB_DURATION, "pool" => pool.to_string()));
    }
    drop(histogram!(ROUND_DURATION));
    [CARRIED_PASSES, RESUMED_TURNS].into_iter().for_each(|name| counter!(name).increment(0));
    EscalationCause::iter().for_each(|cause| counter!(ESCALATIONS, "cause" => name_of(cause)).increment(0));
    ["sent", "failed"].into_iter().for_each(|result| counter!(NOTIFICATIONS, "result" => result).increment(0));
}

fn by_cause(name: &'static str, pool: &PoolName, cause: Cause) -> metrics::Counter {
    counter!(name, "pool" => pool.to_string(), "cause" => cause.name())
}

/// The counters of one repository on one pool and model.
pub(super) struct Spend {
    tokens: [metrics::Counter; 4],
    costs: [metrics::Counter; 3],
    kept_verdicts: metrics::Counter,
}

/// Looking a counter up by its labels takes longer than all else that a job's end needs.
#[derive(Default)]
pub(super) struct Counters {
    spend: std::collections::HashMap<(std::sync::Arc<str>, PoolName, String), Spend>,
    spellings: Spellings,
}

impl Counters {
    fn spend(&mut self, repo: &str, pool: &PoolName, model: &str) -> &Spend {
        let repo = self.spellings.first(repo);
        self.spend.entry((repo.clone(), pool.clone(), model.to_owned())).or_insert_with(|| {
            let repo = &*repo;
            let labels = |name, value: &str| {
                let named = [("repo", repo), ("pool", pool.as_str()), ("model", model), (name, value)];
                named.map(|(name, value)| (name, value.to_owned()))
            };
            let kinds = brake1_common::usage::Usage::default().by_kind();
            Spend {
                tokens: kinds.map(|(kind, _)| counter!(TOKENS, &labels("kind", kind))),
                costs: Bought::ALL.map(|outcome| counter!(COST, &labels("outcome", outcome.name()))),
                kept_verdicts: counter!(KEPT_VERDICTS, "repo" => repo.to_owned()),
            }
        })
    }

    /// A series that first appears with its first spend hides that spend from `increase()`.
    pub fn start_at_zero(&mut self, grant: &Grant) {
        self.spend(&grant.repo, &grant.pool, &grant.model);
    }

    pub fn count(&mut self, count: Count) {
        match count {
            Count::Charge(charge) => {
                let (line, heading) = (&charge.line, &charge.line.heading);
                let spend = self.spend(&charge.account.repo, &heading.pool, &heading.model);
                spend.tokens.iter().zip(line.usage.by_kind()).for_each(|(total, (_, used))| total.increment(used));
                spend.costs[heading.outcome as usize].increment(line.cost.0);
                spend.kept_verdicts.increment(charge.is_kept.into());
            }
            Count::Stop(job, pool, cause) => {
                by_cause(STOPS, &pool, cause).increment(1);
                let span = tracing::info_span!("job", review = %job.review, job = job.number);
                span.in_scope(|| tracing::info!("stopped: {}", cause.words()));
            }
            Count::TurnedAway(pool, cause) => by_cause(TURNED_AWAY, &pool, cause).increment(1),
            Count::Escalation(cause) => counter!(ESCALATIONS, "cause" => name_of(cause)).increment(1),
            Count::Order { pool, pause: Some(stop), .. } => {
                tracing::info!("the pool `{pool}` is paused {}", visible(&stop.message))
            }
            Count::Order { pool, by, pause: None } => {
                tracing::info!("the pool `{pool}` is resumed by {}", visible(&by))
            }
            Count::CarriedPass => counter!(CARRIED_PASSES).increment(1),
            Count::ResumedTurns(turns) => counter!(RESUMED_TURNS).increment(turns as u64),
            Count::Job(pool, took) => histogram!(JOB_DURATION, "pool" => pool.to_string()).record(took),
            Count::Round { review, number, outcome, took } => {
                if matches!(outcome, Outcome::Clean | Outcome::Findings) {
                    histogram!(ROUND_DURATION).record(took);
                }
                let span = tracing::info_span!("review", %review);
                span.in_scope(|| tracing::info!("round {number} ended: {}", name_of(outcome)));
            }
        }
    }
}

pub(super) fn count_notification(was_sent: bool) {
    counter!(NOTIFICATIONS, "result" => if was_sent { "sent" } else { "failed" }).increment(1);
}
