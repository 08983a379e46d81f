//! A repository's standing instructions: rules, injected whole, and skills, injected by their description.

use std::{collections::BTreeSet, fmt::Write as _};

use anyhow::bail;
use brake1_common::{
    git::{Blob, Objects},
    instrument::{AttachedContent, Attachment},
    text::{self, visible},
};

use super::{front_matter, prompt::Fence, snapshot::Snapshot};
use crate::config::policy::{ContextGlobs, EvaluatorKind, InstructionKind};

/// What is injected has to leave room in the model's window for the change.
const MAX_INJECTED_BYTES: usize = 1 << 20;
/// The total includes the skills' bodies, which travel in a probe's grant.
const MAX_TOTAL_BYTES: usize = 6 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Context {
    pub rules: Vec<Document>,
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

impl Context {
    pub async fn read(snapshot: &Snapshot<'_>, globs: &ContextGlobs, objects: &mut Objects) -> anyhow::Result<Self> {
        let (mut context, mut room, mut seen) = (Self::default(), MAX_TOTAL_BYTES, BTreeSet::new());
        for entry in snapshot.matching(|path| globs.kind_of(path).is_some()) {
            let kind = globs.kind_of(&entry.path);
            let Some(file) = snapshot.follow(entry, objects).await? else { continue };
            // CLAUDE.md is often a link to AGENTS.md, and one copy is enough.
            let is_injected_itself = file.path != entry.path && globs.kind_of(&file.path) == kind;
            if is_injected_itself
                || globs.excludes(&file.path)
                || !seen.insert((&file.path, kind == Some(InstructionKind::Rule)))
            {
                continue;
            }
            let Blob::Bytes(bytes) = objects.blob(&file.sha, room as u64).await? else {
                return too_big(&format!("rules and skills pass the limit of 6 MiB at {}", visible(&entry.path)));
            };
            room -= bytes.len();
            let document = Document { path: entry.path.clone(), body: text::decode(&bytes).replace("\r\n", "\n") };
            match kind {
                Some(InstructionKind::Rule) => context.rules.push(document),
                _ => context.skills.push(document),
            }
        }
        Ok(context)
    }

    /// The rules that differ from `base` come last, so that a fix to one leaves all before it in the provider's cache.
    pub fn render(&self, base: &Self, evaluator: EvaluatorKind) -> anyhow::Result<Rendered> {
        if self.rules.is_empty() && self.skills.is_empty() {
            let text = "This repository has no standing instructions.\n".to_owned();
            return Ok(Rendered { stable_bytes: text.len(), text, attachments: Vec::new() });
        }
        let edited = self.edited_rules(base);
        let (drafts, standing): (Vec<_>, Vec<_>) = self.rules.iter().partition(|rule| edited.contains(&rule.path));
        let mut text = include_str!("prompts/context.md").to_owned();
        text.extend(standing.into_iter().map(Document::as_rule));
        let before_skills = text.len();
        let attachments = self.list_skills(evaluator, &mut text)?;
        let stable_bytes = if self.skills == base.skills { text.len() } else { before_skills };
        text.extend(drafts.into_iter().map(Document::as_rule));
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
