//! What each command does, embedded or through a server.

use std::path::Path;

use anyhow::ensure;
use async_trait::async_trait;
use brake1_common::ids::{PoolName, ReviewId};
use brake1_scheduler::{
    config::Role,
    planner::{DryRun, PolicyInForce, Wanted},
    report::{Query, Report},
    rules::{PoolOrder, review::Move},
    view::{Overview, Phase, Status, Transcripts, WantedJobs},
    writer::Listing,
};
use clap::CommandFactory as _;

use crate::{
    args::{Cli, Command, Global, ReportArgs, ReportTable, Which},
    client::Client,
    demo,
    embedded::{self, Embedded},
    init, services,
    show::{self, Detail, Invocation},
};

/// Where reviews live: under this repository's git directory, or on a server.
#[async_trait(?Send)]
pub trait Reviews {
    /// The repository and branch that a command is about, whether or not they have a review yet.
    async fn wanted(&self, which: &Which) -> anyhow::Result<Wanted>;
    async fn id(&self, which: &Which) -> anyhow::Result<ReviewId>;
    async fn review(&self, wanted: &Wanted, no_wait: bool) -> anyhow::Result<Status>;
    async fn status(&self, id: &ReviewId, wait: bool) -> anyhow::Result<Status>;
    async fn list(&self, listing: Listing) -> anyhow::Result<Vec<Status>>;
    async fn report(&self, query: &Query) -> anyhow::Result<Report>;
    async fn overview(&self) -> anyhow::Result<Overview>;
    async fn order(&self, pool: &PoolName, order: PoolOrder) -> anyhow::Result<Overview>;
    async fn make(&self, id: &ReviewId, made: Move, as_human: bool) -> anyhow::Result<Status>;
    async fn dry_run(&self, wanted: &Wanted) -> anyhow::Result<DryRun>;
    async fn transcripts(&self, id: &ReviewId, wanted: WantedJobs) -> anyhow::Result<Transcripts>;
    async fn policy(&self, wanted: &Wanted) -> anyhow::Result<PolicyInForce>;
}

