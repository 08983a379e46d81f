//! Divides a diff into groups of a given size: by folder and file where it can, and by hunk or line where it must.

use std::{fmt, sync::Arc};

use brake1_common::git::{
    ChangedFile,
    hunks::{self, HunkLine},
};

const IS_CUT: &str = "; only some of its edits are in this part";
/// No header of a hunk is longer.
const HEADER_BYTES: usize = 52;

/// One file's patch, or a stretch of it.
#[derive(Clone, Debug)]
pub struct Piece<'a> {
    pub file: &'a ChangedFile,
    pub title: String,
    pub hunks: Arc<str>,
    pub is_cut: bool,
}

/// One changed line of each of these files is more than a group has room for.
#[derive(Debug)]
pub struct LinesTooLong(pub Vec<String>);

impl<'a> Piece<'a> {
    pub fn of(file: &'a ChangedFile, title: String, hunks: String) -> Self {
        Self { file, title, hunks: hunks.into(), is_cut: false }
    }

    /// Leaves the piece with one line that says why it has no hunks.
    pub fn replace_hunks(&mut self, note: String) {
        (self.title, self.hunks) = (format!("{}\n{note}", self.title), Arc::default());
    }

    /// The length of the piece as it is shown.
    pub fn bytes(&self) -> usize {
        "=== \n".len() + self.title.len() + if self.is_cut { IS_CUT.len() } else { 0 } + self.hunks.len()
    }

    /// Stretches of the piece that each fit `room`. None if one of its changed lines does not.
    fn cut(&self, room: usize) -> Option<Vec<Self>> {
        let empty = Self { hunks: Arc::default(), is_cut: true, ..self.clone() };
        let room = room.checked_sub(empty.bytes())?;
        let mut hunks = Vec::new();
        for hunk in hunks::split(&self.hunks) {
            hunks.extend(if hunk.len() <= room { vec![hunk.to_owned()] } else { cut_hunk(hunk, room)? });
        }
        let stretches = pack(hunks, String::len, room).into_iter();
        Some(stretches.map(|hunks| Self { hunks: hunks.concat().into(), ..empty.clone() }).collect())
    }
}

impl fmt::Display for Piece<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "=== {}{}\n{}", self.title, if self.is_cut { IS_CUT } else { "" }, self.hunks)
    }
}

pub fn bytes(pieces: &[Piece]) -> usize {
    pieces.iter().map(Piece::bytes).sum()
}

/// Groups of at most `room` bytes, which together have every changed line.
pub fn divide<'a>(mut pieces: Vec<Piece<'a>>, room: usize) -> Result<Vec<Vec<Piece<'a>>>, LinesTooLong> {
    pieces.sort_by_key(|piece| piece.file.path());
    // The largest folders that fit stay together, and otherwise the files, and otherwise stretches of them.
    let (mut units, mut too_long, mut left) = (Vec::new(), Vec::new(), vec![(&pieces[..], 0)]);
    while let Some((pieces, depth)) = left.pop() {
        let name = |piece: &Piece<'a>| piece.file.path().split('/').nth(depth);
        match pieces {
            _ if bytes(pieces) <= room => units.push(pieces.to_vec()),
            [piece] => match piece.cut(room) {
                Some(stretches) => units.extend(stretches.into_iter().map(|stretch| vec![stretch])),
                None => too_long.push(piece.file.path().to_owned()),
            },
            _ => {
                let inner = pieces.chunk_by(|one, next| name(one).is_some() && name(one) == name(next));
                left.extend(inner.rev().map(|pieces| (pieces, depth + 1)));
            }
        }
    }
    if !too_long.is_empty() {
        return Err(LinesTooLong(too_long));
    }
    // Each group costs a floor of evaluators, so a small one joins any other that has room for it.
    let mut groups = Vec::<Vec<_>>::new();
    for group in pack(units, |unit| bytes(unit), room).iter().map(|units| units.concat()) {
        let left = room - bytes(&group);
        match groups.iter_mut().find(|earlier| bytes(earlier) <= left) {
            Some(earlier) => earlier.extend(group),
            None => groups.push(group),
        }
    }
    Ok(groups)
}

/// Fills one group after another, and so keeps neighbours together.
fn pack<T>(items: Vec<T>, bytes: impl Fn(&T) -> usize, room: usize) -> Vec<Vec<T>> {
    let (mut groups, mut used) = (Vec::<Vec<T>>::new(), 0);
    for item in items {
        used += bytes(&item);
        match groups.last_mut().filter(|_| used <= room) {
            Some(group) => group.push(item),
            None => {
                used = bytes(&item);
                groups.push(vec![item]);
            }
        }
    }
    groups
}

