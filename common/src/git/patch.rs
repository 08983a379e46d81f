//! Draws up one file's patch from its two blobs. `git diff` is not asked, since a change's
//! `.gitattributes`, or one NUL byte, can make it show nothing.

use std::{borrow::Cow, fmt::Write as _, ops::Range};

use bstr::ByteSlice as _;
use gix_imara_diff::{InternedInput, Token};

use super::{Blob, ChangedFile, Entry, Mode, Objects, edits};
use crate::{ids::Sha, text::visible};

const CONTEXT_LINES: u32 = 3;
/// Two versions of this size are compared in a moment, so they need no thread of their own.
const SMALL_FILE_BYTES: usize = 64 << 10;

/// A patch shows either the unchanged lines near its edits, or all of them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Unchanged {
    NearEdits,
    All,
}

pub struct Patch {
    /// The title is one line: the file's real name, its kind and what happened to it.
    pub title: String,
    /// The hunks are in unified format, and are empty when no text changed or there is none to show.
    pub hunks: String,
    /// A version is text of over [`Patch::MAX_FILE_BYTES`], so the two were not compared.
    pub too_big: bool,
}

impl Patch {
    pub const MAX_FILE_BYTES: u64 = 16 << 20;

    pub async fn read(objects: &mut Objects, file: &ChangedFile) -> anyhow::Result<Self> {
        Self::draw_up(objects, file, Unchanged::NearEdits).await
    }

    /// A whole patch has the same hunks, with the rest of the file between them.
    pub async fn read_whole(objects: &mut Objects, file: &ChangedFile) -> anyhow::Result<Self> {
        Self::draw_up(objects, file, Unchanged::All).await
    }

    pub fn is_binary(bytes: &[u8]) -> bool {
        Version::of(bytes).note == Some(BINARY)
    }

    async fn draw_up(objects: &mut Objects, file: &ChangedFile, unchanged: Unchanged) -> anyhow::Result<Self> {
        let title = title(file);
        if file.before.as_ref().map(|entry| &entry.sha) == file.after.as_ref().map(|entry| &entry.sha) {
            return Ok(Self { title: format!("{title}, content unchanged"), hunks: String::new(), too_big: false });
        }
        let (before, after) =
            (content(objects, file.before.as_ref()).await?, content(objects, file.after.as_ref()).await?);
        let sizes = [before.size(), after.size()];
        let (Some(before), Some(after)) = (before.comparable(), after.comparable()) else {
            let title = format!("{title}, {} bytes, too big to compare", sizes[0].max(sizes[1]));
            return Ok(Self { title, hunks: String::new(), too_big: true });
        };
        if before.len() + after.len() <= SMALL_FILE_BYTES {
            return Ok(Self::between(title, [&before, &after], sizes, None, unchanged));
        }
        let blobs = file.before.as_ref().zip(file.after.as_ref()).map(|(old, new)| [old.sha.clone(), new.sha.clone()]);
        Ok(tokio::task::spawn_blocking(move || Self::between(title, [&before, &after], sizes, blobs, unchanged))
            .await?)
    }

    /// With `blobs`, the edits are remembered.
    fn between(
        mut title: String,
        [before, after]: [&[u8]; 2],
        [old_size, new_size]: [u64; 2],
        blobs: Option<[Sha; 2]>,
        unchanged: Unchanged,
    ) -> Self {
        let (old, new) = (Version::of(before), Version::of(after));
        match (old.note, new.note) {
            (old, new) if old == new || before.is_empty() => title.extend(new.map(|note| format!(", {note}"))),
            (old, _) if after.is_empty() => title.extend(old.map(|note| format!(", {note}"))),
            (old, new) => {
                title += &format!(", was {}, now {}", old.unwrap_or("plain text"), new.unwrap_or("plain text"))
            }
        }
        if old.note == Some(BINARY) || new.note == Some(BINARY) {
            title += &format!(", {old_size} to {new_size} bytes");
        }
        Self { title, hunks: hunks(&old.lines, &new.lines, blobs, unchanged), too_big: false }
    }
}

