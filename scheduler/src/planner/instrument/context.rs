//! A repository's standing instructions: rules, injected whole, and skills, injected by their description.

use std::{
    collections::{BTreeSet, VecDeque},
    fmt::Write as _,
};

use anyhow::bail;
use brake1_common::{
    git::{Blob, ChangedFile, Entry, Objects},
    instrument::{AttachedContent, Attachment},
    text::{self, visible},
};

use super::{front_matter, imports::imports, prompt::Fence, snapshot::Snapshot};
use crate::config::policy::{ContextGlobs, EvaluatorKind, InstructionKind};

/// What is injected has to leave room in the model's window for the change.
const MAX_INJECTED_BYTES: usize = 1 << 20;
/// The total includes the skills' bodies, which travel in a probe's grant.
const MAX_TOTAL_BYTES: usize = 6 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Context {
    pub rules: Vec<Document>,
    /// The first so many rules hold for every change, and the rest for the folders that this one touches.
    common_rules: usize,
    pub skills: Vec<Document>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Document {
    pub path: String,
    body: String,
}

impl Document {
    fn as_rule(&self) -> String {
        format!("\n## {}\n\n{}", visible(&self.path), Fence::around([self.body.as_str()]).enclose("rule", &self.body))
    }
}

/// The text to inject.
pub struct Rendered {
    pub text: String,
    /// How much of the text, from its start, the change has no part in.
    pub stable_bytes: usize,
    /// The bodies of the skills that the evaluator may invoke.
    pub attachments: Vec<Attachment>,
}

/// Reads each file once, within the limit on all of them.
struct Collector<'a, 'o> {
    snapshot: &'a Snapshot<'a>,
    globs: &'a ContextGlobs,
    objects: &'o mut Objects,
    room: usize,
    seen: BTreeSet<(&'a str, InstructionKind)>,
}

impl<'a> Collector<'a, '_> {
    /// The documents of these entries, and after them those that rules import.
    async fn read(&mut self, entries: Vec<&'a Entry>, kind: InstructionKind) -> anyhow::Result<Vec<Document>> {
        let named: BTreeSet<_> = entries.iter().map(|entry| &entry.path).collect();
        let (mut left, mut documents) = (VecDeque::from(entries), Vec::new());
        while let Some(entry) = left.pop_front() {
            let Some(file) = self.snapshot.follow(entry, self.objects).await? else { continue };
            // CLAUDE.md is often a link to AGENTS.md, and one copy is enough.
            let is_injected_itself = file.path != entry.path && named.contains(&file.path);
            let is_excluded = self.globs.excludes(&entry.path) || self.globs.excludes(&file.path);
            if is_injected_itself || is_excluded || !self.seen.insert((&file.path, kind)) {
                continue;
            }
            let Blob::Bytes(bytes) = self.objects.blob(&file.sha, self.room as u64).await? else {
                return too_big(&format!("rules and skills pass the limit of 6 MiB at {}", visible(&entry.path)));
            };
            self.room -= bytes.len();
            let body = text::decode(&bytes).replace("\r\n", "\n");
            if kind == InstructionKind::Rule {
                // Claude Code starts a path at the importing file, and Cursor at the root.
                let find = |path: &String| {
                    [&file.path, &entry.path, ""].iter().find_map(|from| self.snapshot.beside(from, path))
                };
                left.extend(imports(&body).iter().filter_map(find));
            }
            documents.push(Document { path: entry.path.clone(), body });
        }
        Ok(documents)
    }
}

impl Context {
    /// The standing instructions for a change to these files.
    pub async fn read(
        snapshot: &Snapshot<'_>,
        globs: &ContextGlobs,
        files: &[ChangedFile],
        objects: &mut Objects,
    ) -> anyhow::Result<Self> {
        use InstructionKind::{Rule, Skill};
        let paths = files.iter().flat_map(ChangedFile::paths);
        let folders: BTreeSet<_> =
            paths.flat_map(|path| path.match_indices('/').map(|(end, _)| &path[..end])).collect();
        let is_above_a_change = |folder: &str| folder.is_empty() || folders.contains(folder);
        let of_kind = |kind| snapshot.matching(|path| globs.kind_of(path) == Some(kind));
        let of_folders = snapshot.matching(|path| globs.folder_ruled_by(path).is_some_and(is_above_a_change));

        let mut collector = Collector { snapshot, globs, objects, room: MAX_TOTAL_BYTES, seen: BTreeSet::new() };
        let mut rules = collector.read(of_kind(Rule), Rule).await?;
        let common_rules = rules.len();
        rules.extend(collector.read(of_folders, Rule).await?);
        Ok(Self { rules, common_rules, skills: collector.read(of_kind(Skill), Skill).await? })
    }

    /// What depends on the change comes last, so that all before it stays in the provider's cache: the rules that
    /// differ from `base`, and the rules of its folders.
    pub fn render(&self, base: &Self, evaluator: EvaluatorKind) -> anyhow::Result<Rendered> {
        if self.rules.is_empty() && self.skills.is_empty() {
            let text = "This repository has no standing instructions.\n".to_owned();
            return Ok(Rendered { stable_bytes: text.len(), text, attachments: Vec::new() });
        }
        let edited = self.edited_rules(base);
        let rendered = |rules: &[Document], is_edited| {
            String::from_iter(
                rules.iter().filter(|rule| edited.contains(&rule.path) == is_edited).map(Document::as_rule),
            )
        };
        let (common, of_folders) = self.rules.split_at(self.common_rules);
        let mut text = include_str!("prompts/context.md").to_owned() + &rendered(common, false);
        let before_skills = text.len();
        let attachments = self.list_skills(evaluator, &mut text)?;
        let stable_bytes = if self.skills == base.skills { text.len() } else { before_skills };
        text += &rendered(common, true);
        if !of_folders.is_empty() {
            text.extend([
                include_str!("prompts/folder-rules.md"),
                &rendered(of_folders, false),
                &rendered(of_folders, true),
            ]);
        }
        if text.len() > MAX_INJECTED_BYTES {
            return too_big(&format!("the injected context is {} KiB, over the limit of 1 MiB", text.len() >> 10));
        }
        Ok(Rendered { text, stable_bytes, attachments })
    }

    /// The paths of the rules that are not as they are in `base`.
    pub fn edited_rules(&self, base: &Self) -> Vec<String> {
        differing(&base.rules, &self.rules)
    }

    fn list_skills(&self, evaluator: EvaluatorKind, text: &mut String) -> anyhow::Result<Vec<Attachment>> {
        let mut attachments = Vec::new();
        if !self.skills.is_empty() {
            *text += match evaluator {
                EvaluatorKind::Judge => include_str!("prompts/skills-judge.md"),
                EvaluatorKind::Probe => include_str!("prompts/skills-probe.md"),
            };
        }
        for (number, skill) in (1..).zip(&self.skills) {
            let folder = skill.path.rsplit('/').nth(1).unwrap_or(&skill.path);
            let name = front_matter::field(&skill.body, "name").unwrap_or_else(|| folder.to_owned());
            let description =
                front_matter::field(&skill.body, "description").unwrap_or_else(|| "no description".into());
            let mut source = skill.path.clone();
            if evaluator == EvaluatorKind::Probe {
                let name = format!("skill-{number}.md");
                write!(source, "; attachment {name}")?;
                attachments.push(Attachment { name, content: AttachedContent::Text(skill.body.clone()) });
            }
            writeln!(text, "- {}", visible(&format!("{name} ({source}): {description}")))?;
        }
        Ok(attachments)
    }
}

fn too_big<T>(what: &str) -> anyhow::Result<T> {
    bail!("{what}; narrow `rules` and `skills`, or add to `exclude`, under [context] in brake1.toml")
}

/// The paths of the documents that are added, deleted or edited.
pub fn differing(old: &[Document], new: &[Document]) -> Vec<String> {
    let (old, new) = (BTreeSet::from_iter(old), BTreeSet::from_iter(new));
    let paths: BTreeSet<_> = old.symmetric_difference(&new).map(|document| document.path.clone()).collect();
    paths.into_iter().collect()
}
