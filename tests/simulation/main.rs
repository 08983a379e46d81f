//! The real rules on a virtual clock: one review under every move, and a whole fleet under every fault.
#![cfg(test)]

mod fleet;
mod review;
mod store;

use brake1_common::ids::{ReviewId, Sha};
use brake1_scheduler::{rules::Gate, view::Status};
use jiff::Timestamp;

fn sha(number: usize) -> Sha {
    format!("{number:040x}").parse().unwrap()
}

fn status(gate: &Gate, id: &ReviewId, now: Timestamp) -> Option<Status> {
    Some(Status::of(gate.review(id)?, gate.shared(), now))
}
