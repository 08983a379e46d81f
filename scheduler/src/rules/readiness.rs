//! What a pull request must have before anything is spent on it: no draft mark, a trusted or approved head, green CI.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Settings,
    review::{Review, Standing},
};

/// A status or a check run on the head. brake1's own is never among them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CiCheck {
    pub name: String,
    pub state: CiState,
    pub changed_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CiState {
    Pending,
    Passed,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Unready {
    Draft,
    /// Its author has no write access, and no human has approved this head.
    Unapproved,
    CiFailed(Vec<String>),
    CiRunning {
        checks: Vec<String>,
        deadline: Timestamp,
    },
    /// Nothing is unfinished, but CI may not have registered all that it will run.
    CiSettling {
        until: Timestamp,
    },
}

impl Unready {
    pub fn ends_at(&self) -> Option<Timestamp> {
        match self {
            Self::CiRunning { deadline: at, .. } | Self::CiSettling { until: at } => Some(*at),
            Self::Draft | Self::Unapproved | Self::CiFailed(_) => None,
        }
    }
}

impl Review {
    pub(super) fn lacks_approval(&self) -> bool {
        let is_approved = self.approved.as_ref() == Some(&self.position.baseline.head);
        self.position.pull.as_ref().is_some_and(|pull| !pull.may_write && !is_approved)
    }

    pub(super) fn waits_for_ci(&self) -> bool {
        let Some(Standing::Unready(unready)) = &self.standing else { return false };
        !matches!(unready, Unready::Draft | Unready::Unapproved)
    }

    /// Only when a round may be about to open, since it costs requests.
    pub(super) fn wants_ci(&self) -> bool {
        let is_decided = matches!(self.standing, Some(Standing::Passed(_) | Standing::Skipped(_)));
        !is_decided && self.unfinished_round().is_none() && self.is_answered()
    }

    /// Whether a round may open now. If not, the review is left saying why. `checks` is None if CI was not read.
    pub(super) fn check_readiness(&mut self, checks: Option<&[CiCheck]>, settings: &Settings, now: Timestamp) -> bool {
        let Some(pull) = &self.position.pull else { return true };
        let since = self.ci_since.unwrap_or(now);
        let unready = match checks {
            _ if pull.draft => Unready::Draft,
            _ if self.lacks_approval() => Unready::Unapproved,
            None => return false,
            Some(checks) => match judge_ci(checks, &self.terms.required_checks, since, settings, now) {
                None => {
                    self.ci_since = None;
                    return true;
                }
                Some(Unready::CiRunning { checks, deadline }) if deadline <= now => {
                    (self.ci_since, self.ci_overdue) = (None, Some((deadline, checks)));
                    return false;
                }
                Some(unready) => unready,
            },
        };
        self.ci_since = unready.ends_at().map(|_| since);
        self.standing = Some(Standing::Unready(unready));
        false
    }
}

/// None means green.
fn judge_ci(
    checks: &[CiCheck],
    required: &[String],
    since: Timestamp,
    settings: &Settings,
    now: Timestamp,
) -> Option<Unready> {
    let is_named = |check: &CiCheck, name: &String| check.name.eq_ignore_ascii_case(name);
    let counted =
        || checks.iter().filter(|check| required.is_empty() || required.iter().any(|name| is_named(check, name)));
    let names = |state| counted().filter(move |check| check.state == state).map(|check| check.name.clone());

    let failed: Vec<_> = names(CiState::Failed).collect();
    if !failed.is_empty() {
        return Some(Unready::CiFailed(failed));
    }
    let missing = required.iter().filter(|name| !checks.iter().any(|check| is_named(check, name)));
    let unfinished: Vec<_> = names(CiState::Pending).chain(missing.cloned()).collect();
    if !unfinished.is_empty() {
        return Some(Unready::CiRunning { checks: unfinished, deadline: since + settings.ci_timeout });
    }
    // A CI service can report any time it likes, and one in the future must not put the round off.
    let last_change = counted().filter_map(|check| check.changed_at).filter(|at| *at <= now + settings.ci_settle).max();
    let until = last_change.map_or(since, |at| at.max(since)) + settings.ci_settle;
    (now < until).then_some(Unready::CiSettling { until })
}