/// Hunks that each fit `room`, with headers of their own. An unchanged line that fits in none is left out.
fn cut_hunk(hunk: &str, room: usize) -> Option<Vec<String>> {
    let (room, mut runs) = (room.checked_sub(HEADER_BYTES)?, vec![Vec::new()]);
    for line in hunks::lines(hunk) {
        match (line.text.len() <= room, line.is_changed()) {
            (true, _) => runs.last_mut()?.push(line),
            (false, false) => runs.push(Vec::new()),
            (false, true) => return None,
        }
    }
    let with_header = |lines: Vec<HunkLine>| {
        let [old, new] = [0, 1].map(|side| {
            let count = lines.iter().filter(|line| line.sides()[side]).count();
            format!("{},{count}", lines[0].numbers[side] - u32::from(count == 0))
        });
        format!("@@ -{old} +{new} @@\n") + &String::from_iter(lines.iter().map(|line| line.text))
    };
    let stretches = runs.into_iter().flat_map(|run| pack(run, |line| line.text.len(), room));
    Some(stretches.filter(|lines| lines.iter().any(HunkLine::is_changed)).map(with_header).collect())
}

#[cfg(test)]
mod tests {
    use brake1_common::git::{Entry, Mode};
    use proptest::collection::{btree_map, vec};

    use super::*;

    fn added(path: &str) -> ChangedFile {
        let sha = "0".repeat(40).parse().unwrap();
        ChangedFile { before: None, after: Some(Entry { path: path.into(), mode: Mode::File, sha }) }
    }

    /// Each changed line with its file and its number, as an evaluator would count it from the headers.
    fn changed_lines(pieces: &[Piece]) -> Vec<(String, usize, String)> {
        let (mut changed, mut numbers) = (Vec::new(), [0, 0]);
        for (piece, line) in pieces.iter().flat_map(|piece| piece.hunks.lines().map(move |line| (piece, line))) {
            if line.starts_with('@') {
                let spans: Vec<usize> = line.split([' ', '-', '+', ',']).filter_map(|n| n.parse().ok()).collect();
                numbers = [spans[0] + usize::from(spans[1] == 0), spans[2] + usize::from(spans[3] == 0)];
                continue;
            }
            for (side, sign) in ['-', '+'].into_iter().enumerate() {
                changed.extend(line.starts_with(sign).then(|| (piece.file.path().into(), numbers[side], line.into())));
                numbers[side] += usize::from(line.starts_with([' ', sign]));
            }
        }
        changed.sort();
        changed
    }

    proptest::proptest! {
        #![proptest_config(brake1_common::fuzz::config())]

        #[test]
        fn groups_fit_and_have_every_changed_line_once_at_its_number(
            change in btree_map("[ab](/[ab]){0,3}", vec(vec("[-+ ](@@ |é|x{0,40})\n", 1..40), 0..4), 1..12),
            room in 170..2_000_usize,
        ) {
            let files = Vec::from_iter(change.keys().map(|path| added(path)));
            let hunk = |(index, lines): (usize, &Vec<String>)| {
                let [old, new] = ['+', '-'].map(|other| lines.iter().filter(|line| !line.starts_with(other)).count());
                format!("@@ -{0},{old} +{0},{new} @@\n{1}", index * 100 + 5, lines.concat())
            };
            let hunks = change.values().map(|hunks| hunks.iter().enumerate().map(hunk).collect());
            let pieces = Vec::from_iter(files.iter().zip(hunks).map(|(file, hunks)| Piece::of(file, file.path().into(), hunks)));
            let groups = divide(pieces.clone(), room).unwrap();
            for group in &groups {
                assert!(String::from_iter(group.iter().map(Piece::to_string)).len() <= room);
            }
            assert_eq!(changed_lines(&groups.concat()), changed_lines(&pieces));
        }
    }

    #[test]
    fn folder_that_fits_stays_together() {
        let files = ["a/1", "b/1", "b/2", "c/x/1", "c/y/1", "c/y/2"].map(added);
        let pieces = files.iter().map(|file| Piece::of(file, String::new(), "x".repeat(95))).collect();
        let paths = |group: &Vec<Piece>| Vec::from_iter(group.iter().map(|piece| piece.file.path())).join(" ");
        assert_eq!(
            Vec::from_iter(divide(pieces, 250).unwrap().iter().map(paths)),
            ["a/1 c/x/1", "b/1 b/2", "c/y/1 c/y/2"]
        );
    }

    #[test]
    fn only_a_changed_line_has_to_fit() {
        let hunk = |sign| format!("@@ -7,3 +7,3 @@\n-a\n{sign}{}\n+b\n c\n", "x".repeat(200));
        assert_eq!(cut_hunk(&hunk(' '), 100).unwrap(), ["@@ -7,1 +6,0 @@\n-a\n", "@@ -9,1 +8,2 @@\n+b\n c\n"]);
        assert_eq!(cut_hunk(&hunk('+'), 100), None);
    }
}
