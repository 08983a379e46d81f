//! What the operator has decided for the rules.

use std::{collections::BTreeMap, time::Duration};

use brake1_common::{
    ids::{Digest, PoolName},
    pool::Pool,
    usage::Money,
    window::Window,
};

use super::{PoolList, budget::Budget};

#[derive(Clone, Debug)]
pub struct Settings {
    pub floor: usize,
    /// This changes with any key that bears on a repository's policy.
    pub policy_digest: Digest,
    pub retry_delay: Duration,
    pub lease: Duration,
    /// A review with an open round is read this often, in case of a push.
    pub watch_interval: Duration,
    /// A pull request that waits for something is read this often, in case no webhook tells of it.
    pub sweep: Duration,
    /// Some bot may give a command by editing its comment, which no sweep sees.
    pub obeys_edits: bool,
    /// CI must have been quiet for this long to be called green.
    pub ci_quiet: Duration,
    pub ci_timeout: Duration,
    pub max_review: Money,
    pub budgets: Vec<Budget>,
    /// No chain of fallbacks leads in a circle.
    pub pools: BTreeMap<PoolName, Pool>,
}

impl Settings {
    /// The pool, its fallback, and so on.
    pub fn with_fallbacks<'a>(&'a self, pool: &PoolName) -> impl Iterator<Item = (&'a PoolName, &'a Pool)> + use<'a> {
        let next = |(_, pool): &(_, &Pool)| self.pools.get_key_value(pool.fallback.as_ref()?);
        std::iter::successors(self.pools.get_key_value(pool), next)
    }

    pub fn listed<'a>(&'a self, list: &'a PoolList) -> impl Iterator<Item = &'a Pool> {
        list.iter().filter_map(|name| self.pools.get(name))
    }

    /// The smallest window of the pools and their fallbacks, since any of them may get a job.
    pub fn window(&self, list: &PoolList) -> Window {
        list.iter()
            .flat_map(|pool| self.with_fallbacks(pool))
            .map(|(_, pool)| pool.window)
            .min()
            .unwrap_or(Window::OF_UNKNOWN_MODELS)
    }

    /// How many jobs all pools together may run at once.
    pub fn concurrency(&self) -> usize {
        self.pools.values().fold(0, |sum, pool| sum.saturating_add(pool.concurrency))
    }
}
