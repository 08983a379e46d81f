//! Looks each quote up at the baseline: a wrong line is corrected, and a quote that is nowhere stays unverified.

use std::{
    collections::{HashMap, hash_map},
    path::Path,
};

use brake1_common::{
    answer::{AxisAnswer, Found, Raised},
    git::{Blob, ChangedFile, Entry, Git, Objects, Patch},
    ids::Sha,
    instrument::Baseline,
    quote::Searchable,
    text,
};

pub async fn look_up(axes: &mut [AxisAnswer], git: &Git, baseline: &Baseline, checkout: &Path) -> anyhow::Result<()> {
    let findings: Vec<&mut Raised> = axes.iter_mut().flat_map(|axis| &mut axis.findings).collect();
    if findings.is_empty() {
        return Ok(());
    }
    let changed = git.changed_files(baseline).await?;
    let mut files = Files { objects: git.objects()?, head: &baseline.head, read: HashMap::new() };
    for raised in findings {
        // A model's tools name files by absolute path, so its answer may do the same.
        let relative = Path::new(&raised.path).strip_prefix(checkout).map(|path| path.to_string_lossy().into_owned());
        raised.path = relative.unwrap_or_else(|_| raised.path.trim_start_matches("./").to_owned());
        for (path, source, found) in candidates(&raised.path, &changed) {
            if let Some(lines) = files.text(&path, source).await?.and_then(|text| text.find(&raised.quote, raised.line))
            {
                (raised.path, raised.line, raised.last_line, raised.found) = (path, lines.0, lines.1, found);
                break;
            }
        }
    }
    Ok(())
}

/// The cited file is searched first, then changed files whose path differs from it only by leading folders.
fn candidates<'a>(cited: &str, changed: &'a [ChangedFile]) -> Vec<(String, Option<&'a Entry>, Found)> {
    let versions = |file: &'a ChangedFile| {
        let sides = [(&file.after, Found::AtHead), (&file.before, Found::AtBase)];
        sides
            .into_iter()
            .filter_map(|(side, found)| side.as_ref().map(|entry| (entry.path.clone(), Some(entry), found)))
    };
    let ends_in = |long: &str, short: &str| long.strip_suffix(short).is_some_and(|prefix| prefix.ends_with('/'));
    let named = changed.iter().filter(|file| file.paths().any(|path| path == cited || text::visible(path) == cited));
    let near = changed.iter().filter(|file| file.paths().any(|path| ends_in(path, cited) || ends_in(cited, path)));
    let untouched = (cited.to_owned(), None, Found::AtHead);
    named.flat_map(versions).chain([untouched]).chain(near.flat_map(versions)).collect()
}

struct Files<'a> {
    objects: Objects,
    head: &'a Sha,
    read: HashMap<String, Option<Searchable>>,
}

impl Files<'_> {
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
