//! One streamed request to a provider, and the ways in which it fails.

use std::{collections::BTreeMap, io, pin::pin, time::Duration};

use anyhow::Context as _;
use brake1_common::{
    answer::{Cause, Stop},
    usage::BYTES_PER_TOKEN,
    window::Window,
};
use futures_util::{StreamExt as _, TryStreamExt as _, stream};
use jiff::Timestamp;
use reqwest::{
    Client, Url,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
    redirect,
};
use serde_json::{Value, json};
use sse_stream::SseByteStream;

use super::limits::Limits;
use crate::evaluator::stops::Rejection;

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// A local server can be silent for minutes over a long prompt, and so can a model that thinks.
const LONGEST_SILENCE: Duration = Duration::from_mins(10);
/// A stream has room for the longest response, even at one token to an event.
const MAX_STREAM_BYTES: usize = 64 << 20;
const MAX_ERROR_BYTES: usize = 64 << 10;

pub struct Endpoint {
    http: Client,
    url: Url,
}

pub struct Failure {
    pub stop: Stop,
    /// A failure is transient if the same request may succeed in a while.
    pub is_transient: bool,
    /// The provider was never reached, which may be a fault of this machine.
    pub is_cut_off: bool,
    /// The words in which the provider has found fault with the request itself.
    pub complaint: Option<String>,
}

impl From<Stop> for Failure {
    fn from(stop: Stop) -> Self {
        Self {
            is_transient: matches!(stop.cause, Cause::RateLimit | Cause::Overloaded),
            is_cut_off: false,
            complaint: None,
            stop,
        }
    }
}

impl Failure {
    pub fn broken_stream(why: impl std::fmt::Display) -> Self {
        Stop::new(Cause::Overloaded, format!("the provider's stream broke: {why}")).into()
    }
}

pub struct Events(reqwest::Response);

impl Endpoint {
    /// The operator's `headers` replace the protocol's own.
    pub fn new(
        base_url: &str,
        path: &str,
        own: &[(&str, &str)],
        headers: &BTreeMap<String, String>,
    ) -> anyhow::Result<Self> {
        // No message repeats the URL, since a gateway's may contain a password.
        let url = Url::parse(base_url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.context("the pool's `base_url` must start with https:// or http://")?;
        url.set_path(&format!("{}/{path}", url.path().trim_end_matches('/')));

        let mut sent = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        for (name, value) in own.iter().copied().chain(headers.iter().map(|(name, value)| (&**name, &**value))) {
            let mut value = HeaderValue::from_str(value).context("the API key must be one line of plain text")?;
            value.set_sensitive(true);
            sent.insert(HeaderName::try_from(name)?, value);
        }
        let mut http = Client::builder()
            .user_agent(concat!("brake1/", env!("CARGO_PKG_VERSION")))
            .default_headers(sent)
            // A redirect would take the key and the code along to wherever it leads.
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_DEADLINE)
            .read_timeout(LONGEST_SILENCE);
        if url.scheme() == "http" {
            // A machine that has no certificates can still use a local server.
            http = http.tls_certs_only([]);
        }
        Ok(Self { http: http.build().context("cannot set up TLS")?, url })
    }

    /// The path `beside` is relative to the endpoint's own.
    pub async fn get(&self, beside: &str) -> Result<Value, Failure> {
        let url = self.url.join(beside).map_err(|error| Stop::new(Cause::Misconfigured, error))?;
        let response = send(self.http.get(url).timeout(CONNECT_DEADLINE * 3), 0).await?;
        response.json().await.map_err(|error| Stop::new(Cause::Misconfigured, error.without_url()).into())
    }

    pub async fn post(&self, body: String) -> Result<Events, Failure> {
        let tokens = body.len() as u64 / BYTES_PER_TOKEN;
        let response = send(self.http.post(self.url.clone()).body(body), tokens).await?;
        let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        if let Some(other) = content_type.filter(|name| name.contains("html") || name.contains("application/json")) {
            let message =
                format!("the provider answered with {other} and not with a stream; check the pool's `base_url`");
            return Err(Stop::new(Cause::Misconfigured, message).into());
        }
        Ok(Events(response))
    }
}

impl Events {
    pub fn ease_off(&self) -> Option<Duration> {
        Limits { headers: self.0.headers(), now: Timestamp::now() }.ease_off()
    }

    pub async fn read(self, mut on_event: impl FnMut(&Value) + Send) -> Result<(), Failure> {
        let chunks = stream::try_unfold((self.0, MAX_STREAM_BYTES), async |(mut response, room)| {
            let chunk = response.chunk().await.map_err(|error| io::Error::other(error.without_url()))?;
            let Some(chunk) = chunk else { return io::Result::Ok(None) };
            let room = room.checked_sub(chunk.len()).ok_or_else(|| io::Error::other("it is over 64 MiB"))?;
            Ok(Some((chunk, (response, room))))
        });
        let mut events = pin!(SseByteStream::new(chunks.boxed()));
        while let Some(event) = events.try_next().await.map_err(Failure::broken_stream)? {
            let data = event.data.unwrap_or_default();
            match data.trim() {
                "" => continue,
                "[DONE]" => break,
                _ => {}
            }
            // An unreadable event fails the stream, since it could be the middle of the answer.
            let event: Value = serde_json::from_str(&data).map_err(Failure::broken_stream)?;
            // The Responses API has an error in a response that has failed, or as the event itself.
            match event["type"].as_str() {
                _ if !event["error"].is_null() => return Err(failed_in_stream(&event)),
                Some("response.failed") => return Err(failed_in_stream(&event["response"])),
                Some("error") => return Err(failed_in_stream(&json!({ "error": event }))),
                _ => {}
            }
            on_event(&event);
            if ["message_stop", "response.completed", "response.incomplete"].iter().any(|last| event["type"] == *last) {
                break;
            }
        }
        Ok(())
    }
}

