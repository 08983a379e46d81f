//! A review, and a list of reviews, in words.

use brake1_common::text::{count, first_few, shorten, visible};
use brake1_scheduler::{
    forge::git::LocalRepo,
    view::{
        AxisReading, JobStatus, Phase, RoundStatus, Spend, Status,
        words::{self, short_name},
    },
};
use console::{StyledObject, style};

use super::{
    Invocation,
    findings::diagnostic,
    in_words, local_time,
    table::{table, titled},
    thousands, wrapped,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    Summary,
    Findings,
    Jobs,
    Reasons,
}

pub fn status(status: &Status, invocation: &Invocation, detail: Detail) -> String {
    let mut out = String::new();
    if detail >= Detail::Findings {
        out += &findings(status, detail == Detail::Reasons);
        let (branch, target) = (visible(status.name()), visible(short_name(&status.target)));
        out += &format!("{} at {}, into {target}\n", style(branch).bold(), status.head.short());
        status.rounds.iter().for_each(|round| out += &round_lines(round, status));
        if detail >= Detail::Jobs {
            out += &jobs(&status.jobs);
            out += &moves(status);
        }
        out += "\n";
    }
    let mut lines: Vec<(&str, String)> = Vec::new();
    lines.extend(status.resume_at.map(|at| ("resumes", local_time(at))));
    lines.extend(status.notes(first_few));
    lines.extend((!status.jobs.is_empty() && detail >= Detail::Findings).then(|| ("cost", cost(status))));
    lines.extend((status.state.needs_human() && status.next.is_none()).then(|| ("next", "a human must decide".into())));
    let next = status.next.clone().map(|next| ("next", next));
    let others = status.other_commands().map(|command| ("  or", invocation.complete(&command, status)));

    let labelled = |(label, text): (&str, String)| format!("{}: {}", style(label).bold(), visible(&text));
    out += &wrapped(&format!("{}: {}", state(status.state), visible(&status.reason)), "", "  ");
    out.extend(lines.into_iter().map(|line| wrapped(&labelled(line), "", "  ")));
    // A command stays on one line, so that it can be pasted.
    out.extend(next.into_iter().chain(others).map(|line| labelled(line) + "\n"));
    out
}

fn state(state: Phase) -> StyledObject<String> {
    let name = style(in_words(state)).bold();
    match state {
        Phase::Passed | Phase::Skipped => name.green(),
        Phase::NeedsAuthor | Phase::Escalated => name.red(),
        Phase::WaitingCi | Phase::WaitingApproval | Phase::Evaluating | Phase::Paused | Phase::Closed => name.yellow(),
    }
}

/// Each finding that someone must act on or that the pass lists, and beside a repeat, the one that it repeats.
fn findings(status: &Status, has_all_reasons: bool) -> String {
    let diagnostic = |finding, label: &str| diagnostic(status, finding, label, has_all_reasons);
    let mut out = String::new();
    for finding in status.pending_findings().chain(status.passed_as_minor()) {
        out += &diagnostic(finding, &finding.id.to_string());
        if let Some(settled) = status.repeated_by(finding) {
            out += &diagnostic(settled, &format!("{} repeats {}", finding.id, settled.id));
        }
    }
    for finding in status.rounds.last().into_iter().flat_map(|round| &round.base_findings) {
        out += &diagnostic(finding, "with the context unapplied, gating nothing ");
    }
    out
}

