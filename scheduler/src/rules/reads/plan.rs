//! What the policy asks for at one position.

use std::sync::Arc;

use brake1_common::{
    git::ChangedFile,
    ids::{AxisId, ClaimId, Digest, FindingId, Sha},
    instrument::{Baseline, Finding, Instrument},
    usage::Money,
    window::Window,
};
use serde::{Deserialize, Serialize};

use super::position::{Intent, Position, Pull};
use crate::config::{
    PoolList, Settings, is_same_login,
    policy::{Mode, Policy},
};

/// The limit keeps a round's prompts and jobs within the scheduler's memory and time.
pub const MAX_PARTS: usize = 200;

#[derive(Debug)]
pub struct Plan {
    pub position: Position,
    /// The plan's instruments tell of these findings.
    pub earlier: Vec<Finding>,
    pub sizing: Sizing,
    /// The instruments show what has been edited since this baseline, which lies on these lines.
    pub since: Option<Baseline>,
    pub fix: Vec<Lines>,
    /// A plain git repository has no intent, and none is read where no evaluator is to be asked.
    pub intent: Option<Intent>,
    pub terms: Terms,
    pub work: Work,
    pub instruments: Vec<(Digest, Arc<Instrument>)>,
    /// The evaluators of the round of this number would have seen exactly the same at this position.
    pub carries: Option<u32>,
}

/// A round that has passed, with all that tells what its evaluators saw.
#[derive(Clone, Debug)]
pub struct Carriable {
    pub round: u32,
    pub baseline: Baseline,
    pub tree: Sha,
    pub panels: Vec<Panel>,
    pub made_from: MadeFrom,
    /// For each verdict, its instrument and the runs of its job. None unless all of them can be replayed.
    pub transcripts: Option<Vec<(Digest, Vec<ClaimId>)>>,
}

/// What it takes, besides the repository and the settled findings, to build a round's instruments again.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MadeFrom {
    pub since: Option<Baseline>,
    pub sizing: Sizing,
    /// A digest of both versions of each changed file whose content no instrument shows.
    pub unshown: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lines {
    pub path: String,
    pub first: u32,
    pub last: u32,
}

/// The baselines of the complete rounds, from the last that blocked.
#[derive(Clone, Debug, Default)]
pub struct Past {
    pub blocked: Option<Baseline>,
    pub passed: Vec<Baseline>,
}

impl Past {
    /// The baseline that a round at this one is compared with. A round that passed at this very baseline is not
    /// counted, so that it would be asked the same again, and its verdicts stand.
    pub fn before(&self, baseline: &Baseline) -> Option<Baseline> {
        self.passed.iter().take_while(|passed| *passed != baseline).last().or(self.blocked.as_ref()).cloned()
    }
}

/// What a review has learned of its model's window, from requests that were too long.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sizing {
    /// A digest of the pool's model and window, for which alone the rest holds.
    pub of: Option<Digest>,
    /// The window that earlier baselines have shown.
    pub learned: Option<Window>,
    /// The times that the parts of the current baseline were divided again.
    pub divisions: Vec<Division>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Division {
    pub window: Window,
    /// The parts with these instruments had their floor, and stay as they are.
    pub kept: Vec<Digest>,
}

/// The ways in which one command departs from the policy in force.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Trial {
    /// The digest of a policy file that stands in for the target branch's.
    pub policy: Option<Digest>,
    pub no_apply: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Terms {
    pub pool: PoolList,
    pub max_rounds: Option<usize>,
    pub strict_rounds: Option<usize>,
    pub escalate_after: Option<usize>,
    pub hold_on_rejections: bool,
    pub advisory: bool,
    pub escalate_to: Vec<String>,
    pub required_checks: Vec<String>,
    pub ignored_checks: Vec<String>,
    pub trial: Trial,
    pub deviations: Vec<String>,
    pub confidence: Confidence,
    /// These generated files are only listed to the evaluators.
    pub unsent: Vec<String>,
    /// The quotes of these accepted findings still stand. They are looked up only under a round cap.
    pub still_quoted: Vec<FindingId>,
    /// What the operator's configuration said of policy when these terms were made.
    pub operators_policy: Option<Digest>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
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
    Unshowable(Unshowable),
    Audit(Audit),
}

