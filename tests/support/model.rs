//! The scripted model. A `command` evaluator reaches it through curl, and the others through its three APIs.

use std::{
    ops::Add,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    Router,
    extract::{DefaultBodyLimit, State},
    http::HeaderMap,
    routing::post,
};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::{
    RUNTIME, chat_completions, messages_api,
    prompt_cache::{BYTES_PER_TOKEN, PromptCache},
    responses_api, wait_until,
};

/// One request to the model. Through an API it is one turn of a job, whose round, attempt, slot and head are not known.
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
    pub headers: HeaderMap,
    /// Since the model was started.
    pub asked_at: Duration,
}

#[derive(Clone, Debug)]
pub enum Reply {
    /// The evaluator's JSON. Usage is added to it.
    Answer(Value),
    /// Printed by a `command` evaluator as it is, and through an API the text of the message.
    Raw(String),
    /// No answer until the script is replaced, and then the new script's.
    Hold,
    /// The rest are for the APIs only.
    Tool(&'static str, Value),
    Tools(Vec<(&'static str, Value)>),
    Text(&'static str),
    /// An error in a stream that has begun.
    Break,
    /// A stream that has begun ends with no word.
    Cut,
    /// A stream that has begun brings this many bytes of thought, and then nothing more.
    Stall(usize),
    /// That reply, in a response of this many tokens.
    Thinks(u64, Box<Reply>),
    /// That reply, with this text before its calls.
    Beside(String, Box<Reply>),
    /// That reply, with this stop reason.
    Ends(&'static str, Box<Reply>),
    /// That reply, with these headers.
    Headers(Vec<(&'static str, String)>, Box<Reply>),
    /// This status and body, and nothing billed.
    Http(u16, String),
    AnswerAs(&'static str, Value),
    Error(u16, &'static str, &'static str),
}

impl Job {
    pub(crate) fn of_api(request: Value, headers: HeaderMap, context: String, prompt: String) -> Self {
        let axes = prompt.rsplit_once("answer for each of: ").and_then(|(_, rest)| rest.split_once('.'));
        let messages = request["messages"].as_array().unwrap();
        Self {
            is_recurrence: axes.is_none(),
            axes: axes.into_iter().flat_map(|(list, _)| list.split(", ")).map(str::to_owned).collect(),
            turn: messages.iter().filter(|message| message["role"] == "assistant").count(),
            context,
            prompt,
            request,
            headers,
            ..Self::default()
        }
    }

    pub fn verdict(&self, findings: &[Value]) -> Value {
        let axis = |(index, id)| json!({ "id": id, "basis": "read it all", "findings": if index == 0 { findings } else { &[] } });
        json!({ "axes": self.axes.iter().enumerate().map(axis).collect::<Vec<_>>() })
    }

    /// No finding, or no recurrence.
    pub fn clean(&self) -> Reply {
        Reply::Answer(if self.is_recurrence { json!({ "recurrences": [], "same": [] }) } else { self.verdict(&[]) })
    }

    /// One finding on the first axis, or no recurrence.
    pub fn finds(&self, path: &str, line: u32, quote: &str, reason: &str) -> Reply {
        let mut finding = json!({ "path": path, "line": line, "quote": quote, "reason": reason });
        // A model keeps to the schema that it is sent. A command need not know of these fields.
        if self.request["task"].is_null() {
            (finding["title"], finding["severity"]) = (json!("A scripted finding"), json!("major"));
        }
        if self.is_recurrence { self.clean() } else { Reply::Answer(self.verdict(&[finding])) }
    }
}

impl Reply {
    pub fn ends(self, stop_reason: &'static str) -> Self {
        Self::Ends(stop_reason, self.into())
    }

    pub fn with_headers(self, headers: &[(&'static str, &str)]) -> Self {
        Self::Headers(headers.iter().map(|(name, value)| (*name, (*value).to_owned())).collect(), self.into())
    }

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
    started: Instant,
    pub(crate) cache: Arc<Mutex<PromptCache>>,
}

#[derive(Default)]
struct Log {
    jobs: Vec<Job>,
    held: usize,
    billed: Bill,
    latency: Duration,
    kept_tokens: Option<u64>,
    refusal_to_list: Option<Reply>,
}

/// Tokens. Cache writes are apart by their lifetime.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bill {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write_5m: u64,
    pub cache_write_1h: u64,
}

impl Bill {
    pub fn cache_write(&self) -> u64 {
        self.cache_write_5m + self.cache_write_1h
    }

    /// At the list prices of Sonnet 5.6, kept apart from brake1's own table so that each checks the other.
    pub fn usd(&self) -> f64 {
        let lines = [
            (self.input, 2.0),
            (self.output, 10.0),
            (self.cache_read, 0.1),
            (self.cache_write_5m, 2.5),
            (self.cache_write_1h, 4.0),
        ];
        lines.iter().map(|(tokens, price)| *tokens as f64 * price / 1e6).sum()
    }

    fn by_kind(&self) -> [u64; 4] {
        [self.input, self.output, self.cache_read, self.cache_write()]
    }
}

impl Add for Bill {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input: self.input + other.input,
            output: self.output + other.output,
            cache_read: self.cache_read + other.cache_read,
            cache_write_5m: self.cache_write_5m + other.cache_write_5m,
            cache_write_1h: self.cache_write_1h + other.cache_write_1h,
        }
    }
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
        let model = Self {
            url,
            script: watch::Sender::new(Arc::new(Job::clean)),
            log: Arc::default(),
            started: Instant::now(),
            cache: Arc::default(),
        };
        let routes = Router::new()
            .route("/command", post(command))
            .route("/v1/models", axum::routing::get(models))
            .route("/v1/messages", post(messages_api::messages))
            .route("/v1/responses", post(responses_api::responses))
            .route("/v1/chat/completions", post(chat_completions::completions));
        RUNTIME.spawn(
            axum::serve(listener, routes.layer(DefaultBodyLimit::disable()).with_state(model.clone())).into_future(),
        );
        model
    }

    pub fn script(&self, script: impl Fn(&Job) -> Reply + Send + Sync + 'static) {
        self.script.send_replace(Arc::new(script));
    }

    /// How long the Messages API takes to begin a response, and so to have its prompt in the cache.
    pub fn set_latency(&self, latency: Duration) {
        self.log.lock().unwrap().latency = latency;
    }

    pub(crate) fn latency(&self) -> Duration {
        self.log.lock().unwrap().latency
    }

    /// Chat Completions drops all but this many tokens of a prompt, and says so only in its usage.
    pub fn keep_tokens(&self, tokens: u64) {
        self.log.lock().unwrap().kept_tokens = Some(tokens);
    }

    /// Bills a request of this size as OpenAI's protocols would. Returns the prompt's tokens, and their details.
    pub(crate) fn bill_by_size(&self, bytes: usize, output: u64) -> (u64, Value) {
        let tokens = ((bytes / BYTES_PER_TOKEN) as u64).min(self.log.lock().unwrap().kept_tokens.unwrap_or(u64::MAX));
        let (cache_read, cache_write_5m) = (tokens / 2, tokens / 8);
        self.bill(Bill {
            input: tokens - cache_read - cache_write_5m,
            output,
            cache_read,
            cache_write_5m,
            cache_write_1h: 0,
        });
        (tokens, json!({ "cached_tokens": cache_read, "cache_write_tokens": cache_write_5m }))
    }

    pub fn refuse_to_list_models(&self, refusal: Reply) {
        self.log.lock().unwrap().refusal_to_list = Some(refusal);
    }

    /// Lets time pass for the prompt cache.
    pub fn skip(&self, time: Duration) {
        self.cache.lock().unwrap().skipped += time;
    }

    pub fn billed(&self) -> Bill {
        self.log.lock().unwrap().billed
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
        let billed = self.billed().by_kind();
        assert_ne!(billed, [0; 4], "nothing was billed");
        assert_eq!(KINDS.map(|kind| usage[kind].as_u64().unwrap()), billed, "reported, and billed");
    }

    pub(crate) fn bill(&self, tokens: Bill) {
        let billed = &mut self.log.lock().unwrap().billed;
        *billed = *billed + tokens;
    }

    /// The script's first reply, and a future of its first that is not a hold.
    pub(crate) fn ask(&self, job: Job) -> (Reply, impl Future<Output = Reply> + use<>) {
        let job = Job { asked_at: self.started.elapsed(), ..job };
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

async fn models(State(model): State<Model>, headers: axum::http::HeaderMap) -> axum::response::Response {
    let refusal = model.log.lock().unwrap().refusal_to_list.as_ref().and_then(Reply::outright);
    refusal.unwrap_or_else(|| axum::response::IntoResponse::into_response(list(&headers)))
}

fn list(headers: &HeaderMap) -> (axum::http::StatusCode, axum::Json<Value>) {
    if headers.values().any(|value| value.as_bytes().ends_with(crate::API_KEY.as_bytes())) {
        return (axum::http::StatusCode::OK, json!({ "data": [{ "id": "claude-sonnet-5-6" }] }).into());
    }
    let said = format!("invalid key in {:?}", headers.get("x-api-key").or(headers.get("authorization")));
    (
        axum::http::StatusCode::UNAUTHORIZED,
        json!({ "error": { "type": "authentication_error", "message": said } }).into(),
    )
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
        request,
        ..Job::default()
    };
    match model.ask(job).1.await {
        Reply::Raw(text) => text,
        Reply::Answer(mut answer) => {
            let tokens = Bill { input: 100, output: 20, cache_read: 3_000, cache_write_5m: 400, cache_write_1h: 0 };
            model.bill(tokens);
            answer["usage"] = KINDS.into_iter().zip(tokens.by_kind()).collect();
            answer.to_string()
        }
        reply => panic!("a command cannot answer {reply:?}"),
    }
}
