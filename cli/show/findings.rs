//! A finding, laid out like a compiler's diagnostic.

use brake1_common::{
    answer::Severity,
    instrument::{Finding, Place},
    text::{count, name_of, visible},
};
use brake1_scheduler::view::{Status, words};
use console::style;

use super::{visible_lines, wrapped};

pub fn diagnostic(status: &Status, finding: &Finding, label: &str, has_all_reasons: bool) -> String {
    let places = finding.places();
    let last_line = |place: &Place| place.line as usize + place.quote.lines().count().saturating_sub(1);
    let gutter = places.iter().map(last_line).max().unwrap_or_default().to_string().len();
    let margin = |text: String| style(text).blue().bold().to_string();

    let label = style(format!("{label}[{}]", name_of(finding.severity))).bold();
    let label = if finding.severity == Severity::Major { label.red() } else { label.yellow() };
    let title = finding.title.as_ref().map(|title| format!(": {}", style(visible(title)).bold())).unwrap_or_default();
    let mut out = wrapped(&format!("{label}{title}"), "", "  ");
    for (place, arrow) in places.iter().zip(["-->"].into_iter().chain(std::iter::repeat(":::"))) {
        let (arrow, found) =
            (margin(format!("{:gutter$}{arrow}", "")), style(format!("({})", words::look_up(place))).dim());
        out += &format!("{arrow} {}:{} {found}\n", visible(&place.path), place.line);
        for (number, line) in (place.line as usize..).zip(place.quote.lines()) {
            out += &format!("{} {}\n", margin(format!("{number:>gutter$} |")), visible(line));
        }
    }

    let reasons = words::reasons(finding);
    let (shown, hidden) = reasons.split_at(if has_all_reasons { reasons.len() } else { 1 });
    let more = (!hidden.is_empty()).then(|| format!("; `status --reasons` has {}", count(hidden.len(), "more reason")));
    let origin = format!(
        "{}, {} in round {}{}",
        finding.axis,
        status.raised_by(finding),
        finding.round,
        more.unwrap_or_default()
    );
    let notes = shown.iter().map(ToString::to_string).chain([origin]).chain(words::ruling(
        finding,
        str::to_owned,
        str::to_owned,
    ));
    let (first, rest) = (format!("{} ", margin(format!("{:gutter$} =", ""))), " ".repeat(gutter + 3));
    out.extend(notes.map(|note| wrapped(&visible_lines(&note), &first, &rest)));
    out + "\n"
}
