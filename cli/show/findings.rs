//! A finding, laid out like a compiler's diagnostic.

use brake1_common::{
    instrument::{Decision, Finding},
    text::visible,
};
use console::{Term, style};

use super::visible_lines;

const WIDEST: usize = 110;

pub fn diagnostic(finding: &Finding, label: &str, of: Option<usize>) -> String {
    let quote: Vec<_> = finding.quote.lines().map(visible).collect();
    let gutter = (finding.line as usize + quote.len().saturating_sub(1)).to_string().len();
    let margin = |mark: &str| style(format!("{:gutter$} {mark}", "")).blue().bold().to_string();

    let count = of.map(|of| format!(" of {of}")).unwrap_or_default();
    let mut out = format!(
        "{}: raised by {}{count} in round {}\n{} {}:{}{}\n{}\n",
        style(format!("{label}[{}]", visible(&finding.axis))).red().bold(),
        finding.raised_by,
        finding.round,
        style(format!("{:gutter$}-->", "")).blue().bold(),
        visible(&finding.path),
        finding.line,
        if finding.removed { " (before the change)" } else { "" },
        margin("|"),
    );
    for (number, line) in (finding.line as usize..).zip(&quote) {
        out += &format!("{} {line}\n", style(format!("{number:>gutter$} |")).blue().bold());
    }
    out += &format!("{}\n", margin("|"));

    let mut notes: Vec<String> = Vec::new();
    for reason in &finding.reasons {
        notes.extend((!notes.contains(reason)).then(|| reason.clone()));
    }
    notes.extend((!finding.verified).then(|| "unverified: this quote is not in that file".to_owned()));
    notes.extend(ruling(finding));
    // A pipe gets each paragraph whole, for programs to match.
    let width = Term::stdout().size_checked().map_or(usize::MAX, |(_, columns)| usize::from(columns).min(WIDEST));
    let (first, rest) = (format!("{} ", margin("=")), " ".repeat(gutter + 3));
    for note in notes {
        let layout = textwrap::Options::new(width).initial_indent(&first).subsequent_indent(&rest);
        out +=
            &(textwrap::fill(&visible_lines(&note), layout.wrap_algorithm(textwrap::WrapAlgorithm::FirstFit)) + "\n");
    }
    out + "\n"
}

pub fn ruling(finding: &Finding) -> Option<String> {
    let ruling = finding.ruling.as_ref()?;
    let decided = if ruling.decision == Decision::Accept { "accepted" } else { "rejected" };
    let reason = ruling.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    Some(format!("{decided} by {}{reason}", ruling.by))
}
