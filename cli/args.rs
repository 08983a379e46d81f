//! The command line.

use std::{num::NonZeroUsize, path::PathBuf, str::FromStr};

use anyhow::{Context as _, ensure};
use brake1_common::ids::{FindingId, PoolName, ReviewId};
use brake1_scheduler::{
    config::PublicUrl,
    planner::PullName,
    rules::review::{Move, MoveKind},
};
use clap::{Args, Parser, Subcommand, ValueEnum};

const EXAMPLES: &str = "\
Examples:
  brake1 demo                                 the whole loop, with no key
  brake1 review                               review the current branch
  brake1 accept F1 F2                         agree to fix two findings
  brake1 reject F3 --reason 'It is intended.'
  brake1 defer F4 --reason 'It was there before.'
  brake1 list --needs-human --server URL      what waits for you on a server

`review` and `status` exit with 0 passed or skipped, 1 needs the author, 2 error, 3 not decided yet, 4 escalated. \
Other commands exit with 0 or 2.";

const REVIEW_EXAMPLES: &str = "\
Examples:
  brake1 review --dry-run                     what would be sent, and its likely cost
  brake1 review --base release --json
  brake1 review acme/app#12                   a pull request, with $GITHUB_TOKEN
  brake1 review --server URL --no-wait        the pushed branch, on a server";

const TRANSCRIPT_EXAMPLES: &str = "\
Examples:
  brake1 transcript F3                        what the evaluators that raised F3 had read
  brake1 transcript --round 2 --slot 1";

const REPORT_EXAMPLES: &str = "\
Examples:
  brake1 report --since 2027-01-01 --repo 'acme/*' --server URL
  brake1 report --csv days > days.csv";

/// A merge gate for changes written by AI agents.
#[derive(Parser)]
#[command(name = "brake1", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args)]
pub struct GithubApp {
    /// Where GitHub and people will reach the server. Without it, the server polls and nobody signs in with GitHub
    #[arg(long, value_name = "URL", requires = "github", value_parser = origin)]
    pub public_url: Option<PublicUrl>,
    /// A GitHub Enterprise Server, in place of github.com
    #[arg(long, value_name = "URL", requires = "github", value_parser = origin)]
    pub host: Option<PublicUrl>,
    /// The loopback port that the browser comes back to, such as one that ssh forwards [default: any]
    #[arg(long, requires = "github", default_value_t = 0, hide_default_value = true)]
    pub port: u16,
}

fn origin(text: &str) -> Result<PublicUrl, &'static str> {
    text.to_owned().try_into()
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Options of every command")]
pub struct Global {
    /// Use the repository in DIR
    #[arg(short = 'C', value_name = "DIR", global = true)]
    pub dir: Option<PathBuf>,
    /// The operator's configuration [default: $BRAKE1_CONFIG, or ~/.config/brake1/config.toml]
    #[arg(long, value_name = "FILE", global = true)]
    pub config: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Print a review as JSON, with only the findings that are pending and none of its history
    #[arg(long, global = true)]
    pub brief: bool,
    /// Talk to the scheduler at URL, with the token in $BRAKE1_TOKEN
    #[arg(long, value_name = "URL", global = true)]
    pub server: Option<String>,
    /// The configuration is the demo's own, and not worth showing.
    #[arg(skip)]
    pub is_demo: bool,
    /// Print no result.
    #[arg(skip)]
    pub is_quiet: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Start or continue the review of a branch, until it needs someone
    #[command(after_help = REVIEW_EXAMPLES)]
    Review(ReviewArgs),
    /// Show a review, with its head read afresh
    Status {
        #[command(flatten)]
        pull: PullArg,
        #[command(flatten)]
        which: Which,
        /// Wait until the review needs someone or is decided
        #[arg(long)]
        wait: bool,
        /// Show every evaluator's reason for a finding
        #[arg(long)]
        reasons: bool,
        /// Show the moves that a human has. On a server the token decides instead
        #[arg(long)]
        as_human: bool,
    },
    /// Show what a round's jobs said, read and cost, turn by turn
    #[command(after_help = TRANSCRIPT_EXAMPLES)]
    Transcript {
        /// Only the slots that raised this finding
        finding: Option<FindingId>,
        /// [default: the last round whose findings are shown]
        #[arg(long, value_name = "N")]
        round: Option<u32>,
        #[arg(long, value_name = "S")]
        slot: Option<u32>,
        #[command(flatten)]
        which: Which,
    },
    /// List reviews
    List {
        /// Only those that wait for a human
        #[arg(long)]
        needs_human: bool,
        /// The latest 1,000 closed ones too
        #[arg(long)]
        all: bool,
        /// Only those that were merged after a pass with reduced confidence
        #[arg(long)]
        watch: bool,
    },
    /// Show where the money went, and what it bought
    #[command(after_help = REPORT_EXAMPLES)]
    Report(ReportArgs),
    /// Show the pools, the budgets and the workers
    Pools,
    /// Start no more jobs on a pool, until it is resumed
    Pause {
        pool: PoolName,
        /// Shown on the reviews that wait
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        reason: Option<String>,
    },
    /// End a pool's pause now, whatever began it
    Resume { pool: PoolName },
    #[command(flatten)]
    Move(MoveCommand),
    /// Write a starter brake1.toml, or set up a GitHub App
    Init {
        #[arg(long, value_enum)]
        preset: Option<Preset>,
        /// Create a GitHub App for ORG, and write a server's configuration for it
        #[arg(long, value_name = "ORG", conflicts_with = "preset")]
        github: Option<String>,
        #[command(flatten)]
        app: GithubApp,
    },
    /// Show the policy in force
    Policy {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        terms: Terms,
    },
    /// Run the scheduler of a fleet, on RabbitMQ and Redis
    Scheduler,
    /// Run a worker of a fleet, on RabbitMQ
    Worker {
        /// How many jobs to run at once
        #[arg(long, value_name = "N", default_value = "6")]
        concurrency: NonZeroUsize,
    },
    /// Run scheduler and worker in one process, with no other service
    Serve {
        /// How many jobs to run at once [default: as many as the pools allow]
        #[arg(long, value_name = "N")]
        concurrency: Option<NonZeroUsize>,
    },
    /// Check the configuration and all that it names, without spending
    Doctor {
        /// Leave out what this machine's part of a fleet does not need
        #[arg(long, value_name = "PART", value_enum)]
        only: Option<Part>,
    },
    /// Print completions for a shell
    #[command(after_help = "Example:\n  brake1 completions bash > ~/.local/share/bash-completion/completions/brake1")]
    Completions { shell: clap_complete::Shell },
    /// Show the whole loop on a scratch repository, with a scripted evaluator and no key
    Demo,
    #[command(hide = true)]
    DemoEvaluator,
    #[command(hide = true)]
    Background { folder: PathBuf },
}

