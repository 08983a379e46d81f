//! The forges: plain git, and GitHub for pull requests.

pub mod git;
pub mod github;