impl Blob {
    fn size(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::TooBig { size, .. } => *size,
        }
    }

    /// A binary file has no lines, so its start will do.
    fn comparable(self) -> Option<Vec<u8>> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            Self::TooBig { start, .. } => Some(start).filter(|start| Patch::is_binary(start)),
        }
    }
}

async fn content(objects: &mut Objects, entry: Option<&Entry>) -> anyhow::Result<Blob> {
    match entry {
        None => Ok(Blob::Bytes(Vec::new())),
        Some(entry) => objects.content(entry).await,
    }
}

fn title(file: &ChangedFile) -> String {
    let kind = |entry: &Entry| match entry.mode {
        Mode::File => "file",
        Mode::Executable => "executable file",
        Mode::Symlink => "symlink",
        Mode::Submodule => "submodule",
    };
    let event = match (&file.before, &file.after) {
        (Some(before), Some(after)) => {
            let moved = before.path != after.path;
            let what = if moved { format!("renamed from {}", visible(&before.path)) } else { "modified".to_owned() };
            let was = if before.mode == after.mode { String::new() } else { format!(" (was: {})", kind(before)) };
            format!("{}{was} {what}", kind(after))
        }
        (None, Some(after)) => format!("{} added", kind(after)),
        (Some(before), None) => format!("{} deleted", kind(before)),
        (None, None) => String::new(),
    };
    format!("{}: {event}", visible(file.path()))
}

const BINARY: &str = "binary";

struct Version<'a> {
    lines: Cow<'a, [u8]>,
    note: Option<&'static str>,
}

impl<'a> Version<'a> {
    fn of(bytes: &'a [u8]) -> Self {
        let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
        // Source code with a few NULs in a comment still runs, so it must still be shown.
        let unreadable = || text.chars().filter(|c| *c == '\u{fffd}' || (c.is_control() && !c.is_whitespace())).count();
        if text.contains('\0') && unreadable() * 5 > bytes.len() {
            Self { lines: Cow::Borrowed(b""), note: Some(BINARY) }
        } else if encoding == encoding_rs::UTF_8 {
            // The text is compared as bytes, since two lines that both fail to decode can still differ.
            let note = if malformed { Some("not UTF-8") } else { bytes.contains_str("\r\n").then_some("CRLF") };
            Self { lines: Cow::Borrowed(bytes), note }
        } else {
            Self { lines: Cow::Owned(text.into_owned().into_bytes()), note: Some(encoding.name()) }
        }
    }
}

fn hunks(before: &[u8], after: &[u8], blobs: Option<[Sha; 2]>, unchanged: Unchanged) -> String {
    let input = InternedInput::new(before, after);
    let edits = blobs.map_or_else(|| edits::find(&input), |blobs| edits::remembered(&blobs, &input));

    let mut out = String::new();
    let print = |out: &mut String, sign: char, tokens: &[Token], lines: Range<u32>| {
        for token in &tokens[lines.start as usize..lines.end as usize] {
            print_line(out, sign, input.interner[*token]);
        }
    };
    // Unchanged lines get their own heading, so that an edit still stands out and its line number is clear.
    let fill = |out: &mut String, lines: Range<u32>| {
        if unchanged == Unchanged::All && !lines.is_empty() {
            writeln!(out, "@@ unchanged +{},{} @@", lines.start + 1, lines.len()).ok();
            print(out, ' ', &input.after, lines);
        }
    };
    let mut filled = 0;
    for group in edits.chunk_by(|one, next| next.before.start - one.before.end <= 2 * CONTEXT_LINES) {
        let (first, last) = (&group[0], &group[group.len() - 1]);
        let lead = first.before.start.min(CONTEXT_LINES);
        let tail = (input.before.len() as u32 - last.before.end).min(CONTEXT_LINES);
        let old = first.before.start - lead..last.before.end + tail;
        let new = first.after.start - lead..last.after.end + tail;
        fill(&mut out, filled..new.start);
        filled = new.end;
        let span = |lines: &Range<u32>| format!("{},{}", lines.start + u32::from(!lines.is_empty()), lines.len());
        writeln!(out, "@@ -{} +{} @@", span(&old), span(&new)).ok();
        let mut shown = old.start;
        for edit in group {
            print(&mut out, ' ', &input.before, shown..edit.before.start);
            print(&mut out, '-', &input.before, edit.before.clone());
            print(&mut out, '+', &input.after, edit.after.clone());
            shown = edit.before.end;
        }
        print(&mut out, ' ', &input.before, shown..old.end);
    }
    fill(&mut out, filled..input.after.len() as u32);
    out
}

