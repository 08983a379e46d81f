//! GitHub's events. Each is only a hint of what to read, so one that is lost, repeated or late does no harm.

use brake1_common::ids::Sha;
use serde::{Deserialize, Serialize};

use super::{Repo, commands, models, wording};
use crate::config::CHECK_NAME;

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
    user: Option<models::User>,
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

impl EventComment {
    /// Of the edits, which brake1's own are among, only a bot's can give a command.
    fn may_hold_commands(&self, action: &str) -> bool {
        let is_a_bots = self.user.as_ref().is_some_and(|user| user.kind != "User");
        let counts = action == "created" || (is_a_bots && wording::covered_by(&self.body).is_none());
        counts && self.body.to_lowercase().contains(commands::PREFIX)
    }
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
            // Whatever is done to a pull request wakes one that was dormant.
            ("pull_request", _) => Some(Hint::Pull { repo, number: self.pull_request?.number }),
            ("issue_comment", "created" | "edited") if self.comment.as_ref()?.may_hold_commands(&self.action) => {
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
