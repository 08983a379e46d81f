//! Reads a repository for the rules: where a review's refs stand, and what its policy asks for there.

mod carrying;
mod excerpts;
mod forge;
mod instrument;
mod naming;
mod planning;
mod preview;
mod succession;
mod wanted;

use std::{sync::Arc, time::Duration};

use anyhow::Context as _;
use brake1_common::ids::Digest;
use tokio::sync::watch;

use self::naming::is_commit;
pub use self::{
    excerpts::WantedCode,
    forge::{BranchPull, Forge, Forges, Missing},
    instrument::recurrence_prompt,
    naming::{Named, Stores},
    preview::*,
    succession::Found,
    wanted::*,
};
use crate::{
    config::{Config, Settings},
    rules::{
        Opening,
        reads::{Plan, PlanRequest, Position, Problem, Read, Seen, Skip, Subject, Trial, Wants, Work},
        review::{News, Reading, Review},
    },
    view::words::short_name,
};

pub struct Planner {
    config: Config,
    forges: Forges,
    trial_policy: Option<PolicyFile>,
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct PolicyFile {
    /// Messages call the file by this name.
    pub name: String,
    pub bytes: Vec<u8>,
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

    /// The planner of a writer whose configuration never changes.
    pub fn for_good(self: &Arc<Self>) -> watch::Receiver<Arc<Self>> {
        watch::channel(self.clone()).1
    }

    pub fn settings(&self) -> &Settings {
        &self.config.settings
    }

    pub fn forge(&self, subject: &Subject) -> anyhow::Result<&dyn Forge> {
        self.forges.of(subject.pull.is_some())
    }

    /// The URL of the repository that is asked for.
    pub fn url_of(&self, wanted: &Wanted) -> String {
        let of_pull = wanted.pull.as_ref().zip(self.config.github.as_ref());
        of_pull.map_or_else(|| wanted.repo.clone(), |(pull, github)| format!("{}/{}", github.git_url, pull.repo))
    }

    fn trial(&self, no_apply: bool) -> Trial {
        Trial { policy: self.trial_policy.as_ref().map(|file| Digest::of([&file.bytes])), no_apply }
    }

    /// A review that exists already remembers its own target, unless a branch takes it over from a commit.
    async fn with_target(&self, Named { wanted, subject, existing, .. }: &Named<'_>) -> anyhow::Result<Subject> {
        let is_of_same_kind = |review: &&Review| is_commit(&review.subject().branch) == is_commit(&subject.branch);
        let target = match existing.as_ref().filter(is_of_same_kind).filter(|_| wanted.base.is_none()) {
            Some(review) => review.subject().target.clone(),
            None => self.forge(subject)?.target(subject, wanted.base.as_deref()).await?,
        };
        Ok(Subject { target, ..subject.clone() })
    }

    /// Completes a subject with its target, and tells where it stands.
    async fn locate(&self, named: &Named<'_>) -> anyhow::Result<(Subject, Position)> {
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
        Ok((subject, position))
    }

    pub async fn find(&self, named: &Named<'_>, stores: Stores<'_>) -> anyhow::Result<Found> {
        let ((subject, position), trial) = (self.locate(named).await?, self.trial(named.wanted.no_apply));
        if subject.pull.is_some() && named.existing.is_none() {
            let Found { opening, note } = self.first_of_pull(subject, position, stores).await?;
            return Ok(Found { opening: Opening { trial, ..opening }, note });
        }
        let predecessor = self.unless_merged(named.last_pull.clone(), stores).await?.map(|review| review.id().clone());
        let note = subject.pull.is_none().then(|| self.note_of_name(&subject, &named.id)).flatten();
        Ok(Found { opening: Opening { id: named.id.clone(), subject, position, trial, predecessor }, note })
    }

    pub async fn read(&self, read: Read, stores: Stores<'_>) -> Reading {
        let failed = |error: anyhow::Error| {
            if error.is::<Missing>() { Seen::Missing(error.to_string()) } else { unreadable(None, &error) }
        };
        self.try_to_read(read, stores).await.unwrap_or_else(|error| failed(error).into())
    }

    async fn try_to_read(&self, mut read: Read, stores: Stores<'_>) -> anyhow::Result<Reading> {
        let forge = self.forge(&read.subject)?;
        let max_age = if read.is_routine { self.settings().lease / 2 } else { Duration::ZERO };
        let (mut position, mut renamed_to) =
            (forge.locate_within(&read.subject, Some(&read.position), max_age).await?, None);
        if position.as_ref().is_none_or(|now| now.baseline.head != read.position.baseline.head)
            && let Some(branch) = forge.renamed_to(&read.subject, &read.position.baseline.head).await?
        {
            (read.subject.branch, renamed_to) = (branch.clone(), Some(branch));
            position = forge.locate(&read.subject, Some(&read.position)).await?;
        }
        let Reading { seen, news } = self.read_at(position, read, stores).await?;
        Ok(Reading { seen, news: News { renamed_to, ..news } })
    }

    async fn read_at(&self, position: Option<Position>, read: Read, stores: Stores<'_>) -> anyhow::Result<Reading> {
        let (subject, forge) = (&read.subject, self.forge(&read.subject)?);
        let Some(position) = position else {
            // In doubt the pull request is taken as merged, and so is watched.
            let is_merged = read.asks_if_merged && !matches!(forge.was_merged(subject).await, Ok(Some(false)));
            return Ok(Seen::Gone { is_merged }.into());
        };
        if let Wants::Skip { is_in_doubt, has_had_round } = read.wants {
            if !is_in_doubt && !position.is_in_target() {
                return Ok(Seen::At(position).into());
            }
            let request = PlanRequest { trial: self.trial(false), has_had_round, ..PlanRequest::default() };
            return Ok(Seen::Planned(self.plan(subject, position, request, stores).await?).into());
        }
        Ok(match (forge.news(&read, &position).await, read.wants) {
            (Err(error), _) => unreadable(Some(position), &error).into(),
            (Ok(news), Wants::Plan(request)) => {
                let plan = self.plan(subject, position.clone(), *request, stores).await;
                let failed = |error: anyhow::Error| match error.is::<forge::ForgeFailed>() {
                    true => unreadable(Some(position), &error),
                    false => Seen::Failed(Some(position), Problem::Unplannable(format!("{error:#}"))),
                };
                Reading { seen: plan.map_or_else(failed, Seen::Planned), news }
            }
            (Ok(news), _) => Reading { seen: Seen::At(position), news },
        })
    }

    async fn plan(
        &self,
        subject: &Subject,
        position: Position,
        mut asked: PlanRequest,
        stores: Stores<'_>,
    ) -> anyhow::Result<Arc<Plan>> {
        asked.intent.take_if(|intent| !asked.has_unfinished_round && intent.of != position.contents());
        // Policy and context are fixed by the tip, so the same inputs would give the same plan.
        let since = asked.past.before(&position.baseline);
        let inputs = (&position, &since, &asked.earlier, &asked.sizing, &asked.intent, &asked.trial);
        match asked.last_plan.take().filter(|last| {
            (&last.position, &last.since, &last.earlier, &last.sizing, &last.intent, &last.terms.trial) == inputs
                && !(asked.has_had_round && matches!(last.work, Work::Skip(Skip::Unlabelled)))
        }) {
            Some(plan) => Ok(plan),
            None => self.plan_afresh(subject, position, asked, stores).await.map(Arc::new),
        }
    }
}
