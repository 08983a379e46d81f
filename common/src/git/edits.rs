//! Finds which lines of a file were edited, in bounded time. No clock bounds it, since the same two versions must give
//! the same patch on any machine.

use std::{
    ops::Range,
    sync::{Arc, LazyLock},
};

use gix_imara_diff::{Algorithm, Diff, Hunk, InternedInput, Token};
use quick_cache::{Weighter, sync::Cache};

use crate::ids::Sha;

/// Myers' algorithm takes up to half a second for this many lines, and grows faster than they do.
const MAX_LINES_AT_ONCE: usize = 40_000;
/// Longer files are compared in stretches of this many lines.
const LINES_OF_A_STRETCH: usize = 2_000;
/// A single line may have been moved, so a file is split only where this many agree.
const LINES_OF_AN_ANCHOR: usize = 4;
/// An edit takes 16 bytes.
const MAX_REMEMBERED_EDITS: u64 = 1 << 20;
const REMEMBERED_FILES: usize = 256;

pub type Edits = Arc<[Hunk]>;
type Lines<'a> = InternedInput<&'a [u8]>;

#[derive(Clone)]
struct ByEdits;

impl Weighter<[Sha; 2], Edits> for ByEdits {
    fn weight(&self, _: &[Sha; 2], edits: &Edits) -> u64 {
        edits.len() as u64 + MAX_REMEMBERED_EDITS / REMEMBERED_FILES as u64
    }
}

/// The edits between two blobs, found once for all the plans and jobs of this process.
pub fn remembered(blobs: &[Sha; 2], lines: &Lines) -> Edits {
    static KNOWN: LazyLock<Cache<[Sha; 2], Edits, ByEdits>> =
        LazyLock::new(|| Cache::with_weighter(1, MAX_REMEMBERED_EDITS, ByEdits));
    let Ok(edits) = KNOWN.get_or_insert_with(blobs, || Ok::<_, std::convert::Infallible>(find(lines)));
    edits
}

pub fn find(lines: &Lines) -> Edits {
    if lines.before.len() + lines.after.len() > MAX_LINES_AT_ONCE {
        return in_stretches(lines, LINES_OF_A_STRETCH).into();
    }
    let mut diff = Diff::compute(Algorithm::Myers, lines);
    diff.postprocess_lines(lines);
    diff.hunks().collect()
}

fn in_stretches(lines: &Lines, most_lines: usize) -> Vec<Hunk> {
    let (only_before, only_after) = (only_places(&lines.before, lines), only_places(&lines.after, lines));
    let (mut edits, mut left) = (Vec::new(), vec![(0..lines.before.len(), 0..lines.after.len())]);
    while let Some((old, new)) = left.pop() {
        let (old, new) = without_common_ends(lines, old, new);
        let (before, after) = (&lines.before[old.clone()], &lines.after[new.clone()]);
        if before.len() + after.len() <= most_lines || before.len().min(after.len()) < 2 {
            let mut stretch = InternedInput::default();
            stretch.update_before(before.iter().map(|token| token.0));
            stretch.update_after(after.iter().map(|token| token.0));
            let moved = |lines: Range<u32>, by: usize| lines.start + by as u32..lines.end + by as u32;
            let in_file =
                |edit: Hunk| Hunk { before: moved(edit.before, old.start), after: moved(edit.after, new.start) };
            edits.extend(Diff::compute(Algorithm::Myers, &stretch).hunks().map(in_file));
            continue;
        }
        let anchor = |at: usize| {
            let token = lines.before[at].0 as usize;
            let to = only_before[token].and(only_after[token]).filter(|to| new.contains(to))?;
            (lines.before[at..].get(..LINES_OF_AN_ANCHOR)? == lines.after[to..].get(..LINES_OF_AN_ANCHOR)?)
                .then_some((at, to))
        };
        let middle = old.start + old.len() / 2;
        let (at, to) = (middle..middle + old.len() / 4).find_map(anchor).unwrap_or((middle, new.start + new.len() / 2));
        left.extend([(at..old.end, to..new.end), (old.start..at, new.start..to)]);
    }
    edits
}

/// Where each distinct line stands in this version, if it stands there exactly once.
fn only_places(version: &[Token], lines: &Lines) -> Vec<Option<usize>> {
    let mut seen = vec![(0_u32, 0); lines.interner.num_tokens() as usize];
    for (at, token) in version.iter().enumerate() {
        seen[token.0 as usize] = (seen[token.0 as usize].0 + 1, at);
    }
    seen.into_iter().map(|(times, at)| (times == 1).then_some(at)).collect()
}

fn without_common_ends(lines: &Lines, mut old: Range<usize>, mut new: Range<usize>) -> (Range<usize>, Range<usize>) {
    let is_same = |(before, after): &(usize, usize)| lines.before[*before] == lines.after[*after];
    let lead = old.clone().zip(new.clone()).take_while(is_same).count();
    (old.start, new.start) = (old.start + lead, new.start + lead);
    let tail = old.clone().rev().zip(new.clone().rev()).take_while(is_same).count();
    (old.start..old.end - tail, new.start..new.end - tail)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn file(lines: impl IntoIterator<Item = u32>) -> Vec<u8> {
        lines.into_iter().flat_map(|line| format!("{line}\n").into_bytes()).collect()
    }

    proptest! {
        #![proptest_config(crate::fuzz::config())]

        #[test]
        fn edits_found_in_stretches_lead_from_one_version_to_the_other(
            lines in prop::collection::vec((0..90_u32, 0..9_u8), 0..120),
            most_lines in 2..30_usize,
        ) {
            let without = |mark| file(lines.iter().filter(|line| line.1 != mark).map(|line| line.0));
            let (before, after) = (without(0), without(1));
            let lines = InternedInput::new(&before[..], &after[..]);
            let mut edited = lines.before.clone();
            for Hunk { before, after } in in_stretches(&lines, most_lines).into_iter().rev() {
                let added = &lines.after[after.start as usize..after.end as usize];
                edited.splice(before.start as usize..before.end as usize, added.iter().copied());
            }
            prop_assert_eq!(edited, lines.after);
        }
    }

    #[test]
    fn long_insertion_in_a_long_file_makes_no_other_line_an_edit() {
        let before = file(0..60_000);
        let after = file((1..10_000).chain(100_000..120_000).chain(10_000..59_999));
        let edits = find(&InternedInput::new(&before[..], &after[..]));
        assert_eq!(edits.iter().map(|edit| edit.before.len() + edit.after.len()).sum::<usize>(), 20_002);
    }
}
