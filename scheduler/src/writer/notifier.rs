//! Sends the operator's notices to a Slack-compatible webhook. Each is stored until it has been taken.

use std::{sync::Arc, time::Duration};

use anyhow::Context as _;
use brake1_common::{ids::ReviewId, text::visible};
use jiff::Timestamp;
use reqwest::{StatusCode, Url, header::RETRY_AFTER};
use secrecy::ExposeSecret as _;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::counters;
use crate::{
    config::{PublicUrl, secret_in},
    store::{Store, Table, Write},
    view::Credentials,
};

const DEADLINE: Duration = Duration::from_secs(10);
/// Slack takes one message a second.
const PACE: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_mins(5);
const STALE_AFTER: Duration = Duration::from_hours(24);

pub struct Notifier {
    http: reqwest::Client,
    /// The URL is a secret, so no error may repeat it.
    url: Url,
    public_url: Option<PublicUrl>,
    stored: Notify,
}

#[derive(Serialize, Deserialize)]
struct Pending {
    at: Timestamp,
    notice: Worded,
}

#[derive(Serialize, Deserialize)]
struct Worded {
    text: String,
    review: Option<ReviewId>,
}

impl Notifier {
    pub fn from_env(variable: &str, public_url: Option<PublicUrl>) -> anyhow::Result<Self> {
        let url = secret_in(variable).context("`notify_url_env` names no URL")?;
        let url = Url::parse(url.expose_secret()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        Ok(Self {
            url: url.with_context(|| format!("{variable} is not a URL that starts with https://"))?,
            http: reqwest::Client::builder().timeout(DEADLINE).redirect(reqwest::redirect::Policy::none()).build()?,
            public_url,
            stored: Notify::new(),
        })
    }

    /// A notice's record is committed with the change that it tells of.
    pub(super) fn record(text: String, review: Option<ReviewId>) -> Write {
        let pending = Pending { at: Timestamp::now(), notice: Worded { text, review } };
        Write::put(Table::Notices, &uuid::Uuid::new_v4().to_string(), &pending)
    }

    pub(super) fn wake(&self) {
        self.stored.notify_one();
    }

    /// This never ends.
    pub async fn run(self: Arc<Self>, store: Arc<dyn Store>) -> anyhow::Result<()> {
        loop {
            match store.records::<Pending>(Table::Notices).await {
                Ok(mut pending) => {
                    pending.sort_by_key(|(_, pending)| pending.at);
                    for (key, pending) in pending {
                        self.deliver(&pending).await;
                        while store.commit(&[Write::delete(Table::Notices, &key)]).await.is_err() {
                            tokio::time::sleep(PACE).await;
                        }
                        tokio::time::sleep(PACE).await;
                    }
                    self.stored.notified().await;
                }
                Err(_) => tokio::time::sleep(PACE).await,
            }
        }
    }

    async fn deliver(&self, pending: &Pending) {
        let page = self.public_url.as_ref().zip(pending.notice.review.as_ref());
        let page = page.map(|(pages, id)| format!("\n{}", pages.of_review(id)));
        let body = serde_json::json!({
            "text": format!("brake1: {}{}", inert(&Credentials::default().mask(&pending.notice.text)), page.unwrap_or_default()),
            "mrkdwn": false, "unfurl_links": false, "unfurl_media": false,
        });
        let mut wait = PACE;
        while Timestamp::now() < pending.at + STALE_AFTER {
            let sent = self.http.post(self.url.clone()).json(&body).send().await;
            counters::count_notification(sent.as_ref().is_ok_and(|response| response.status().is_success()));
            match sent {
                Ok(response) if response.status().is_success() => return,
                // It is this message that is refused, and it must not hold up the others.
                Ok(response) if response.status() == StatusCode::BAD_REQUEST => break,
                Ok(response) => {
                    let named = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
                    wait = wait.max(named.map(Duration::from_secs).unwrap_or_default()).min(LONGEST_RETRY);
                    tracing::warn!("the notification URL answered {}; trying again", response.status());
                }
                Err(error) => tracing::warn!("cannot reach the notification URL ({})", error.without_url()),
            }
            tokio::time::sleep(wait).await;
            wait = (wait * 2).min(LONGEST_RETRY);
        }
        tracing::warn!("giving up on a notification: {}", visible(&pending.notice.text));
    }
}

/// Slack reads mentions and links from angle brackets. Its imitators read a bare `@channel` and Markdown links too.
fn inert(text: &str) -> String {
    let escaped = visible(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    escaped.replace('@', "@\u{200b}").replace("](", "]\u{200b}(")
}