/// Why evaluators cannot be shown the whole change.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Unshowable {
    // These files are text, and too big to compare.
    Files { paths: Vec<String> },
    // One changed line of each of these files is more than a part holds.
    Lines { paths: Vec<String>, window: Window },
    // To send one prompt costs more than a job may spend.
    TooDear { cost: Money, max_job: Money },
    // A prompt takes this many bytes without any of the diff.
    Context { bytes: usize, window: Window },
    Parts { window: Window },
}

/// The change edits these rules, and may not write its own evaluators' instructions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RefusedApply {
    pub rules: Vec<String>,
    pub by_operator: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Skip {
    EmptyDiff,
    ModeOff,
    Exempt,
    OtherAuthor,
    Unlabelled,
}

/// A round has `evaluators` slots on each of these panels.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Audit {
    pub evaluators: usize,
    pub panels: Vec<Panel>,
    /// These panels' parts were divided again. Their verdicts count towards no floor, but their findings are kept.
    pub divided: Vec<Panel>,
    /// A round that does not record this is never carried.
    pub made_from: Option<MadeFrom>,
}

/// The evaluators of a round who are all asked the same, of one part. The floor holds for each panel that gates.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Panel {
    pub instrument: Digest,
    pub axes: Vec<AxisId>,
    /// A panel that is given the unapplied context is for comparison, and does not gate.
    pub gates: bool,
}

impl Skip {
    /// Why no evaluator need see this change, if there is a reason.
    pub fn of(policy: &Policy, files: &[ChangedFile], pull: Option<&Pull>, has_had_round: bool) -> Option<Self> {
        let is_listed = |pull: &Pull| policy.authors.iter().any(|login| is_same_login(login, &pull.author));
        let is_named =
            |label: &String| policy.labels.iter().any(|own| own.trim().to_lowercase() == label.to_lowercase());
        // Taking the label off must be no way out of a review.
        let lacks_label = |pull: &Pull| !has_had_round && !pull.labels.iter().any(is_named);
        if files.is_empty() {
            Some(Self::EmptyDiff)
        } else if policy.mode == Mode::Off {
            Some(Self::ModeOff)
        } else if !policy.authors.is_empty() && pull.is_some_and(|pull| !is_listed(pull)) {
            Some(Self::OtherAuthor)
        } else if !policy.labels.is_empty() && pull.is_some_and(lacks_label) {
            Some(Self::Unlabelled)
        } else {
            // Both names of a renamed file count, or code could be moved to where it is exempt.
            files.iter().flat_map(ChangedFile::paths).all(|path| policy.exempt.matches(path)).then_some(Self::Exempt)
        }
    }
}

impl Audit {
    pub fn gating(&self) -> impl Iterator<Item = &Panel> {
        self.panels.iter().filter(|panel| panel.gates)
    }

    /// The panels whose findings need a ruling.
    pub fn raising(&self) -> impl Iterator<Item = &Panel> {
        self.gating().chain(self.divided.iter().filter(|panel| panel.gates))
    }

    /// How many parts the change is divided into for this axis.
    pub fn parts(&self, axis: &AxisId) -> usize {
        self.gating().filter(|panel| panel.axes.contains(axis)).count()
    }
}

impl Sizing {
    /// What holds for these pools, which the operator may have given other models or windows since.
    pub fn under(&self, list: &PoolList, settings: &Settings) -> Self {
        let of = Some(Digest::of(settings.listed(list).flat_map(|pool| [pool.model.clone(), pool.window.to_string()])));
        if of == self.of { self.clone() } else { Self { of, ..Self::default() } }
    }

    pub fn window(&self) -> Option<Window> {
        self.divisions.iter().map(|division| division.window).chain(self.learned).min()
    }

    /// Another baseline has other parts, so only the window is kept.
    pub fn leave_baseline(&mut self) {
        (self.learned, self.divisions) = (self.window(), Vec::new());
    }
}

impl Plan {
    pub fn asks(&self, panel: &Panel) -> bool {
        matches!(&self.work, Work::Audit(audit) if audit.panels.contains(panel))
    }

    pub fn instrument(&self, wanted: &Digest) -> Option<&Arc<Instrument>> {
        self.instruments.iter().find(|(digest, _)| digest == wanted).map(|(_, instrument)| instrument)
    }
}
