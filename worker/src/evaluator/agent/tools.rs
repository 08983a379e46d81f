//! The model's tools. They read git objects that the baseline's trees name, so no path leads anywhere else.

use std::{
    collections::{BTreeMap, HashMap, hash_map},
    time::{Duration, Instant},
};

use brake1_common::{
    answer::{Cause, Stop},
    git::{Blob, Entry, Git, Mode, Patch},
    ids::Sha,
    instrument::Baseline,
    text,
};
use globset::GlobBuilder;
use regex::{Regex, RegexBuilder};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    page::{List, Range},
    provider::{ToolCall, ToolResult},
};
use crate::workspace::JobFiles;

/// All the calls of one message share this limit on their results.
const MAX_TURN_BYTES: usize = 256 << 10;
const SEARCH_DEADLINE: Duration = Duration::from_mins(1);
/// A search shows about this much on either side of a match.
const EXCERPT_BYTES: usize = 150;
/// Past this many files, a listing names each folder instead of the files in it.
const MAX_FILES_LISTED: usize = 200;

pub struct Definition {
    pub name: &'static str,
    pub description: &'static str,
    pub schema: Value,
}

/// Every job gets the same tools, since a provider's cache starts with them.
pub fn definitions() -> [Definition; 5] {
    let tool = |name, description, required: &[&str], properties: &Value| Definition {
        name,
        description,
        schema: json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false }),
    };
    let (text, number) = (json!({ "type": "string" }), json!({ "type": "integer" }));
    let file = json!({ "path": text, "line": number, "lines": number, "column": number });
    [
        tool(
            "read",
            "Read a file at the head of the change, whole or `lines` lines from `line`. Paths start at the repository's \
             root. Make calls that do not depend on each other in one message.",
            &["path"],
            &file,
        ),
        tool("read_base", "Read a file as it was before the change.", &["path"], &file),
        tool("read_attachment", "Read a patch or invoke a skill: `path` is its attachment's name.", &["path"], &file),
        tool(
            "search",
            "Find the lines at the head that match a regular expression; (?i) ignores case. `path` narrows the search \
             to a file, a folder or a glob such as **/*.rs.",
            &["pattern"],
            &json!({ "pattern": text, "path": text }),
        ),
        tool("list", "List the files at the head, or those in a folder or glob `path`.", &[], &json!({ "path": text })),
    ]
}

#[derive(Deserialize)]
#[serde(tag = "name", content = "input", rename_all = "snake_case")]
enum Call {
    Read(Reading),
    ReadBase(Reading),
    ReadAttachment(Reading),
    Search { pattern: String, path: Option<String> },
    List { path: Option<String> },
}

#[derive(Deserialize)]
struct Reading {
    path: String,
    #[serde(flatten)]
    range: Range,
}

enum Fault {
    /// The model is told of a bad call, and can try another.
    Call(String),
    /// The job stops, since a model that could not read must not go on to call the change clean.
    Repository(anyhow::Error),
}

impl From<anyhow::Error> for Fault {
    fn from(error: anyhow::Error) -> Self {
        Self::Repository(error)
    }
}

fn wrong(why: impl ToString) -> Fault {
    Fault::Call(why.to_string())
}

pub struct Tools<'a> {
    baseline: &'a Baseline,
    job_files: &'a JobFiles,
    trees: HashMap<&'a Sha, Vec<Entry>>,
}

impl<'a> Tools<'a> {
    pub fn new(baseline: &'a Baseline, job_files: &'a JobFiles) -> Self {
        Self { baseline, job_files, trees: HashMap::new() }
    }

    /// The model's window has `free_bytes` left for the results.
    pub async fn run(&mut self, calls: Vec<ToolCall>, free_bytes: usize) -> Result<Vec<ToolResult>, Stop> {
        let (mut results, mut bytes) = (Vec::new(), 0);
        for ToolCall { id, name, input } in calls {
            let result = match Call::deserialize(json!({ "name": name, "input": input })) {
                _ if bytes > MAX_TURN_BYTES => {
                    Err(wrong("the calls before it returned all that one message holds; call again"))
                }
                Ok(call) => self.call(call).await,
                Err(error) => Err(wrong(error)),
            };
            let (text, is_error) = match result {
                Ok(text) if bytes + text.len() > free_bytes => {
                    let left = free_bytes.saturating_sub(bytes);
                    (
                        format!(
                            "Error: the result has {} bytes, and your window has {left} left; ask for less",
                            text.len()
                        ),
                        true,
                    )
                }
                Ok(text) => (text, false),
                Err(Fault::Call(why)) => (format!("Error: {}", text::shorten(&why, 1_000)), true),
                Err(Fault::Repository(error)) => return Err(Stop::new(Cause::Checkout, format!("{error:#}"))),
            };
            bytes += text.len();
            results.push(ToolResult { id, text, is_error });
        }
        Ok(results)
    }

    async fn call(&mut self, call: Call) -> Result<String, Fault> {
        let git = self.job_files.repository().ok_or_else(|| wrong("this task has no tools"))?;
        let Baseline { head, base } = self.baseline;
        match call {
            Call::Read(reading) => read(git, self.tree(git, head).await?, &reading).await,
            Call::ReadBase(reading) => read(git, self.tree(git, base).await?, &reading).await,
            Call::ReadAttachment(Reading { path, range }) => {
                let file =
                    self.job_files.attachment(&path).ok_or_else(|| wrong("there is no attachment of that name"))?;
                Ok(range.page(&text::decode(&tokio::fs::read(file).await.map_err(anyhow::Error::from)?)))
            }
            Call::Search { pattern, path } => {
                let pattern = RegexBuilder::new(&pattern).size_limit(1 << 20).build().map_err(wrong)?;
                search(git, &within(self.tree(git, head).await?, relative(path.as_deref()))?, &pattern).await
            }
            Call::List { path } => Ok(list(&within(self.tree(git, head).await?, relative(path.as_deref()))?)),
        }
    }

