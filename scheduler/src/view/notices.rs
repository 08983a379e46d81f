//! What the operator is told. It is plain text, parts of which a change, a model or a provider wrote.

use brake1_common::text::shorten;

use super::{
    reasons,
    words::{access, budget, minute, review_name},
};
use crate::rules::{Gate, review::Notice};

pub fn notice(notice: &Notice, gate: &Gate) -> Option<String> {
    Some(match notice {
        Notice::Escalation(id, escalation) => {
            let review = gate.review(id)?;
            let reason = shorten(&reasons::escalation(review.history(), escalation), 1_000);
            format!(
                "{} needs a human: {reason}. See `brake1 status --review {id}`.",
                shorten(&review_name(review), 300)
            )
        }
        Notice::Long(id) => {
            let review = gate.review(id)?;
            let (name, cost) = (shorten(&review_name(review), 300), review.history().jobs.cost());
            let rounds = review.rounds_with_findings();
            format!(
                "{name} has had {rounds} rounds with findings, for {cost}, and goes on. See `brake1 status --review {id}`."
            )
        }
        Notice::Outage(pool, outage) => {
            let fallback = gate.shared().settings.pools.get(pool).and_then(|pool| pool.fallback.as_ref());
            let meanwhile = fallback.map_or("Reviews wait".into(), |fallback| format!("Its jobs go to `{fallback}`"));
            let outlook = match outage.resume_at().filter(|_| !outage.stop.cause.needs_the_operator()) {
                Some(at) => format!("it is tried again from {}", minute(at)),
                None => {
                    format!("waiting will not mend this: fix the pool on its workers, then run `brake1 resume {pool}`")
                }
            };
            format!("The pool `{pool}` is paused ({}). {meanwhile}, and {outlook}.", outage.stop)
        }
        Notice::Benched { host, bench } => format!(
            "The worker on {host} is benched for {} ({}). It is tried again with growing waits; see `brake1 pools`.",
            access(&bench.access),
            bench.stop
        ),
        Notice::SpentBudget { balance, renewed_at } => {
            let (name, spent) = (budget(&balance.name()), super::words::used(balance));
            format!("The {name} is spent ({spent}). Reviews wait until {}.", minute(*renewed_at))
        }
    })
}
