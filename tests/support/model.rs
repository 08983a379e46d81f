//! The scripted model. A `command` evaluator reaches it through curl, and Claude Code through its Messages API.

use std::sync::{Arc, Mutex};

use axum::{
    Router,
    extract::{DefaultBodyLimit, State},
    routing::post,
};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::{RUNTIME, messages_api, wait_until};

/// One request to the model. Through Claude Code it is one turn of a job, and only `request`, `prompt`, `context`,
/// `axes` and `turn` are known.
#[derive(Clone, Debug, Default)]
pub struct Job {
    pub is_recurrence: bool,
    pub round: u64,
    pub attempt: u64,
    pub slot: u64,
    pub head: String,
    pub context: String,
    pub prompt: String,
    pub axes: Vec<String>,
    pub turn: usize,
    pub request: Value,
}

#[derive(Clone, Debug)]
pub enum Reply {
    /// The evaluator's JSON. Usage is added to it.
    Answer(Value),
    /// Printed by a `command` evaluator as it is.
    Raw(String),
    /// No answer until the script is replaced, and then the new script's.
    Hold,
    /// The rest are for the Messages API only.
    Tool(&'static str, Value),
    Text(&'static str),
    /// An error in a stream that has begun.
    Break,
    AnswerAs(&'static str, Value),
    Error(u16, &'static str, &'static str),
}

impl Job {
    pub fn verdict(&self, findings: &[Value]) -> Value {
        let axis = |(index, id)| json!({ "id": id, "basis": "read it all", "findings": if index == 0 { findings } else { &[] } });
        json!({ "axes": self.axes.iter().enumerate().map(axis).collect::<Vec<_>>() })
    }

    /// No finding, or no recurrence.
    pub fn clean(&self) -> Reply {
        Reply::Answer(if self.is_recurrence { json!({ "recurrences": [] }) } else { self.verdict(&[]) })
    }

    /// One finding on the first axis, or no recurrence.
    pub fn finds(&self, path: &str, line: u32, quote: &str, reason: &str) -> Reply {
        let finding = json!({ "path": path, "line": line, "quote": quote, "reason": reason });
        if self.is_recurrence { self.clean() } else { Reply::Answer(self.verdict(&[finding])) }
    }
}

impl Reply {
    /// A stop after tokens were used.
    pub fn stop(cause: &str) -> Self {
        Self::Answer(json!({ "stopped": { "cause": cause, "message": "scripted" } }))
    }

    /// A refusal before any token was used.
    pub fn turn_away(cause: &str, retry_after: Option<f64>) -> Self {
        Self::Raw(
            json!({ "stopped": { "cause": cause, "retry_after": retry_after, "message": "scripted" } }).to_string(),
        )
    }
}

type Script = Arc<dyn Fn(&Job) -> Reply + Send + Sync>;

#[derive(Clone)]
pub struct Model {
    pub url: String,
    script: watch::Sender<Script>,
    log: Arc<Mutex<Log>>,
}

#[derive(Default)]
struct Log {
    jobs: Vec<Job>,
    held: usize,
    /// Input, output, cache reads and cache writes.
    billed: [u64; 4],
}

/// Also dropped when the evaluator dies, since its connection goes with it.
struct Held(Model);

impl Drop for Held {
    fn drop(&mut self) {
        self.0.log.lock().unwrap().held -= 1;
    }
}

const KINDS: [&str; 4] = ["input", "output", "cache_read", "cache_write"];

impl Model {
    /// It answers clean until it is given a script.
    pub fn start() -> Self {
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let model = Self { url, script: watch::Sender::new(Arc::new(Job::clean)), log: Arc::default() };
        let routes = Router::new().route("/command", post(command)).route("/v1/messages", post(messages_api::messages));
        RUNTIME.spawn(
            axum::serve(listener, routes.layer(DefaultBodyLimit::disable()).with_state(model.clone())).into_future(),
        );
        model
    }

    pub fn script(&self, script: impl Fn(&Job) -> Reply + Send + Sync + 'static) {
        self.script.send_replace(Arc::new(script));
    }

    pub fn jobs(&self) -> Vec<Job> {
        self.log.lock().unwrap().jobs.clone()
    }

    /// Round, attempt and slot of every evaluator's job, sorted.
    pub fn seats(&self) -> Vec<(u64, u64, u64)> {
        let mut seats: Vec<_> =
            self.jobs().iter().filter(|job| !job.is_recurrence).map(|job| (job.round, job.attempt, job.slot)).collect();
        seats.sort_unstable();
        seats
    }

    #[track_caller]
    pub fn wait_until_holding(&self, evaluators: usize) {
        wait_until(&format!("{evaluators} evaluators wait on the model"), || {
            self.log.lock().unwrap().held == evaluators
        });
    }

    #[track_caller]
    pub fn assert_billed(&self, usage: &Value) {
        let billed = self.log.lock().unwrap().billed;
        assert_ne!(billed, [0; 4], "nothing was billed");
        assert_eq!(KINDS.map(|kind| usage[kind].as_u64().unwrap()), billed, "reported, and billed");
    }

    pub(crate) fn bill(&self, tokens: [u64; 4]) {
        self.log.lock().unwrap().billed.iter_mut().zip(tokens).for_each(|(sum, tokens)| *sum += tokens);
    }

    /// The script's first reply, and a future of its first that is not a hold.
    pub(crate) fn ask(&self, job: Job) -> (Reply, impl Future<Output = Reply> + use<>) {
        self.log.lock().unwrap().jobs.push(job.clone());
        let (model, mut script) = (self.clone(), self.script.subscribe());
        let run = move |script: &mut watch::Receiver<Script>| {
            let current = script.borrow_and_update().clone();
            tokio::task::block_in_place(|| current(&job))
        };
        let first = run(&mut script);
        let mut reply = first.clone();
        let last = async move {
            if let Reply::Hold = reply {
                model.log.lock().unwrap().held += 1;
                let _held = Held(model);
                while let Reply::Hold = reply {
                    script.changed().await.unwrap();
                    reply = run(&mut script);
                }
            }
            reply
        };
        (first, last)
    }
}

async fn command(State(model): State<Model>, body: String) -> String {
    let request: Value = serde_json::from_str(&body).unwrap();
    let text = |key: &str| request[key].as_str().unwrap_or_default().to_owned();
    let number = |key: &str| request[key].as_u64().unwrap_or_default();
    let job = Job {
        is_recurrence: request["task"] == "recurrence",
        round: number("round"),
        attempt: number("attempt"),
        slot: number("slot"),
        head: text("head"),
        context: text("context"),
        prompt: text("prompt"),
        axes: serde_json::from_value(request["axes"].clone()).unwrap_or_default(),
        turn: 0,
        request,
    };
    match model.ask(job).1.await {
        Reply::Raw(text) => text,
        Reply::Answer(mut answer) => {
            let tokens = [100, 20, 3_000, 400];
            model.bill(tokens);
            answer["usage"] = KINDS.into_iter().zip(tokens).collect();
            answer.to_string()
        }
        reply => panic!("a command cannot answer {reply:?}"),
    }
}
