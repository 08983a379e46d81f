//! What a review would do, told without doing it: the policy in force, and what would be sent.

use anyhow::Context as _;
use brake1_common::{
    ids::{AxisId, PoolName, Sha},
    instrument::{AttachedContent, Attachment, Instrument},
    pool::{Pool, PoolKind},
    usage::{BYTES_PER_TOKEN, Usage},
};
use serde::{Deserialize, Serialize};

use super::{Named, Planner};
use crate::{
    rules::{
        Opening,
        reads::{PlanRequest, Work},
        review::Review,
    },
    view,
};

/// The estimate's picture of an evaluator: it reads so many files besides those that it is sent, one a turn, and
/// the patches that were too big to send, and then answers.
const READS: u64 = 3;
const MAX_PATCHES_READ: usize = 20;
const OUTPUT_TOKENS_PER_TURN: u64 = 400;
const READ_TOKENS_PER_TURN: u64 = 4_000;

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct PolicyInForce {
    pub target: String,
    /// Where there is no file, only defaults apply.
    pub file: Option<String>,
    /// Keys that the file sets in vain, since the operator has locked them.
    pub ignored: Vec<String>,
    #[schema(value_type = Object)]
    pub policy: toml::Table,
}

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct DryRun {
    pub head: Sha,
    pub base: Sha,
    /// Why a round would not run. Then there are no panels.
    pub reason: Option<String>,
    pub pool: PoolName,
    pub model: Option<String>,
    pub panels: Vec<PanelPreview>,
    pub jobs: usize,
    pub estimated_usd: f64,
    pub deviations: Vec<String>,
    pub unsent: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct PanelPreview {
    pub evaluators: usize,
    pub gates: bool,
    pub axes: Vec<AxisId>,
    pub context: String,
    pub prompt: String,
    pub attachments: Vec<String>,
}

impl Planner {
    /// The policy that the review would meet. It needs no change to review.
    pub async fn policy_in_force(&self, named: &Named<'_>) -> anyhow::Result<PolicyInForce> {
        let mut subject = self.with_target(named).await?;
        if subject.pull.is_none() {
            subject.branch = subject.target.clone();
        }
        let position = self.forge(&subject)?.locate(&subject, None).await?;
        let position =
            position.with_context(|| format!("unknown ref {}; name a branch with --base", subject.branch))?;
        let (in_force, file) = self.policy(&subject, &position).await?;
        let ignored = in_force.ignored.into_iter().map(str::to_owned).collect();
        Ok(PolicyInForce {
            target: position.target(&subject).to_owned(),
            file,
            ignored,
            policy: toml::Table::try_from(in_force.policy)?,
        })
    }

    pub async fn dry_run(&self, named: &Named<'_>) -> anyhow::Result<DryRun> {
        let Opening { subject, position, trial, .. } = self.find(named).await?;
        let earlier = named.existing.as_ref().map(Review::earlier).unwrap_or_default();
        let plan = self.plan(&subject, position, PlanRequest { trial, earlier, ..PlanRequest::default() }).await?;
        let pool = self.settings().pools.get(&plan.terms.pool);
        let (reason, evaluators, panels) = match &plan.work {
            Work::Audit(audit) => (None, audit.evaluators, &audit.panels[..]),
            Work::Skip(skip) => (Some(view::skip(*skip, &subject)), 0, &[][..]),
            Work::AwaitApproval(refused) => (Some(view::refused_apply(refused)), 0, &[][..]),
        };
        let instruments = || plan.instruments.iter().map(|(_, instrument)| instrument);
        let is_first_round = plan.earlier.is_empty();
        let estimated = pool.map(|pool| {
            pool.price.of(&instruments().map(|sent| estimate(sent, evaluators, pool, is_first_round)).sum())
        });
        let previews = panels.iter().zip(instruments()).map(|(panel, instrument)| PanelPreview {
            evaluators,
            gates: panel.gates,
            axes: panel.axes.clone(),
            context: instrument.context.clone(),
            prompt: instrument.prompt.clone(),
            attachments: instrument.attachments.iter().map(|attachment| attachment.name.clone()).collect(),
        });
        Ok(DryRun {
            head: plan.position.baseline.head.clone(),
            base: plan.position.baseline.base.clone(),
            reason,
            pool: plan.terms.pool.clone(),
            model: pool.map(|pool| pool.model.clone()),
            panels: previews.collect(),
            jobs: evaluators * panels.len(),
            estimated_usd: estimated.unwrap_or_default().usd(),
            deviations: plan.terms.deviations.clone(),
            unsent: plan.terms.unsent.clone(),
        })
    }
}

/// What one panel's evaluators would use, if nothing is in the provider's cache yet.
fn estimate(instrument: &Instrument, evaluators: usize, pool: &Pool, is_first_round: bool) -> Usage {
    let tokens = |bytes: usize| bytes as u64 / BYTES_PER_TOKEN;
    let prefix = tokens(instrument.context.len() + instrument.prompt.len());
    let is_kept_long = pool.kind == PoolKind::Anthropic && pool.long_cache.applies(is_first_round);
    let cache_write_1h = if is_kept_long { tokens(instrument.context.len() + instrument.stable.prompt) } else { 0 };
    let writes_prefix = Usage { cache_write: prefix, cache_write_1h, ..Usage::default() };
    let reads_prefix = Usage { cache_read: prefix, ..Usage::default() };
    // A command gets no head start, so each of its jobs pays for the prefix.
    let starts = (0..evaluators)
        .map(|slot| if slot == 0 || pool.kind == PoolKind::Command { writes_prefix } else { reads_prefix });

    let is_patch = |attachment: &&Attachment| matches!(attachment.content, AttachedContent::Patch(_));
    let reads = READS + instrument.attachments.iter().filter(is_patch).count().min(MAX_PATCHES_READ) as u64;
    let turn = READ_TOKENS_PER_TURN + OUTPUT_TOKENS_PER_TURN;
    // Each turn writes what is new to the cache, and reads all that came before from it.
    let rest = Usage {
        cache_read: (0..reads).map(|earlier| prefix + earlier * turn).sum(),
        cache_write: reads * turn,
        output: (reads + 1) * OUTPUT_TOKENS_PER_TURN,
        ..Usage::default()
    };
    starts.map(|start| start + rest).sum()
}
