//! What a model said in one job, with a digest of what each of its calls returned. That is enough to show the job, to
//! resume it, and to tell whether it would have seen the same at another baseline.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    ids::Digest,
    usage::{Money, Usage},
};

/// The limit is on all the runs of a job together, so that a grant which carries them still fits in a message.
pub const MAX_BYTES: usize = 4 << 20;
/// JSON that is nested too deeply cannot be read back, and a model chooses how deep its calls' inputs are.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Transcript {
    /// So many turns were bought by earlier runs. Only the last of those is here, since its calls were made again.
    pub resumed_turns: usize,
    pub turns: Vec<Turn>,
    /// A job can go on from these turns if all that is in this digest is the same.
    pub bound_to: Option<Digest>,
    /// The calls can be replayed with the tools that have this digest.
    pub tools: Option<Digest>,
    pub is_cut: bool,
}

/// One whole response of the model, and what it was told in reply.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Turn {
    pub text: String,
    pub calls: Vec<Call>,
    /// What brake1 said beside the results.
    pub note: Option<String>,
    pub model: Option<String>,
    pub usage: Option<Usage>,
    pub cost: Money,
    /// The model's window had this much room for the results.
    pub free_bytes: usize,
    /// The response in the provider's own form, thoughts included. It is kept only where the job can be resumed.
    pub message: Value,
    /// The provider ended the response before the model had finished.
    pub is_paused: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    pub name: String,
    pub input: Value,
    /// None if the job ended before the call had a result.
    pub result: Option<Returned>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Returned {
    pub digest: Digest,
    pub bytes: usize,
    pub is_error: bool,
}

impl Returned {
    pub fn of(text: &str, is_error: bool) -> Self {
        Self { digest: Digest::of([text]), bytes: text.len(), is_error }
    }
}

impl Transcript {
    /// Makes what is reported of a run from all the turns of its job. None if the run has added no turn.
    pub fn into_reported(mut self) -> Option<Self> {
        if self.bound_to.is_none() || self.turns_that_fit() < self.turns.len() {
            self.give_up_resuming();
        }
        let fit = self.turns_that_fit();
        if fit < self.turns.len() {
            (self.is_cut, self.tools) = (true, None);
            self.turns.truncate(fit);
        }
        let has_news = self.is_cut || self.turns.len() > self.resumed_turns;
        self.turns.drain(..self.first_turn().min(self.turns.len()));
        has_news.then_some(self)
    }

    pub fn give_up_resuming(&mut self) {
        self.bound_to = None;
        self.turns.iter_mut().for_each(|turn| turn.message = Value::Null);
    }

    fn turns_that_fit(&self) -> usize {
        let turns = self.turns.iter().map(|turn| serde_json::json!(turn));
        let sizes = turns.take_while(|turn| depth(turn) <= MAX_DEPTH).map(|turn| turn.to_string().len());
        let mut room = MAX_BYTES;
        sizes.map_while(|size| room.checked_sub(size).map(|left| room = left)).count()
    }

    fn first_turn(&self) -> usize {
        self.resumed_turns.saturating_sub(1)
    }

    /// The turns that this run has bought, each with its number in the job.
    pub fn own_turns(self) -> impl Iterator<Item = (usize, Turn)> {
        (self.first_turn() + 1..).zip(self.turns).filter(move |(number, _)| *number > self.resumed_turns)
    }

    /// Joins the transcripts of a job's runs, oldest first. None if they leave a gap.
    pub fn joined(runs: impl IntoIterator<Item = Self>) -> Option<Self> {
        runs.into_iter().try_fold(Self::default(), |Self { mut turns, .. }, run| {
            turns.get(..run.first_turn())?;
            turns.splice(run.first_turn().., run.turns);
            Some(Self { resumed_turns: 0, turns, ..run })
        })
    }
}

fn depth(value: &Value) -> usize {
    let inner =
        value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|own| own.values()));
    1 + inner.map(depth).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(resumed_turns: usize, texts: &[&str], thought_bytes: usize) -> Transcript {
        let turn =
            |text: &&str| Turn { text: (*text).into(), message: "t".repeat(thought_bytes).into(), ..Turn::default() };
        let digest = Some(Digest::of(["any"]));
        let turns = texts.iter().map(turn).collect();
        Transcript { resumed_turns, turns, bound_to: digest.clone(), tools: digest, is_cut: false }
    }

    #[test]
    fn runs_join_into_the_whole_job_unless_one_is_missing() {
        let [first, second, afresh] = [(0, &["a", "b"][..]), (2, &["a", "b", "c"]), (0, &["x"])]
            .map(|(resumed, texts)| run(resumed, texts, 1).into_reported().unwrap());
        let texts = |runs: &[&Transcript]| {
            Transcript::joined(runs.iter().copied().cloned())
                .map(|all| String::from_iter(all.turns.into_iter().map(|turn| turn.text)))
        };
        assert_eq!(texts(&[&first, &second]).as_deref(), Some("abc"));
        assert_eq!(texts(&[&first, &afresh]).as_deref(), Some("x"));
        assert_eq!(texts(&[&second]), None);
        assert_eq!(Vec::from_iter(second.own_turns().map(|(number, _)| number)), [3]);
        assert!(run(2, &["a", "b"], 1).into_reported().is_none());
    }

    #[test]
    fn transcript_over_the_limit_loses_its_thoughts_first_and_then_its_last_turns() {
        let thoughtful = run(0, &["a", "b"], MAX_BYTES / 2).into_reported().unwrap();
        assert!(thoughtful.bound_to.is_none() && thoughtful.tools.is_some() && !thoughtful.is_cut);

        let long = "a".repeat(MAX_BYTES / 2);
        let cut = run(0, &[&long, &long], 1).into_reported().unwrap();
        assert!(cut.bound_to.is_none() && cut.tools.is_none() && cut.is_cut && cut.turns.len() == 1);

        let mut deep = run(0, &["a"], 1);
        let input = (0..126).fold(Value::Null, |inner, _| vec![inner].into());
        deep.turns[0].calls.push(Call { name: "read".into(), input, result: None });
        assert!(deep.into_reported().unwrap().is_cut);
    }
}
