//! Which files a `path` names, and which of their lines a pattern finds.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use globset::{GlobBuilder, GlobSet};
use regex::{Regex, RegexBuilder};

use super::{Fault, page::List, relative, wrong};
use crate::{
    git::{Blob, Entry, Git},
    text,
};

const DEADLINE: Duration = Duration::from_mins(1);
/// A search shows about this much on either side of a match.
const EXCERPT_BYTES: usize = 150;
/// A file of this size is searched in a moment, so it needs no thread of its own.
const SMALL_FILE_BYTES: usize = 64 << 10;

pub enum Scope {
    FileOrFolder(String),
    Glob(GlobSet),
}

impl Scope {
    /// The path is tried as a file or a folder first, and then as a glob.
    pub fn of<'t>(path: Option<&str>, mut tree: impl Iterator<Item = &'t Entry> + Clone) -> Result<Self, Fault> {
        let path = relative(path);
        let plain = Self::FileOrFolder(path.to_owned());
        if tree.clone().any(|entry| plain.contains(entry)) {
            return Ok(plain);
        }
        // Models write `*.rs` and mean it at any depth.
        let glob = if path.contains('/') { path.to_owned() } else { format!("**/{path}") };
        let glob = GlobBuilder::new(&glob).literal_separator(true).build().map_err(wrong)?;
        let glob = Self::Glob(GlobSet::new([glob]).map_err(wrong)?);
        // An empty result would read as proof that the pattern is nowhere.
        if tree.any(|entry| glob.contains(entry)) { Ok(glob) } else { Err(wrong("`path` names no file at the head")) }
    }

    pub fn contains(&self, entry: &Entry) -> bool {
        match self {
            Self::FileOrFolder(path) => (entry.path.strip_prefix(path.as_str()))
                .is_some_and(|rest| path.is_empty() || rest.is_empty() || rest.starts_with('/')),
            Self::Glob(glob) => glob.is_match(&entry.path),
        }
    }
}

pub struct Search {
    pattern: Regex,
    pub scope: Scope,
}

impl Search {
    pub fn new(pattern: &str, path: Option<&str>, tree: &[Entry]) -> Result<Self, Fault> {
        let pattern = RegexBuilder::new(pattern).size_limit(1 << 20).build().map_err(wrong)?;
        Ok(Self { pattern, scope: Scope::of(path, tree.iter())? })
    }

    pub async fn run(&self, git: &Git, tree: &[Entry]) -> anyhow::Result<String> {
        let (mut objects, mut list, start) = (git.objects()?, List::default(), Instant::now());
        for file in tree.iter().filter(|entry| self.scope.contains(entry)) {
            if list.is_full() {
                break;
            }
            if start.elapsed() > DEADLINE {
                list.push(&format!("[The search ran out of time at {}. Narrow `path`.]", file.path));
                break;
            }
            list = self.add_matches(list, file, &Arc::new(objects.content(file).await?)).await?;
        }
        Ok(list.finish())
    }

    pub async fn add_matches(&self, list: List, file: &Entry, content: &Arc<Blob>) -> anyhow::Result<List> {
        if matches!(&**content, Blob::Bytes(bytes) if bytes.len() > SMALL_FILE_BYTES) {
            // A slow pattern over a large file must not delay the worker's heartbeat.
            let (path, content, pattern) = (file.path.clone(), content.clone(), self.pattern.clone());
            return Ok(tokio::task::spawn_blocking(move || with_matches(list, &path, &content, &pattern)).await?);
        }
        Ok(with_matches(list, &file.path, content, &self.pattern))
    }
}

fn with_matches(mut list: List, path: &str, content: &Blob, pattern: &Regex) -> List {
    let Blob::Bytes(bytes) = content else {
        list.push(&format!("[{path} is too big to search.]"));
        return list;
    };
    let text = text::decode(bytes);
    for (number, line) in (1..).zip(text.lines()) {
        let Some(found) = pattern.find(line) else { continue };
        let start = line.floor_char_boundary(found.start().saturating_sub(EXCERPT_BYTES));
        let cut = if start > 0 { "…" } else { "" };
        list.push(&format!("{path}:{number}:{cut}{}", text::shorten(&line[start..], 2 * EXCERPT_BYTES)));
        if list.is_full() {
            break;
        }
    }
    list
}
