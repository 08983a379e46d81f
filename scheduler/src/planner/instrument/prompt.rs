//! Lays out the prompts. Their wording is in `prompts/`, and runs from what never changes to what always does.

use brake1_common::{
    ids::Digest,
    instrument::{Baseline, Decision, Finding, Instrument, StableBytes},
};
use serde_json::json;

use super::{
    context::{Context, Rendered},
    diff::Diff,
};
use crate::config::policy::{Axis, Policy};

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

/// What is the same for every evaluator of a round.
pub struct Material<'a> {
    pub baseline: &'a Baseline,
    pub base_context: &'a Context,
    pub intent: &'a str,
    pub earlier: &'a [Finding],
    pub diff: &'a Diff,
}

impl Material<'_> {
    pub fn instrument(&self, context: &Context, axes: &[Axis], policy: &Policy) -> anyhow::Result<Instrument> {
        let Rendered { text: context, stable_bytes, mut attachments } =
            context.render(self.base_context, policy.evaluator)?;
        attachments.extend_from_slice(&self.diff.attachments);
        let task = task(axes, &policy.language);
        Ok(Instrument {
            context,
            stable: StableBytes { context: stable_bytes, prompt: task.len() },
            prompt: format!("{task}\n{}", self.laid_out(axes)),
            axes: axes.iter().map(|axis| axis.id.clone()).collect(),
            attachments,
        })
    }

    fn laid_out(&self, axes: &[Axis]) -> String {
        let ruled = |decision| listed(self.earlier.iter().filter(|finding| finding.decision() == Some(decision)));
        let (rejected, accepted) = (ruled(Decision::Reject), ruled(Decision::Accept));
        let fence = Fence::around([self.intent, &rejected, &accepted, &self.diff.text]);
        let material = |text| fence.enclose("material", text);
        let Baseline { head, base } = self.baseline;

        let mut parts = vec![format!("# What the change is meant to do\n\n{}", material(self.intent))];
        if !rejected.is_empty() {
            parts.push(format!("{}\n{}", include_str!("prompts/rejected.md"), material(&rejected)));
        }
        if !accepted.is_empty() {
            parts.push(format!("{}\n{}", include_str!("prompts/accepted.md"), material(&accepted)));
        }
        parts.push(format!("{}\nIt leads from {base} to {head}.\n", include_str!("prompts/change.md")));
        parts.push(material(&self.diff.text));
        let ids = brake1_common::text::join(axes.iter().map(|axis| &axis.id), ", ");
        parts.push(format!("That was the last of the material. Now do the review, and answer for each of: {ids}.\n"));
        parts.join("\n")
    }
}

/// The part of the prompt that the policy alone decides.
fn task(axes: &[Axis], language: &str) -> String {
    let mut parts = vec![include_str!("prompts/evaluate.md").to_owned()];
    parts.push(format!(
        "Write each reason and basis in this language: {language}. A quote is never translated.\n\n# The axes\n"
    ));
    parts.extend(axes.iter().map(|axis| format!("## {}\n\n{}\n", axis.id, axis.question)));
    parts.join("\n")
}

pub fn recurrence_prompt(findings: &[Finding], settled: &[Finding]) -> String {
    let (settled, findings) = (listed(settled), listed(findings));
    let fence = Fence::around([settled.as_str(), &findings]);
    format!(
        "{}\n# Settled findings\n\n{}\n# New findings\n\n{}\n\
         That was the last of the material. Now give your answer.\n",
        include_str!("prompts/recurrence.md"),
        fence.enclose("material", &settled),
        fence.enclose("material", &findings),
    )
}

/// Lists one JSON object a line. Who ruled, and how many raised it, are left out so that neither is taken for an argument.
fn listed<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> String {
    let line = |Finding { id, axis, path, line, quote, reasons, ruling, .. }: &Finding| {
        let mut shown =
            json!({ "id": id, "axis": axis, "path": path, "line": line, "quote": quote, "reasons": reasons });
        if let Some(ruling) = ruling {
            shown["ruling"] = json!({ "decision": ruling.decision, "reason": ruling.reason });
        }
        format!("{shown}\n")
    };
    findings.into_iter().map(line).collect()
}
