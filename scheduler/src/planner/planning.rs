//! Makes the plan for one position: reads its policy, and builds the prompts that the policy asks for.

use anyhow::{Context as _, bail};
use brake1_common::{
    git::{Blob, ChangedFile, Objects, Patch},
    ids::{FindingId, Sha},
    instrument::{Baseline, Decision, Finding},
    quote::Searchable,
    text,
};

use super::{
    Planner, PolicyFile, Stores, carrying,
    forge::ForgeFailed,
    instrument::{self, Assembly, Context, Failure, Fix, OperationalCopy, Snapshot},
};
use crate::{
    config::{
        Apply, CHECK_NAME,
        policy::{self, InForce, Mode, OnStandingRejections, Policy},
        toml_file,
    },
    rules::money::cost_of_sending,
    rules::reads::{
        Audit, Intent, MadeFrom, Plan, PlanRequest, Position, RefusedApply, Skip, Subject, Terms, Trial, Unshowable,
        Work,
    },
    view::words::short_name,
};

/// GitHub notifies no more from one comment.
const MAX_MENTIONS: usize = 50;

impl Planner {
    /// The policy at the tip of the subject's target, and the name of its file if there is one.
    pub(super) async fn policy(
        &self,
        subject: &Subject,
        position: &Position,
    ) -> anyhow::Result<(InForce, Option<String>)> {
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

    pub(super) async fn plan_afresh(
        &self,
        subject: &Subject,
        position: Position,
        asked: PlanRequest,
        stores: Stores<'_>,
    ) -> anyhow::Result<Plan> {
        let PlanRequest { trial, earlier, intent, sizing, past, carriable, has_had_round, .. } = asked;
        let git = self.forge(subject)?.git(subject, &position).await.map_err(ForgeFailed)?;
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
        let (work, instruments) = (Work::Skip(Skip::EmptyDiff), Vec::new());
        let since = past.before(&baseline);
        let mut plan = Plan {
            position,
            earlier,
            sizing,
            since,
            fix: Vec::new(),
            intent: None,
            terms,
            work,
            instruments,
            carries: None,
        };
        if let Some(skip) = Skip::of(&policy, &files, plan.position.pull.as_ref(), has_had_round) {
            return Ok(Plan { work: Work::Skip(skip), ..plan });
        }
        if let Some(fault) = policy::fault_of(&policy.pool, self.settings()) {
            anyhow::bail!(fault);
        }
        instrument::check_size(&files)?;

        let base = Context::read(&tip, &policy.context, &files, &mut objects).await?;
        // A layer of a stack answers for what the layers below it have done to the rules.
        let of_stack = match plan.position.below() {
            Some(below) => {
                Some(git.changed_files(&Baseline { base: below.stack_base.clone(), ..baseline.clone() }).await?)
            }
            None => None,
        };
        let edited = of_stack.as_ref().unwrap_or(&files);
        let changed = Context::read(&tip.with(edited), &policy.context, &files, &mut objects).await?;
        let is_instruction = |path| policy.context.kind_of(path).is_some();
        let edits_instructions = base != changed || edited.iter().flat_map(ChangedFile::paths).any(is_instruction);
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
            (None, Some(pull)) => Some(Intent {
                of: plan.position.contents(),
                text: self.forge(subject)?.intent(subject, pull).await.map_err(ForgeFailed)?,
            }),
            (known, pull) => known.filter(|_| pull.is_some()),
        };
        let intent =
            plan.intent.iter().map(|intent| format!("{}\n\nCommit messages:\n\n", intent.text)).collect::<String>()
                + &messages;
        if policy.max_rounds.is_some() {
            plan.terms.still_quoted = still_quoted(&plan.earlier, &files, &baseline.head, &mut objects).await?;
        }
        let assembly = Assembly {
            settings: self.settings(),
            policy: &policy,
            files: &files,
            base: &base,
            applied: &context,
            axes: &axes,
            intent: &intent,
            earlier: &plan.earlier,
        };
        let fix = assembly.fix(&git, plan.since.as_ref(), &baseline, &mut objects).await?;
        plan.fix = fix.iter().flat_map(Fix::lines).collect();
        let sizing = plan.sizing.under(&policy.pool, self.settings());
        let made = match assembly.instruments(fix.as_ref(), &sizing, &mut objects).await {
            Ok(made) => made,
            Err(Failure::Unshowable(why)) => return Ok(Plan { work: Work::Unshowable(why), ..plan }),
            Err(Failure::Repository(error)) => return Err(error),
        };
        if let Some(round) = carriable.filter(|round| policy.carry && round.baseline != baseline)
            && (carrying::saw_the_same(&round, &plan.position, &assembly, &git, stores).await)
                .inspect_err(|error| tracing::warn!("cannot tell whether round {} carries: {error:#}", round.round))
                .unwrap_or(false)
        {
            plan.carries = Some(round.round);
        }
        let made_from = Some(MadeFrom { since: plan.since.clone(), sizing, unshown: made.unshown });
        let audit = Audit { evaluators: policy.evaluators, panels: made.panels, divided: made.divided, made_from };
        (plan.instruments, plan.terms.unsent) = (made.instruments, made.unsent);
        let too_dear = self.settings().listed(&policy.pool).find_map(|pool| {
            let cost = plan.instruments.iter().map(|(_, instrument)| cost_of_sending(instrument, pool)).max()?;
            (cost > pool.max_job).then_some(Unshowable::TooDear { cost, max_job: pool.max_job })
        });
        if let Some(why) = too_dear {
            return Ok(Plan { work: Work::Unshowable(why), ..plan });
        }
        Ok(Plan { work: Work::Audit(audit), ..plan })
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
            strict_rounds: policy.strict_rounds,
            escalate_after: policy.escalate_after.map(usize::from),
            hold_on_rejections: policy.on_standing_rejections == OnStandingRejections::Hold,
            advisory: policy.mode == Mode::Advisory,
            escalate_to: policy.escalate_to.iter().take(MAX_MENTIONS).map(|mention| mention.0.clone()).collect(),
            required_checks,
            ignored_checks: policy.ignored_checks.clone(),
            trial,
            operators_policy: Some(self.settings().policy_digest.clone()),
            deviations: self.trial_policy.iter().map(tried).collect(),
            ..Terms::default()
        }
    }
}

/// The accepted findings whose quoted text the author has left as it was: still there, or still removed.
async fn still_quoted(
    earlier: &[Finding],
    files: &[ChangedFile],
    head: &Sha,
    objects: &mut Objects,
) -> anyhow::Result<Vec<FindingId>> {
    let mut standing = Vec::new();
    for finding in earlier.iter().filter(|finding| finding.decision() == Some(Decision::Accept)) {
        for place in finding.places().iter().filter(|place| place.verified) {
            let renamed = files.iter().find(|file| file.paths().any(|path| path == place.path));
            let file =
                objects.file(head, renamed.map_or(&place.path, ChangedFile::path), Patch::MAX_FILE_BYTES).await?;
            let has_quote = |bytes| !Searchable::new(&text::decode(bytes)).find(&place.quote).is_empty();
            let is_there = matches!(&file, Some(Blob::Bytes(bytes)) if has_quote(bytes));
            standing.extend((is_there != place.removed).then_some(finding.id));
        }
    }
    standing.dedup();
    Ok(standing)
}
