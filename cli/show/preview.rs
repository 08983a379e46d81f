//! `brake1 policy` and `review --dry-run`, in words.

use brake1_common::{
    text::{count, first_few, join, visible},
    usage::Money,
};
use brake1_scheduler::{
    planner::{DryRun, PolicyInForce},
    view::words::short_name,
};
use console::style;

use super::visible_lines;

/// The text is valid TOML, so that it can be saved as a policy.
pub fn policy(in_force: &PolicyInForce) -> String {
    let mut notes = vec![match &in_force.file {
        Some(file) => format!("From {file}, over the defaults."),
        None => format!("{} has no brake1.toml, so these are the defaults.", short_name(&in_force.target)),
    }];
    notes.extend(
        in_force.ignored.iter().map(|key| format!("The file's `{key}` is ignored: the operator has locked it.")),
    );
    let notes: String = notes.iter().map(|note| format!("# {}\n", visible(note))).collect();
    format!("{notes}\n{}\n", visible_lines(&in_force.policy.to_string()))
}

pub fn dry_run(run: &DryRun) -> String {
    let mut out = String::new();
    for (index, panel) in run.panels.iter().enumerate() {
        let role = if panel.gates { "" } else { ", with the context unapplied" };
        let who = format!("{} on {}{role}", count(panel.evaluators, "evaluator"), join(&panel.axes, ", "));
        let is_repeated = index > 0 && run.panels[index - 1].context == panel.context;
        let context = if is_repeated { "(as above)" } else { &panel.context };
        for (part, text) in [("context", context), ("prompt", &panel.prompt)] {
            out += &format!("{}\n{}\n\n", style(format!("───── {part} for {who}")).bold(), visible_lines(text));
        }
    }
    let summary = match &run.reason {
        Some(reason) => format!("No round would run: {reason}."),
        None => format!(
            "A round at {} would run {} on {}, for roughly {}. That is an estimate: what evaluators read decides it.",
            run.head.short(),
            count(run.jobs, "job"),
            run.model.as_deref().unwrap_or_default(),
            Money::from_usd(run.estimated_usd),
        ),
    };
    let deviations = run.deviations.iter().map(|deviation| format!("deviation: {deviation}"));
    let unsent = (!run.unsent.is_empty()).then(|| format!("not sent, as generated: {}", first_few(&run.unsent)));
    let ceiling = run.max_review_usd.filter(|ceiling| run.estimated_usd > *ceiling).map(Money::from_usd);
    let ceiling =
        ceiling.map(|ceiling| format!("That is over `max_review_usd`, {ceiling}, so the review would escalate."));
    let lines = deviations.chain(unsent).chain([summary]).chain(ceiling).chain(["Nothing was sent.".into()]);
    out.extend(lines.map(|line| visible(&line) + "\n"));
    out
}
