//! A review as the API and `--json` show it.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher as _, Hash, Hasher},
};

use brake1_common::{
    answer::{AxisAnswer, Stop},
    ids::{AxisId, FindingId, PoolName, ReviewId, Sha},
    instrument::Finding,
    usage::{Money, Usage},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Reach, reasons, words};
use crate::config::Role;
use crate::rules::{
    reads::{Confidence, Problem, Skip},
    review::{
        Choice, End, Escalation, EscalationCause, History, Job, JobState, Merged, Outcome, Pass, Pause, PauseCause,
        Phase, RecordedMove, Review, Round, Shared, State, merging,
    },
};

#[derive(Clone, Debug, Hash, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Status {
    pub id: ReviewId,
    pub state: Phase,
    pub reason: String,
    pub next: Option<String>,
    /// The moves that are open to the caller, with those that the review waits for first.
    #[serde(default)]
    #[schema(required)]
    pub choices: Vec<Choice>,
    pub resume_at: Option<Timestamp>,
    pub repo: String,
    /// A pull request is named as `owner/repo#12`.
    pub pull: Option<String>,
    pub branch: String,
    pub target: String,
    pub head: Sha,
    pub base: Sha,
    /// The review has had four or more rounds with findings.
    #[serde(default)]
    #[schema(required)]
    pub long: bool,
    /// Whether the branch has work that is not committed, and so not reviewed. Only an embedded `review` looks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uncommitted: Option<bool>,
    /// A brief status leaves out `rounds`, `jobs`, `moves` and the findings that are not pending.
    #[schema(required = false)]
    pub rounds: Vec<RoundStatus>,
    pub findings: Vec<Finding>,
    /// The findings that someone has to act on.
    pub pending: Vec<FindingId>,
    pub deviations: Vec<String>,
    pub confidence: Confidence,
    pub reverified: bool,
    /// The round that passes this baseline, if that was at another and its evaluators would have seen the same here.
    pub carried_from: Option<u32>,
    pub unsent: Vec<String>,
    pub usage: Spend,
    /// What ended jobs may have spent besides `usage`. It counts against the budgets and the ceiling.
    #[serde(default)]
    #[schema(required)]
    pub held_microusd: u64,
    #[schema(required = false)]
    pub jobs: Vec<JobStatus>,
    #[schema(required = false)]
    pub moves: Vec<RecordedMove>,
    pub skipped: Option<Skip>,
    pub escalation: Option<EscalationCause>,
    /// The review passed with reduced confidence, and has been merged.
    pub watch: bool,
    /// The review is paused by `stop`, until the next `review`.
    #[serde(default)]
    #[schema(required)]
    pub stopped: bool,
    /// What the pool said, or a worker that cannot fetch, while the review is paused for that.
    pub pause: Option<Stop>,
    /// Why the repository or its policy cannot be used, while the review is paused for that.
    pub problem: Option<String>,
    /// The revision differs whenever anything else here does.
    pub revision: String,
}

#[derive(Clone, Debug, Hash, Serialize, Deserialize, utoipa::ToSchema)]
pub struct RoundStatus {
    pub number: u32,
    pub head: Sha,
    pub base: Sha,
    pub attempts: u32,
    pub verdicts: usize,
    /// A change that is too large for one prompt is divided into parts, each with its own evaluators and floor.
    #[serde(default)]
    #[schema(required)]
    pub parts: usize,
    pub outcome: Outcome,
    /// There are none until the round's findings are shown.
    pub axes: Vec<AxisStatus>,
    /// What evaluators with the unapplied context raised. These gate nothing and take no ruling.
    pub base_findings: Vec<Finding>,
    /// The round's findings are shown, and so its transcripts can be.
    #[serde(default)]
    #[schema(required)]
    pub transcripts: bool,
}

#[derive(Clone, Debug, Hash, Serialize, Deserialize, utoipa::ToSchema)]
pub struct AxisStatus {
    pub id: AxisId,
    pub reading: AxisReading,
    pub verdicts: usize,
    /// What each evaluator that raised nothing says it read.
    pub bases: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Reading)]
pub enum AxisReading {
    Consistent,
    Partial,
    Negative,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
pub struct JobStatus {
    pub round: u32,
    pub attempt: u32,
    /// A recurrence check has no slot.
    pub slot: Option<u32>,
    pub state: JobPhase,
    pub stop: Option<Stop>,
    pub pool: PoolName,
    pub model: Option<String>,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// The usage is null where nothing is known of it.
    pub usage: Option<Spend>,
    /// A guess at the cost of what the provider gave no count for, such as a response that was cancelled halfway.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uncounted_microusd: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobPhase {
    Waiting,
    Running,
    Verdict,
    Stopped,
    Cancelled,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Spend {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub usd: f64,
}

impl Spend {
    pub(super) fn new(Usage { input, output, cache_read, cache_write, .. }: Usage, cost: Money) -> Self {
        Self { input, output, cache_read, cache_write, usd: cost.usd() }
    }

