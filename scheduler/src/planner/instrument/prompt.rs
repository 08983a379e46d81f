//! Lays out the prompts. Their wording is in `prompts/`, and runs from what never changes to what always does.

use brake1_common::{
    ids::Digest,
    instrument::{Attachment, Finding, Instrument, StableBytes},
};

use super::{context::Rendered, settled};
use crate::config::policy::Axis;

/// Marks off text that brake1 did not write. The mark is a digest of that text, so the text cannot hold it.
pub(super) struct Fence(Digest);

impl Fence {
    pub fn around<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        Self(Digest::of(texts))
    }

    pub fn enclose(&self, label: &str, text: &str) -> String {
        let mark = self.0.short();
        format!("<{label}-{mark}>\n{}\n</{label}-{mark}>\n", text.trim_end_matches('\n'))
    }
}

/// What is the same for all parts of a change, for the evaluators of one context and set of axes.
pub struct Material<'a> {
    pub context: &'a Rendered,
    pub axes: &'a [Axis],
    pub language: &'a str,
    /// The patches of the generated files that are only listed.
    pub attachments: &'a [Attachment],
}

/// What one part's evaluators are shown of the change.
pub struct Shown<'a> {
    pub intent: &'a str,
    /// Evaluators leave the declined findings alone, and check the accepted ones.
    pub declined: &'a str,
    pub accepted: &'a str,
    pub diff: &'a str,
    /// What the author has edited since the last round, if there was one.
    pub fix: Option<&'a str>,
    /// A change in one part has no rest.
    pub rest: Option<Rest<'a>>,
}

pub struct Rest<'a> {
    /// The first part also answers for what the change leaves out.
    pub is_first_part: bool,
    pub files: &'a str,
}

impl Material<'_> {
    pub fn instrument(&self, shown: &Shown) -> Instrument {
        let (Rendered { text, stable_bytes, attachments }, task) = (self.context, task(self.axes, self.language));
        Instrument {
            context: text.clone(),
            stable: StableBytes { context: *stable_bytes, prompt: task.len() },
            prompt: format!("{task}\n{}", self.laid_out(shown)),
            axes: self.axes.iter().map(|axis| axis.id.clone()).collect(),
            attachments: attachments.iter().chain(self.attachments).cloned().collect(),
            is_part: shown.rest.is_some(),
        }
    }

    fn laid_out(&self, &Shown { intent, declined, accepted, diff, fix, ref rest }: &Shown) -> String {
        let other_files = rest.iter().map(|rest| rest.files);
        let fence = Fence::around([intent, declined, accepted, diff].into_iter().chain(fix).chain(other_files));
        let material = |text| fence.enclose("material", text);

        let mut sections = vec![format!("# What the change is meant to do\n\n{}", material(intent))];
        if !declined.is_empty() {
            sections.push(format!("{}\n{}", include_str!("prompts/rejected.md"), material(declined)));
        }
        if !accepted.is_empty() {
            sections.push(format!("{}\n{}", include_str!("prompts/accepted.md"), material(accepted)));
        }
        if let Some(Rest { is_first_part, files }) = rest {
            let duty = if *is_first_part {
                include_str!("prompts/first-part.md")
            } else {
                include_str!("prompts/later-part.md")
            };
            sections.extend(
                [include_str!("prompts/part.md"), duty, include_str!("prompts/other-files.md")].map(String::from),
            );
            sections.push(material(files));
        }
        sections.push(include_str!("prompts/change.md").to_owned());
        sections.push(material(diff));
        match fix {
            Some("") => sections.push(include_str!("prompts/no-fix.md").to_owned()),
            Some(fix) => sections.push(format!("{}\n{}", include_str!("prompts/fix.md"), material(fix))),
            None => {}
        }
        let ids = brake1_common::text::join(self.axes.iter().map(|axis| &axis.id), ", ");
        sections
            .push(format!("That was the last of the material. Now do the review, and answer for each of: {ids}.\n"));
        sections.join("\n")
    }
}

/// The part of the prompt that the policy alone decides.
fn task(axes: &[Axis], language: &str) -> String {
    let mut parts = vec![include_str!("prompts/evaluate.md").to_owned()];
    parts.push(format!(
        "Write each title, reason and basis in this language: {language}. A quote is never translated.\n\n# The axes\n"
    ));
    parts.extend(axes.iter().map(|axis| format!("## {}\n\n{}\n", axis.id, axis.question)));
    parts.join("\n")
}

pub fn recurrence_prompt(findings: &[Finding], settled: &[Finding]) -> String {
    let (settled, findings) = (settled::in_full(settled, 1), settled::in_full(findings, usize::MAX));
    let fence = Fence::around([settled.as_str(), &findings]);
    format!(
        "{}\n# Settled findings\n\n{}\n# New findings\n\n{}\n\
         That was the last of the material. Now give your answer.\n",
        include_str!("prompts/recurrence.md"),
        fence.enclose("material", &settled),
        fence.enclose("material", &findings),
    )
}
