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
            if let Some(lines) = files.text(&path, source).await?.and_then(|text| text.find(raised)) {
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

/// Each run of white space becomes one space, since models do not keep indentation or line endings.
struct Searchable {
    text: String,
    /// These offsets into `text` lead from a match back to its line.
    line_starts: Vec<usize>,
}

impl Searchable {
    fn new(original: &str) -> Self {
        let (mut text, mut line_starts) = (String::with_capacity(original.len()), Vec::new());
        for line in original.lines() {
            line_starts.push(text.len());
            line.split_whitespace().for_each(|word| text.extend([word, " "]));
        }
        Self { text, line_starts }
    }

    /// A quote may occur several times, so the occurrence nearest to the cited line gives the first and last line.
    fn find(&self, raised: &Raised) -> Option<(u32, u32)> {
        let unsigned = text::join(raised.quote.lines().map(|line| line.strip_prefix(['+', '-']).unwrap_or(line)), "\n");
        [&raised.quote, &unsigned].into_iter().find_map(|quote| {
            let quote = Self::new(quote).text;
            let quote = Some(quote.trim_end()).filter(|quote| !quote.is_empty())?;
            let line_of = |offset| self.line_starts.partition_point(|start| *start <= offset) as u32;
            let occurrences =
                self.text.match_indices(quote).map(|(at, _)| (line_of(at), line_of(at + quote.len() - 1)));
            occurrences.min_by_key(|(first, _)| first.abs_diff(raised.line))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(file: &str, quote: &str, line: u32) -> Option<(u32, u32)> {
        let (path, reason) = (String::new(), String::new());
        let raised = Raised { path, line, last_line: line, quote: quote.into(), reason, found: Found::Nowhere };
        Searchable::new(file).find(&raised)
    }

    #[test]
    fn nearest_occurrence_wins() {
        assert_eq!(find("x();\n\n\ny();\nx();\n", "x();", 4), Some((5, 5)));
    }

    #[test]
    fn indentation_line_endings_and_diff_signs_do_not_matter() {
        assert_eq!(find("\r\nif a {\r\n\r\n\tb();\r\n}\r\n", "+if a {\n+\n+    b();", 9), Some((2, 4)));
    }

    #[test]
    fn an_empty_or_altered_quote_is_nowhere() {
        assert_eq!(find("a <= b\n", " \n", 1), None);
        assert_eq!(find("a <= b\n", "a < b", 1), None);
    }
}
