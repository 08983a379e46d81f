//! Reads a repository for the rules: where a review's refs stand, and what its policy asks for there.

mod forge;
mod instrument;
mod preview;
mod wanted;

use std::sync::Arc;

use anyhow::{Context as _, bail, ensure};
use brake1_common::{
    git::{Blob, ChangedFile, Objects},
    ids::Digest,
    instrument::Finding,
};

use self::instrument::{Context, Diff, Material, OperationalCopy, Snapshot};
pub use self::{forge::Forge, instrument::recurrence_prompt, preview::*, wanted::*};
use crate::{
    config::{
        Apply, CHECK_NAME, Config, Settings,
        policy::{self, InForce, Mode, OnStandingRejections, Policy},
        toml_file,
    },
    rules::{
        Opening,
        reads::{
            Audit, Intent, Panel, Plan, PlanRequest, Position, Problem, Read, RefusedApply, Seen, Skip, Subject, Terms,
            Trial, Wants, Work,
        },
        review::{Reading, Review},
    },
    view::words::short_name,
};

/// GitHub notifies no more from one comment.
const MAX_MENTIONS: usize = 50;

pub struct Planner {
    config: Config,
    forge: Arc<dyn Forge>,
    trial_policy: Option<PolicyFile>,
}

pub struct PolicyFile {
    /// Messages call the file by this name.
    pub name: String,
    pub bytes: Vec<u8>,
}

impl Planner {
    /// `trial_policy` stands in for the target branch's.
    pub fn new(config: Config, forge: Arc<dyn Forge>, trial_policy: Option<PolicyFile>) -> anyhow::Result<Self> {
        if let Some(file) = &trial_policy {
            config.policy.under(&file.name, &file.bytes, &config.settings)?;
        }
        Ok(Self { config, forge, trial_policy })
    }

    pub fn settings(&self) -> &Settings {
        &self.config.settings
    }

    pub fn forge(&self) -> &dyn Forge {
        &*self.forge
    }

    fn trial(&self, no_apply: bool) -> Trial {
        Trial { policy: self.trial_policy.as_ref().map(|file| Digest::of([&file.bytes])), no_apply }
    }

    /// A review that exists already remembers its own target.
    async fn target(&self, wanted: &Wanted, subject: &Subject, existing: Option<&Review>) -> anyhow::Result<String> {
        match existing.filter(|_| wanted.base.is_none()) {
            Some(review) => Ok(review.subject().target.clone()),
            None => self.forge.target(subject, wanted.base.as_deref()).await,
        }
    }

    /// Completes a subject with its target, and tells where it stands.
    pub async fn find(
        &self,
        wanted: &Wanted,
        mut subject: Subject,
        existing: Option<&Review>,
    ) -> anyhow::Result<Opening> {
        subject.target = self.target(wanted, &subject, existing).await?;
        let position = self.forge.locate(&subject, None).await?.with_context(|| match &wanted.pull {
            Some(pull) => format!("{pull} is closed, or into a branch that this server does not gate"),
            None => format!("unknown ref {}; push it first, and name it in full", short_name(&subject.branch)),
        })?;
        if let Some(pull) = &position.pull {
            subject.target = pull.target.clone();
        } else if wanted.base.is_some() && short_name(&subject.target) == short_name(&subject.branch) {
            // A branch that followed itself would never differ from its target, so every commit would be skipped.
            subject.target = position.tip.to_string();
        }
        Ok(Opening { subject, position, trial: self.trial(wanted.no_apply), predecessor: None })
    }

