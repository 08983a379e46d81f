//! The files of the target branch, with or without the change laid over them.

use std::collections::{BTreeMap, BTreeSet};

use brake1_common::git::{Blob, ChangedFile, Entry, Mode, Objects};

const MAX_LINK_HOPS: usize = 8;
const MAX_LINK_BYTES: u64 = 4096;

#[derive(Clone)]
pub struct Snapshot<'a> {
    /// These entries are sorted by path.
    tip: &'a [Entry],
    /// A file that the change deletes has no entry.
    changes: BTreeMap<&'a str, Option<&'a Entry>>,
}

impl<'a> Snapshot<'a> {
    pub fn new(tip: &'a mut [Entry]) -> Self {
        tip.sort_by(|one, other| one.path.cmp(&other.path));
        Self { tip, changes: BTreeMap::new() }
    }

    pub fn with(&self, files: &'a [ChangedFile]) -> Self {
        let gone = files.iter().filter_map(|file| Some((file.before.as_ref()?.path.as_str(), None)));
        let drafts =
            files.iter().filter_map(|file| file.after.as_ref().map(|entry| (entry.path.as_str(), Some(entry))));
        let mut changes = BTreeMap::from_iter(gone);
        changes.extend(drafts);
        Self { tip: self.tip, changes }
    }

    pub fn get(&self, path: &str) -> Option<&'a Entry> {
        let at_tip = || self.tip.binary_search_by(|entry| entry.path.as_str().cmp(path)).ok().map(|at| &self.tip[at]);
        self.changes.get(path).copied().unwrap_or_else(at_tip)
    }

    /// The entry at a path that is relative to the file `from`.
    pub fn beside(&self, from: &str, path: &str) -> Option<&'a Entry> {
        self.get(&resolve(from, path)?)
    }

    /// The entries come sorted by path. Two names that are not UTF-8 can read the same, and then only one of them is here.
    pub fn matching(&self, wanted: impl Fn(&str) -> bool) -> Vec<&'a Entry> {
        let paths = self.tip.iter().map(|entry| entry.path.as_str()).chain(self.changes.keys().copied());
        let paths: BTreeSet<_> = paths.filter(|path| wanted(path)).collect();
        paths.into_iter().filter_map(|path| self.get(path)).collect()
    }

    /// The regular file that an entry is or links to. A link is followed inside the snapshot and nowhere else.
    pub async fn follow(&self, mut entry: &'a Entry, objects: &mut Objects) -> anyhow::Result<Option<&'a Entry>> {
        for _ in 0..MAX_LINK_HOPS {
            match entry.mode {
                Mode::File | Mode::Executable => return Ok(Some(entry)),
                Mode::Submodule => break,
                Mode::Symlink => {
                    let Blob::Bytes(link) = objects.blob(&entry.sha, MAX_LINK_BYTES).await? else { break };
                    let Some(target) = self.beside(&entry.path, &String::from_utf8_lossy(&link)) else { break };
                    entry = target;
                }
            }
        }
        Ok(None)
    }
}

fn resolve(from: &str, link: &str) -> Option<String> {
    let mut parts: Vec<_> = from.split('/').collect();
    parts.pop();
    for part in link.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()?),
            name => parts.push(name),
        }
    }
    (!link.starts_with('/')).then(|| parts.join("/"))
}
