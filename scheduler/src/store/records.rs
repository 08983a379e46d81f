//! The stored form of the rules' types, in the current format.
//!
//! Each record mirrors the type of its name. A change to that type fails to compile here, and then the record can keep
//! its form, by `rename`, `default` or a conversion of its own, or change together with the format and its migration.
//! A field that is none, empty or false is left out, to keep the store small. An `alias` is a name in format 1.

use std::{convert::identity, sync::Arc, time::Duration};

use brake1_common::{
    answer::{self, Cause, Found, Severity},
    ids::*,
    instrument::{self, Baseline, Decision},
    models::Class,
    usage::*,
    window::Window as Tokens,
    wire::Claim,
};
use jiff::{Timestamp, civil::Date};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    config::{self, PoolList, Role, Window},
    rules::{
        money, pools,
        reads::{self, Confidence, Skip},
        review::{self, EscalationCause, MoveKind, Outcome},
    },
};

pub trait Record: Serialize + DeserializeOwned {
    type Value;

    fn of(value: &Self::Value) -> Self;
    fn value(self) -> Self::Value;
}

/// The record of a field that an older one lacks.
fn blank<R: Record<Value: Default>>() -> R {
    R::of(&R::Value::default())
}

macro_rules! record {
    ($record:ty => $value:ty $(where $item:ident)?, $of:expr, $back:expr) => {
        impl$(<$item: Record>)? Record for $record {
            type Value = $value;

            fn of(value: &$value) -> Self {
                identity::<fn(&$value) -> Self>($of)(value)
            }

            fn value(self) -> $value {
                identity::<fn(Self) -> $value>($back)(self)
            }
        }
    };
}

macro_rules! as_they_are {
    ($($type:ty)*) => { $(record!($type => Self, Clone::clone, identity);)* };
}

macro_rules! structs {
    ($module:ident: $($name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty),* })*) => {$(
        #[serde_with::apply(
            Option => #[serde(skip_serializing_if = "Option::is_none")],
            Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")],
            bool => #[serde(default, skip_serializing_if = "std::ops::Not::not")],
        )]
        #[derive(Serialize, Deserialize)]
        pub struct $name { $($(#[$attribute])* pub $field: $type),* }

        record!($name => $module::$name,
            |value| Self { $($field: Record::of(&value.$field)),* },
            |record| $module::$name { $($field: record.$field.value()),* });
    )*};
}

