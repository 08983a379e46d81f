//! What the author has edited since the last complete round. A rebase alone is no edit.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    mem::take,
};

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
    /// None if the repository no longer has the earlier commits.
    pub async fn read(
        git: &Git,
        [since, now]: [&Baseline; 2],
        generated: &Globs,
        objects: &mut Objects,
    ) -> anyhow::Result<Option<Self>> {
        if !git.has_commits(&[&since.head, &since.base, &now.head]).await? {
            return Ok(None);
        }
        let heads = Baseline { base: since.head.clone(), head: now.head.clone() };
        let (mut edited, mut fix) = (git.changed_files(&heads).await?, Vec::new());
        if since.base != now.base {
            let bases = Baseline { base: since.base.clone(), head: now.base.clone() };
            let (earlier, files, of_target) =
                tokio::try_join!(git.changed_files(since), git.changed_files(now), git.changed_files(&bases))?;
            let theirs: HashSet<_> = of_target.iter().flat_map(ChangedFile::paths).collect();
            let is_theirs = |file: &ChangedFile| file.paths().any(|path| theirs.contains(path));
            edited.retain(|file| !is_theirs(file));
            // Where the target has edited a file too, the change's patch of it is compared with the earlier one.
            let mut versions = BTreeMap::<_, [Option<&ChangedFile>; 2]>::new();
            for (side, files) in [&earlier, &files].into_iter().enumerate() {
                for file in files.iter().filter(|file| is_theirs(file) && !is_generated(file, generated)) {
                    versions.entry(file.path()).or_default()[side] = Some(file);
                }
            }
            for versions in versions.into_values() {
                fix.extend(Edited::between(versions, objects).await?);
            }
        }
        for file in edited.into_iter().filter(|file| !is_generated(file, generated)) {
            fix.push(Edited { patch: Patch::read(objects, &file).await?, file });
        }
        Ok(Some(Self(fix)))
    }

    pub fn patches(&self) -> impl Iterator<Item = (&ChangedFile, &Patch)> {
        self.0.iter().map(|Edited { file, patch }| (file, patch))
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

impl Edited {
    /// The hunks of a file's later patch that have a line which its earlier one lacks. None if the two make the same edits.
    async fn between(versions: [Option<&ChangedFile>; 2], objects: &mut Objects) -> anyhow::Result<Option<Self>> {
        let Some(file) = versions[1].or(versions[0]) else { return Ok(None) };
        let mut patch = Patch::read(objects, file).await?;
        let [earlier, later] = match versions {
            [Some(earlier), Some(_)] => [Patch::read(objects, earlier).await?.hunks, take(&mut patch.hunks)],
            [Some(_), None] => [take(&mut patch.hunks), String::new()],
            [None, _] => return Ok(Some(Self { file: file.clone(), patch })),
        };
        let changed = |hunks| hunks::lines(hunks).filter(HunkLine::is_changed).map(|line| line.text);
        let mut unmatched = HashMap::<&str, isize>::new();
        changed(&earlier).for_each(|line| *unmatched.entry(line).or_default() += 1);
        changed(&later).for_each(|line| *unmatched.entry(line).or_default() -= 1);
        patch.hunks = hunks::split(&later).filter(|hunk| changed(hunk).any(|line| unmatched[line] < 0)).collect();
        if unmatched.values().any(|count| *count > 0) {
            patch.title += "; some earlier edits to it are gone";
        }
        Ok(unmatched.values().any(|count| *count != 0).then(|| Self { file: file.clone(), patch }))
    }
}