pub async fn run(global: &Global, command: Command) -> anyhow::Result<u8> {
    let all_reviews = async || open(global, &Which::default(), None, false).await;
    let order =
        async |pool, order| show::result(global, &all_reviews().await?.order(&pool, order).await?, show::overview);
    match command {
        Command::Scheduler => services::scheduler(global).await?,
        Command::Worker { concurrency } => services::worker(global, concurrency.get()).await?,
        Command::Serve { concurrency } => services::serve(global, concurrency.map(usize::from)).await?,
        Command::Init { github: Some(owner), app, .. } => init::github::run(global, &owner, app).await?,
        Command::Init { preset, .. } => init::run(global, preset).await?,
        Command::Demo => Box::pin(demo::run(global.json)).await?,
        Command::Doctor { only } => return crate::doctor::run(global, only).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "brake1", &mut script);
            show::narrate(false, &String::from_utf8(script)?);
        }
        Command::DemoEvaluator => demo::evaluate()?,
        Command::Background { folder } => embedded::run_in_background(folder).await?,
        Command::Transcript { finding, round, slot, which } => {
            let reviews = open(global, &which, None, false).await?;
            let shown = reviews.transcripts(&reviews.id(&which).await?, WantedJobs { finding, round, slot }).await?;
            show::result(global, &shown, show::transcripts)?;
        }
        Command::Review(args) => {
            let which = args.which.clone().or(&args.pull);
            ensure!(!args.post || which.pull().is_some(), "--post needs a pull request, named as owner/repo#12");
            let reviews = open(global, &which, args.terms.policy.as_deref(), args.post).await?;
            let wanted =
                Wanted { base: args.terms.base.clone(), no_apply: args.no_apply, ..reviews.wanted(&which).await? };
            if !args.dry_run {
                let status = reviews.review(&wanted, args.no_wait).await?;
                return conclude(
                    status,
                    &Invocation { global, which: &which, review: Some(&args), as_human: false },
                    Detail::Findings,
                );
            }
            show::result(global, &reviews.dry_run(&wanted).await?, show::dry_run)?;
        }
        Command::Status { pull, which, wait, reasons, as_human } => {
            let which = which.or(&pull);
            let reviews = open(global, &which, None, false).await?;
            let status = reviews.status(&reviews.id(&which).await?, wait).await?;
            let detail = if reasons { Detail::Reasons } else { Detail::Jobs };
            return conclude(status, &Invocation { global, which: &which, review: None, as_human }, detail);
        }
        Command::Report(ReportArgs { since, until, repo, csv }) => {
            ensure!(csv.is_none() || !global.json, "choose one of --csv and --json");
            let query = Query { since, until, repo, ledger: csv == Some(ReportTable::Ledger) };
            let report = all_reviews().await?.report(&query).await?;
            let csv = csv.map(|table| show::csv(&report, table)).transpose()?;
            show::result(global, &report, |report| csv.unwrap_or_else(|| show::report(report)))?;
        }
        Command::Pools => show::result(global, &all_reviews().await?.overview().await?, show::overview)?,
        Command::Pause { pool, reason } => order(pool, PoolOrder::Pause { reason }).await?,
        Command::Resume { pool } => order(pool, PoolOrder::Resume).await?,
        Command::List { needs_human, all, watch } => {
            let mut statuses = all_reviews().await?.list(Listing::of(all, watch)).await?;
            statuses.retain(|status| !needs_human || status.state.needs_human());
            statuses
                .sort_by_cached_key(|status| (!status.state.needs_human(), status.repo.clone(), status.branch.clone()));
            let role = if global.server.is_some() { Role::Human } else { Role::Author };
            let statuses = Vec::from_iter(statuses.into_iter().map(|status| status.for_role(role)));
            let json =
                Vec::from_iter(statuses.iter().filter(|_| global.json).map(|status| status.to_json(global.brief)));
            show::result(global, &json, |_| show::list(&statuses))?;
        }
        Command::Move(command) => {
            let (made, args) = command.read()?;
            let reviews = open(global, &args.which, None, false).await?;
            let status = reviews.make(&reviews.id(&args.which).await?, made, args.as_human).await?;
            let invocation = Invocation { global, which: &args.which, review: None, as_human: args.as_human };
            print_status(status, &invocation, Detail::Summary)?;
        }
        Command::Policy { which, terms } => {
            let reviews = open(global, &which, terms.policy.as_deref(), false).await?;
            let wanted = Wanted { base: terms.base, ..reviews.wanted(&which).await? };
            show::result(global, &reviews.policy(&wanted).await?, show::policy)?;
        }
    }
    Ok(0)
}

pub async fn open(
    global: &Global,
    which: &Which,
    trial_policy: Option<&Path>,
    posts: bool,
) -> anyhow::Result<Box<dyn Reviews>> {
    let Some(url) = &global.server else {
        return Ok(Box::new(Embedded::open(global, which, trial_policy, posts).await?));
    };
    ensure!(trial_policy.is_none(), "a server reads the policy from the target branch; drop --policy or --server");
    Ok(Box::new(Client::new(url, global)?))
}

fn print_status(status: Status, invocation: &Invocation, detail: Detail) -> anyhow::Result<()> {
    let status = invocation.address(status);
    show::result(invocation.global, &status.to_json(invocation.global.brief), |_| {
        show::status(&status, invocation, detail)
    })
}

fn conclude(status: Status, invocation: &Invocation, detail: Detail) -> anyhow::Result<u8> {
    if let Some(problem) = status.problem {
        anyhow::bail!(problem);
    }
    let state = status.state;
    print_status(status, invocation, detail)?;
    Ok(match state {
        Phase::Passed | Phase::Skipped => 0,
        Phase::NeedsAuthor => 1,
        Phase::WaitingCi | Phase::WaitingApproval | Phase::Evaluating | Phase::Paused | Phase::Closed => 3,
        Phase::Escalated => 4,
    })
}
