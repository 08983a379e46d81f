//! Lists findings for a model, one JSON object a line. Who ruled, and how many raised one, are left out so that neither
//! is taken for an argument.

use brake1_common::{instrument::Finding, text::shorten};
use serde_json::{Value, json};

const QUOTE_BYTES: usize = 160;
const REASON_BYTES: usize = 300;
const HEADLINE_BYTES: usize = 90;
/// This much is kept for the line that counts the findings that are left out.
const COUNT_BYTES: usize = 50;

/// For evaluators: the latest findings in short, the older ones by their headlines, and all within `room` bytes.
pub fn in_short(findings: &[&Finding], room: usize) -> String {
    let (mut lines, mut bytes) = (Vec::new(), COUNT_BYTES);
    for finding in findings.iter().rev() {
        let line = if bytes < room / 2 { short(finding) } else { headline(finding) };
        let line = format!("{line}\n");
        bytes += line.len();
        if bytes > room {
            lines.push(format!("({} older ones are left out.)\n", findings.len() - lines.len()));
            break;
        }
        lines.push(line);
    }
    lines.into_iter().rev().collect()
}

/// For the recurrence check: every place, and as many whole reasons as it asks for.
pub fn in_full(findings: &[Finding], most_reasons: usize) -> String {
    let line = |finding: &Finding| {
        let places =
            finding.places().into_iter().map(|own| json!({ "path": own.path, "line": own.line, "quote": own.quote }));
        let (places, reasons) = (Vec::from_iter(places), Vec::from_iter(finding.reasons.iter().take(most_reasons)));
        let mut shown = json!({ "id": finding.id, "title": finding.title, "axis": finding.axis, "places": places, "reasons": reasons });
        if let Some(ruling) = &finding.ruling {
            shown["ruling"] = json!({ "decision": ruling.decision, "reason": ruling.reason });
        }
        format!("{shown}\n")
    };
    findings.iter().map(line).collect()
}

fn places(finding: &Finding) -> Vec<String> {
    finding
        .places()
        .iter()
        .take(4)
        .map(|place| format!("{}:{}", shorten(&place.path, QUOTE_BYTES), place.line))
        .collect()
}

fn short(finding: &Finding) -> Value {
    let reason = |reason: Option<&String>| reason.map(|reason| shorten(reason, REASON_BYTES));
    json!({
        "id": finding.id, "title": finding.title, "at": places(finding), "quote": shorten(&finding.quote, QUOTE_BYTES),
        "reason": reason(finding.reasons.first()), "ruling": reason(finding.ruling.as_ref().and_then(|own| own.reason.as_ref())),
    })
}

fn headline(finding: &Finding) -> Value {
    let title = finding.title.as_ref().or(finding.reasons.first()).map(|title| shorten(title, HEADLINE_BYTES));
    json!({ "id": finding.id, "title": title, "at": places(finding)[0] })
}
