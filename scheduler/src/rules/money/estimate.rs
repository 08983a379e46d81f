//! What an evaluator's job is expected to cost, before it has run.

use brake1_common::{
    ids::PoolName,
    instrument::Instrument,
    models,
    pool::{Pool, PoolKind},
    usage::{BYTES_PER_TOKEN, Money, Price, Usage},
};

use crate::config::{Settings, policy::Policy};

/// The picture is of an evaluator that reads so many files besides those that it is sent, one a turn, and then answers.
const READS: u64 = 3;
const READ_TOKENS_PER_TURN: u64 = 4_000;
const OUTPUT_TOKENS_PER_TURN: u64 = 1_250;

/// The estimate of each job of one panel, which are on these pools.
pub fn estimates(
    instrument: &Instrument,
    pools: &[&PoolName],
    is_first_round: bool,
    settings: &Settings,
) -> Vec<Money> {
    let size = Size { bytes: instrument.bytes(), stable_bytes: instrument.context.len() + instrument.stable.prompt };
    of_panel(size, pools, is_first_round, settings)
}

/// A first round, where no more is known of its prompt than about how long it is.
pub fn estimate_of_round(bytes: usize, policy: &Policy, settings: &Settings) -> Money {
    let pools = policy.pool.of_panel(policy.evaluators);
    of_panel(Size { bytes, stable_bytes: 0 }, &pools, true, settings).into_iter().sum()
}

/// The size of a prompt, and of its start that stays the same from round to round.
#[derive(Clone, Copy)]
struct Size {
    bytes: usize,
    stable_bytes: usize,
}

/// The first job on each pool leads. No job may spend more than its pool allows.
fn of_panel(size: Size, pools: &[&PoolName], is_first_round: bool, settings: &Settings) -> Vec<Money> {
    let of_job = |(index, name): (usize, &&PoolName)| {
        let leads = !pools[..index].contains(name);
        settings
            .pools
            .get(*name)
            .map(|pool| estimate(size, leads, pool, is_first_round).min(pool.max_job))
            .unwrap_or_default()
    };
    pools.iter().enumerate().map(of_job).collect()
}

/// The job that `leads` finds nothing in the provider's cache, and the others of its panel find their prompt there.
fn estimate(size: Size, leads: bool, pool: &Pool, is_first_round: bool) -> Money {
    let tokens = |bytes: usize| bytes as u64 / BYTES_PER_TOKEN;
    let prefix = tokens(size.bytes);
    let is_kept_long = pool.kind == PoolKind::Anthropic && pool.long_cache.applies(is_first_round);
    let cache_write_1h = if is_kept_long { tokens(size.stable_bytes) } else { 0 };
    // A command gets no head start, so each of its jobs pays for the prefix.
    let start = if leads || pool.kind == PoolKind::Command {
        Usage { cache_write: prefix, cache_write_1h, ..Usage::default() }
    } else {
        Usage { cache_read: prefix, ..Usage::default() }
    };
    let turn = READ_TOKENS_PER_TURN + OUTPUT_TOKENS_PER_TURN;
    // Each turn writes what is new to the cache, and reads all that came before from it.
    let rest = Usage {
        cache_read: (0..READS).map(|earlier| prefix + earlier * turn).sum(),
        cache_write: READS * turn,
        output: (READS + 1) * OUTPUT_TOKENS_PER_TURN,
        ..Usage::default()
    };
    pool.price.of(&models::with_surcharge(start + rest, prefix, &pool.model, pool.price))
}

/// What one request of this size is taken to cost at most, where nothing is known of how it ended.
pub fn cost_of_a_request(bytes: usize, price: Price) -> Money {
    let tokens = bytes as u64 / BYTES_PER_TOKEN;
    let output = (READS + 1) * OUTPUT_TOKENS_PER_TURN;
    price.of(&Usage { cache_write: tokens, cache_write_1h: tokens, output, ..Usage::default() })
}

/// No job that is sent this costs less, unless its prompt is in the provider's cache.
pub fn cost_of_sending(instrument: &Instrument, pool: &Pool) -> Money {
    let input = instrument.bytes() as u64 / BYTES_PER_TOKEN;
    pool.price.of(&models::with_surcharge(Usage { input, ..Usage::default() }, input, &pool.model, pool.price))
}
