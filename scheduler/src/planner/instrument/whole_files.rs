//! Which changed files are sent whole.
//!
//! A file in the prompt is cached once for the round. A file that evaluators open costs each of them a turn and a copy
//! of their own. So the prompt is the cheaper place for any file that about one evaluator in four would open.

use std::cmp::Reverse;

use brake1_common::git::{ChangedFile, Mode, Objects, Patch};

/// So many of the most edited files are taken to be opened by every evaluator.
const SURELY_READ: usize = 5;
/// Of a longer file, an evaluator reads only the part around the edit.
const MAX_ADDED_BYTES: usize = 64 << 10;
/// The first file after those gets this much. Each further one is less likely to be opened, and gets half as much.
const MAX_ADDED_BYTES_FURTHER_DOWN: usize = 8 << 10;
/// Files that end like this are much edited and never opened.
const GENERATED: [&str; 5] = [".lock", "-lock.json", "-lock.yaml", "go.sum", ".min.js"];

/// Replaces patches with their whole files, adding no more than `room` bytes in all.
pub async fn fill_in(
    mut patches: Vec<(&ChangedFile, &mut Patch)>,
    injected: &[String],
    mut room: usize,
    objects: &mut Objects,
) -> anyhow::Result<()> {
    patches.retain(|(file, patch)| {
        let is_file = file.after.as_ref().is_some_and(|entry| matches!(entry.mode, Mode::File | Mode::Executable));
        is_file && !patch.hunks.is_empty() && !GENERATED.iter().any(|ending| file.path().ends_with(ending))
    });
    patches.sort_by_cached_key(|(_, patch)| Reverse(patch.edited_lines()));
    let further_down =
        std::iter::successors(Some(MAX_ADDED_BYTES_FURTHER_DOWN), |bytes| (*bytes > 0).then_some(bytes / 2));
    let limits = [MAX_ADDED_BYTES; SURELY_READ].into_iter().chain(further_down);
    for ((file, patch), limit) in patches.into_iter().zip(limits) {
        // An added file is whole as it is.
        if file.before.is_none() || injected.iter().any(|path| path == file.path()) {
            continue;
        }
        let whole = Patch::read_whole(objects, file).await?;
        let added = whole.hunks.len().saturating_sub(patch.hunks.len());
        if added <= limit.min(room) {
            room -= added;
            *patch = Patch { title: format!("{}, shown whole", whole.title), ..whole };
        }
    }
    Ok(())
}
