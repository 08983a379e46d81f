//! Reads the code that a person needs to rule on findings.

use std::collections::HashMap;

use brake1_common::{
    git::{Blob, ChangedFile, Git, Objects, Patch},
    ids::{Digest, FindingId},
    instrument::{Baseline, Finding, Place},
    quote::Searchable,
    text,
};

use super::{
    Planner,
    instrument::{Fix, commit_messages},
};
use crate::{
    config::Globs,
    rules::reads::{Position, Subject},
    view::{Code, CodeLine, EditedFile, Excerpt, LastSeen, LineChange, Phase},
};

const LINES_AROUND: usize = 10;
/// A page shows so many places in their code, and links to the rest.
const MOST_PLACES: usize = 60;
const MOST_REPEATS: usize = 10;
const MOST_EDITED_LINES: usize = 200;
/// A quote from lines that are longer than this, as in a minified file, is shown by itself.
const MOST_QUOTED_BYTES: usize = 10_000;
/// A quote that spans more, as across a rewritten function, is shown without the lines in between.
const MOST_LINES_IN_A_ROW: usize = 200;
const LARGEST_FILE: u64 = 1 << 20;

pub struct WantedCode {
    subject: Subject,
    position: Position,
    wants_messages: bool,
    places: Vec<((FindingId, usize), Baseline, Place)>,
    lines_around: Option<usize>,
    /// Each repeat, with the baselines of the settled finding and of itself, and the file that it is in.
    repeats: Vec<(FindingId, [Baseline; 2], String)>,
}

fn baseline_of(seen: &LastSeen, finding: &Finding) -> Baseline {
    let round = seen.status.round_of(finding);
    Baseline { head: round.head.clone(), base: round.base.clone() }
}

impl WantedCode {
    /// Only a quote that was found shows that its path is a file of the change.
    fn of<'a>(seen: &LastSeen, findings: impl Iterator<Item = &'a Finding>, lines_around: Option<usize>) -> Self {
        let places = findings.flat_map(|finding| {
            let found = finding.places().into_iter().enumerate().filter(|(_, place)| place.verified);
            found.map(|(index, place)| ((finding.id, index), baseline_of(seen, finding), place))
        });
        let (subject, position) = (seen.subject.clone(), seen.position.clone());
        Self { subject, position, wants_messages: false, places: places.collect(), lines_around, repeats: Vec::new() }
    }

    pub fn on_the_page(seen @ LastSeen { status, .. }: &LastSeen) -> Self {
        let pending = || status.pending_findings().filter(|_| status.state != Phase::Closed);
        let repeats = pending().filter_map(|own| Some((own, status.repeated_by(own)?)));
        let mut wanted = Self::of(
            seen,
            pending().flat_map(|own| [own].into_iter().chain(status.repeated_by(own))),
            Some(LINES_AROUND),
        );
        wanted.places.truncate(MOST_PLACES);
        wanted.wants_messages = seen.intent.is_none() && status.pull.is_none() && pending().next().is_some();
        let between = |(own, settled): (&Finding, _)| {
            (own.id, [settled, own].map(|one| baseline_of(seen, one)), own.path.clone())
        };
        wanted.repeats = repeats.take(MOST_REPEATS).map(between).collect();
        wanted
    }

    pub fn whole_file(seen: &LastSeen, finding: FindingId, place: usize) -> Self {
        let mut wanted = Self::of(seen, seen.status.findings.iter().filter(|own| own.id == finding), None);
        wanted.places.retain(|(key, ..)| *key == (finding, place));
        wanted
    }

    /// Commits never change, so the same digest means the same code.
    pub fn digest(&self) -> Digest {
        let Self { subject, position, wants_messages, places, repeats, .. } = self;
        Digest::of([format!("{:?}", (&subject.repo, &position.baseline, wants_messages, places, repeats))])
    }
}

impl Planner {
    /// What a force-push has taken out of the repository is left out.
    pub async fn code(&self, wanted: &WantedCode) -> anyhow::Result<Code> {
        let mut code = Code::default();
        if !wanted.wants_messages && wanted.places.is_empty() && wanted.repeats.is_empty() {
            return Ok(code);
        }
        let git = self.forge(&wanted.subject)?.git(&wanted.subject, &wanted.position).await?;
        let (mut objects, mut changes) = (git.objects()?, HashMap::new());
        if wanted.wants_messages {
            code.messages = Some(commit_messages(&git, &wanted.position.baseline).await?);
        }
        for (key, baseline, place) in &wanted.places {
            if !changes.contains_key(baseline) {
                changes.insert(baseline, git.changed_files(baseline).await.ok());
            }
            let Some(files) = &changes[baseline] else { continue };
            let lines = lines_of(&place.path, baseline, files, &mut objects).await?;
            code.places.extend(excerpt(lines, place, wanted.lines_around).map(|excerpt| (*key, excerpt)));
        }
        for (id, baselines, path) in &wanted.repeats {
            code.edits.extend(edits(&git, baselines, path, &mut objects).await?.map(|edits| (*id, edits)));
        }
        Ok(code)
    }
}

