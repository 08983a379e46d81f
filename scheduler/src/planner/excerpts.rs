//! Reads the code that a person needs to rule on findings.

use std::collections::HashMap;

use brake1_common::{
    git::{Blob, ChangedFile, Git, Objects, Patch},
    ids::{Digest, FindingId},
    instrument::{Baseline, Finding, Place},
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
fn excerpt(mut lines: Vec<(Option<u32>, CodeLine)>, place: &Place, around: Option<usize>) -> Option<Excerpt> {
    // A quote may leave out the file's blank lines.
    let mut unmarked = place.quote.lines().filter(|line| !line.trim().is_empty()).count();
    for (old_number, line) in &mut lines {
        let number =
            if place.removed { *old_number } else { (line.change != LineChange::Removed).then_some(line.number) };
        line.is_quoted = unmarked > 0 && number.is_some_and(|number| number >= place.line);
        unmarked -= usize::from(line.is_quoted && !line.text.trim().is_empty());
    }
    let lines = Vec::from_iter(lines.into_iter().map(|(_, line)| line));
    let (first, last) = (lines.iter().position(|line| line.is_quoted)?, lines.iter().rposition(|line| line.is_quoted)?);
    let Some(around) = around else { return Some(Excerpt { lines }) };
    let is_short = lines[first..=last].iter().map(|line| line.text.len()).sum::<usize>() <= MOST_QUOTED_BYTES;
    let shown = lines.into_iter().take(last + around + 1).skip(first.saturating_sub(around));
    is_short.then(|| Excerpt { lines: shown.map(CodeLine::shortened).collect() })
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
