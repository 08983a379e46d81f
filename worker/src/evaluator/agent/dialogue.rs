//! What brake1 replies to each message of the model, until the model has answered. The replies follow from the messages
//! and the baseline alone, so a stopped job is resumed by going through its recorded messages again.

use brake1_common::{
    answer::{Answer, Cause, Stop},
    git::Git,
    ids::Digest,
    tools::{self, ToolResult, Tools},
    transcript::{Call, Transcript, Turn},
    wire::{Grant, Task},
};
use serde_json::{Value, json};

use super::{
    drafts::Drafts,
    flaw::{Flaw, read_answer},
    meter::Meter,
    prose,
    provider::{Content, Conversation, End, Exchange, Provider},
    requester::Requester,
};

/// A model that goes round in circles needs a limit besides its allowance, since a pool may be priced at zero.
const MAX_TURNS: usize = 200;
/// With less than this left of the window, a model cannot usefully read on.
const BYTES_OF_A_TURN: usize = 6_000;

const CONCLUDE: &str = "This review has used nearly all that it may. Call no more tools, and give your answer now. \
    Leave out every axis that you have not carried out in full: it will be reviewed again. Do not call it \
    clean.";

pub struct Dialogue<'a> {
    provider: &'a dyn Provider,
    git: Option<&'a Git>,
    tools: Option<Tools<'a>>,
    conversation: Conversation<'a>,
    turns: Vec<Turn>,
    resumed_turns: usize,
    is_concluding: bool,
    drafts: Drafts,
    was_asked_to_mend: bool,
}

impl<'a> Dialogue<'a> {
    pub fn new(provider: &'a dyn Provider, grant: &'a Grant, git: Option<&'a Git>) -> Self {
        let conversation = Conversation { grant, exchanges: Vec::new(), only_the_shape_is_left: false };
        let tools = git.map(|git| Tools::new(git, &grant.baseline));
        let (turns, resumed_turns, is_concluding, drafts, was_asked_to_mend) = Default::default();
        Self { provider, git, tools, conversation, turns, resumed_turns, is_concluding, drafts, was_asked_to_mend }
    }

    pub async fn hold(&mut self, requester: &mut Requester<'_>) -> Result<Answer, Stop> {
        let grant = self.conversation.grant;
        if let Some(earlier) = &grant.earlier
            && !self.resume(&earlier.turns, earlier.bound_to.as_ref(), &mut requester.meter).await?
        {
            tracing::info!("starting afresh, since the earlier turns were made with other tools or prompts");
            *self = Self::new(self.provider, grant, self.git);
        }
        loop {
            let (mut turn, end) = requester.ask(&self.conversation).await.map_err(|stop| self.explained(stop))?;
            match end {
                End::Stopped(stop) => {
                    self.record(turn);
                    return Err(stop);
                }
                End::Void => turn.message = Value::Null,
                End::Paused => turn.is_paused = true,
                End::Finished => {}
            }
            if let Some(answer) = self.reply(turn, |bytes| requester.meter.is_near_the_end(bytes)).await? {
                return Ok(answer);
            }
        }
    }

    /// Returns whether every reply is again the one that the model has seen.
    async fn resume(&mut self, turns: &[Turn], bound_to: Option<&Digest>, meter: &mut Meter<'_>) -> Result<bool, Stop> {
        let Some((last, answered)) = turns.split_last().filter(|_| bound_to == Some(&self.binding())) else {
            return Ok(false);
        };
        self.resumed_turns = turns.len();
        for turn in answered {
            let answer = self.reply(turn.clone(), |_| turn.note.as_deref() == Some(CONCLUDE)).await?;
            if answer.is_some()
                || self.turns.last().is_none_or(|own| (&own.calls, &own.note) != (&turn.calls, &turn.note))
            {
                return Ok(false);
            }
        }
        // No message rests on the last reply, which may never have been made.
        meter.resume(turns);
        Ok(self.reply(last.clone(), |bytes| meter.is_near_the_end(bytes)).await?.is_none())
    }

    /// A provider ties a model's thoughts to all that came before them.
    fn binding(&self) -> Digest {
        let grant = self.conversation.grant;
        let asked = match &grant.task {
            Task::Evaluate { instrument, .. } => instrument.digest(),
            Task::Recurrence { prompt, .. } => Digest::of([prompt]),
        };
        Digest::of([json!([self.provider.protocol(), grant.model, grant.baseline, asked, tools::digest()]).to_string()])
    }

    fn explained(&self, stop: Stop) -> Stop {
        if stop.cause == Cause::Other && self.resumed_turns > 0 && self.turns.len() == self.resumed_turns {
            return Stop { message: format!("its earlier turns were refused: {}", stop.message), ..stop };
        }
        stop
    }