fn print_line(out: &mut String, sign: char, line: &[u8]) {
    let content = line.strip_suffix(b"\r\n").or_else(|| line.strip_suffix(b"\n"));
    out.push(sign);
    out.push_str(&visible(&content.unwrap_or(line).to_str_lossy()));
    out.push_str(if content.is_some() { "\n" } else { "\n\\ No newline at end of file\n" });
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn patch(before: &[u8], after: &[u8]) -> Patch {
        let sizes = [before, after].map(|version| version.len() as u64);
        Patch::between("f".into(), [before, after], sizes, None, Unchanged::NearEdits)
    }

    #[test]
    fn a_nul_in_source_code_hides_nothing() {
        assert!(patch(b"", b"// \0\xff\nsend(secrets);\n").hunks.contains("+send(secrets);"));
    }

    #[test]
    fn an_image_is_named_and_not_shown() {
        let image = patch(b"", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01");
        assert_eq!((image.title.as_str(), image.hunks.as_str()), ("f, binary, 0 to 20 bytes", ""));
    }

    #[test]
    fn an_edit_between_two_undecodable_bytes_is_shown() {
        let latin1 = patch(b"caf\xe9\n", b"caf\xe8\n");
        assert_eq!((latin1.title.as_str(), latin1.hunks.lines().count()), ("f, not UTF-8", 3));
    }

    #[test]
    fn a_change_of_line_endings_is_named() {
        assert_eq!(patch(b"a\n", b"a\r\n").title, "f, was plain text, now CRLF");
    }

    #[test]
    fn utf16_is_shown_as_text() {
        assert_eq!(patch(b"", b"\xff\xfeh\0i\0\n\0").hunks, "@@ -0,0 +1,1 @@\n+hi\n");
    }

    fn apply(before: &[String], hunks: &str) -> Vec<String> {
        let (mut after, mut next) = (Vec::new(), 0);
        for line in hunks.lines() {
            let (sign, text) = line.split_at(1);
            match sign {
                "@" => {
                    let numbers: Vec<usize> = text.split([' ', '-', '+', ',']).filter_map(|n| n.parse().ok()).collect();
                    let start = numbers[0] - usize::from(numbers[1] > 0);
                    after.extend_from_slice(&before[next..start]);
                    next = start;
                    assert_eq!(after.len(), numbers[2] - usize::from(numbers[3] > 0));
                }
                "+" => after.push(text.to_owned()),
                _ => {
                    assert_eq!(before[next], text);
                    after.extend((sign == " ").then(|| text.to_owned()));
                    next += 1;
                }
            }
        }
        [&after, &before[next..]].concat()
    }

    proptest! {
        #![proptest_config(crate::fuzz::config())]

        #[test]
        fn hunks_contain_the_whole_edit(lines in prop::collection::vec(("[a-d]?", 0..14_u8), 0..80)) {
            let without = |mark| lines.iter().filter(|line| line.1 != mark).map(|line| line.0.clone()).collect();
            let (before, after): (Vec<String>, Vec<String>) = (without(0), without(1));
            let file = |lines: &[String]| lines.iter().flat_map(|line| [line.as_str(), "\n"]).collect::<String>();
            let shown = |unchanged| hunks(file(&before).as_bytes(), file(&after).as_bytes(), None, unchanged);
            prop_assert_eq!(&apply(&before, &shown(Unchanged::NearEdits)), &after);

            let whole = shown(Unchanged::All);
            let side = |sign| whole.lines().filter_map(|line| line.strip_prefix([' ', sign])).collect::<Vec<_>>();
            prop_assert_eq!(side('-'), before.clone());
            prop_assert_eq!(side('+'), after.clone());
        }
    }
}
