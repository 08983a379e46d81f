//! One job, from its grant to what is reported of it.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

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
use tokio::sync::watch;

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

/// A worker's pools. One that cannot be used turns its jobs away, and says why.
pub struct ReadyPools {
    pools: BTreeMap<PoolName, anyhow::Result<ReadyPool>>,
    reloads: u32,
}

impl ReadyPools {
    /// A pool's relative paths start from `config_dir`.
    pub fn new(pools: &BTreeMap<PoolName, Pool>, config_dir: &Path) -> Self {
        let set_up = |name, pool| {
            ReadyPool::new(pool, config_dir).with_context(|| format!("no model is available in the pool `{name}`"))
        };
        Self { pools: pools.iter().map(|(name, pool)| (name.clone(), set_up(name, pool))).collect(), reloads: 0 }
    }

    /// A service would rather not start, or not reload, than fail at every job of a pool.
    pub fn checked(self) -> anyhow::Result<Self> {
        let fault = self.pools.values().find_map(|pool| pool.as_ref().err()).map(|fault| anyhow::anyhow!("{fault:#}"));
        fault.map_or(Ok(self), Err)
    }
}

#[derive(Clone)]
pub struct Runner {
    workspace: Arc<Workspace>,
    pools: watch::Sender<Arc<ReadyPools>>,
}

impl Runner {
    pub fn new(workspace: Workspace, pools: ReadyPools) -> Self {
        metrics::describe_counter!(JOBS_TOTAL, "Jobs that this worker has run.");
        Self { workspace: Arc::new(workspace), pools: watch::Sender::new(Arc::new(pools)) }
    }

    /// A job that is running keeps the pool that it started with.
    pub fn reload(&self, pools: ReadyPools) {
        self.pools.send_modify(|own| *own = Arc::new(ReadyPools { reloads: own.reloads + 1, ..pools }));
    }

    /// An error means that no evaluator was started, so the job has used nothing.
    async fn evaluate(&self, review: &ReviewId, grant: &Grant, controls: &Controls) -> Result<Outcome, Stop> {
        let ready = self.pools.borrow().clone();
        let ReadyPool { evaluator, secrets } = match ready.pools.get(&grant.pool) {
            Some(Ok(pool)) => pool,
            Some(Err(fault)) => return Err(Stop::new(Cause::Misconfigured, format!("{fault:#}"))),
            None => return Err(Stop::new(Cause::Misconfigured, format!("a worker has no pool `{}`", grant.pool))),
        };
        let prepare = tokio::time::timeout(
            grant.timeout.max(SHORTEST_CHECKOUT_DEADLINE),
            self.workspace.prepare(review, grant, evaluator.needs(), controls),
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
    fn pools(&self) -> (Vec<PoolName>, u32) {
        let ready = self.pools.borrow();
        (ready.pools.keys().cloned().collect(), ready.reloads)
    }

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
