//! The command line.

use std::{num::NonZeroUsize, path::PathBuf};

use anyhow::ensure;
use brake1_common::ids::{FindingId, ReviewId};
use brake1_scheduler::rules::Move;
use clap::{Args, Parser, Subcommand, ValueEnum};

const EXIT_CODES: &str = "`review` and `status` exit with 0 passed or skipped, 1 needs the author, 2 error, \
                          3 not decided yet, 4 escalated. Other commands exit with 0 or 2.";

/// A merge gate for changes written by AI agents.
#[derive(Parser)]
#[command(name = "brake1", version, after_help = EXIT_CODES)]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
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
    Review(ReviewArgs),
    /// Show a review, with its head read afresh
    Status {
        #[command(flatten)]
        which: Which,
        /// Wait until the review needs someone or is decided
        #[arg(long)]
        wait: bool,
    },
    /// List reviews
    List {
        /// Only those that wait for a human
        #[arg(long)]
        needs_human: bool,
        /// Closed ones too
        #[arg(long)]
        all: bool,
    },
    #[command(flatten)]
    Move(MoveCommand),
    /// Write a starter brake1.toml
    Init {
        #[arg(long, value_enum)]
        preset: Option<Preset>,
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
    /// Show the whole loop on a scratch repository, with a scripted evaluator and no key
    Demo,
    #[command(hide = true)]
    DemoEvaluator,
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
    /// The review with this id, as `list` shows it
    #[arg(long, value_name = "ID", conflicts_with_all = ["head", "repo"])]
    pub review: Option<ReviewId>,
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
    pub which: Which,
    #[command(flatten)]
    pub terms: Terms,
    /// Do not let the change write its own evaluators' instructions
    #[arg(long)]
    pub no_apply: bool,
    /// Return instead of sitting out a pause; with --server, return at once
    #[arg(long)]
    pub no_wait: bool,
    /// Print what would be sent and its likely cost, and spend nothing
    #[arg(long)]
    pub dry_run: bool,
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
    /// As a human: say that a finding is no repeat, and give it back to the author
    Distinct {
        #[arg(required = true)]
        findings: Vec<String>,
        #[command(flatten)]
        args: MoveArgs,
    },
    /// As a human: grant three fresh attempts
    Retry(MoveArgs),
    /// As a human: let the change's own rules be applied
    Approve(MoveArgs),
    /// As a human: pass this baseline, with a reason
    Override {
        /// Only if this commit is still the head
        #[arg(long, value_name = "SHA")]
        at: Option<String>,
        #[command(flatten)]
        args: MoveArgs,
    },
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
        let required = |args: &MoveArgs| args.reason.clone().unwrap_or_default();
        Ok(match self {
            Self::Accept { findings, args } if matches!(&findings[..], [all] if all.eq_ignore_ascii_case("all")) => {
                (Move::AcceptAll { reason: args.reason.clone() }, args)
            }
            Self::Accept { findings, args } => {
                (Move::Accept { findings: ids(&findings)?, reason: args.reason.clone() }, args)
            }
            Self::Reject { findings, args } => {
                (Move::Reject { findings: ids(&findings)?, reason: required(&args) }, args)
            }
            Self::Distinct { findings, args } => {
                (Move::Distinct { findings: ids(&findings)?, reason: args.reason.clone() }, args)
            }
            Self::Retry(args) => (Move::Retry { reason: args.reason.clone() }, args),
            Self::Approve(args) => (Move::Approve { reason: args.reason.clone() }, args),
            Self::Override { at, args } => (Move::Override { reason: required(&args), at }, args),
        })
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
