//! Signed webhooks. An event is only a hint of where to look, so one that is lost, repeated or late does no harm.

use std::sync::Arc;

use axum::{
    Router,
    body::Bytes,
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, StatusCode},
    routing::post,
};
use brake1_common::ids::Sha;
use hmac::{Hmac, KeyInit as _, Mac as _};
use secrecy::{ExposeSecret as _, SecretString};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use super::{CHECK_NAME, Intake, Repo, commands, models};

/// GitHub sends nothing larger.
const MAX_BODY_BYTES: usize = 25 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hint {
    Pull {
        repo: Repo,
        number: u64,
    },
    Ci {
        repo: Repo,
        head: Sha,
    },
    /// Someone pressed Re-run.
    Rerun {
        repo: Repo,
        head: Sha,
    },
    MergeGroup {
        repo: Repo,
        head: Sha,
        branch: String,
    },
    /// The set of repositories, or a name, has changed.
    Sweep,
}

/// The parts of any event that a hint is made from.
#[derive(Deserialize)]
pub struct Event {
    #[serde(default)]
    action: String,
    repository: Option<EventRepository>,
    installation: Option<models::Installation>,
    pull_request: Option<Numbered>,
    issue: Option<Numbered>,
    comment: Option<EventComment>,
    check_run: Option<EventCheck>,
    check_suite: Option<EventCheck>,
    merge_group: Option<MergeGroup>,
    sha: Option<Sha>,
    context: Option<String>,
}

#[derive(Deserialize)]
struct EventRepository {
    id: u64,
    full_name: String,
}

#[derive(Deserialize)]
struct Numbered {
    number: u64,
    pull_request: Option<models::Empty>,
}

#[derive(Deserialize)]
struct EventComment {
    body: String,
}

#[derive(Deserialize)]
struct EventCheck {
    head_sha: Sha,
    #[serde(default)]
    name: String,
}

#[derive(Deserialize)]
struct MergeGroup {
    head_sha: Sha,
    head_ref: String,
}

impl Event {
    /// Events and actions that brake1 has no use for, new ones included, give None.
    pub fn hint(kind: &str, body: &[u8]) -> serde_json::Result<Option<Hint>> {
        match kind {
            "installation" | "installation_repositories" | "repository" => Ok(Some(Hint::Sweep)),
            "pull_request" | "issue_comment" | "check_run" | "check_suite" | "status" | "merge_group" => {
                Ok(serde_json::from_slice::<Self>(body)?.into_hint(kind))
            }
            _ => Ok(None),
        }
    }

    fn into_hint(self, kind: &str) -> Option<Hint> {
        let EventRepository { id, full_name } = self.repository?;
        let repo = Repo { id, name: full_name, installation: self.installation.map(|installation| installation.id) };
        let is_own = |name: &str| name.eq_ignore_ascii_case(CHECK_NAME);
        match (kind, self.action.as_str()) {
            (
                "pull_request",
                "opened" | "reopened" | "synchronize" | "edited" | "closed" | "ready_for_review" | "converted_to_draft",
            ) => Some(Hint::Pull { repo, number: self.pull_request?.number }),
            ("issue_comment", "created") if self.comment?.body.to_lowercase().contains(commands::PREFIX) => {
                Some(Hint::Pull { repo, number: self.issue.filter(|issue| issue.pull_request.is_some())?.number })
            }
            ("check_run", "rerequested") => {
                Some(Hint::Rerun { repo, head: self.check_run.filter(|run| is_own(&run.name))?.head_sha })
            }
            ("check_suite", "rerequested") => Some(Hint::Rerun { repo, head: self.check_suite?.head_sha }),
            ("check_run", "completed") => {
                Some(Hint::Ci { repo, head: self.check_run.filter(|run| !is_own(&run.name))?.head_sha })
            }
            ("status", _) if !is_own(&self.context?) => Some(Hint::Ci { repo, head: self.sha? }),
            ("merge_group", "checks_requested") => {
                self.merge_group.map(|group| Hint::MergeGroup { repo, head: group.head_sha, branch: group.head_ref })
            }
            _ => None,
        }
    }
}

impl Intake {
    pub fn webhook(self: &Arc<Self>, secret: SecretString) -> Router {
        let receive = post(receive).layer(DefaultBodyLimit::max(MAX_BODY_BYTES));
        Router::new().route("/webhooks/github", receive).with_state((self.clone(), secret))
    }
}

fn is_signed(secret: &SecretString, signature: &str, body: &[u8]) -> bool {
    let claimed = signature.strip_prefix("sha256=").and_then(|digits| hex::decode(digits).ok());
    let mac = Hmac::<Sha256>::new_from_slice(secret.expose_secret().as_bytes()).ok();
    mac.zip(claimed).is_some_and(|(mac, claimed)| mac.chain_update(body).verify_slice(&claimed).is_ok())
}

async fn receive(
    State((intake, secret)): State<(Arc<Intake>, SecretString)>,
    headers: HeaderMap,
    body: Bytes,
) -> (StatusCode, &'static str) {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    if !is_signed(&secret, header("x-hub-signature-256"), &body) {
        return (StatusCode::UNAUTHORIZED, "the signature does not match; give GitHub and brake1 the same secret\n");
    }
    match Event::hint(header("x-github-event"), &body) {
        Err(_) => {
            (StatusCode::BAD_REQUEST, "this is not the JSON of that event; set the content type to application/json\n")
        }
        Ok(None) => (StatusCode::OK, "ignored\n"),
        Ok(Some(hint)) => match intake.store(hint).await {
            Ok(()) => (StatusCode::ACCEPTED, "stored\n"),
            Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "not stored; the next sweep makes up for it\n"),
        },
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn signature_agrees_with_githubs_published_vector() {
        let signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
        let is_signed = |signature, body| super::is_signed(&"It's a Secret to Everybody".into(), signature, body);
        assert!(is_signed(signature, b"Hello, World!"));
        assert!(!is_signed(signature, b"Hello, World?") && !is_signed("sha256=", b"Hello, World!"));
    }
}