/// A file as the change leaves it, with the lines that it removes among the others. Each has its old number, if any.
async fn lines_of(
    path: &str,
    baseline: &Baseline,
    files: &[ChangedFile],
    objects: &mut Objects,
) -> anyhow::Result<Vec<(Option<u32>, CodeLine)>> {
    let changed = files
        .iter()
        .find(|file| file.path() == path)
        .or_else(|| files.iter().find(|file| file.paths().any(|own| own == path)));
    let at_head = match objects.file(&baseline.head, changed.map_or(path, ChangedFile::path), LARGEST_FILE).await? {
        Some(Blob::TooBig { .. }) => return Ok(Vec::new()),
        Some(Blob::Bytes(bytes)) => bytes,
        None => Vec::new(),
    };
    if let Some(file) = changed
        && let patch = Patch::read_whole(objects, file).await?
        && !patch.hunks.is_empty()
    {
        let is_small = patch.hunks.len() as u64 <= 2 * LARGEST_FILE;
        // The stretches between the hunks have no numbers, so the whole file is read as one hunk.
        let lines = patch.hunks.split_inclusive('\n').filter(|line| is_small && !line.starts_with("@@"));
        return Ok(CodeLine::of_hunks(&String::from_iter(["@@ -1,1 +1,1 @@\n"].into_iter().chain(lines))).collect());
    }
    let unchanged = |(number, text)| (Some(number), CodeLine::new(number, LineChange::Unchanged, text));
    Ok((1..).zip(text::decode(&at_head).lines()).map(unchanged).collect())
}

/// Without `around`, the excerpt is the whole file.
fn excerpt(lines: Vec<(Option<u32>, CodeLine)>, place: &Place, around: Option<usize>) -> Option<Excerpt> {
    let number_of = |(old_number, line): &(Option<u32>, CodeLine)| {
        if place.removed { *old_number } else { (line.change != LineChange::Removed).then_some(line.number) }
    };
    // A quote may be fenced or reflowed, so only the file tells how many lines it covers.
    let from_place = lines
        .iter()
        .filter(|line| number_of(line) >= Some(place.line))
        .take(MOST_LINES_IN_A_ROW + place.quote.lines().count());
    let found = Searchable::new(&text::join(from_place.map(|(_, line)| &line.text), "\n")).find(&place.quote);
    let length = found.first().filter(|found| *found.start() == 1).map_or(1, |found| *found.end());
    let quoted = place.line..place.line + length;
    let marked = |line| CodeLine { is_quoted: number_of(&line).is_some_and(|own| quoted.contains(&own)), ..line.1 };
    let mut lines = Vec::from_iter(lines.into_iter().map(marked));
    let (first, last) = (lines.iter().position(|line| line.is_quoted)?, lines.iter().rposition(|line| line.is_quoted)?);
    let Some(around) = around else { return Some(Excerpt { lines }) };
    lines.truncate(last + around + 1);
    if last - first > MOST_LINES_IN_A_ROW {
        lines.extract_if(first..last, |line| !line.is_quoted).for_each(drop);
    }
    let quoted_bytes: usize = lines.iter().filter(|line| line.is_quoted).map(|line| line.text.len()).sum();
    let shown = lines.into_iter().skip(first.saturating_sub(around)).map(CodeLine::shortened);
    (quoted_bytes <= MOST_QUOTED_BYTES).then(|| Excerpt { lines: shown.collect() })
}

/// The file of the finding comes first. A file that does not fit is only named.
async fn edits(
    git: &Git,
    [since, now]: &[Baseline; 2],
    path: &str,
    objects: &mut Objects,
) -> anyhow::Result<Option<Vec<EditedFile>>> {
    let Some(fix) = Fix::read(git, [since, now], &Globs::default(), objects).await? else { return Ok(None) };
    let (mut patches, mut room) = (Vec::from_iter(fix.patches()), MOST_EDITED_LINES);
    patches.sort_by_key(|(file, _)| file.path() != path);
    let shown = |(_, patch): (_, &Patch)| {
        let lines = Vec::from_iter(CodeLine::of_hunks(&patch.hunks).map(|(_, line)| line.shortened()).take(room + 1));
        let Some(left) = room.checked_sub(lines.len()) else {
            return EditedFile { title: format!("{}: too long to show here", patch.title), lines: Vec::new() };
        };
        room = left;
        EditedFile { title: patch.title.clone(), lines }
    };
    Ok(Some(patches.into_iter().map(shown).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The numbers of the lines that are marked, and how many lines are shown.
    fn marked(hunk: &str, line: u32, quote: &str) -> (Vec<u32>, usize) {
        let place = Place { path: "a".into(), line, quote: quote.into(), verified: true, removed: false };
        let lines = CodeLine::of_hunks(&format!("@@ -1,1 +1,1 @@\n{hunk}")).collect();
        let lines = excerpt(lines, &place, Some(1)).unwrap().lines;
        (lines.iter().filter(|line| line.is_quoted).map(|line| line.number).collect(), lines.len())
    }

    #[test]
    fn quote_marks_the_lines_that_it_covers_however_it_is_set() {
        for quote in ["if a {\n\n  b();", "```c\nif a {\nb();\n```", "if a { b();"] {
            assert_eq!(marked(" top\n if a {\n \n+  b();\n }\n end\n", 2, quote), (vec![2, 3, 4], 5), "{quote}");
        }
    }

    #[test]
    fn long_quote_is_marked_whole() {
        assert_eq!(marked(&"+a();\n".repeat(300), 1, &"a();\n".repeat(220)), (Vec::from_iter(1..=220), 221));
    }

    #[test]
    fn quote_across_a_long_rewrite_is_shown_without_the_old_lines() {
        let hunk = format!(" fn a() {{\n{}+  new();\n }}\n", "-  a_long_line_of_the_old_body();\n".repeat(500));
        assert_eq!(marked(&hunk, 1, "fn a() {\n  new();"), (vec![1, 2], 3));
    }
}
