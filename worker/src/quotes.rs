//! Looks each quote up at the baseline: a wrong line is corrected, and a quote that is nowhere stays unverified.

use std::{
    collections::{BTreeSet, HashMap, hash_map},
    ops::RangeInclusive,
    path::Path,
};

use brake1_common::{
    answer::{AxisAnswer, Found, Raised},
    git::{
        Blob, ChangedFile, Entry, Git, Objects, Patch,
        hunks::{self, HunkLine},
    },
    ids::Sha,
    instrument::Baseline,
    quote::Searchable,
    text::{self, first_number},
};

pub async fn look_up(axes: &mut [AxisAnswer], git: &Git, baseline: &Baseline, checkout: &Path) -> anyhow::Result<()> {
    let findings: Vec<&mut Raised> = axes.iter_mut().flat_map(|axis| &mut axis.findings).collect();
    if findings.is_empty() {
        return Ok(());
    }
    let changed = git.changed_files(baseline).await?;
    let mut files =
        Files { objects: git.objects()?, head: &baseline.head, read: HashMap::new(), edited: HashMap::new() };
    for raised in findings {
        // A model's tools name files by absolute path, so its answer may do the same.
        let relative = Path::new(&raised.path).strip_prefix(checkout).map(|path| path.to_string_lossy().into_owned());
        raised.path = relative.unwrap_or_else(|_| raised.path.trim_start_matches("./").to_owned());
        let (path, line) = without_line(&raised.path);
        let (path, cited) = (path.to_owned(), line.filter(|_| raised.line == 1).unwrap_or(raised.line));
        let candidates = [candidates(&raised.path, &changed), candidates(&path, &changed)].concat();
        (raised.path, raised.line, raised.last_line) = (path, cited, cited);
        for file in candidates {
            let occurrences = files.occurrences(&file, &raised.quote).await?.into_iter();
            // An added line is the likeliest to be meant, then the very line that was cited, then a removed one.
            let best = occurrences.min_by_key(|own| {
                let is_sure = own.found == Found::AtHead && (own.is_changed || own.lines.contains(&cited));
                (!is_sure, !own.is_changed, own.found, own.lines.start().abs_diff(cited))
            });
            if let Some(Occurrence { path, lines, found, .. }) = best {
                (raised.path, (raised.line, raised.last_line), raised.found) = (path, lines.into_inner(), found);
                break;
            }
        }
    }
    Ok(())
}

/// Models write a place as `a.rs:12`, `a.rs#L12-L14` or between backticks.
fn without_line(cited: &str) -> (&str, Option<u32>) {
    let cited = cited.trim().trim_matches('`');
    let is_line = |rest: &str| rest.starts_with(|c: char| c.is_ascii_digit());
    let splits = [":", "#L"].into_iter().filter_map(|mark| cited.split_once(mark).filter(|(_, rest)| is_line(rest)));
    splits.min_by_key(|(path, _)| path.len()).map_or((cited, None), |(path, rest)| (path, first_number(rest)))
}

#[derive(Clone)]
enum Candidate<'a> {
    Changed(&'a ChangedFile),
    Untouched(String),
}

struct Occurrence {
    path: String,
    lines: RangeInclusive<u32>,
    found: Found,
    is_changed: bool,
}

/// The cited file is searched first, then changed files whose path differs from it only by leading folders.
fn candidates<'a>(cited: &str, changed: &'a [ChangedFile]) -> Vec<Candidate<'a>> {
    let ends_in = |long: &str, short: &str| long.strip_suffix(short).is_some_and(|prefix| prefix.ends_with('/'));
    let named = changed.iter().filter(|file| file.paths().any(|path| path == cited || text::visible(path) == cited));
    let near = changed.iter().filter(|file| file.paths().any(|path| ends_in(path, cited) || ends_in(cited, path)));
    let untouched = Candidate::Untouched(cited.to_owned());
    named.map(Candidate::Changed).chain([untouched]).chain(near.map(Candidate::Changed)).collect()
}

struct Files<'a> {
    objects: Objects,
    head: &'a Sha,
    read: HashMap<String, Option<Searchable>>,
    /// The numbers of the lines that the change removes from a file, and of those that it adds.
    edited: HashMap<String, [BTreeSet<u32>; 2]>,
}

impl Files<'_> {
    async fn occurrences(&mut self, candidate: &Candidate<'_>, quote: &str) -> anyhow::Result<Vec<Occurrence>> {
        let versions = match candidate {
            Candidate::Untouched(path) => vec![(path, None, Found::AtHead)],
            Candidate::Changed(file) => {
                let sides = [(&file.after, Found::AtHead), (&file.before, Found::AtBase)].into_iter();
                sides.filter_map(|(side, found)| side.as_ref().map(|entry| (&entry.path, Some(entry), found))).collect()
            }
        };
        let mut occurrences = Vec::new();
        for (path, entry, found) in versions {
            let lines = self.text(path, entry).await?.map(|text| text.find(quote)).unwrap_or_default();
            occurrences.extend(lines.into_iter().map(|lines| Occurrence {
                path: path.clone(),
                lines,
                found,
                is_changed: false,
            }));
        }
        if let (Candidate::Changed(file), [_, _, ..]) = (candidate, &occurrences[..]) {
            let [removed, added] = self.edited(file).await?;
            for own in &mut occurrences {
                let edited = if own.found == Found::AtHead { added } else { removed };
                own.is_changed = edited.range(own.lines.clone()).next().is_some();
            }
        }
        Ok(occurrences)
    }

    async fn edited(&mut self, file: &ChangedFile) -> anyhow::Result<&[BTreeSet<u32>; 2]> {
        Ok(match self.edited.entry(file.path().to_owned()) {
            hash_map::Entry::Occupied(known) => known.into_mut(),
            hash_map::Entry::Vacant(vacant) => {
                let patch = Patch::read(&mut self.objects, file).await?;
                let changed = || hunks::lines(&patch.hunks).filter(HunkLine::is_changed);
                vacant.insert(
                    [0, 1].map(|side| {
                        changed().filter(|line| line.sides()[side]).map(|line| line.numbers[side]).collect()
                    }),
                )
            }
        })
    }

    /// Without the `version` of a changed file, the text comes from `path` at the head.
    async fn text(&mut self, path: &str, version: Option<&Entry>) -> anyhow::Result<Option<&Searchable>> {
        let key = version.map_or_else(|| format!(":{path}"), |entry| entry.sha.to_string());
        let vacant = match self.read.entry(key) {
            hash_map::Entry::Occupied(read) => return Ok(read.into_mut().as_ref()),
            hash_map::Entry::Vacant(vacant) => vacant,
        };
        let blob = match version {
            Some(entry) => Some(self.objects.content(entry).await?),
            None => self.objects.file(self.head, path, Patch::MAX_FILE_BYTES).await?,
        };
        let text =
            if let Some(Blob::Bytes(bytes)) = blob { Some(Searchable::new(&text::decode(&bytes))) } else { None };
        Ok(vacant.insert(text).as_ref())
    }
}
