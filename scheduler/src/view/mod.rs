//! Reviews and the fleet as people and programs see them, and every sentence about a review that is not posted.

mod credentials;
mod notices;
mod overview;
mod posting;
mod reach;
mod reasons;
mod refusals;
mod rows;
mod status;
mod transcripts;
pub mod words;

pub use self::{
    credentials::Credentials,
    notices::notice,
    overview::*,
    posting::Posting,
    reach::{Person, Reach},
    reasons::{carried, refused_apply, skip, unshowable},
    refusals::*,
    rows::*,
    status::*,
    transcripts::*,
};
pub use crate::rules::review::Phase;
