//! Builds what evaluators are asked, from the target branch and the change.

mod assembly;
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
    assembly::{Assembled, Assembly},
    context::Context,
    diff::{check_size, commit_messages},
    fix::Fix,
    operational_copy::OperationalCopy,
    parts::Failure,
    prompt::recurrence_prompt,
    snapshot::Snapshot,
};
