//! Which files a tree has, and which a change touches.

use anyhow::{Context as _, bail, ensure};
use bstr::ByteSlice as _;
use serde::{Deserialize, Serialize};

use super::Git;
use crate::{
    ids::{Digest, Sha},
    instrument::Baseline,
    text::visible,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    File,
    Executable,
    Symlink,
    Submodule,
}

/// An entry is one version of one file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// The path is only shown and matched. Content is read by `sha`, so a name that is not UTF-8 hides nothing.
    pub path: String,
    pub mode: Mode,
    pub sha: Sha,
}

/// A changed file always has at least one of its two versions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangedFile {
    pub before: Option<Entry>,
    pub after: Option<Entry>,
}

impl ChangedFile {
    /// A file goes by its name at the head, or by its old name if the change deletes it.
    pub fn path(&self) -> &str {
        self.after.as_ref().or(self.before.as_ref()).map_or("", |entry| &entry.path)
    }

    /// The name of the file's patch as an attachment, which is safe whatever the path is.
    pub fn patch_name(&self) -> String {
        format!("patch-{}.diff", &Digest::of([self.path()]).short()[..12])
    }

    /// The file's line in a list of attached patches.
    pub fn listing(&self) -> String {
        format!("{} {}\n", self.patch_name(), visible(self.path()))
    }

    /// A renamed file has two paths.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.before.iter().chain(&self.after).map(|entry| entry.path.as_str())
    }
}

fn entry(mode: &str, sha: &str, path: &[u8]) -> anyhow::Result<Option<Entry>> {
    let mode = match mode {
        "000000" => return Ok(None),
        "120000" => Mode::Symlink,
        "160000" => Mode::Submodule,
        "100755" => Mode::Executable,
        _ => Mode::File,
    };
    Ok(Some(Entry { path: path.to_str_lossy().into_owned(), mode, sha: sha.parse()? }))
}

impl Git {
    pub async fn changed_files(&self, baseline: &Baseline) -> anyhow::Result<Vec<ChangedFile>> {
        let (base, head) = (baseline.base.as_str(), baseline.head.as_str());
        // The repository's own settings could otherwise leave out a submodule or move the rename limit.
        let options = ["diff-tree", "-r", "-z", "--raw", "--no-abbrev", "-M", "-l1000", "--ignore-submodules=none"];
        let output = self.run(&[&options[..], &[base, head]].concat()).await?;
        read_raw_diff(&output)
    }

    pub async fn files(&self, commit: &Sha) -> anyhow::Result<Vec<Entry>> {
        let output = self.run(&["ls-tree", "-r", "-z", "--full-tree", commit.as_str()]).await?;
        read_listing(&output)
    }
}

fn read_raw_diff(output: &[u8]) -> anyhow::Result<Vec<ChangedFile>> {
    let mut fields = output.split_str("\0");
    let mut files = Vec::new();
    while let Some(header) = fields.next().filter(|field| !field.is_empty()) {
        // A missing header is an error, since stopping short would hide the rest of the change.
        let header = header.strip_prefix(b":").context("git diff-tree printed no header")?;
        let header: Vec<_> = header.to_str()?.split(' ').collect();
        let [old_mode, new_mode, old_sha, new_sha, status] = header[..] else {
            bail!("git diff-tree printed {header:?}");
        };
        let old_path = fields.next().context("git diff-tree printed no path")?;
        let is_renamed = status.starts_with('R');
        let new_path = if is_renamed { fields.next().context("git diff-tree printed no new path")? } else { old_path };
        let (before, after) = (entry(old_mode, old_sha, old_path)?, entry(new_mode, new_sha, new_path)?);
        ensure!(before.is_some() || after.is_some(), "git diff-tree printed a file that is on neither side");
        files.push(ChangedFile { before, after });
    }
    Ok(files)
}

fn read_listing(output: &[u8]) -> anyhow::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for (header, path) in output.split_str("\0").filter_map(|line| line.split_once_str("\t")) {
        let mut header = header.to_str()?.split(' ');
        let (mode, sha) = header.next().zip(header.nth(1)).context("git ls-tree printed no object name")?;
        entries.extend(entry(mode, sha, path)?);
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz;

    const SHA: &str = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391";
    const PIECES: [&str; 13] =
        [":", "100644 ", "000000 ", "160000 ", "blob ", SHA, " ", "\t", "\0", "M", "R100", "\n", "é/.."];

    proptest::proptest! {
        #![proptest_config(fuzz::config())]

        #[test]
        fn fuzzed_output_is_read_or_refused_and_no_name_hides_a_file(text in fuzz::text_of(&PIECES)) {
            let header = format!(":100644 100644 {SHA} {SHA} R100\0");
            for output in [text.clone(), format!("{header}{text}")] {
                assert!(read_raw_diff(output.as_bytes()).iter().flatten().all(|file| file.paths().count() > 0));
                read_listing(output.as_bytes()).ok();
            }
            let name = format!("{}x", text.replace('\0', ""));
            let files = read_raw_diff(format!("{header}{name}\0{name}\0").repeat(2).as_bytes()).unwrap();
            assert_eq!(Vec::from_iter(files.iter().flat_map(ChangedFile::paths)), [&name; 4]);
            let entries = read_listing(format!("100644 blob {SHA}\t{name}\0").repeat(2).as_bytes()).unwrap();
            assert_eq!(Vec::from_iter(entries.iter().map(|entry| &entry.path)), [&name; 2]);
        }
    }
}
