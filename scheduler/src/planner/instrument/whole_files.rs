//! Which changed files are sent whole.
//!
//! A file in the prompt is cached once for the round. A file that evaluators open costs each of them a turn and a copy
//! of their own. So the prompt is the cheaper place for any file that about one evaluator in four would open.

use std::cmp::Reverse;

use brake1_common::git::{Mode, Objects, Patch};

use super::{diff::is_generated, pieces::Piece};
use crate::config::Globs;

/// So many of the most edited files are taken to be opened by every evaluator.
const SURELY_READ: usize = 5;
/// Of a longer file, an evaluator reads only the part around the edit.
const MAX_ADDED_BYTES: usize = 64 << 10;
/// The first file after those gets this much. Each further one is less likely to be opened, and gets half as much.
const MAX_ADDED_BYTES_FURTHER_DOWN: usize = 8 << 10;

/// The pieces, with some replaced by their whole files. That adds no more than `room` bytes in all.
pub async fn fill_in<'a>(
    pieces: &[Piece<'a>],
    generated: &Globs,
    injected: &[String],
    mut room: usize,
    objects: &mut Objects,
) -> anyhow::Result<Vec<Piece<'a>>> {
    let mut filled = pieces.to_vec();
    let may_be_opened = |Piece { file, hunks, is_cut, .. }: &Piece| {
        let is_file = file.after.as_ref().is_some_and(|entry| matches!(entry.mode, Mode::File | Mode::Executable));
        is_file && !hunks.is_empty() && !is_cut && !is_generated(file, generated)
    };
    let mut opened: Vec<_> = filled.iter_mut().filter(|piece| may_be_opened(piece)).collect();
    opened.sort_by_cached_key(|piece| Reverse(piece.hunks.lines().filter(|line| line.starts_with(['+', '-'])).count()));
    let further_down =
        std::iter::successors(Some(MAX_ADDED_BYTES_FURTHER_DOWN), |bytes| (*bytes > 0).then_some(bytes / 2));
    let limits = [MAX_ADDED_BYTES; SURELY_READ].into_iter().chain(further_down);
    for (piece, limit) in opened.into_iter().zip(limits) {
        // An added file is whole as it is.
        if piece.file.before.is_none() || injected.iter().any(|path| path == piece.file.path()) {
            continue;
        }
        let Patch { title, hunks, .. } = Patch::read_whole(objects, piece.file).await?;
        let added_lines = hunks.len().saturating_sub(piece.hunks.len());
        let whole = Piece::of(piece.file, format!("{title}, shown whole"), hunks);
        if let Some(left) = room.checked_sub(whole.bytes() - piece.bytes()).filter(|_| added_lines <= limit) {
            (room, *piece) = (left, whole);
        }
    }
    Ok(filled)
}
