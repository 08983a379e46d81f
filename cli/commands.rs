//! What each command does, embedded or through a server.

use anyhow::ensure;
use brake1_common::ids::ReviewId;
use brake1_scheduler::{
    planner::Wanted,
    preview::{DryRun, PolicyInForce},
    rules::{Move, State, Status},
};

use crate::{
    args::{Command, Global, ReviewArgs, Terms, Which},
    client::Client,
    demo,
    embedded::Embedded,
    init, services,
    show::{self, Detail, Invocation},
};

/// Where reviews live: under this repository's git directory, or on a server.
pub trait Reviews {
    /// The repository and branch that a command is about, whether or not they have a review yet.
    async fn wanted(&self, which: &Which) -> anyhow::Result<Wanted>;
    async fn id(&self, which: &Which) -> anyhow::Result<ReviewId>;
    async fn review(&self, wanted: &Wanted, no_wait: bool) -> anyhow::Result<Status>;
    async fn status(&self, id: &ReviewId, wait: bool) -> anyhow::Result<Status>;
    async fn list(&self, with_closed: bool) -> anyhow::Result<Vec<Status>>;
    async fn make(&self, id: &ReviewId, made: Move, as_human: bool) -> anyhow::Result<Status>;
    async fn dry_run(&self, wanted: &Wanted) -> anyhow::Result<DryRun>;
    async fn policy(&self, wanted: &Wanted) -> anyhow::Result<PolicyInForce>;
}

pub async fn run(global: &Global, command: Command) -> anyhow::Result<u8> {
    let trial_policy = match &command {
        Command::Review(ReviewArgs { terms, .. }) | Command::Policy { terms, .. } => terms.policy.clone(),
        _ => None,
    };
    match (command, &global.server) {
        (Command::Scheduler, _) => services::scheduler(global).await?,
        (Command::Worker { concurrency }, _) => services::worker(global, concurrency.get()).await?,
        (Command::Serve { concurrency }, _) => services::serve(global, concurrency.map(usize::from)).await?,
        (Command::Init { preset }, _) => init::run(global, preset).await?,
        (Command::DemoEvaluator, _) => demo::evaluate()?,
        (command, Some(url)) => {
            ensure!(
                trial_policy.is_none(),
                "a server reads the policy from the target branch; drop --policy or --server"
            );
            return on(&Client::new(url, global)?, global, command).await;
        }
        (command, None) => return on(&Embedded::open(global, trial_policy.as_deref()).await?, global, command).await,
    }
    Ok(0)
}

async fn on(reviews: &impl Reviews, global: &Global, command: Command) -> anyhow::Result<u8> {
    let wanted = async |which: &Which, terms: &Terms, no_apply| {
        anyhow::Ok(Wanted { base: terms.base.clone(), no_apply, ..reviews.wanted(which).await? })
    };
    match command {
        Command::Review(args) => {
            let wanted = wanted(&args.which, &args.terms, args.no_apply).await?;
            if !args.dry_run {
                let status = reviews.review(&wanted, args.no_wait).await?;
                return conclude(
                    status,
                    &Invocation { global, which: &args.which, review: Some(&args) },
                    Detail::Findings,
                );
            }
            show::result(global, &reviews.dry_run(&wanted).await?, show::dry_run)?;
        }
        Command::Status { which, wait } => {
            let status = reviews.status(&reviews.id(&which).await?, wait).await?;
            return conclude(status, &Invocation { global, which: &which, review: None }, Detail::Jobs);
        }
        Command::List { needs_human, all } => {
            let mut statuses = reviews.list(all).await?;
            statuses.retain(|status| !needs_human || status.state.needs_human());
            statuses
                .sort_by_cached_key(|status| (!status.state.needs_human(), status.repo.clone(), status.branch.clone()));
            show::result(global, &statuses, |statuses| show::list(statuses))?;
        }
        Command::Move(command) => {
            let (made, args) = command.read()?;
            let mut status = reviews.make(&reviews.id(&args.which).await?, made, args.as_human).await?;
            let invocation = Invocation { global, which: &args.which, review: None };
            invocation.complete_next(&mut status);
            show::result(global, &status, |status| show::status(status, &invocation, Detail::Summary))?;
        }
        Command::Policy { which, terms } => {
            show::result(global, &reviews.policy(&wanted(&which, &terms, false).await?).await?, show::policy)?;
        }
        _ => unreachable!("the other commands are about no review"),
    }
    Ok(0)
}

fn conclude(mut status: Status, invocation: &Invocation, detail: Detail) -> anyhow::Result<u8> {
    if let Some(problem) = status.problem {
        anyhow::bail!(problem);
    }
    invocation.complete_next(&mut status);
    show::result(invocation.global, &status, |status| show::status(status, invocation, detail))?;
    Ok(match status.state {
        State::Passed | State::Skipped => 0,
        State::NeedsAuthor => 1,
        State::WaitingApproval | State::Evaluating | State::Paused | State::Closed => 3,
        State::Escalated => 4,
    })
}
