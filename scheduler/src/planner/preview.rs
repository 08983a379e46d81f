//! What a review would do, told without doing it: the policy in force, and what would be sent.

use std::collections::BTreeSet;

use anyhow::Context as _;
use brake1_common::{
    ids::{AxisId, PoolName, Sha},
    text,
    usage::Money,
};
use serde::{Deserialize, Serialize};

use super::{Named, Planner, Stores};
use crate::{
    rules::{
        money::estimates,
        reads::{PlanRequest, Work},
        review::Review,
    },
    view,
};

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
    /// The first of the policy's pools.
    pub pool: PoolName,
    /// The models of all those pools, in words.
    pub model: Option<String>,
    pub panels: Vec<PanelPreview>,
    pub jobs: usize,
    pub estimated_usd: f64,
    /// A round that is estimated at more than this would escalate instead.
    #[serde(default)]
    pub max_review_usd: Option<f64>,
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

    pub async fn dry_run(&self, named: &Named<'_>, stores: Stores<'_>) -> anyhow::Result<DryRun> {
        let ((subject, position), trial) = (self.locate(named).await?, self.trial(named.wanted.no_apply));
        let earlier = named.existing.as_ref().map(Review::earlier).unwrap_or_default();
        let mut sizing = named.existing.as_ref().map(|review| review.sizing().clone()).unwrap_or_default();
        if named.existing.as_ref().is_some_and(|review| review.position().baseline != position.baseline) {
            sizing.leave_baseline();
        }
        let past = named.existing.as_ref().map(Review::past).unwrap_or_default();
        let carriable = named.existing.as_ref().and_then(Review::carriable);
        let has_had_round = named.existing.as_ref().is_some_and(|review| !review.history().rounds.is_empty());
        let asked = PlanRequest { has_had_round, trial, earlier, sizing, past, carriable, ..PlanRequest::default() };
        let plan = self.plan(&subject, position, asked, stores).await?;
        let carried = named.existing.as_ref().and_then(|review| review.round_carried_by(&plan, self.settings()));
        let (reason, evaluators, panels) = match &plan.work {
            Work::Audit(_) if let Some(round) = carried => (Some(view::carried(round)), 0, &[][..]),
            Work::Audit(audit) => (None, audit.evaluators, &audit.panels[..]),
            Work::Skip(skip) => (Some(view::skip(*skip, &subject)), 0, &[][..]),
            Work::Unshowable(why) => (Some(view::unshowable(why)), 0, &[][..]),
            Work::AwaitApproval(refused) => (Some(view::refused_apply(refused)), 0, &[][..]),
        };
        let instruments = || plan.instruments.iter().map(|(_, instrument)| instrument);
        let is_first_round = plan.earlier.is_empty();
        let list = &plan.terms.pool;
        let pools = list.of_panel(evaluators);
        let of_panel = |sent| estimates(sent, &pools, is_first_round, self.settings()).into_iter().sum::<Money>();
        let estimated: Money = instruments().take(panels.len()).map(|sent| of_panel(sent)).sum();
        let models = BTreeSet::from_iter(self.settings().listed(list).map(|pool| &pool.model));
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
            pool: list.first().clone(),
            model: (!models.is_empty()).then(|| text::join(models, " and ")),
            panels: previews.collect(),
            jobs: evaluators * panels.len(),
            estimated_usd: estimated.usd(),
            max_review_usd: Some(self.settings().max_review.usd()),
            deviations: plan.terms.deviations.clone(),
            unsent: plan.terms.unsent.clone(),
        })
    }
}
