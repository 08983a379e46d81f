//! Reviews and the fleet as people and programs see them, and the sentences that say where a review stands.

mod code;
mod credentials;
mod notices;
mod overview;
mod posting;
mod reach;
mod reasons;
mod refusals;
mod rows;
mod search;
mod status;
mod transcripts;
pub mod words;

pub use self::{
    code::*,
    credentials::Credentials,
    notices::notice,
    overview::*,
    posting::Posting,
    reach::{Person, Reach},
    reasons::{carried, refused_apply, skip, unshowable},
    refusals::*,
    rows::*,
    search::Search,
    status::*,
    transcripts::*,
};
pub use crate::rules::review::Phase;
