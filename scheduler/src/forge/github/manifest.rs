//! What the App needs of GitHub, and how GitHub creates one from that description.

use anyhow::Context as _;
use axum::http::Method;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    api::{self, Api},
    people::CALLBACK_PATH,
};
use crate::{config::PublicUrl, view::words::url_path};

pub const WEBHOOK_PATH: &str = "/webhooks/github";
const LONGEST_NAME: usize = 34;

/// Each permission comes with whether it must be for writing.
pub(super) const PERMISSIONS: [(&str, bool); 7] = [
    ("checks", true),
    ("contents", false),
    ("issues", false),
    ("merge_queues", false),
    ("metadata", false),
    ("pull_requests", true),
    ("statuses", false),
];
/// An App that may write checks gets their events without asking.
pub(super) const EVENTS: [&str; 5] = ["issue_comment", "merge_group", "pull_request", "repository", "status"];

pub(super) fn level(writes: bool) -> &'static str {
    if writes { "write" } else { "read" }
}

/// An App that is to be created.
pub struct NewApp {
    pub owner: String,
    pub web_url: String,
    pub api_url: String,
    /// Without a public address, the App gets no webhook and signs nobody in.
    pub public_url: Option<PublicUrl>,
}

/// GitHub tells the secrets only this once.
#[derive(Deserialize)]
pub struct CreatedApp {
    pub id: u64,
    pub html_url: String,
    pub pem: String,
    pub client_id: String,
    pub client_secret: String,
    pub webhook_secret: Option<String>,
}

impl NewApp {
    pub(crate) fn manifest(&self, redirect_url: &str) -> Value {
        let own = |path| self.public_url.as_ref().map(|url| url.with_path(path));
        let home = own("").unwrap_or_else(|| format!("{}/{}", self.web_url, self.owner));
        json!({
            // An App's name must be the only one of its kind on all of GitHub.
            "name": String::from_iter(format!("brake1-{}", self.owner).chars().take(LONGEST_NAME)),
            "description": "A merge gate for changes written by AI agents",
            "url": home,
            "public": false,
            "redirect_url": redirect_url,
            "callback_urls": Vec::from_iter(own(CALLBACK_PATH)),
            "hook_attributes": { "url": own(WEBHOOK_PATH).unwrap_or(home.clone()), "active": self.public_url.is_some() },
            "default_permissions": Map::from_iter(PERMISSIONS.map(|(name, writes)| (name.into(), level(writes).into()))),
            "default_events": EVENTS,
        })
    }

    pub(crate) async fn convert(&self, code: &str) -> anyhow::Result<CreatedApp> {
        let api = Api::connect(&api::http_client()?, &self.api_url, None, |api| api)?;
        let route = format!("/app-manifests/{}/conversions", url_path(code));
        // The route holds the code, which is as good as the App's key until it is used.
        let created =
            api.send(Method::POST, &route, &json!({})).await.map_err(|error| anyhow::anyhow!("{}", error.root_cause()));
        created.context("GitHub did not hand over the App")
    }
}
