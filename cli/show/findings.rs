//! A finding, laid out like a compiler's diagnostic.

use brake1_common::{instrument::Finding, text::visible};
use brake1_scheduler::view::{Status, words};
use console::{Term, style};

use super::visible_lines;

const WIDEST: usize = 110;

pub fn diagnostic(status: &Status, finding: &Finding, label: &str) -> String {
    let quote: Vec<_> = finding.quote.lines().map(visible).collect();
    let gutter = (finding.line as usize + quote.len().saturating_sub(1)).to_string().len();
    let margin = |mark: &str| style(format!("{:gutter$} {mark}", "")).blue().bold().to_string();

    let mut out = format!(
        "{}: {} in round {}\n{} {}:{}{}\n{}\n",
        style(format!("{label}[{}]", visible(&finding.axis))).red().bold(),
        status.raised_by(finding),
        finding.round,
        style(format!("{:gutter$}-->", "")).blue().bold(),
        visible(&finding.path),
        finding.line,
        if finding.removed { format!(" ({})", words::REMOVED) } else { String::new() },
        margin("|"),
    );
    for (number, line) in (finding.line as usize..).zip(&quote) {
        out += &format!("{} {line}\n", style(format!("{number:>gutter$} |")).blue().bold());
    }
    out += &format!("{}\n", margin("|"));

    let reasons = words::reasons(finding).into_iter().chain((!finding.verified).then_some(words::UNVERIFIED));
    let notes = reasons.map(str::to_owned).chain(words::ruling(finding, str::to_owned, str::to_owned));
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
