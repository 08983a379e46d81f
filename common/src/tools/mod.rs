//! The tools of brake1's own agent. They read git objects that the baseline's trees name, so no path leads anywhere
//! else, and the same call at the same baseline always has the same result.

mod page;
mod replay;
mod search;

use std::{
    collections::{BTreeMap, HashMap, hash_map},
    sync::{Arc, LazyLock},
};

use quick_cache::sync::Cache;
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::replay::would_see_the_same;
use self::{
    page::{List, Range},
    search::{Scope, Search},
};
use crate::{
    git::{Blob, Entry, Git, Mode, Patch},
    ids::{Digest, Sha},
    instrument::{Attachment, Baseline, Instrument},
    text,
    transcript::{Call, Returned},
};

/// All the calls of one message share this limit on their results.
const MAX_TURN_BYTES: usize = 256 << 10;
/// Past this many files, a listing names each folder instead of the files in it.
const MAX_FILES_LISTED: usize = 200;

#[derive(serde::Serialize)]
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

/// The digest of all that a model is told of the tools.
pub fn digest() -> Digest {
    Digest::of([json!(definitions()).to_string()])
}

#[derive(Deserialize)]
#[serde(tag = "name", content = "input", rename_all = "snake_case")]
enum Request {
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

impl Request {
    fn of(Call { name, input, .. }: &Call) -> Result<Self, Fault> {
        Self::deserialize(json!({ "name": name, "input": input })).map_err(wrong)
    }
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

pub struct ToolResult {
    pub text: String,
    pub is_error: bool,
}

impl ToolResult {
    pub fn error(why: &str) -> Self {
        Self { text: format!("Error: {}", text::shorten(why, 1_000)), is_error: true }
    }

    pub fn returned(&self) -> Returned {
        Returned::of(&self.text, self.is_error)
    }
}

/// The room for the results of one message.
struct Room {
    /// What the model's window had left before them.
    free_bytes: usize,
    used_bytes: usize,
}

/// The jobs of a round start together, and share one listing of their commit's files.
static RECENT_TREES: LazyLock<Cache<Sha, Arc<[Entry]>>> = LazyLock::new(|| Cache::new(8));

pub struct Tools<'a> {
    git: &'a Git,
    baseline: &'a Baseline,
    trees: HashMap<&'a Sha, Arc<[Entry]>>,
    /// What every part of the change has attached.
    patches: Option<Vec<Attachment>>,
}

impl<'a> Tools<'a> {
    pub fn new(git: &'a Git, baseline: &'a Baseline) -> Self {
        Self { git, baseline, trees: HashMap::new(), patches: None }
    }

    /// The model's window has `free_bytes` left for the results. An error means that the repository has failed.
    pub async fn run(
        &mut self,
        calls: &[Call],
        instrument: &Instrument,
        free_bytes: usize,
    ) -> anyhow::Result<Vec<ToolResult>> {
        let (mut results, mut room) = (Vec::new(), Room { free_bytes, used_bytes: 0 });
        for call in calls {
            results.push(self.run_one(call, instrument, &mut room).await?);
        }
        Ok(results)
    }

    async fn run_one(&mut self, call: &Call, instrument: &Instrument, room: &mut Room) -> anyhow::Result<ToolResult> {
        let answered = if room.used_bytes > MAX_TURN_BYTES {
            Err(wrong("the calls before it returned all that one message holds; call again"))
        } else {
            self.answer(call, instrument).await
        };
        let left = room.free_bytes.saturating_sub(room.used_bytes);
        let result = match answered {
            Ok(text) if text.len() > left => ToolResult::error(&format!(
                "the result has {} bytes, and your window has {left} left; ask for less",
                text.len()
            )),
            Ok(text) => ToolResult { text, is_error: false },
            Err(Fault::Call(why)) => ToolResult::error(&why),
            Err(Fault::Repository(error)) => return Err(error),
        };
        room.used_bytes += result.text.len();
        Ok(result)
    }

    async fn answer(&mut self, call: &Call, instrument: &Instrument) -> Result<String, Fault> {
        let (git, Baseline { head, base }) = (self.git, self.baseline);
        match Request::of(call)? {
            Request::Read(reading) => read(git, self.tree(head).await?, &reading).await,
            Request::ReadBase(reading) => read(git, self.tree(base).await?, &reading).await,
            Request::ReadAttachment(Reading { path, range }) => {
                if instrument.is_part && self.patches.is_none() {
                    self.patches = Some(Attachment::for_parts(git, self.baseline).await?);
                }
                let patches = self.patches.iter().flatten().filter(|_| instrument.is_part);
                let attachment = instrument.attachments.iter().chain(patches).find(|own| own.name == path);
                let attachment = attachment.ok_or_else(|| wrong("there is no attachment of that name"))?;
                Ok(range.page(&attachment.text(&mut git.objects()?).await?))
            }
            Request::Search { pattern, path } => {
                let tree = self.tree(head).await?;
                Ok(Search::new(&pattern, path.as_deref(), tree)?.run(git, tree).await?)
            }
            Request::List { path } => {
                let tree = self.tree(head).await?;
                let scope = Scope::of(path.as_deref(), tree.iter())?;
                Ok(list(&Vec::from_iter(tree.iter().filter(|entry| scope.contains(entry)))))
            }
        }
    }

    async fn tree(&mut self, commit: &'a Sha) -> anyhow::Result<&[Entry]> {
        Ok(match self.trees.entry(commit) {
            hash_map::Entry::Occupied(known) => known.into_mut(),
            hash_map::Entry::Vacant(vacant) => {
                let listed = async { anyhow::Ok(self.git.files(commit).await?.into()) };
                vacant.insert(RECENT_TREES.get_or_insert_async(commit, listed).await?)
            }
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