    pub async fn read(&self, read: Read) -> Reading {
        let (subject, is_passive) = (&read.subject, matches!(read.wants, Wants::Skip { .. }));
        let unreadable =
            |position, error: anyhow::Error| Seen::Failed(position, Problem::Unreadable(format!("{error:#}")));
        let position = match self.forge.locate(subject, Some(&read.position)).await {
            Ok(Some(position)) => position,
            Ok(None) => {
                // In doubt the pull request is taken as merged, and so is watched.
                let is_merged =
                    read.asks_if_merged && !is_passive && self.forge.was_merged(subject).await.unwrap_or(true);
                return Seen::Gone { is_merged }.into();
            }
            Err(error) => return unreadable(None, error).into(),
        };
        if let Wants::Skip { is_in_doubt } = read.wants {
            if !is_in_doubt && !position.is_in_target() {
                return Seen::At(position).into();
            }
            let plan = self.plan(subject, position, self.trial(false), Vec::new(), None).await;
            return plan.map_or_else(|error| unreadable(None, error), |plan| Seen::Planned(Arc::new(plan))).into();
        }
        match (self.forge.news(&read, &position).await, read.wants) {
            (Err(error), _) => unreadable(Some(position), error).into(),
            (Ok(news), Wants::Plan(request)) => {
                Reading { seen: self.plan_again(&read.subject, position, request).await, news }
            }
            (Ok(news), _) => Reading { seen: Seen::At(position), news },
        }
    }

    async fn plan_again(&self, subject: &Subject, position: Position, request: PlanRequest) -> Seen {
        let PlanRequest { trial, earlier, intent, has_unfinished_round, last_plan } = request;
        let intent = intent.filter(|intent| has_unfinished_round || intent.of == position.contents());
        // Policy and context are fixed by the tip, so the same inputs would give the same plan.
        let is_same = |plan: &Arc<Plan>| {
            plan.position == position && plan.earlier == earlier && plan.intent == intent && plan.terms.trial == trial
        };
        if let Some(plan) = last_plan.filter(is_same) {
            return Seen::Planned(plan);
        }
        match self.plan(subject, position.clone(), trial, earlier, intent).await {
            Ok(plan) => Seen::Planned(Arc::new(plan)),
            Err(error) => Seen::Failed(Some(position), Problem::Unplannable(format!("{error:#}"))),
        }
    }

    /// The policy at the tip of the subject's target, and the name of its file if there is one.
    async fn policy(&self, subject: &Subject, position: &Position) -> anyhow::Result<(InForce, Option<String>)> {
        let git = self.forge.git(subject, position).await?;
        let mut tip = git.files(&position.tip).await?;
        self.read_policy(position.target(subject), &Snapshot::new(&mut tip), &mut git.objects()?).await
    }

    async fn read_policy(
        &self,
        target: &str,
        tip: &Snapshot<'_>,
        objects: &mut Objects,
    ) -> anyhow::Result<(InForce, Option<String>)> {
        let name = format!("{}:{}", short_name(target), policy::FILE_NAME);
        let (name, bytes) = match (&self.trial_policy, tip.get(policy::FILE_NAME)) {
            (Some(file), _) => (Some(file.name.clone()), file.bytes.clone()),
            (None, None) => (None, Vec::new()),
            (None, Some(entry)) => {
                let file = tip.follow(entry, objects).await?;
                let file =
                    file.with_context(|| format!("{name} is neither a file nor a link to one in the repository"))?;
                let Blob::Bytes(bytes) = objects.blob(&file.sha, toml_file::MAX_BYTES as u64).await? else {
                    bail!("{name} is over the limit of 256 KiB; shorten it");
                };
                (Some(name), bytes)
            }
        };
        let in_force = self.config.policy.under(name.as_deref().unwrap_or_default(), &bytes, self.settings())?;
        Ok((in_force, name))
    }