/// The request has about this many `tokens`.
async fn send(request: reqwest::RequestBuilder, tokens: u64) -> Result<reqwest::Response, Failure> {
    let response = request.send().await.map_err(|error| {
        let (is_cut_off, error) = (error.is_connect(), anyhow::Error::from(error.without_url()));
        let message = format!("cannot reach the provider ({error:#}); check the network, and the pool's `base_url`");
        Failure { is_cut_off, ..Stop::new(Cause::Overloaded, message).into() }
    })?;
    if response.status().is_success() { Ok(response) } else { Err(refused(response, tokens).await) }
}

async fn refused(mut response: reqwest::Response, tokens: u64) -> Failure {
    let mut body = Vec::new();
    while body.len() < MAX_ERROR_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    // A CDN or a proxy answers with a page instead of JSON, and then the status tells enough.
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    // Gemini wraps its error in an array.
    let body = &upstream(body.get(0).unwrap_or(&body));
    let (status, limits) = (response.status(), Limits { headers: response.headers(), now: Timestamp::now() });
    let rejection = rejection(Some(status.as_u16().into()), body);
    let (complaint, has_remedy) = (complaint(&rejection), rejection.remedy().is_some());
    let is_subscription_spent = status == 429 && limits.is_subscription_spent();
    let whole_limit = limits
        .unused_input_limit()
        .filter(|limit| status == 429 && tokens > *limit && rejection.message.contains("input tokens"));
    let Stop { cause, message: said, window, .. } = rejection.into();
    let cause = match whole_limit {
        _ if is_subscription_spent => Cause::SpendLimit,
        Some(_) => Cause::TooLong,
        None => cause,
    };
    // llama.cpp names its window in a field of its own.
    let window = whole_limit.or(body["error"]["n_ctx"].as_u64()).map(Window).or(window);
    let advice = match cause {
        Cause::Auth => "; check the pool's API key",
        Cause::Misconfigured if status.is_redirection() => {
            "; brake1 follows no redirect, so correct the pool's `base_url`"
        }
        Cause::Misconfigured if !has_remedy => "; check the pool's `model` and `base_url`",
        _ => "",
    };
    let said = Some(said.as_str()).filter(|said| !said.is_empty()).or(status.canonical_reason());
    let message = format!("{} {}{advice}", status.as_u16(), said.unwrap_or_default());
    let failure = Failure::from(Stop { retry_after: limits.retry_after(), window, ..Stop::new(cause, message) });
    let is_transient =
        limits.should_retry().unwrap_or(failure.is_transient) && !matches!(cause, Cause::SpendLimit | Cause::TooLong);
    Failure { is_transient, complaint, ..failure }
}

/// The request was accepted, so an error of a kind that is not known is taken for the provider's own trouble.
fn failed_in_stream(event: &Value) -> Failure {
    let event = &upstream(event);
    let rejection = rejection(event["error"]["code"].as_u64(), event);
    match rejection.cause() {
        Cause::Other if rejection.status.is_none() && !rejection.is_of_the_request() => {
            Failure::broken_stream(rejection.message)
        }
        _ => Failure { complaint: complaint(&rejection), ..Stop::from(rejection).into() },
    }
}

fn complaint(rejection: &Rejection) -> Option<String> {
    let is_open = matches!(rejection.cause(), Cause::Other | Cause::Misconfigured);
    (is_open && rejection.is_of_the_request()).then(|| rejection.words())
}

/// OpenRouter says only that its provider has failed, and has that one's own error in `metadata.raw`.
fn upstream(body: &Value) -> Value {
    let inner = match &body["error"]["metadata"]["raw"] {
        Value::String(raw) => serde_json::from_str(raw).unwrap_or_else(|_| json!({ "message": raw })),
        raw => raw.clone(),
    };
    let Rejection { kind, code, param, message, .. } = rejection(None, inner.get(0).unwrap_or(&inner));
    if message.is_empty() {
        return body.clone();
    }
    let details = json!({ "error_code": code });
    json!({ "error": { "type": kind, "code": body["error"]["code"], "details": details, "param": param, "message": message } })
}

fn rejection(status: Option<u64>, body: &Value) -> Rejection<'_> {
    let first = |pointers: &[&str]| pointers.iter().find_map(|pointer| body.pointer(pointer)?.as_str());
    Rejection {
        status,
        kind: first(&["/error/type"]).unwrap_or_default(),
        code: first(&["/error/details/error_code", "/error/code"]).unwrap_or_default(),
        param: first(&["/error/param"]).unwrap_or_default(),
        message: first(&["/error/message", "/error", "/message", "/detail"]).unwrap_or_default(),
    }
}