/// Which review a command is about. By default, that of the current branch.
#[derive(Args, Clone, Default)]
pub struct Which {
    /// The branch or commit [default: the current branch]
    #[arg(long, value_name = "REF")]
    pub head: Option<String>,
    /// With --server, the repository [default: the URL of `origin`]
    #[arg(long, value_name = "URL")]
    pub repo: Option<String>,
    /// The review with this id, as `list` shows it, or that of OWNER/REPO#N
    #[arg(long, value_name = "ID", conflicts_with_all = ["head", "repo"])]
    pub review: Option<ReviewName>,
}

#[derive(Clone)]
pub enum ReviewName {
    Id(ReviewId),
    Pull(PullName),
}

impl FromStr for ReviewName {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        Ok(if text.contains('#') { Self::Pull(text.parse()?) } else { Self::Id(text.parse()?) })
    }
}

#[derive(Args, Clone, Default)]
pub struct PullArg {
    /// A pull request on GitHub
    #[arg(value_name = "OWNER/REPO#N", conflicts_with_all = ["head", "repo", "review"])]
    pull: Option<PullName>,
}

impl Which {
    pub fn or(self, named: &PullArg) -> Self {
        Self { review: named.pull.clone().map(ReviewName::Pull).or(self.review), ..self }
    }

    pub fn pull(&self) -> Option<&PullName> {
        if let Some(ReviewName::Pull(pull)) = &self.review { Some(pull) } else { None }
    }

    pub fn id(&self) -> Option<&ReviewId> {
        if let Some(ReviewName::Id(id)) = &self.review { Some(id) } else { None }
    }
}

#[derive(Args, Clone, Default)]
pub struct Terms {
    /// The target branch, which the review remembers [default: the repository's default branch]
    #[arg(long, value_name = "REF")]
    pub base: Option<String>,
    /// Try this policy instead of the target branch's
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
}

#[derive(Args, Clone, Default)]
pub struct ReviewArgs {
    #[command(flatten)]
    pub pull: PullArg,
    #[command(flatten)]
    pub which: Which,
    #[command(flatten)]
    pub terms: Terms,
    /// Do not let the change write its own evaluators' instructions
    #[arg(long)]
    pub no_apply: bool,
    /// Return once the jobs have started, and leave them to finish
    #[arg(long)]
    pub no_wait: bool,
    /// Print what would be sent and its likely cost, and spend nothing
    #[arg(long)]
    pub dry_run: bool,
    /// For a pull request without --server: post the status and comments, and obey commands in comments
    #[arg(long)]
    pub post: bool,
}

