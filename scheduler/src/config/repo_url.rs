//! One repository's URL can be spelled with or without `.git`, and with or without a last slash.

use std::{collections::HashMap, sync::Arc};

pub fn without_suffix(url: &str) -> &str {
    let url = url.trim_end_matches('/');
    url.strip_suffix(".git").filter(|rest| !rest.ends_with('/')).unwrap_or(url)
}

/// The given spelling comes first.
pub fn spellings(url: &str) -> impl Iterator<Item = String> {
    let others = ["", ".git", "/", ".git/"].map(|suffix| format!("{}{suffix}", without_suffix(url)));
    [url.to_owned()].into_iter().chain(others.into_iter().filter(move |other| other != url))
}

/// The spellings of one URL share one budget, and one row of spend.
pub fn canonical_name(url: &str) -> String {
    without_suffix(&url.trim().to_lowercase()).trim_end_matches("/.git").to_owned()
}

/// Names each repository by the first of its spellings that was seen.
#[derive(Default)]
pub struct Spellings(HashMap<String, Arc<str>>);

impl Spellings {
    pub fn first(&mut self, url: &str) -> Arc<str> {
        self.0.entry(canonical_name(url)).or_insert_with(|| url.into()).clone()
    }
}