    async fn tree(&mut self, git: &Git, commit: &'a Sha) -> anyhow::Result<&[Entry]> {
        Ok(match self.trees.entry(commit) {
            hash_map::Entry::Occupied(known) => known.into_mut(),
            hash_map::Entry::Vacant(vacant) => vacant.insert(git.files(commit).await?),
        })
    }
}

fn relative(path: Option<&str>) -> &str {
    let path = path.unwrap_or_default().trim_start_matches("./").trim_matches('/');
    if path == "." { "" } else { path }
}

async fn read(git: &Git, tree: &[Entry], Reading { path, range }: &Reading) -> Result<String, Fault> {
    let path = relative(Some(path));
    // The prompt spells out the control characters in a name, so the model may do the same.
    let named = |spelled: fn(&Entry, &str) -> bool| tree.iter().find(|entry| spelled(entry, path));
    let entry =
        named(|entry, path| entry.path == path).or_else(|| named(|entry, path| text::visible(&entry.path) == path));
    let entry = entry.ok_or_else(|| wrong("there is no such file in that version; `list` shows those at the head"))?;
    let text = match (entry.mode, git.objects()?.content(entry).await?) {
        (_, Blob::TooBig { size, .. }) => return Err(wrong(format!("the file has {size} bytes, too many to read"))),
        (Mode::Symlink, Blob::Bytes(target)) => format!("symlink to {}", text::decode(&target)),
        (_, Blob::Bytes(bytes)) if Patch::is_binary(&bytes) && range.is_whole() => {
            return Ok(format!("[A binary file of {} bytes. Give a `line` to read it all the same.]", bytes.len()));
        }
        (_, Blob::Bytes(bytes)) => text::decode(&bytes).into_owned(),
    };
    Ok(range.page(&text))
}

/// The path is tried as a file or a folder first, and then as a glob.
fn within<'t>(tree: &'t [Entry], path: &str) -> Result<Vec<&'t Entry>, Fault> {
    let is_inside = |entry: &&Entry| {
        entry.path.strip_prefix(path).is_some_and(|rest| path.is_empty() || rest.is_empty() || rest.starts_with('/'))
    };
    let mut files: Vec<_> = tree.iter().filter(is_inside).collect();
    if files.is_empty() {
        // Models write `*.rs` and mean it at any depth.
        let glob = if path.contains('/') { path.to_owned() } else { format!("**/{path}") };
        let glob = GlobBuilder::new(&glob).literal_separator(true).build().map_err(wrong)?;
        let glob = globset::GlobSet::new([glob]).map_err(wrong)?;
        files.extend(tree.iter().filter(|entry| glob.is_match(&entry.path)));
    }
    // An empty result would read as proof that the pattern is nowhere.
    if files.is_empty() { Err(wrong("`path` names no file at the head")) } else { Ok(files) }
}

fn list(files: &[&Entry]) -> String {
    let mut list = List::default();
    let (first, last) = (files.first().map_or("", |file| &file.path), files.last().map_or("", |file| &file.path));
    let shared = first.split_inclusive('/').zip(last.split_inclusive('/')).take_while(|(one, other)| one == other);
    let shared: usize = shared.map(|(folder, _)| folder.len()).sum();
    let mut counts = BTreeMap::<&str, usize>::new();
    for Entry { path, .. } in files {
        let folder_end = path.get(shared..).and_then(|rest| rest.find('/')).filter(|_| files.len() > MAX_FILES_LISTED);
        *counts.entry(folder_end.map_or(path, |end| &path[..=shared + end])).or_default() += 1;
    }
    for (name, count) in counts {
        if list.is_full() {
            break;
        }
        let line = if name.ends_with('/') { format!("{name} ({})", text::count(count, "file")) } else { name.into() };
        list.push(&line);
    }
    list.finish()
}

async fn search(git: &Git, files: &[&Entry], pattern: &Regex) -> Result<String, Fault> {
    let (mut objects, mut list, start) = (git.objects()?, List::default(), Instant::now());
    for file in files {
        if list.is_full() {
            break;
        }
        if start.elapsed() > SEARCH_DEADLINE {
            list.push(&format!("[The search ran out of time at {}. Narrow `path`.]", file.path));
            break;
        }
        match objects.content(file).await? {
            Blob::TooBig { .. } => list.push(&format!("[{} is too big to search.]", file.path)),
            // A slow pattern over a large file must not delay the worker's heartbeat.
            Blob::Bytes(bytes) if bytes.len() > 64 << 10 => {
                let (path, pattern) = (file.path.clone(), pattern.clone());
                let add = tokio::task::spawn_blocking(move || with_matches(list, &path, &bytes, &pattern));
                list = add.await.map_err(anyhow::Error::from)?;
            }
            Blob::Bytes(bytes) => list = with_matches(list, &file.path, &bytes, pattern),
        }
    }
    Ok(list.finish())
}

fn with_matches(mut list: List, path: &str, bytes: &[u8], pattern: &Regex) -> List {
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