macro_rules! enums {
    ($module:ident: $($(#[$tag:meta])? $name:ident {$(
        $(#[$attribute:meta])* $variant:ident $(($only:ident: $inner:ty))? $({ $($(#[$of_field:meta])* $field:ident: $type:ty),* })?
    ),*})*) => {$(
        #[derive(Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        $(#[$tag])?
        pub enum $name { $($(#[$attribute])* $variant $(($inner))? $({ $($(#[$of_field])* $field: $type),* })?),* }

        record!($name => $module::$name,
            |value| match value {$(
                $module::$name::$variant $(($only))? $({ $($field),* })? =>
                    Self::$variant $((Record::of($only)))? $({ $($field: Record::of($field)),* })?
            ),*},
            |record| match record {$(
                Self::$variant $(($only))? $({ $($field),* })? =>
                    $module::$name::$variant $(($only.value()))? $({ $($field: $field.value()),* })?
            ),*});
    )*};
}

// A list goes through a box to shed its spare room, since the writer holds every open review.
record!(Vec<R> => Vec<R::Value> where R,
    |all| all.iter().map(R::of).collect(),
    |all| Box::<[_]>::from_iter(all.into_iter().map(R::value)).into());
record!(Option<R> => Option<R::Value> where R, |one| one.as_ref().map(R::of), |one| one.map(R::value));

// These are plain values, whose JSON is fixed already by the messages or by the API.
as_they_are! {
    bool u32 u64 usize String Arc<str> Timestamp Date Sha Digest ReviewId PoolName PoolList AxisId FindingId JobId Money Usage
    Class Tokens Price Baseline Claim Cause Found Severity Decision Role Window Confidence Skip EscalationCause MoveKind Outcome Duration
}

structs! { answer:
    AxisAnswer { id: String, basis: String, findings: Vec<Raised> }
    Raised {
        path: String, line: u32, last_line: u32, quote: String, title: Option<String>,
        #[serde(default)] severity: Severity, reason: String, found: Found
    }
    Stop { cause: Cause, message: String, retry_after: Option<Duration>, window: Option<Tokens> }
}

structs! { instrument:
    Finding {
        id: FindingId, round: u32, axis: String, path: String, line: u32, quote: String, reasons: Vec<String>,
        raised_by: usize, verified: bool, removed: bool, repeats: Option<FindingId>, ruling: Option<Ruling>,
        overturned_by: Option<FindingId>, title: Option<String>, #[serde(default)] severity: Severity, also: Vec<Place>,
        passed_as_minor: bool, models: Vec<String>
    }
    Place { path: String, line: u32, quote: String, verified: bool, removed: bool }
    Ruling { decision: Decision, reason: Option<String>, by: String }
}

structs! { reads:
    Subject { repo: String, branch: String, target: String, pull: Option<PullId> }
    PullId { repo: u64, number: u64 }
    Position { baseline: Baseline, tree: Sha, tip: Sha, pull: Option<Pull> }
    Pull {
        repo_name: String, url: String, target: String, source: String, own_branch: Option<String>, author: String,
        may_write: bool, draft: bool, description: Digest, #[serde(skip)] text: Arc<str>, has_comments: bool,
        activity: Option<Timestamp>, labels: Vec<String>, below: Option<LayerBelow>, author_id: Option<u64>
    }
    LayerBelow { branch: String, tip: Sha, stack_base: Sha }
    Contents { tree: Sha, description: Option<Digest> }
    Intent { of: Contents, text: String }
    Bookmark { last_comment: u64, written_at: Option<Timestamp>, activity: Option<Timestamp>, commands: Vec<ReadCommand> }
    ReadCommand { comment: u64, text: Digest }
    Trial { policy: Option<Digest>, no_apply: bool }
    Terms {
        pool: PoolList, max_rounds: Option<usize>, hold_on_rejections: bool, advisory: bool, escalate_to: Vec<String>,
        required_checks: Vec<String>, trial: Trial, deviations: Vec<String>, confidence: Confidence, unsent: Vec<String>,
        still_quoted: Vec<FindingId>, strict_rounds: Option<usize>, escalate_after: Option<usize>,
        operators_policy: Option<Digest>, ignored_checks: Vec<String>
    }
    RefusedApply { rules: Vec<String>, by_operator: bool }
    Audit { evaluators: usize, panels: Vec<Panel>, divided: Vec<Panel>, made_from: Option<MadeFrom> }
    MadeFrom { since: Option<Baseline>, sizing: Sizing, unshown: Digest }
    Panel { instrument: Digest, axes: Vec<AxisId>, gates: bool }
    Lines { path: String, first: u32, last: u32 }
    Sizing { of: Option<Digest>, learned: Option<Tokens>, divisions: Vec<Division> }
    Division { window: Tokens, kept: Vec<Digest> }
}

enums! { reads:
    Unshowable {
        Files { paths: Vec<String> }, Lines { paths: Vec<String>, window: Tokens },
        Context { bytes: usize, window: Tokens }, Parts { window: Tokens }, TooDear { cost: Money, max_job: Money }
    }
}

structs! { review:
    Saved {
        id: ReviewId, subject: Subject, opened_at: Timestamp, inherits: Option<ReviewId>, heir: Option<ReviewId>,
        position: Position, is_closed: bool, standing: Option<Standing>, escalations: Escalations, planning: Planning, readiness: Readiness,
        passes: Passes, funding: Funding, recurrence_check: Option<RecurrenceCheck>, conversation: Conversation,
        length: Length, is_stopped: bool
    }
    Escalations { open: Vec<Escalation>, log: Vec<Escalated> }
    Escalated { cause: EscalationCause, at: Timestamp, answered_at: Option<Timestamp>, was_distinct: bool }
    Planning { trial: Trial, is_due: bool, terms_are_old: bool, #[serde(default = "blank")] sizing: Sizing }
    Readiness { approved: Option<Sha>, ci_since: Option<Timestamp> }
    Passes { has_passed: bool, capped_from: usize, last: Option<Passed>, is_merged: bool, escaped: Vec<Escape> }
    Passed { by: Pass, head: Sha, confidence: Confidence }
    Escape { time: Timestamp, reason: String, by: String, head: Sha, reverified: bool }
    Length { merged_rounds: usize, is_told: bool, granted_at: usize }
    Funding { wait: Option<FundingWait>, ceiling_from: Money }
    RecurrenceCheck { round: u32, findings: Vec<FindingId>, settled: Vec<FindingId>, attempts: Attempts }
    Attempts { current: u32, allowed: u32 }
    Conversation { bookmark: Bookmark, baseline: Option<Baseline>, replies: Vec<CommentReply> }
    CommentReply { comment: u64, to: String, is_to_bot: bool, role: Role, refusals: Vec<Refusal>, gives_help: bool }
    Round {
        number: u32, baseline: Baseline, #[serde(alias = "draft")] contents: Contents, opened_at: Timestamp,
        ended_at: Option<Timestamp>, audit: Audit, earlier: Vec<Finding>, attempts: Attempts,
        #[serde(default = "blank")] overflow: Overflow, fix: Vec<Lines>, outcome: Outcome
    }
    Overflow { window: Option<Tokens>, times: u32 }
    Job {
        round: u32, attempt: u32, task: Task, pool: PoolName, allowance: Allowance, state: JobState, refusals: u32,
        singled_out: u32, turned_away_at: Option<Timestamp>, #[serde(rename = "is_carried")] is_kept: bool,
        is_collected: bool, was_halted: bool
    }
    Run {
        claim: Claim, started_at: Timestamp, model: String, declared_class: Option<Class>, price: Price,
        usage: Option<Usage>, uncounted: Money, reported: bool, leads: bool, booked: Booked,
        resumes: Option<u32>, transcript: Option<TranscriptUse>, one_request: Option<Money>,
        #[serde(default)] timeout: Duration, is_dead: bool
    }
    KeptFinding {
        id: FindingId, round: u32, merged: Merged, is_checked: bool, is_shown: bool,
        repeats: Option<FindingId>, ruled: Option<Ruled>, #[serde(alias = "waived")] is_waived: bool,
        same: Vec<Merged>, joined_to: Option<FindingId>, is_in_fix: Option<bool>, passed_as_minor: bool
    }
    Merged { axis: String, raised: Vec<Raised>, raised_by: usize, jobs: Vec<u32> }
    Ruled { ruling: Ruling, role: Role, after_round: usize, #[serde(alias = "draft")] contents: Contents }
    RecordedMove {
        #[serde(flatten)] made: Move, by: String, role: Role, time: Timestamp, #[serde(flatten)] baseline: Baseline
    }
}

enums! { review:
    #[serde(tag = "move")]
    Move {
        Accept { findings: Vec<FindingId>, reason: Option<String> }, AcceptAll { reason: Option<String> },
        Reject { findings: Vec<FindingId>, reason: String }, Retry { reason: Option<String> },
        Distinct { findings: Vec<FindingId>, reason: Option<String> }, Escaped { reason: String },
        Defer { findings: Vec<FindingId>, reason: String }, Stop { reason: Option<String> },
        Approve { reason: Option<String>, at: Option<String> }, Override { reason: String, at: Option<String> }
    }
    Standing { Passed(pass: Pass), Skipped(skip: Skip), AwaitingApproval(of: RefusedApply), Unready(why: Unready) }
    Pass { Clean { round: u32 }, Minor { round: u32 }, CapSpent, Override }
    Unready { Unapproved, #[serde(untagged)] Ci(wait: CiWait) }
    CiWait {
        Draft, CiFailed(checks: Vec<String>), CiRunning { checks: Vec<String>, deadline: Timestamp },
        #[serde(alias = "ci_settling")] CiNotYetQuiet { until: Timestamp }
    }
    Escalation {
        Recurrence(ids: Vec<FindingId>), RoundFellShort, CheckFellShort, Unshowable(why: Unshowable),
        TooLong(window: Tokens), LongLoop,
        CiOverdue { since: Timestamp, checks: Vec<String> }, ReviewCeiling { ceiling: Money, estimate: Money },
        RoundTooDear { need: Money, budget: BudgetName }, StandingRejections(ids: Vec<FindingId>)
    }
    FundingWait { Budget { need: Need, finishes_work: bool }, Reports }
    Task { Evaluate { slot: u32, panel: Panel }, Recurrence { findings: Vec<FindingId>, settled: Vec<FindingId> } }
    JobState { Waiting { since: Timestamp }, Running(run: Run), Ended { at: Timestamp, end: End, run: Option<Run> } }
    End { Verdict(axes: Vec<AxisAnswer>), Stopped(stop: Stop), Cancelled }
    Booked {
        Nothing, As { day: Date, usage: Usage, held: Option<Money>, #[serde(rename = "is_carried")] is_kept: bool },
        Elsewhere
    }
    TranscriptUse { Resume, Replay, Show }
    Refusal {
        Viewer, NeedsHuman(what: HumanOnly), NoSuchReview(id: ReviewId), NoSuchFinding(id: FindingId),
        NoSuchPool { pool: PoolName, known: Vec<PoolName> }, Malformed(why: String), NoFindingNamed,
        NeedsReason(kind: MoveKind), ReasonTooLong, Closed, HeadHasMoved(head: Sha), HeadMayHaveMoved(head: Sha),
        AlreadyRuled(id: FindingId), Waived(id: FindingId), RejectionIsFinal(id: FindingId),
        AcceptedEarlier(id: FindingId), NoRepeat(id: FindingId), NothingToAccept, NothingToRetry, NothingToApprove,
        ApplyForbidden, AlreadyPassed, NeverPassed, Unchecked(id: FindingId),
        Overturned { finding: FindingId, by: FindingId }, Joined { finding: FindingId, to: FindingId },
        PassedAsMinor(id: FindingId), NothingToStop, Overtaken { by: String, kind: MoveKind }, NewFindings,
        NewEscalation, PauseHasChanged, BaseHasMoved
    }
    HumanOnly { Move(kind: MoveKind), RuleOnRepeat(id: FindingId), ChangeHumansRuling(id: FindingId), Pause, Resume }
}

structs! { money:
    Allowance { usd: Money, is_free: bool }
    Need { least: Money, most: Money }
    Account {
        #[serde(alias = "page")] key: AccountKey, lines: Vec<Line>, held: Money, unknown_jobs: u64,
        #[serde(rename = "carried")] kept_verdicts: u64, told: Vec<BudgetName>
    }
    AccountKey { day: Date, repo: Arc<str> }
    Line { heading: Heading, jobs: u64, usage: Usage, cost: Money, uncached_cost: Money }
    Heading { pool: PoolName, model: String, outcome: Bought, round: u32 }
}

enums! { money: Bought { Verdict, Stopped, Cancelled } }

structs! { config: BudgetName { limit: Money, window: Window, repos: Option<String> } }

structs! { pools:
    Outage {
        stop: Stop, until: Timestamp, strikes: u32, width: usize, is_slight: bool, last_probe: Option<JobId>,
        told: Option<Cause>, was_resumed: bool
    }
}
