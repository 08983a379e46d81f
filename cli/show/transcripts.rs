//! The turns of a round's jobs.

use brake1_common::text::{join, visible};
use brake1_scheduler::view::{JobTranscript, Transcripts, TurnStatus};
use console::style;

use super::{status::job_state, thousands, wrapped};

pub fn transcripts(shown: &Transcripts) -> String {
    format!("round {} at {}\n{}", shown.round, shown.head.short(), String::from_iter(shown.jobs.iter().map(job)))
}

fn job(own @ JobTranscript { job, raised, turns, .. }: &JobTranscript) -> String {
    let facts = [
        Some(format!("attempt {}", job.attempt)),
        job.model.as_deref().map(visible),
        job.usage.map(|usage| usage.cost().to_string()),
        (!raised.is_empty()).then(|| format!("raised {}", join(raised, " "))),
    ];
    let heading = format!("{} ({}): {}", style(job.name()).bold(), join(facts.iter().flatten(), ", "), job_state(job));
    let remarks = own.remarks().into_iter().map(|remark| wrapped(&remark, "  ", "  "));
    ["\n".to_owned(), wrapped(&heading, "", "  ")].into_iter().chain(remarks).chain(turns.iter().map(turn)).collect()
}

fn turn(turn: &TurnStatus) -> String {
    let usage = turn.usage.map_or_else(
        || "usage unknown".to_owned(),
        |usage| {
            let [input, read, written, output] =
                [usage.input, usage.cache_read, usage.cache_write, usage.output].map(thousands);
            format!("{}; {input} in, {read} read from the cache, {written} written to it, {output} out", usage.cost())
        },
    );
    let mut out = format!("  {} {}\n", style(format!("turn {}", turn.number)).bold(), style(usage).dim());
    // The bar keeps a model's text apart from what brake1 says.
    out.extend(turn.readable_text().lines().map(|line| wrapped(&visible(line), "    │ ", "    │ ")));
    for call in &turn.calls {
        let asked = visible(&format!("{} {}", call.tool, call.arguments()));
        out += &wrapped(
            &format!("{} {}", asked.trim_end(), style(format!("({})", call.result())).dim()),
            "    ",
            "      ",
        );
    }
    out.extend(turn.note.iter().map(|note| wrapped(&visible(&format!("brake1 replied: {note}")), "    ", "      ")));
    out
}
