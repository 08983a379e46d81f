//! One table of a report, for a spreadsheet.

use brake1_common::text::visible;
use brake1_scheduler::report::Report;
use serde::Serialize;
use serde_json::Value;

use crate::args::ReportTable;

pub fn csv(Report { spending, yields, .. }: &Report, table: ReportTable) -> anyhow::Result<String> {
    match table {
        ReportTable::Ledger => rows(&spending.ledger),
        ReportTable::Days => rows(&spending.days),
        ReportTable::Repos => rows(&spending.repos),
        ReportTable::Pools => rows(&spending.pools),
        ReportTable::Outcomes => rows(&spending.outcomes),
        ReportTable::Rounds => rows(&yields.rounds),
        ReportTable::Models => rows(&yields.models),
        ReportTable::Axes => rows(&yields.axes),
        ReportTable::Severities => rows(&yields.severities),
        ReportTable::Caps => rows(&yields.caps),
        ReportTable::Dearest => rows(&yields.dearest),
        ReportTable::Escalations => rows(&yields.escalations),
        ReportTable::Escaped => rows(&yields.escaped),
        ReportTable::Watch => rows(&yields.watch),
    }
}

fn rows<T: Serialize + Default>(rows: &[T]) -> anyhow::Result<String> {
    let fields = |row: &T| serde_json::from_value::<serde_json::Map<String, Value>>(serde_json::to_value(row)?);
    let mut out = csv::Writer::from_writer(Vec::new());
    out.write_record(fields(&T::default())?.keys())?;
    for row in rows {
        out.write_record(fields(row)?.values().map(cell))?;
    }
    Ok(String::from_utf8(out.into_inner()?)?)
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => inert(&visible(text)),
        // A number gets no exponent, which not every spreadsheet reads.
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        other => other.to_string(),
    }
}

/// A spreadsheet runs a cell that starts like a formula, and in some locales it starts a new cell at `;` or a tab.
fn inert(text: &str) -> String {
    let defused = |part: &str| {
        let start = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        format!("{}{part}", if start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) { "'" } else { "" })
    };
    text.split_inclusive([';', '\t']).map(defused).collect()
}
