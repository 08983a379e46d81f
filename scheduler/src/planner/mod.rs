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
};

use self::instrument::{Context, Diff, Material, OperationalCopy, Snapshot};
pub use self::{
    forge::{Forge, Forges},
    instrument::recurrence_prompt,
    preview::*,
    wanted::*,
};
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
    forges: Forges,
    trial_policy: Option<PolicyFile>,
}

pub struct PolicyFile {
    /// Messages call the file by this name.
    pub name: String,
    pub bytes: Vec<u8>,
}

/// What someone wants, by its lasting names and with its review if it has one.
pub struct Named<'a> {
    pub wanted: &'a Wanted,
    pub subject: Subject,
    pub existing: Option<Review>,
}

fn unreadable(position: Option<Position>, error: &anyhow::Error) -> Seen {
    Seen::Failed(position, Problem::Unreadable(format!("{error:#}")))
}

impl Planner {
    /// `trial_policy` stands in for the target branch's.
    pub fn new(config: Config, forges: Forges, trial_policy: Option<PolicyFile>) -> anyhow::Result<Self> {
        if let Some(file) = &trial_policy {
            config.policy.under(&file.name, &file.bytes, &config.settings)?;
        }
        Ok(Self { config, forges, trial_policy })
    }

    pub fn settings(&self) -> &Settings {
        &self.config.settings
    }

    pub fn forge(&self, subject: &Subject) -> anyhow::Result<&dyn Forge> {
        self.forges.of(subject.pull.is_some())
    }

    pub async fn subject(&self, wanted: &Wanted) -> anyhow::Result<Subject> {
        self.forges.of(wanted.pull.is_some())?.subject(wanted).await
    }

    fn trial(&self, no_apply: bool) -> Trial {
        Trial { policy: self.trial_policy.as_ref().map(|file| Digest::of([&file.bytes])), no_apply }
    }

    /// A review that exists already remembers its own target.
    async fn with_target(&self, Named { wanted, subject, existing }: &Named<'_>) -> anyhow::Result<Subject> {
        let target = match existing.as_ref().filter(|_| wanted.base.is_none()) {
            Some(review) => review.subject().target.clone(),
            None => self.forge(subject)?.target(subject, wanted.base.as_deref()).await?,
        };
        Ok(Subject { target, ..subject.clone() })
    }

    /// Completes a subject with its target, and tells where it stands.
    pub async fn find(&self, named: &Named<'_>) -> anyhow::Result<Opening> {
        let (wanted, mut subject) = (named.wanted, self.with_target(named).await?);
        let position = self.forge(&subject)?.locate(&subject, None).await?.with_context(|| match &wanted.pull {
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
        self.try_to_read(read).await.unwrap_or_else(|error| unreadable(None, &error).into())
    }

    async fn try_to_read(&self, read: Read) -> anyhow::Result<Reading> {
        let (subject, forge) = (&read.subject, self.forge(&read.subject)?);
        let Some(position) = forge.locate(subject, Some(&read.position)).await? else {
            // In doubt the pull request is taken as merged, and so is watched.
            let is_merged = read.asks_if_merged && !matches!(forge.was_merged(subject).await, Ok(Some(false)));
            return Ok(Seen::Gone { is_merged }.into());
        };
        if let Wants::Skip { is_in_doubt } = read.wants {
            if !is_in_doubt && !position.is_in_target() {
                return Ok(Seen::At(position).into());
            }
            let request = PlanRequest { trial: self.trial(false), ..PlanRequest::default() };
            return Ok(Seen::Planned(self.plan(subject, position, request).await?).into());
        }
        Ok(match (forge.news(&read, &position).await, read.wants) {
            (Err(error), _) => unreadable(Some(position), &error).into(),
            (Ok(news), Wants::Plan(request)) => {
                let plan = self.plan(subject, position.clone(), request).await;
                let unplannable = |error| Seen::Failed(Some(position), Problem::Unplannable(format!("{error:#}")));
                Reading { seen: plan.map_or_else(unplannable, Seen::Planned), news }
            }
            (Ok(news), _) => Reading { seen: Seen::At(position), news },
        })
    }

    async fn plan(&self, subject: &Subject, position: Position, mut asked: PlanRequest) -> anyhow::Result<Arc<Plan>> {
        asked.intent.take_if(|intent| !asked.has_unfinished_round && intent.of != position.contents());
        // Policy and context are fixed by the tip, so the same inputs would give the same plan.
        let inputs = (&position, &asked.earlier, &asked.intent, &asked.trial);
        match asked
            .last_plan
            .take()
            .filter(|last| (&last.position, &last.earlier, &last.intent, &last.terms.trial) == inputs)
        {
            Some(plan) => Ok(plan),
            None => self.plan_afresh(subject, position, asked).await.map(Arc::new),
        }
    }

    /// The policy at the tip of the subject's target, and the name of its file if there is one.
    async fn policy(&self, subject: &Subject, position: &Position) -> anyhow::Result<(InForce, Option<String>)> {
        let git = self.forge(subject)?.git(subject, position).await?;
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

    async fn plan_afresh(&self, subject: &Subject, position: Position, asked: PlanRequest) -> anyhow::Result<Plan> {
        let PlanRequest { trial, earlier, intent, .. } = asked;
        let git = self.forge(subject)?.git(subject, &position).await?;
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
        let changed = Context::read(&tip.with(&files), &policy.context, &mut objects).await?;
        let is_instruction = |path| policy.context.kind_of(path).is_some();
        let edits_instructions = base != changed || files.iter().flat_map(ChangedFile::paths).any(is_instruction);
        let axes = policy.axes.asked_of(&files, edits_instructions);

        let by_operator = self.config.apply == Apply::Never;
        let refused_by =
            if by_operator { Some("the operator") } else { plan.terms.trial.no_apply.then_some("--no-apply") };
        let context = match OperationalCopy::choose(&base, changed, &policy, refused_by) {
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
                Some(Intent { of: plan.position.contents(), text: self.forge(subject)?.intent(subject, pull).await? })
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
        // Branch protection lists brake1 too, and a copy of that list must not have it wait for itself.
        let mut required_checks = policy.required_checks.clone();
        required_checks.retain(|name| !name.eq_ignore_ascii_case(CHECK_NAME));
        Terms {
            pool: policy.pool.clone(),
            max_rounds: policy.max_rounds.map(usize::from),
            hold_on_rejections: policy.on_standing_rejections == OnStandingRejections::Hold,
            advisory: policy.mode == Mode::Advisory,
            escalate_to: policy.escalate_to.iter().take(MAX_MENTIONS).map(|mention| mention.0.clone()).collect(),
            required_checks,
            trial,
            deviations: self.trial_policy.iter().map(tried).collect(),
            ..Terms::default()
        }
    }
}
