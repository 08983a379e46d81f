//! What the terminal, the pages and GitHub say alike. Each of them escapes it in its own way.

use brake1_common::{
    ids::Sha,
    instrument::{Decision, Finding, Place},
    text::join,
    usage::Money,
};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::status::{AxisStatus, JobStatus, Status};
use crate::{
    config::BudgetName,
    rules::{
        money::Balance,
        pools::Access,
        reads::Confidence,
        review::{Choice, Move, Outcome, Review},
    },
};

/// What the look-up of a place's quote has shown.
pub fn look_up(place: &Place) -> &'static str {
    match (place.verified, place.removed) {
        (true, false) => "quote found",
        (true, true) => "quote found in what the change removes",
        (false, _) => "quote not found",
    }
}

/// What became of a finding that needs nobody and has no ruling.
pub fn unruled(finding: &Finding) -> &'static str {
    if finding.passed_as_minor { "passed as minor" } else { "overridden" }
}

/// A path as part of a URL, in which it cannot end a Markdown link.
pub fn url_path(path: &str) -> impl std::fmt::Display {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(path, ESCAPED)
}

/// A ref as people say it.
pub fn short_name(name: &str) -> &str {
    let short = ["refs/heads/", "refs/remotes/"].iter().find_map(|prefix| name.strip_prefix(prefix));
    short.unwrap_or(if name.parse::<Sha>().is_ok() { &name[..8] } else { name })
}

/// A pull request as `owner/repo#12`.
pub fn pull_name(review: &Review) -> Option<String> {
    Some(format!("{}#{}", review.position().pull.as_ref()?.repo_name, review.subject().pull?.number))
}

/// The branch that people know, and not a pull request's own ref.
pub fn source_branch(review: &Review) -> &str {
    review.position().pull.as_ref().map_or_else(|| short_name(&review.subject().branch), |pull| &pull.source)
}

pub fn review_name(review: &Review) -> String {
    pull_name(review).unwrap_or_else(|| format!("{} of {}", source_branch(review), review.subject().repo))
}

pub fn minute(time: Timestamp) -> impl std::fmt::Display {
    time.strftime("%Y-%m-%d %H:%M UTC")
}

pub fn budget(BudgetName { limit, window, repos }: &BudgetName) -> String {
    let whose = repos.as_ref().map(|repos| format!(" for {repos}")).unwrap_or_default();
    format!("budget of {limit} a {}{whose}", window.name())
}

/// Usage that is unknown never reads as none.
pub fn cost(known: Money, unknown_jobs: usize) -> String {
    match (unknown_jobs, known) {
        (0, _) => known.to_string(),
        (_, Money(0)) => "unknown".into(),
        _ => format!("at least {known}"),
    }
}

pub fn spent_and_held(spent: Money, held: Money) -> String {
    if held == Money(0) {
        format!("{spent} spent")
    } else {
        format!("{spent} spent, {held} held for usage that is unknown")
    }
}

pub(super) fn used(balance: &Balance) -> String {
    spent_and_held(balance.spent - balance.held, balance.held)
}

pub fn access(access: &Access) -> String {
    match access {
        Access::Pool(pool) => format!("the pool `{pool}`"),
        Access::Repository(repo) => repo.clone(),
    }
}

pub fn decided(decision: Decision) -> &'static str {
    match decision {
        Decision::Accept => "accepted",
        Decision::Reject => "rejected",
        Decision::Defer => "deferred",
    }
}

/// `escape_name` and `escape_text` are applied to what the person who ruled has written.
pub fn ruling(finding: &Finding, escape_name: fn(&str) -> String, escape_text: fn(&str) -> String) -> Option<String> {
    let ruling = finding.ruling.as_ref()?;
    let reason = ruling.reason.as_ref().map(|reason| format!(": {}", escape_text(reason))).unwrap_or_default();
    let overturned = finding.overturned_by.map(|repeat| format!("overturned, and as {repeat} ")).unwrap_or_default();
    Some(format!("{overturned}{} by {}{reason}", decided(ruling.decision), escape_name(&ruling.by)))
}

/// A finding's reasons, each once.
pub fn reasons(finding: &Finding) -> Vec<&str> {
    let mut said = std::collections::HashSet::new();
    finding.reasons.iter().map(String::as_str).filter(|reason| said.insert(*reason)).collect()
}

pub fn made(made: &Move) -> String {
    format!("{} {}", made.kind().name(), join(made.findings(), " "))
}

