//! Plain columns, which suit a pipe as well as a terminal.

use console::{Alignment, measure_text_width, pad_str, style};

/// The columns whose numbers are in `numeric` are set to the right.
pub fn table<const N: usize>(rows: &[[String; N]], numeric: &[usize]) -> String {
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: [_; N] = std::array::from_fn(|column| {
            let alignment = if numeric.contains(&column) { Alignment::Right } else { Alignment::Left };
            pad_str(&row[column], widths[column], alignment, None)
        });
        format!("{}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

/// A table under a header, or nothing at all if there are no rows.
pub fn titled<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    numeric: &[usize],
) -> String {
    let header = header.map(|title| if title.is_empty() { String::new() } else { style(title).dim().to_string() });
    let rows: Vec<_> = [header].into_iter().chain(rows).collect();
    if rows.len() > 1 { table(&rows, numeric) } else { String::new() }
}
