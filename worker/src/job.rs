//! One job, from its grant to what is reported of it.

use std::{collections::BTreeMap, path::Path, time::Duration};

use anyhow::Context as _;
use brake1_common::{
    answer::{Answer, Cause, Stop},
    ids::{PoolName, ReviewId},
    pool::Pool,
    transcript::Transcript,
    usage::Usage,
    wire::{Grant, Task},
};
use nix::unistd::gethostname;

use crate::{Controls, RunsJobs, evaluator::ReadyPool, quotes, workspace::Workspace};

const SHORTEST_CHECKOUT_DEADLINE: Duration = Duration::from_mins(1);
const JOBS_TOTAL: &str = "brake1_worker_jobs_total";

pub struct Outcome {
    pub answer: Answer,
    pub usage: Option<Usage>,
    pub models: Vec<String>,
    pub transcript: Option<Transcript>,
}

impl From<Stop> for Outcome {
    fn from(stop: Stop) -> Self {
        Self { answer: Answer::Stopped(stop), usage: None, models: Vec::new(), transcript: None }
    }
}

impl Outcome {
    /// Completes the stop of a request that was too long, whose `window` is so far the limit that the provider named.
    pub(crate) fn with_next_window(mut self, grant: &Grant, sent_bytes: usize) -> Self {
        if let Answer::Stopped(Stop { cause, window, .. }) = &mut self.answer {
            *window = (*cause == Cause::TooLong).then(|| grant.window.after_refusal(sent_bytes, *window));
        }
        self
    }
}

pub struct Runner {
    workspace: Workspace,
    /// A pool that cannot be used turns its jobs away, and says why.
    pools: BTreeMap<PoolName, anyhow::Result<ReadyPool>>,
}

impl Runner {
    /// A pool's relative paths start from `config_dir`.
    pub fn new(workspace: Workspace, pools: &BTreeMap<PoolName, Pool>, config_dir: &Path) -> Self {
        metrics::describe_counter!(JOBS_TOTAL, "Jobs that this worker has run.");
        let set_up = |name, pool| {
            ReadyPool::new(pool, config_dir).with_context(|| format!("no model is available in the pool `{name}`"))
        };
        Self { workspace, pools: pools.iter().map(|(name, pool)| (name.clone(), set_up(name, pool))).collect() }
    }

    /// A service would rather not start than pause a pool for the whole fleet.
    pub fn check_pools(&self) -> anyhow::Result<()> {
        let fault = self.pools.values().find_map(|pool| pool.as_ref().err());
        fault.map_or(Ok(()), |fault| Err(anyhow::anyhow!("{fault:#}")))
    }

    /// An error means that no evaluator was started, so the job has used nothing.
    async fn evaluate(&self, review: &ReviewId, grant: &Grant, controls: &Controls) -> Result<Outcome, Stop> {
        let ReadyPool { evaluator, secrets } = match self.pools.get(&grant.pool) {
            Some(Ok(pool)) => pool,
            Some(Err(fault)) => return Err(Stop::new(Cause::Misconfigured, format!("{fault:#}"))),
            None => return Err(Stop::new(Cause::Misconfigured, format!("a worker has no pool `{}`", grant.pool))),
        };
        let prepare = tokio::time::timeout(
            grant.timeout.max(SHORTEST_CHECKOUT_DEADLINE),
            self.workspace.prepare(review, grant, evaluator.needs()),
        );
        let files = (controls.cancel.run_until_cancelled(prepare).await)
            .ok_or_else(|| Stop::new(Cause::Interrupted, "stopped during its checkout"))?
            .context("the checkout did not finish in the pool's `timeout`")
            .flatten()
            .map_err(|error| {
                Stop::new(Cause::Checkout, format!("on {}: {error:#}", gethostname().unwrap_or_default().display()))
            })?;

        let mut outcome = evaluator.run(grant, &files, controls).await;
        if let (Answer::Axes(axes), Task::Evaluate { .. }, Some(git)) =
            (&mut outcome.answer, &grant.task, files.repository())
        {
            // A verdict has been paid for, so a failure here only leaves its quotes unverified.
            if let Err(error) = quotes::look_up(axes, git, &grant.baseline, files.dir()).await {
                tracing::warn!("cannot look up quotes: {error:#}");
            }
        }
        secrets.redact(&mut outcome.answer);
        outcome.transcript =
            outcome.transcript.and_then(Transcript::into_reported).and_then(|own| secrets.kept_out_of(own));
        self.workspace.remove(files).await;
        Ok(outcome)
    }
}

impl RunsJobs for Runner {
    fn unfitness(&self) -> Option<String> {
        self.workspace.lack_of_room()
    }

    async fn run(&self, review: &ReviewId, grant: &Grant, controls: &Controls) -> Outcome {
        tracing::info!("started on {}", grant.baseline.head.short());
        let outcome = self
            .evaluate(review, grant, controls)
            .await
            .unwrap_or_else(|stop| Outcome { usage: Some(Usage::default()), ..stop.into() });
        let result = match &outcome.answer {
            Answer::Stopped(stop) => stop.cause.name(),
            Answer::Axes(_) | Answer::Recurrences(_) => "answered".into(),
        };
        tracing::info!("ended: {result}");
        metrics::counter!(JOBS_TOTAL, "pool" => grant.pool.to_string(), "result" => result).increment(1);
        outcome
    }
}
