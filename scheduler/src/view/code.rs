//! The code that a review's page shows beside its findings.

use std::collections::HashMap;

use brake1_common::{git::hunks, ids::FindingId, text::shorten};

/// A minified file has lines of any length.
const LONGEST_LINE: usize = 500;

#[derive(Default)]
pub struct Code {
    /// The commit messages of a branch, which has no description.
    pub messages: Option<String>,
    /// Each place of a finding, by its position among them.
    pub places: HashMap<(FindingId, usize), Excerpt>,
    /// What the author edited between a settled finding's round and that of its repeat.
    pub edits: HashMap<FindingId, Vec<EditedFile>>,
}

pub struct Excerpt {
    pub lines: Vec<CodeLine>,
}

pub struct EditedFile {
    pub title: String,
    pub lines: Vec<CodeLine>,
}

#[derive(Clone)]
pub struct CodeLine {
    /// A line that was removed has the number that it had.
    pub number: u32,
    pub change: LineChange,
    pub text: String,
    pub is_quoted: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LineChange {
    Unchanged,
    Added,
    Removed,
}

impl Excerpt {
    pub fn split_at_quote(&self) -> (&[CodeLine], &[CodeLine]) {
        self.lines.split_at(self.lines.iter().position(|line| line.is_quoted).unwrap_or(0))
    }
}

impl CodeLine {
    pub fn new(number: u32, change: LineChange, text: &str) -> Self {
        Self { number, change, text: text.trim_end_matches(['\n', '\r']).to_owned(), is_quoted: false }
    }

    /// A quoted line stays whole.
    pub fn shortened(self) -> Self {
        if self.is_quoted { self } else { Self { text: shorten(&self.text, LONGEST_LINE), ..self } }
    }

    /// The lines of a patch, each with its number in the old version if it was there.
    pub fn of_hunks(patch: &str) -> impl Iterator<Item = (Option<u32>, Self)> {
        hunks::lines(patch).filter_map(|line| {
            let ([old, new], sides) = (line.numbers, line.sides());
            let (number, change) = match sides {
                [true, true] => (new, LineChange::Unchanged),
                [false, true] => (new, LineChange::Added),
                [true, false] => (old, LineChange::Removed),
                [false, false] => return None,
            };
            Some((sides[0].then_some(old), Self::new(number, change, &line.text[1..])))
        })
    }
}