    /// A turn is recorded before its calls are made, since it has been paid for. Returns the ids of those.
    fn record(&mut self, mut turn: Turn) -> Vec<String> {
        let Content { text, calls } = self.provider.content(&mut turn.message);
        let (ids, calls) =
            calls.into_iter().map(|call| (call.id, Call { name: call.name, input: call.input, result: None })).unzip();
        self.turns.push(Turn { text, calls, note: None, ..turn });
        ids
    }

    /// Returns the answer, if the turn has one. Otherwise the conversation is ready for the next request.
    async fn reply(&mut self, turn: Turn, is_near_the_end: impl Fn(usize) -> bool) -> Result<Option<Answer>, Stop> {
        let (ids, task) = (self.record(turn), &self.conversation.grant.task);
        let number = self.turns.len();
        let turn = &mut self.turns[number - 1];
        let is_empty = turn.calls.is_empty() && turn.text.trim().is_empty();
        let (in_doubt, said) = prose::said(&turn.text);
        self.drafts.note(in_doubt);
        let (said, mut results) = (said.to_owned(), Vec::new());

        if !turn.calls.is_empty() || (turn.is_paused && !is_empty) {
            if self.is_concluding {
                return Err(unfinished("it went on when it was told to conclude"));
            }
            self.drafts.note(&said);
            // Some models hand in their answer to a tool that does not exist.
            let inputs = turn.calls.iter().map(|call| call.input.to_string());
            inputs.filter(|input| input.contains("\"findings\":")).for_each(|input| self.drafts.note(&input));
            results = run(self.tools.as_mut(), task, turn).await?;
            let new_bytes = results.iter().map(|result| result.text.len()).sum();
            self.is_concluding =
                is_near_the_end(new_bytes) || new_bytes + BYTES_OF_A_TURN > turn.free_bytes || number > MAX_TURNS;
            let note = if self.is_concluding { Some(CONCLUDE) } else { results.is_empty().then_some("Go on.") };
            turn.note = note.map(str::to_owned);
        } else {
            let request = match read_answer(task, &said) {
                Ok(answer) => match self.drafts.ask_about(&answer).filter(|_| !self.is_concluding) {
                    None => return Ok(Some(self.drafts.add_to(answer))),
                    Some(request) => {
                        self.conversation.only_the_shape_is_left = false;
                        request
                    }
                },
                Err(flaw) => {
                    // Prose may well say that the work is not done, and no schema must turn that into a clean answer.
                    let resembles_an_answer = said.contains("\"axes\"") || said.contains("\"recurrences\"");
                    match flaw {
                        // Asking again would press the model to call clean what it has not read.
                        Flaw::LeftOut(axes) if self.is_concluding => {
                            return Err(unfinished(&format!("it did not finish {axes}")));
                        }
                        _ if self.is_concluding && !resembles_an_answer => return Err(unfinished("it gave no answer")),
                        _ if self.was_asked_to_mend => return Err(flaw.into_stop()),
                        _ => self.was_asked_to_mend = true,
                    }
                    // An empty message cannot be sent back, so the same request is made again.
                    if is_empty {
                        return Ok(None);
                    }
                    self.conversation.only_the_shape_is_left = resembles_an_answer && matches!(flaw, Flaw::Shape(_));
                    flaw.request_to_mend()
                }
            };
            self.drafts.note(&said);
            turn.note = Some(request);
        }
        let (message, results) = (turn.message.clone(), ids.into_iter().zip(results).collect());
        self.conversation.exchanges.push(Exchange { message, results, note: turn.note.clone() });
        Ok(None)
    }

    /// The size of the last request.
    pub fn bytes(&self) -> usize {
        self.conversation.bytes()
    }

    pub fn into_transcript(self, may_resume: bool) -> Transcript {
        let bound_to = may_resume.then(|| self.binding());
        let Self { resumed_turns, turns, .. } = self;
        Transcript { resumed_turns, turns, bound_to, tools: Some(tools::digest()), is_cut: false }
    }
}

/// Makes the turn's calls, and notes what each returned.
async fn run(tools: Option<&mut Tools<'_>>, task: &Task, turn: &mut Turn) -> Result<Vec<ToolResult>, Stop> {
    let results = match (tools, task) {
        (Some(tools), Task::Evaluate { instrument, .. }) => (tools.run(&turn.calls, instrument, turn.free_bytes).await)
            .map_err(|error| Stop::new(Cause::Checkout, format!("{error:#}")))?,
        _ => turn.calls.iter().map(|_| ToolResult::error("this task has no tools")).collect(),
    };
    turn.calls.iter_mut().zip(&results).for_each(|(call, result)| call.result = Some(result.returned()));
    Ok(results)
}

fn unfinished(how: &str) -> Stop {
    Stop::new(
        Cause::Budget,
        format!("near the pool's `max_job_usd` or the model's window, or after {MAX_TURNS} turns, {how}"),
    )
}
