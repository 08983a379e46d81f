//! What the rules are told about a repository.

use std::sync::Arc;

use brake1_common::{
    ids::{AxisId, Digest, PoolName, ReviewId, Sha},
    instrument::{Baseline, Finding, Instrument},
};
use serde::{Deserialize, Serialize};

/// What a review is of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subject {
    pub repo: String,
    pub branch: String,
    pub target: String,
}

impl Subject {
    pub fn review_id(&self) -> ReviewId {
        ReviewId::of(&self.repo, &self.branch)
    }
}

/// Where the subject's refs stand at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub baseline: Baseline,
    /// The head's tree, which tells a new draft from an empty commit.
    pub tree: Sha,
    /// The tip of the target branch, where policy and context come from.
    pub tip: Sha,
}

/// The ways in which one command departs from the policy in force.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trial {
    /// The digest of a policy file that stands in for the target branch's.
    pub policy: Option<Digest>,
    pub no_apply: bool,
}

/// What the policy asks for at one position.
#[derive(Debug)]
pub struct Plan {
    pub position: Position,
    /// The earlier findings that its instruments tell of.
    pub earlier: Vec<Finding>,
    pub terms: Terms,
    pub work: Work,
    pub instruments: Vec<(Digest, Arc<Instrument>)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub pool: PoolName,
    pub max_rounds: Option<usize>,
    pub hold_on_rejections: bool,
    pub trial: Trial,
    pub deviations: Vec<String>,
    pub confidence: Confidence,
    /// Changed files that evaluators are told to read, since their diff is too big to send.
    pub unsent: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Confidence {
    #[default]
    Full,
    Reduced,
}

#[derive(Clone, Debug)]
pub enum Work {
    Skip(Skip),
    AwaitApproval(RefusedApply),
    Audit(Audit),
}

/// The change edits these rules, and may not write its own evaluators' instructions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefusedApply {
    pub rules: Vec<String>,
    pub by_operator: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Skip {
    EmptyDiff,
    ModeOff,
    Exempt,
}

/// A round's width: `evaluators` slots on each panel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Audit {
    pub evaluators: usize,
    pub panels: Vec<Panel>,
}

/// The evaluators of a round who are all asked the same. The floor holds for each panel that gates.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Panel {
    pub instrument: Digest,
    pub axes: Vec<AxisId>,
    /// False for evaluators who are given the unapplied context, for comparison only.
    pub gates: bool,
}

impl Audit {
    pub(super) fn gating(&self) -> impl Iterator<Item = &Panel> {
        self.panels.iter().filter(|panel| panel.gates)
    }
}

impl Plan {
    pub(super) fn asks(&self, panel: &Panel) -> bool {
        matches!(&self.work, Work::Audit(audit) if audit.panels.contains(panel))
    }

    pub(super) fn instrument(&self, wanted: &Digest) -> Option<&Arc<Instrument>> {
        self.instruments.iter().find(|(digest, _)| digest == wanted).map(|(_, instrument)| instrument)
    }
}
