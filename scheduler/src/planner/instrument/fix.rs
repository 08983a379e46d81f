//! What the author has edited since the last complete round. A rebase alone is no edit.

use std::collections::{BTreeSet, HashSet};

use brake1_common::{
    git::{
        ChangedFile, Git, Objects, Patch,
        hunks::{self, HunkLine},
    },
    instrument::Baseline,
    text::visible,
};

use super::diff::is_generated;
use crate::{config::Globs, rules::reads::Lines};

const LEFT_OUT: &str = "(More files were edited than there is room to name.)\n";

pub struct Fix(Vec<Edited>);

struct Edited {
    file: ChangedFile,
    patch: Patch,
}

impl Fix {
    /// `files` are those of the change at `now`. None if the repository no longer has the earlier commits.
    pub async fn read(
        git: &Git,
        [since, now]: [&Baseline; 2],
        files: &[ChangedFile],
        generated: &Globs,
        objects: &mut Objects,
    ) -> anyhow::Result<Option<Self>> {
        if !git
            .try_run(&["rev-list", "--no-walk", "--quiet", since.head.as_str(), since.base.as_str(), "--"])
            .await?
            .status
            .success()
        {
            return Ok(None);
        }
        let heads = Baseline { base: since.head.clone(), head: now.head.clone() };
        let (mut edited, mut of_target) = (git.changed_files(&heads).await?, Vec::new());
        if since.base != now.base {
            let bases = Baseline { base: since.base.clone(), head: now.base.clone() };
            let earlier = git.changed_files(since).await?;
            let own: HashSet<_> = files.iter().chain(&earlier).flat_map(ChangedFile::paths).collect();
            edited.retain(|file| file.paths().any(|path| own.contains(path)));
            of_target = git.changed_files(&bases).await?;
            of_target.retain(|file| file.paths().any(|path| own.contains(path)));
        }
        let mut fix = Vec::new();
        for file in edited.into_iter().filter(|file| !is_generated(file, generated)) {
            let mut patch = Patch::read(objects, &file).await?;
            if let Some(theirs) = of_target.iter().find(|theirs| theirs.path() == file.path()) {
                patch.hunks = without_edits_of(&Patch::read(objects, theirs).await?.hunks, &patch.hunks);
                if patch.hunks.is_empty() {
                    continue;
                }
            }
            fix.push(Edited { file, patch });
        }
        Ok(Some(Self(fix)))
    }

    /// The lines at the head that the author has written, and those that follow a deletion.
    pub fn lines(&self) -> Vec<Lines> {
        let mut all = Vec::<Lines>::new();
        for Edited { file, patch } in &self.0 {
            let numbers = hunks::lines(&patch.hunks).filter(HunkLine::is_changed).map(|line| line.numbers[1]);
            for number in BTreeSet::from_iter(numbers) {
                match all.last_mut().filter(|lines| lines.path == file.path() && lines.last + 1 == number) {
                    Some(lines) => lines.last = number,
                    None => all.push(Lines { path: file.path().to_owned(), first: number, last: number }),
                }
            }
        }
        all
    }

    /// The patches of the wanted files, within `room` bytes. One that does not fit is named.
    pub fn text(&self, is_wanted: impl Fn(&ChangedFile) -> bool, room: usize) -> String {
        let mut text = String::new();
        for Edited { file, patch } in self.0.iter().filter(|edited| is_wanted(&edited.file)) {
            let whole = format!("=== {}\n{}", patch.title, patch.hunks);
            let named = format!("=== {}: edited too much to repeat here\n", visible(file.path()));
            match [whole, named].into_iter().find(|more| text.len() + more.len() + LEFT_OUT.len() <= room) {
                Some(more) => text += &more,
                None => return text + LEFT_OUT,
            }
        }
        text
    }

    /// No text within `room` is longer than this.
    pub fn most_bytes(&self, room: usize) -> usize {
        room.min(self.0.iter().map(|edited| edited.patch.title.len() + edited.patch.hunks.len() + LEFT_OUT.len()).sum())
    }
}

/// Drops each hunk in which the target branch has made every edit.
fn without_edits_of(of_target: &str, hunks: &str) -> String {
    let changed = |hunks| hunks::lines(hunks).filter(HunkLine::is_changed).map(|line| line.text);
    let theirs: HashSet<_> = changed(of_target).collect();
    hunks::split(hunks).filter(|hunk| !changed(hunk).all(|line| theirs.contains(line))).collect()
}
