//! What the jobs of a round said, read and cost, turn by turn.

use anyhow::{Context as _, ensure};
use brake1_common::{
    ids::{ClaimId, FindingId, ReviewId, Sha},
    text::{count, join},
    transcript::{Call, Transcript, Turn},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Credentials, JobStatus, Spend};
use crate::rules::review::{History, Job, Review};

/// Each job's transcript can have some megabytes.
const MAX_JOBS: usize = 40;

/// Which jobs someone wants to see. With nothing named, those of the last round whose findings are shown.
#[derive(Clone, Debug, Default, Serialize, Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WantedJobs {
    /// The slots that raised this finding.
    #[param(value_type = Option<String>, example = "F3")]
    pub finding: Option<FindingId>,
    pub round: Option<u32>,
    pub slot: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Transcripts {
    pub review: ReviewId,
    pub round: u32,
    pub head: Sha,
    /// The jobs of each slot follow each other, in the order in which they ran.
    pub jobs: Vec<JobTranscript>,
}

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct JobTranscript {
    #[serde(flatten)]
    pub job: JobStatus,
    pub raised: Vec<FindingId>,
    /// The turns that this job has bought. It may have gone on from those of an earlier job.
    pub turns: Vec<TurnStatus>,
    /// The transcript was over its limit, and its last turns are left out.
    pub cut: bool,
    #[serde(skip)]
    pub(crate) run: Option<ClaimId>,
}

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct TurnStatus {
    pub number: usize,
    pub text: String,
    pub calls: Vec<CallStatus>,
    /// What brake1 said in reply, besides the results.
    pub note: Option<String>,
    pub usage: Option<Spend>,
}

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct CallStatus {
    pub tool: String,
    pub input: Value,
    /// The size of the result, which is not kept. It is null if the job ended first.
    pub bytes: Option<usize>,
    pub failed: bool,
}

impl Transcripts {
    pub(crate) fn without_turns(review: &Review, wanted: &WantedJobs) -> anyhow::Result<Self> {
        let History { rounds, jobs, findings, .. } = review.history();
        let shown =
            |id| findings.named(id).filter(|own| own.is_shown).with_context(|| format!("there is no finding {id}"));
        let finding = wanted.finding.map(shown).transpose()?;
        let round = match finding.map(|finding| finding.round).or(wanted.round) {
            Some(number) => (rounds.iter().find(|round| round.number == number)).with_context(|| {
                format!("there is no round {number}; the review has had {}", count(rounds.len(), "round"))
            })?,
            None => (rounds.iter().rfind(|round| review.shows_findings_of(round)).or(rounds.last()))
                .context("the review has had no round yet")?,
        };
        let number = round.number;
        ensure!(wanted.round.is_none_or(|asked| asked == number), "that finding is of round {number}");
        ensure!(
            review.shows_findings_of(round),
            "the transcripts of round {number} are shown only once its findings are, and those are not; `brake1 status` \
             shows what each job has cost"
        );

        let raised_by = |job: u32| findings.ids(|own| own.is_shown && own.group().any(|one| one.jobs.contains(&job)));
        let numbered = || (1..).zip(jobs.iter()).filter(|(_, job)| job.round == number && job.run().is_some());
        let has_raised = |(job, _): &(u32, &Job)| finding.is_some_and(|own| raised_by(*job).contains(&own.id));
        let slots = Vec::from_iter(numbered().filter(has_raised).map(|(_, job)| job.slot()));
        let is_wanted = |(_, job): &(u32, &Job)| {
            (slots.is_empty() || slots.contains(&job.slot())) && wanted.slot.is_none_or(|slot| job.slot() == Some(slot))
        };
        let mut jobs = Vec::from_iter(numbered().filter(is_wanted).map(|(job_number, job)| JobTranscript {
            job: JobStatus::of(job),
            raised: raised_by(job_number),
            turns: Vec::new(),
            cut: false,
            run: job.run().filter(|run| run.transcript.is_some()).map(|run| run.claim.id),
        }));
        jobs.sort_by_key(|own| own.job.slot.unwrap_or(u32::MAX));
        ensure!(!jobs.is_empty(), "no such job has run in round {number}; `brake1 status` lists its jobs");
        ensure!(
            jobs.len() <= MAX_JOBS || wanted.slot.is_some(),
            "round {number} has had {} jobs; name one slot",
            jobs.len()
        );
        Ok(Self { review: review.id().clone(), round: number, head: round.baseline.head.clone(), jobs })
    }

