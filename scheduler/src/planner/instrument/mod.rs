//! Builds what evaluators are asked, from the target branch and the change.

mod context;
mod diff;
mod fix;
mod front_matter;
mod imports;
mod operational_copy;
mod parts;
mod pieces;
mod prompt;
mod settled;
mod snapshot;
mod whole_files;

pub use self::{
    context::Context,
    diff::{Diff, check_size, commit_messages},
    fix::Fix,
    operational_copy::OperationalCopy,
    parts::{Divider, Failure, Parts},
    prompt::{Material, recurrence_prompt},
    snapshot::Snapshot,
};
