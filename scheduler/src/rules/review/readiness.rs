//! What a pull request must have before anything is spent on it: no draft mark, a trusted or approved head, green CI.

use brake1_common::ids::Sha;
use jiff::Timestamp;

use crate::{
    config::Settings,
    rules::reads::{Position, Terms},
};

#[derive(Clone, Debug, Default, Hash)]
pub struct Readiness {
    /// The head that a human has last approved.
    pub approved: Option<Sha>,
    /// The review has waited for CI to finish or fall quiet since this time.
    pub ci_since: Option<Timestamp>,
}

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

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Unready {
    /// The author has no write access, and no human has approved this head.
    Unapproved,
    Ci(CiWait),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum CiWait {
    Draft,
    CiFailed(Vec<String>),
    CiRunning { checks: Vec<String>, deadline: Timestamp },
    // Nothing is unfinished, but CI may not have registered all that it will run.
    CiNotYetQuiet { until: Timestamp },
}

impl CiWait {
    pub fn ends_at(&self) -> Option<Timestamp> {
        if let Self::CiRunning { deadline: at, .. } | Self::CiNotYetQuiet { until: at } = self {
            Some(*at)
        } else {
            None
        }
    }

    /// What there is to wait for in these checks. None means green.
    pub(super) fn of(
        checks: &[CiCheck],
        Terms { required_checks: required, ignored_checks, .. }: &Terms,
        since: Timestamp,
        settings: &Settings,
        now: Timestamp,
    ) -> Option<Self> {
        let is_named = |check: &CiCheck, name: &String| check.name.eq_ignore_ascii_case(name);
        let is_ignored = |check: &CiCheck| {
            ignored_checks.iter().any(|name| match name.strip_suffix('*') {
                Some(start) => check.name.to_lowercase().starts_with(&start.to_lowercase()),
                None => is_named(check, name),
            })
        };
        let is_counted = |check: &&CiCheck| {
            if required.is_empty() { !is_ignored(check) } else { required.iter().any(|name| is_named(check, name)) }
        };
        let counted = || checks.iter().filter(is_counted);
        let names = |state| counted().filter(move |check| check.state == state).map(|check| check.name.clone());

        let failed: Vec<_> = names(CiState::Failed).collect();
        if !failed.is_empty() {
            return Some(Self::CiFailed(failed));
        }
        let missing = required.iter().filter(|name| !checks.iter().any(|check| is_named(check, name)));
        let unfinished: Vec<_> = names(CiState::Pending).chain(missing.cloned()).collect();
        if !unfinished.is_empty() {
            return Some(Self::CiRunning { checks: unfinished, deadline: since + settings.ci_timeout });
        }
        // A CI service can report any time it likes, and one in the future must not put the round off.
        let changes = counted().filter_map(|check| check.changed_at).filter(|at| *at <= now + settings.ci_quiet);
        let until = changes.fold(since, Timestamp::max) + settings.ci_quiet;
        (now < until).then_some(Self::CiNotYetQuiet { until })
    }
}

impl Readiness {
    pub(super) fn lacks_approval(&self, position: &Position) -> bool {
        let is_approved = self.approved.as_ref() == Some(&position.baseline.head);
        position.pull.as_ref().is_some_and(|pull| !pull.may_write && !is_approved)
    }
}