/// The command that makes this choice. It names one finding, since each is to be checked by itself.
fn command(choice: &Choice) -> String {
    let id = choice.findings.iter().take(1).map(|id| format!(" {id}"));
    let at = choice.at.iter().map(|at| format!(" --at {at}"));
    let reason = if choice.kind.needs_reason() { " --reason '…'" } else { "" };
    format!("brake1 {}{}{reason}", choice.kind.name(), String::from_iter(id.chain(at)))
}

pub(super) fn next(choices: &[Choice]) -> Option<String> {
    choices.first().filter(|choice| choice.asked).map(command)
}

impl AxisStatus {
    /// The axis's `reading`, for people.
    pub fn result(&self) -> String {
        match self.verdicts - self.bases.len() {
            0 => "clean".to_owned(),
            raised => format!("raised by {raised} of {}", self.verdicts),
        }
    }
}

impl JobStatus {
    pub fn name(&self) -> String {
        self.slot.map_or_else(|| "recurrence check".to_owned(), |slot| format!("slot {slot}"))
    }
}

impl Status {
    pub fn name(&self) -> &str {
        self.pull.as_deref().unwrap_or_else(|| short_name(&self.branch))
    }

    pub fn cost(&self) -> String {
        cost(self.usage.cost(), self.unknown_jobs())
    }

    /// The other ways to answer the first of the findings that `next` names.
    pub fn other_commands(&self) -> impl Iterator<Item = String> {
        self.asked().take_while(|choice| choice.kind.is_on_findings()).skip(1).map(command)
    }

    /// The count is out of one part's verdicts on the finding's axis. A finding that gates nothing has no such count.
    pub fn raised_by(&self, finding: &Finding) -> String {
        let round = self.round_of(finding);
        let axis = round.axes.iter().find(|axis| axis.id.as_str() == finding.axis);
        let verdicts = axis.map_or(round.verdicts, |axis| axis.verdicts).div_ceil(round.parts.max(1));
        let of = (finding.id.0 > 0).then(|| format!(" of {}", verdicts.max(finding.raised_by)));
        let mut models =
            self.jobs.iter().filter(|job| job.round == finding.round && job.slot.is_some()).flat_map(|job| &job.model);
        let is_mixed = models.next().is_some_and(|first| models.any(|other| other != first));
        let by = (is_mixed && !finding.models.is_empty()).then(|| format!(" ({})", finding.models.join(", ")));
        format!("raised by {}{}{}", finding.raised_by, of.unwrap_or_default(), by.unwrap_or_default())
    }

    /// The address of one of a finding's places on GitHub. Only a quote that was found shows that its path is one.
    pub fn link_to(&self, finding: &Finding, place: &Place) -> Option<String> {
        let (round, path) = (self.round_of(finding), url_path(&place.path));
        let commit = if place.removed { &round.base } else { &round.head };
        let more_lines = place.quote.trim().lines().count().saturating_sub(1);
        let last = if more_lines > 0 { format!("-L{}", place.line as usize + more_lines) } else { String::new() };
        // GitHub would render a file such as Markdown, which then has no lines.
        self.on_github(&format!("blob/{commit}/{path}?plain=1#L{}{last}", place.line)).filter(|_| place.verified)
    }

    pub fn on_github(&self, path: &str) -> Option<String> {
        let is_web = ["https://", "http://"].iter().any(|scheme| self.repo.starts_with(scheme));
        (is_web && self.pull.is_some()).then(|| format!("{}/{path}", self.repo))
    }

    /// The ways in which the review departs from a normal one, each with a label. `list` shortens a list of paths.
    pub fn notes(&self, list: fn(&[String]) -> String) -> Vec<(&'static str, String)> {
        let deviations = self.deviations.iter().map(|deviation| ("deviation", deviation.clone()));
        let reduced = (self.confidence == Confidence::Reduced).then(|| "reduced; watch it after the merge".to_owned());
        let unsent = (!self.unsent.is_empty())
            .then(|| format!("{}; these are generated, and were only listed", list(&self.unsent)));
        let rounds = self.rounds.iter().filter(|round| round.outcome == Outcome::Findings).count();
        deviations
            .chain(self.long.then(|| ("long", format!("{rounds} rounds have had findings"))))
            .chain(reduced.map(|text| ("confidence", text)))
            .chain(unsent.map(|text| ("not sent", text)))
            .collect()
    }
}