    pub fn tokens(&self) -> u64 {
        [self.output, self.cache_read, self.cache_write].into_iter().fold(self.input, u64::saturating_add)
    }

    pub fn cost(&self) -> Money {
        Money::from_usd(self.usd)
    }
}

impl Hash for Spend {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.input, self.output, self.cache_read, self.cache_write, self.usd.to_bits()).hash(hasher);
    }
}

impl JobStatus {
    pub(super) fn of(job: &Job) -> Self {
        let (state, stop, ended_at) = match &job.state {
            JobState::Waiting { .. } => (JobPhase::Waiting, None, None),
            JobState::Running(_) => (JobPhase::Running, None, None),
            JobState::Ended { at, end: End::Verdict(_), .. } => (JobPhase::Verdict, None, Some(*at)),
            JobState::Ended { at, end: End::Stopped(stop), .. } => (JobPhase::Stopped, Some(stop.clone()), Some(*at)),
            JobState::Ended { at, end: End::Cancelled, .. } => (JobPhase::Cancelled, None, Some(*at)),
        };
        Self {
            round: job.round,
            attempt: job.attempt,
            slot: job.slot(),
            state,
            stop,
            pool: job.pool.clone(),
            model: job.run().map(|run| run.model.clone()),
            started_at: job.run().map(|run| run.started_at),
            ended_at,
            usage: job.run().and_then(|run| run.usage).map(|usage| Spend::new(usage, job.cost())),
            uncounted_microusd: job.run().map(|run| run.uncounted.0).filter(|guess| *guess > 0),
        }
    }

    /// The job has run, and nobody can tell what that cost.
    pub fn usage_is_unknown(&self) -> bool {
        self.usage.is_none() && self.started_at.is_some() && self.state != JobPhase::Running
    }
}

impl Status {
    pub fn of(review: &Review, shared: &Shared, now: Timestamp) -> Self {
        Self::within(&Reach::Everything, review, shared, now)
    }

    /// The status with no more than this caller may see.
    pub fn within(reach: &Reach, review: &Review, shared: &Shared, now: Timestamp) -> Self {
        let (state, sees_details) = (review.state(shared, now), reach.sees_details(review.subject()));
        let is_of_a_budget = matches!(state, State::Paused(Pause { cause: PauseCause::Budget { .. }, .. }));
        // The revision is the same for every caller, since a watch compares it with the writer's.
        let mut status = Self::in_state(review, &state, &reasons::detail(review, &state).unwrap_or_default());
        let sees_the_detail = if is_of_a_budget { reach.sees_fleet() } else { sees_details };
        if !sees_the_detail {
            status.reason = reasons::reason(review, &state);
        }
        if !sees_details {
            let stops = status.jobs.iter_mut().flat_map(|job| &mut job.stop).chain(&mut status.pause);
            stops.for_each(|stop| stop.message.clear());
            status.rounds.iter_mut().for_each(|round| round.transcripts = false);
            status.problem = None;
        }
        status
    }

    pub(super) fn in_state(review: &Review, state: &State, detail: &str) -> Self {
        let (subject, baseline, choices) = (review.subject(), &review.position().baseline, review.choices(state));
        let History { terms, rounds, jobs, findings, moves, .. } = review.history();
        let (pause, problem) = match state {
            State::Paused(Pause { cause: PauseCause::Pool(_, stop) | PauseCause::Unfetchable(stop), .. }) => {
                (Some((*stop).clone()), None)
            }
            State::Paused(Pause {
                cause: PauseCause::Repository(Problem::Unreadable(why) | Problem::Unplannable(why)),
                ..
            }) => (None, Some(why.clone())),
            _ => (None, None),
        };
        let mut shown = Vec::from_iter(findings.iter().filter(|own| own.is_shown).map(|own| Finding {
            models: own.models(jobs).into_iter().map(str::to_owned).collect(),
            ..findings.shown(own)
        }));
        shown.sort_by_key(|finding| (finding.round, finding.severity));
        let mut status = Self {
            id: review.id().clone(),
            state: state.into(),
            reason: reasons::reason(review, state) + detail,
            next: words::next(&choices),
            choices,
            resume_at: state.resume_at(),
            repo: subject.repo.clone(),
            pull: words::pull_name(review),
            branch: subject.branch.clone(),
            target: subject.target.clone(),
            head: baseline.head.clone(),
            base: baseline.base.clone(),
            long: review.is_long(),
            uncommitted: None,
            rounds: rounds.iter().map(|round| RoundStatus::of(round, review)).collect(),
            findings: shown,
            pending: review.pending(),
            deviations: terms.deviations.clone(),
            confidence: terms.confidence,
            reverified: !matches!(review.standing_pass(), Some(Pass::CapSpent | Pass::Override)),
            carried_from: review.carried_from().map(|round| round.number),
            stopped: state.is_stopped(),
            unsent: terms.unsent.clone(),
            usage: Spend::new(jobs.iter().filter_map(|job| job.run()?.usage).sum(), jobs.cost()),
            held_microusd: jobs.held().0,
            jobs: jobs.iter().map(JobStatus::of).collect(),
            moves: moves.clone(),
            skipped: review.standing_skip(),
            escalation: review.escalations().current().filter(|_| !review.is_closed()).map(Escalation::cause),
            watch: review.passes().is_watched(),
            pause,
            problem,
            revision: String::new(),
        };
        status.revision = format!("{:016x}", foldhash::quality::FixedState::default().hash_one(&status));
        status
    }