#[derive(Args)]
pub struct ReportArgs {
    /// The first day, in UTC, such as 2027-01-01 [default: 29 days before the last]
    #[arg(long, value_name = "DAY")]
    pub since: Option<jiff::civil::Date>,
    /// The last day [default: today]
    #[arg(long, value_name = "DAY")]
    pub until: Option<jiff::civil::Date>,
    /// With --server, only this repository, or a glob of them such as 'acme/*'
    #[arg(long, value_name = "NAME")]
    pub repo: Option<String>,
    /// Print one table as CSV
    #[arg(long, value_name = "TABLE", value_enum, num_args = 0..=1, default_missing_value = "ledger")]
    pub csv: Option<ReportTable>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ReportTable {
    Ledger,
    Days,
    Repos,
    Pools,
    Outcomes,
    Rounds,
    Models,
    Axes,
    Severities,
    Caps,
    Dearest,
    Escalations,
    Escaped,
    Watch,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Part {
    Scheduler,
    Worker,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Preset {
    /// The axes, context and language of the Li+ project
    Liplus,
}

#[derive(Subcommand)]
pub enum MoveCommand {
    /// Agree to fix findings
    Accept {
        /// Such as `F1 F2`, or `all`
        #[arg(required = true)]
        findings: Vec<String>,
        #[command(flatten)]
        args: MoveArgs,
    },
    /// Decline findings, with a reason. This is final
    Reject {
        #[arg(required = true)]
        findings: Vec<String>,
        #[command(flatten)]
        args: MoveArgs,
    },
    /// Leave true findings for another change, with a reason. This is final
    Defer {
        #[arg(required = true)]
        findings: Vec<String>,
        #[command(flatten)]
        args: MoveArgs,
    },
    /// Cancel a review's jobs, and hold it until the next `review`
    Stop {
        #[command(flatten)]
        pull: PullArg,
        #[command(flatten)]
        args: MoveArgs,
    },
    /// As a human: say that a finding is no repeat, and give it back to the author
    Distinct {
        #[arg(required = true)]
        findings: Vec<String>,
        #[command(flatten)]
        args: MoveArgs,
    },
    /// As a human: grant three fresh attempts, or as much money or as many rounds again
    Retry {
        #[command(flatten)]
        pull: PullArg,
        #[command(flatten)]
        args: MoveArgs,
    },
    /// As a human: let this head be reviewed, with its own rules applied
    Approve(HeadMoveArgs),
    /// As a human: pass this baseline, with a reason
    Override(HeadMoveArgs),
    /// Record a defect that surfaced after a pass, for `report`
    Escaped {
        #[command(flatten)]
        pull: PullArg,
        #[command(flatten)]
        args: MoveArgs,
    },
}

#[derive(Args)]
pub struct HeadMoveArgs {
    #[command(flatten)]
    pull: PullArg,
    /// Only if this commit is still the head
    #[arg(long, value_name = "SHA")]
    at: Option<String>,
    #[command(flatten)]
    args: MoveArgs,
}

#[derive(Args, Default)]
pub struct MoveArgs {
    /// Why. It is recorded, and later evaluators read that of a ruling
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub reason: Option<String>,
    /// Act as the human. On a server the token decides instead
    #[arg(long)]
    pub as_human: bool,
    #[command(flatten)]
    pub which: Which,
}

impl MoveCommand {
    pub fn read(self) -> anyhow::Result<(Move, MoveArgs)> {
        let (kind, mut words, mut pull, at, args) = match self {
            Self::Accept { findings, args } => (MoveKind::Accept, findings, PullArg::default(), None, args),
            Self::Reject { findings, args } => (MoveKind::Reject, findings, PullArg::default(), None, args),
            Self::Defer { findings, args } => (MoveKind::Defer, findings, PullArg::default(), None, args),
            Self::Distinct { findings, args } => (MoveKind::Distinct, findings, PullArg::default(), None, args),
            Self::Retry { pull, args } => (MoveKind::Retry, Vec::new(), pull, None, args),
            Self::Stop { pull, args } => (MoveKind::Stop, Vec::new(), pull, None, args),
            Self::Escaped { pull, args } => (MoveKind::Escaped, Vec::new(), pull, None, args),
            Self::Approve(HeadMoveArgs { pull, at, args }) => (MoveKind::Approve, Vec::new(), pull, at, args),
            Self::Override(HeadMoveArgs { pull, at, args }) => (MoveKind::Override, Vec::new(), pull, at, args),
        };
        // A pull request can be named among the findings.
        if let Some(index) = words.iter().position(|word| word.contains('#')) {
            pull.pull = Some(words.remove(index).parse()?);
        }
        let reason = args.reason.clone();
        let made = match &words[..] {
            [all] if kind == MoveKind::Accept && all.eq_ignore_ascii_case("all") => Some(Move::AcceptAll { reason }),
            _ => kind.with(if kind.is_on_findings() { ids(&words)? } else { Vec::new() }, reason, at),
        };
        let made = made.filter(|_| args.reason.is_some() || !kind.needs_reason());
        Ok((made.context("this needs a reason; add --reason TEXT")?, MoveArgs { which: args.which.or(&pull), ..args }))
    }
}

/// Ids as people type them: `f3`, `F1,F2`, `"F1, F2"`.
fn ids(typed: &[String]) -> anyhow::Result<Vec<FindingId>> {
    let words = typed.iter().flat_map(|text| text.split(|c: char| c.is_whitespace() || ",;、，".contains(c)));
    let mut ids = words.filter(|word| !word.is_empty()).map(str::parse).collect::<Result<Vec<FindingId>, _>>()?;
    ids.sort();
    ids.dedup();
    ensure!(!ids.is_empty(), "name at least one finding, such as F1");
    Ok(ids)
}
