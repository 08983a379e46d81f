//! The worker: claims jobs, runs their evaluators on a checkout, and reports until it is heard.

mod claims;
mod evaluator;
mod job;
mod process;
mod quotes;
pub mod supervisor;
mod workspace;

pub use self::{
    claims::{Shutdown, serve},
    job::Runner,
    workspace::{Source, Workspace},
};