    /// Leaves the moves that this role may make.
    pub fn for_role(mut self, role: Role) -> Self {
        self.choices.retain(|choice| choice.role <= role);
        Self { next: words::next(&self.choices), ..self }
    }

    /// The status as JSON. A brief one has only what its reader must act on, however long the review has been.
    pub fn to_json(&self, is_brief: bool) -> serde_json::Value {
        let mut json = serde_json::json!(self);
        if let Some(fields) = json.as_object_mut().filter(|_| is_brief) {
            fields.retain(|key, _| !matches!(key.as_str(), "rounds" | "jobs" | "moves"));
            fields["findings"] = serde_json::json!(Vec::from_iter(self.pending_findings()));
        }
        json
    }

    /// The moves that the review waits for, with the one in `next` first.
    pub fn asked(&self) -> impl Iterator<Item = &Choice> {
        self.choices.iter().filter(|choice| choice.asked)
    }

    /// Major findings come first.
    pub fn pending_findings(&self) -> impl Iterator<Item = &Finding> {
        self.pending.iter().filter_map(|id| self.findings.iter().find(|finding| finding.id == *id))
    }

    /// The settled finding that this one repeats.
    pub fn repeated_by(&self, finding: &Finding) -> Option<&Finding> {
        self.findings.iter().find(|settled| Some(settled.id) == finding.repeats)
    }

    pub fn round_of(&self, finding: &Finding) -> &RoundStatus {
        &self.rounds[finding.round as usize - 1]
    }

    /// The minor findings that the pass lists.
    pub fn passed_as_minor(&self) -> impl Iterator<Item = &Finding> {
        let is_of_this_head =
            |own: &Finding| self.round_of(own).head == self.head || Some(own.round) == self.carried_from;
        self.findings.iter().filter(move |own| own.passed_as_minor && is_of_this_head(own))
    }

    pub fn held(&self) -> Money {
        Money(self.held_microusd)
    }

    pub fn has_job(&self, state: JobPhase) -> bool {
        self.jobs.iter().any(|job| job.state == state)
    }

    pub fn unknown_jobs(&self) -> usize {
        self.jobs.iter().filter(|job| job.usage_is_unknown()).count()
    }

    pub fn is_under_way(&self) -> bool {
        self.state.goes_on_by_itself(self.resume_at, self.stopped)
    }
}

impl RoundStatus {
    fn of(round: &Round, review: &Review) -> Self {
        let (jobs, transcripts) = (&review.history().jobs, review.shows_findings_of(round));
        let is_shown = round.is_complete() && transcripts;
        let panels = |gates| round.audit.panels.iter().filter(move |panel| is_shown && panel.gates == gates);
        let mut seen = BTreeSet::new();
        let axes = panels(true).flat_map(|panel| &panel.axes).filter(|axis| seen.insert(*axis)).map(|axis| {
            let asked = round.audit.raising().filter(|panel| panel.axes.contains(axis));
            axis_status(axis, &Vec::from_iter(asked.flat_map(|panel| jobs.verdicts(round.number, panel))))
        });
        let unapplied = Merged::of((1..).zip(panels(false).flat_map(|panel| jobs.verdicts(round.number, panel))));
        Self {
            number: round.number,
            head: round.baseline.head.clone(),
            base: round.baseline.base.clone(),
            attempts: round.attempts.current,
            verdicts: round.gating_verdicts(jobs).count(),
            parts: round.audit.gating().map(|panel| round.audit.parts(&panel.axes[0])).max().unwrap_or(1),
            outcome: round.outcome,
            axes: axes.collect(),
            transcripts,
            base_findings: unapplied
                .iter()
                .map(|merged| merging::shown(merged, &[], FindingId(0), round.number))
                .collect(),
        }
    }
}

fn axis_status(axis: &AxisId, verdicts: &[&[AxisAnswer]]) -> AxisStatus {
    let clean_basis = |verdict: &&[AxisAnswer]| {
        let answers = || verdict.iter().filter(|answer| answer.id == axis.as_str());
        answers().next().filter(|_| answers().all(|answer| answer.findings.is_empty())).map(|first| first.basis.clone())
    };
    let bases: Vec<String> = verdicts.iter().filter_map(clean_basis).collect();
    let reading = match bases.len() {
        clean if clean == verdicts.len() => AxisReading::Consistent,
        0 => AxisReading::Negative,
        _ => AxisReading::Partial,
    };
    AxisStatus { id: axis.clone(), reading, verdicts: verdicts.len(), bases }
}
