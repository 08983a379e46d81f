//! The first evaluator of a panel leads until its response begins, so that the others find their prompt cached.

use std::time::Duration;

use brake1_common::link::beat_interval;
use jiff::Timestamp;

/// This allows for a first clone and a slow first token. Past it, the wait costs more than the cache saves.
const LONGEST: Duration = Duration::from_mins(1);
/// A lead whose worker has died must not keep the others waiting for a whole lease.
const MISSED_BEATS: u32 = 3;

/// A job on the same panel and in the same attempt as the one that asks, which is among them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Peer {
    Waiting { since: Timestamp, is_asker: bool },
    Leading,
    Responding,
    Ended,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    NotYet,
    Alone,
    /// Another slot has just put the prompt in the provider's cache, where it will not stay for long.
    Follows,
}

pub fn start_among(peers: impl Iterator<Item = Peer> + Clone) -> Start {
    let any = |kind| peers.clone().any(|peer| peer == kind);
    let waiting = peers.clone().filter_map(|peer| match peer {
        Peer::Waiting { since, is_asker } => Some((since, is_asker)),
        _ => None,
    });
    let is_first = waiting.min_by_key(|(since, _)| *since).is_some_and(|(_, is_asker)| is_asker);
    match (any(Peer::Responding), (is_first && !any(Peer::Leading)) || any(Peer::Ended)) {
        (true, _) => Start::Follows,
        (false, true) => Start::Alone,
        (false, false) => Start::NotYet,
    }
}

pub fn head_start_ends(started_at: Timestamp, heard_at: Timestamp, lease: Duration) -> Timestamp {
    (started_at + LONGEST).min(heard_at + beat_interval(lease) * MISSED_BEATS)
}