    /// A model repeats what it has read, and that can be a credential which the change was about to commit.
    pub(crate) fn masked(mut self) -> Self {
        // An answer is JSON, fenced or even broken, whose escapes would hide a credential from the rules.
        let unescaped = |turn: &TurnStatus| turn.text.replace("\\\"", "\"").replace("\\n", "\n").replace("\\t", "\t");
        let texts = Vec::from_iter(self.jobs.iter().flat_map(|job| &job.turns).map(unescaped));
        let credentials = Credentials::in_all_of(&(&self.jobs, texts));
        for turn in self.jobs.iter_mut().flat_map(|job| &mut job.turns) {
            turn.text = credentials.mask(&turn.text);
            turn.note = turn.note.as_deref().map(|note| credentials.mask(note));
            turn.calls.iter_mut().for_each(|call| credentials.mask_all_of(&mut call.input));
        }
        self
    }
}

impl JobTranscript {
    pub(crate) fn fill_in(&mut self, transcript: Option<Transcript>) {
        let call = |Call { name, input, result }| CallStatus {
            tool: name,
            input,
            bytes: result.as_ref().map(|result| result.bytes),
            failed: result.is_some_and(|result| result.is_error),
        };
        let turn = |(number, Turn { text, calls, note, usage, cost, .. })| TurnStatus {
            number,
            text,
            calls: Vec::into_iter(calls).map(call).collect(),
            note,
            usage: usage.map(|usage| Spend::new(usage, cost)),
        };
        self.cut = transcript.as_ref().is_some_and(|own| own.is_cut);
        self.turns = transcript.into_iter().flat_map(Transcript::own_turns).map(turn).collect();
    }

    /// What a reader would miss among the turns.
    pub fn remarks(&self) -> Vec<String> {
        let resumed = self.turns.first().map(|turn| turn.number - 1).filter(|turns| *turns > 0);
        let in_turns = self.turns.iter().filter_map(|turn| turn.usage).map(|usage| usage.cost()).sum();
        let rest = self.job.usage.map(|usage| usage.cost() - in_turns).filter(|rest| rest.0 > self.turns.len() as u64);
        let remarks = [
            resumed.map(|turns| format!("It went on from {} that an earlier job had bought.", count(turns, "turn"))),
            self.turns
                .is_empty()
                .then(|| "It has no transcript: it finished no turn, or its evaluator tells of none.".into()),
            self.cut.then(|| "The transcript was cut at its limit of 4 MiB.".into()),
            rest.filter(|_| !self.turns.is_empty() && !self.cut)
                .map(|rest| format!("{rest} of its cost was for requests that gave no whole turn.")),
        ];
        remarks.into_iter().flatten().collect()
    }
}

impl TurnStatus {
    /// An answer is one long line of JSON, which is laid out here.
    pub fn readable_text(&self) -> String {
        serde_json::from_str::<Value>(&self.text)
            .map_or_else(|_| self.text.trim().to_owned(), |json| format!("{json:#}"))
    }
}

impl CallStatus {
    /// The input on one line, such as `src/a.rs line=40`.
    pub fn arguments(&self) -> String {
        let argument = |(name, value): (&String, &Value)| match value.as_str() {
            Some(path) if name.ends_with("path") => path.to_owned(),
            _ => format!("{name}={value}"),
        };
        join(self.input.as_object().into_iter().flatten().map(argument), " ")
    }

    pub fn result(&self) -> String {
        match self.bytes {
            None => "no result".into(),
            Some(_) if self.failed => "failed".into(),
            Some(bytes) if bytes < 1_000 => count(bytes, "byte"),
            Some(bytes) => format!("{:.1} KB", bytes as f64 / 1e3),
        }
    }
}
