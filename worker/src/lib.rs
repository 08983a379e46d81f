//! The worker: claims jobs, runs their evaluators on a checkout, and reports until the scheduler confirms.

mod claims;
mod controls;
mod evaluator;
mod job;
mod process;
mod quotes;
pub mod supervisor;
mod workspace;

pub use self::{
    claims::{RunsJobs, Shutdown, serve},
    controls::Controls,
    evaluator::{Examined, examine},
    job::{Outcome, ReadyPools, Runner},
    workspace::{CHECKOUTS, Source, Workspace},
};
