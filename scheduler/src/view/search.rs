//! The words that someone has typed to find reviews.

use brake1_common::{
    ids::ReviewId,
    text::{join, shorten},
};
use regex::{Regex, RegexBuilder};

/// Each word is looked for in every review.
const WORDS: usize = 8;
const LONGEST_WORD: usize = 300;

/// Letter case does not matter, and `*` stands for anything, as in `acme/*`.
#[derive(Clone, Debug, Default)]
pub struct Search(Vec<Regex>);

impl Search {
    pub fn new(typed: &str) -> Self {
        let pattern = |word| join(shorten(word, LONGEST_WORD).split('*').map(regex::escape), ".*");
        let words = typed.split_whitespace().take(WORDS);
        Self(words.filter_map(|word| RegexBuilder::new(&pattern(word)).case_insensitive(true).build().ok()).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Every word is in one of a review's names, or starts its id. The end of an id is a digest, which says nothing.
    pub fn finds(&self, id: &ReviewId, names: [&str; 3]) -> bool {
        self.0.iter().all(|word| {
            names.iter().any(|name| word.is_match(name))
                || word.find(id.as_str()).is_some_and(|found| found.start() == 0)
        })
    }
}
