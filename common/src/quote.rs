//! Finds a quote in a file, as a model would have copied it.

use std::ops::RangeInclusive;

use crate::text::join;

/// Each run of white space becomes one space, since models do not keep indentation or line endings.
pub struct Searchable {
    text: String,
    /// These offsets into `text` lead from a match back to its line.
    line_starts: Vec<usize>,
}

impl Searchable {
    pub fn new(original: &str) -> Self {
        let (mut text, mut line_starts) = (String::with_capacity(original.len()), Vec::new());
        for line in original.lines() {
            line_starts.push(text.len());
            line.split_whitespace().for_each(|word| text.extend([word, " "]));
        }
        Self { text, line_starts }
    }

    /// The lines of each occurrence, by the first way of reading the quote that has any.
    pub fn find(&self, quote: &str) -> Vec<RangeInclusive<u32>> {
        let each_line = |strip: fn(&str) -> Option<&str>| {
            join(unfenced(quote).lines().map(|line| strip(line).unwrap_or(line)), "\n")
        };
        let readings = [quote.to_owned(), each_line(|line| line.strip_prefix(['+', '-'])), each_line(without_number)];
        let occurrences = |quote: &String| {
            let quote = Self::new(quote).text;
            let quote = Some(quote.trim_end()).filter(|quote| !quote.is_empty())?;
            let line_of = |offset| self.line_starts.partition_point(|start| *start <= offset) as u32;
            let lines = self.text.match_indices(quote).map(|(at, _)| line_of(at)..=line_of(at + quote.len() - 1));
            Some(Vec::from_iter(lines)).filter(|lines| !lines.is_empty())
        };
        readings.iter().find_map(occurrences).unwrap_or_default()
    }
}

/// Models set a quote as code, in a block or between backticks.
fn unfenced(quote: &str) -> &str {
    let block = || quote.trim().strip_prefix("```")?.split_once('\n')?.1.strip_suffix("```");
    block().or_else(|| quote.trim().strip_prefix('`')?.strip_suffix('`')).unwrap_or(quote)
}

/// Tools show a line after its number and one of these marks.
fn without_number(line: &str) -> Option<&str> {
    let rest = line.trim_start().strip_prefix(|c: char| c.is_ascii_digit())?;
    rest.trim_start_matches(|c: char| c.is_ascii_digit()).trim_start_matches(' ').strip_prefix(['\t', ':', '|', '→'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_occurrence_is_found() {
        assert_eq!(Searchable::new("x();\n\n\ny();\nx();\n").find("x();"), [1..=1, 5..=5]);
    }

    #[test]
    fn white_space_diff_signs_line_numbers_and_code_marks_do_not_matter() {
        let file = Searchable::new("\r\nif a {\r\n\r\n\tb();\r\n}\r\n");
        for quote in [
            "+if a {\n+\n+    b();",
            "2\tif a {\n3\t\n4\t b();",
            " 2→if a {\n 4 | b();",
            "```c\nif a {\nb();\n```",
            "`if a { b();`",
        ] {
            assert_eq!(file.find(quote), Vec::from_iter(Some(2..=4)), "{quote}");
        }
    }

    #[test]
    fn an_empty_or_altered_quote_is_nowhere() {
        assert!([" \n", "a < b", "1:"].iter().all(|quote| Searchable::new("a <= b\n").find(quote).is_empty()));
    }
}