    async fn plan(
        &self,
        subject: &Subject,
        position: Position,
        trial: Trial,
        earlier: Vec<Finding>,
        intent: Option<Intent>,
    ) -> anyhow::Result<Plan> {
        let git = self.forge.git(subject, &position).await?;
        let baseline = position.baseline.clone();
        let mut objects = git.objects()?;
        let (mut tip, files, messages) = tokio::try_join!(
            git.files(&position.tip),
            git.changed_files(&baseline),
            instrument::commit_messages(&git, &baseline)
        )?;
        let tip = Snapshot::new(&mut tip);
        let policy = self.read_policy(position.target(subject), &tip, &mut objects).await?.0.policy;

        let terms = self.terms(&policy, trial);
        let mut plan =
            Plan { position, earlier, intent: None, terms, work: Work::Skip(Skip::EmptyDiff), instruments: Vec::new() };
        if let Some(skip) = Skip::of(&policy, &files, plan.position.pull.as_ref()) {
            return Ok(Plan { work: Work::Skip(skip), ..plan });
        }
        let pools = &self.settings().pools;
        ensure!(pools.contains_key(&policy.pool), policy::no_such_pool(&policy.pool, pools.keys()));
        instrument::check_size(&files)?;

        let base = Context::read(&tip, &policy.context, &mut objects).await?;
        let draft = Context::read(&tip.with(&files), &policy.context, &mut objects).await?;
        let is_instruction = |path| policy.context.kind_of(path).is_some();
        let axes = policy
            .axes
            .asked_of(&files, base != draft || files.iter().flat_map(ChangedFile::paths).any(is_instruction));

        let by_operator = self.config.apply == Apply::Never;
        let refused_by =
            if by_operator { Some("the operator") } else { plan.terms.trial.no_apply.then_some("--no-apply") };
        let context = match OperationalCopy::choose(&base, draft, &policy, refused_by) {
            OperationalCopy::MustWait { rules } => {
                return Ok(Plan { work: Work::AwaitApproval(RefusedApply { rules, by_operator }), ..plan });
            }
            OperationalCopy::Ready { context, deviations, confidence } => {
                plan.terms.deviations.extend(deviations);
                plan.terms.confidence = confidence;
                context
            }
        };

        plan.intent = match (intent, &plan.position.pull) {
            (None, Some(pull)) => {
                Some(Intent { of: plan.position.contents(), text: self.forge.intent(subject, pull).await? })
            }
            (known, _) => known,
        };
        let intent =
            plan.intent.iter().map(|intent| format!("{}\n\nCommit messages:\n\n", intent.text)).collect::<String>()
                + &messages;
        let diff = Diff::read(&files, &context.edited_rules(&base), &mut objects).await?;
        let material =
            Material { baseline: &baseline, base_context: &base, intent: &intent, earlier: &plan.earlier, diff: &diff };
        let mut panels = Vec::new();
        for (context, gates) in [(&context, true)].into_iter().chain(policy.compare_base.then_some((&base, false))) {
            for axes in axes.chunks(if policy.split_axes { 1 } else { axes.len() }) {
                let instrument = material.instrument(context, axes, &policy)?;
                let digest = instrument.digest();
                panels.push(Panel { instrument: digest.clone(), axes: instrument.axes.clone(), gates });
                plan.instruments.push((digest, Arc::new(instrument)));
            }
        }
        plan.terms.unsent = diff.unsent;
        Ok(Plan { work: Work::Audit(Audit { evaluators: policy.evaluators, panels }), ..plan })
    }

    fn terms(&self, policy: &Policy, trial: Trial) -> Terms {
        let tried =
            |file: &PolicyFile| format!("the policy was read from {} (--policy), not the target branch", file.name);
        Terms {
            pool: policy.pool.clone(),
            max_rounds: policy.max_rounds.map(usize::from),
            hold_on_rejections: policy.on_standing_rejections == OnStandingRejections::Hold,
            advisory: policy.mode == Mode::Advisory,
            escalate_to: policy.escalate_to.iter().take(MAX_MENTIONS).map(|mention| mention.0.clone()).collect(),
            // Branch protection lists brake1 too, and a copy of that list must not have it wait for itself.
            required_checks: policy
                .required_checks
                .iter()
                .filter(|name| !name.eq_ignore_ascii_case(CHECK_NAME))
                .cloned()
                .collect(),
            trial,
            deviations: self.trial_policy.iter().map(tried).collect(),
            ..Terms::default()
        }
    }
}