fn round_lines(round: &RoundStatus, status: &Status) -> String {
    let tally = format!("{}, {}", count(round.verdicts, "verdict"), count(round.attempts as usize, "attempt"));
    let parts = if round.parts > 1 { format!("{} parts, ", round.parts) } else { String::new() };
    let mut out =
        format!("round {} at {}: {} ({parts}{tally})\n", round.number, round.head.short(), in_words(round.outcome));
    if round.number as usize == status.rounds.len() {
        let rows = round.axes.iter().map(|axis| {
            let basis = axis.bases.first().filter(|_| axis.reading == AxisReading::Consistent);
            let basis = shorten(&visible(basis.map_or("", String::as_str)), 44);
            [format!("  {}", axis.id), axis.result(), style(basis).dim().to_string()]
        });
        out += &table(&rows.collect::<Vec<_>>(), &[]);
    }
    for finding in
        status.findings.iter().filter(|finding| finding.round == round.number && !status.pending.contains(&finding.id))
    {
        let ruling =
            words::ruling(finding, str::to_owned, str::to_owned).unwrap_or_else(|| words::unruled(finding).into());
        let title = finding.title.as_ref().map(|title| format!(" {title},")).unwrap_or_default();
        out += &wrapped(
            &visible(&format!("{} {}:{}{title} {ruling}", finding.id, finding.path, finding.line)),
            "  ",
            "     ",
        );
    }
    out
}

pub(super) fn job_state(job: &JobStatus) -> String {
    job.stop.as_ref().map_or_else(|| in_words(job.state), |stop| visible(&format!("stopped, {stop}")))
}

fn jobs(jobs: &[JobStatus]) -> String {
    let row = |job: &JobStatus| {
        let blank = if job.usage_is_unknown() { "unknown" } else { "" };
        let spend = |show: fn(&Spend) -> String| job.usage.as_ref().map_or_else(|| blank.to_owned(), show);
        let (tokens, cost) = (spend(|spend| thousands(spend.tokens())), spend(|spend| spend.cost().to_string()));
        [job.round.to_string(), job.attempt.to_string(), job.name(), tokens, cost, job_state(job)]
    };
    let header = ["round", "attempt", "job", "tokens", "cost", "end"];
    if jobs.is_empty() { String::new() } else { format!("\n{}", titled(header, jobs.iter().map(row), &[0, 1, 3, 4])) }
}

fn moves(status: &Status) -> String {
    let rows = status.moves.iter().map(|recorded| {
        let what = words::made(&recorded.made);
        let who = visible(&format!("{} ({})", recorded.by, in_words(recorded.role)));
        let why = visible(recorded.made.reason().unwrap_or_default());
        [local_time(recorded.time), recorded.baseline.head.short().to_owned(), who, what, why]
    });
    if status.moves.is_empty() { String::new() } else { format!("\n{}", table(&rows.collect::<Vec<_>>(), &[])) }
}

fn cost(status: &Status) -> String {
    let started = || status.jobs.iter().filter(|job| job.started_at.is_some());
    let unknown = status.unknown_jobs();
    let caveat = if unknown > 0 { format!(", not counting {unknown} whose usage is unknown") } else { String::new() };
    let (usage, jobs) = (&status.usage, count(started().count(), "job"));
    let held = Some(status.held()).filter(|held| held.0 > 0);
    let held = held.map(|held| format!("; {held} more is held")).unwrap_or_default();
    if unknown > 0 && usage.tokens() == 0 {
        return format!("unknown for {jobs}{held}");
    }
    format!("{} for {} tokens in {jobs}{caveat}{held}", usage.cost(), thousands(usage.tokens()))
}

pub fn list(statuses: &[Status]) -> String {
    if statuses.is_empty() {
        return "No reviews.\n".to_owned();
    }
    let row = |status: &Status| {
        let repo = if status.repo == LocalRepo::NAME || status.pull.is_some() { "" } else { &status.repo };
        [
            status.id.to_string(),
            state(status.state).to_string(),
            visible(format!("{repo} {}", status.name()).trim_start()),
            format!("{}{}", if status.long { "long, " } else { "" }, status.rounds.len()),
            status.cost(),
            shorten(&visible(&status.reason), 100),
        ]
    };
    titled(["review", "state", "branch", "rounds", "cost", "reason"], statuses.iter().map(row), &[3, 4])
}
