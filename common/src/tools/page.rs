//! Bounds what a tool returns. A result that is cut short says so, and says how to get the rest.

use std::fmt::Write as _;

use serde::Deserialize;

use crate::{
    ids::Digest,
    text::{count, visible},
};

const MAX_PAGE_BYTES: usize = 64 << 10;
const MAX_LIST_BYTES: usize = 16 << 10;

/// A range is the part of a file that the model asks for. Lines and columns count from 1.
#[derive(Default, Deserialize)]
pub struct Range {
    line: Option<usize>,
    lines: Option<usize>,
    /// The column is in bytes, and lets the model read a line that is longer than a page.
    column: Option<usize>,
}

impl Range {
    pub fn is_whole(&self) -> bool {
        self.line.is_none()
    }

    pub fn page(&self, text: &str) -> String {
        let (first, total) = (self.line.unwrap_or(1).max(1), text.lines().count());
        let mut column = self.column.unwrap_or(1).saturating_sub(1);
        let mut page = String::new();
        for (number, line) in (1..).zip(text.lines()).skip(first - 1) {
            let start = line.floor_char_boundary(std::mem::take(&mut column));
            let mut end = line.floor_char_boundary(start + MAX_PAGE_BYTES);
            let mut shown = visible(&line[start..end]);
            // Control characters grow when they are spelled out.
            while shown.len() > MAX_PAGE_BYTES {
                end = line.floor_char_boundary(start.midpoint(end));
                shown = visible(&line[start..end]);
            }
            let is_full =
                page.len() + shown.len() > MAX_PAGE_BYTES || self.lines.is_some_and(|lines| number - first >= lines);
            if is_full && number > first {
                return format!("{page}[{total} lines in all. The next is line {number}.]");
            }
            writeln!(page, "{number}\t{shown}").ok();
            if end < line.len() {
                return format!("{page}[The line goes on: read line {number} from column {}.]", end + 1);
            }
        }
        if page.is_empty() { format!("[The file has {}.]", count(total, "line")) } else { page }
    }
}

/// A list has one path or match to a line.
#[derive(Default)]
pub struct List(String);

impl List {
    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_LIST_BYTES
    }

    pub fn push(&mut self, line: &str) {
        writeln!(self.0, "{}", visible(line)).ok();
    }

    /// An empty list has none.
    pub fn digest(&self) -> Option<Digest> {
        (!self.0.is_empty()).then(|| Digest::of([&self.0]))
    }

    pub fn finish(self) -> String {
        match self.0 {
            ref lines if self.is_full() => format!("{lines}[There may be more. Ask for less at a time.]"),
            lines if lines.is_empty() => "[Nothing matches.]".to_owned(),
            lines => lines,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn page_says_where_the_file_goes_on() {
        let range = Range { line: Some(2), lines: Some(1), column: None };
        assert_eq!(range.page("a\nb\r\nc\n"), "2\tb\n[3 lines in all. The next is line 3.]");
        assert_eq!(Range { line: Some(usize::MAX), ..range }.page("a\n"), "[The file has 1 line.]");
    }

    #[test]
    fn end_of_a_line_longer_than_a_page_can_be_read() {
        let text = format!("{}hidden\nnext", "あ".repeat(30_000));
        assert!(Range::default().page(&"\u{1}".repeat(70_000)).len() < MAX_PAGE_BYTES + 100);
        let first = Range::default().page(&text);
        assert!(first.len() < MAX_PAGE_BYTES + 100 && first.ends_with("read line 1 from column 65536.]"));
        assert!(Range { column: Some(65_536), ..Range::default() }.page(&text).ends_with("あhidden\n2\tnext\n"));
    }
}
