//! Finds a quote in a file, as a model would have copied it.

use crate::text;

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

    /// A quote may occur several times, so the occurrence nearest to the cited line gives the first and last line.
    pub fn find(&self, quote: &str, line: u32) -> Option<(u32, u32)> {
        let unsigned = text::join(quote.lines().map(|line| line.strip_prefix(['+', '-']).unwrap_or(line)), "\n");
        [quote, &unsigned].into_iter().find_map(|quote| {
            let quote = Self::new(quote).text;
            let quote = Some(quote.trim_end()).filter(|quote| !quote.is_empty())?;
            let line_of = |offset| self.line_starts.partition_point(|start| *start <= offset) as u32;
            let occurrences =
                self.text.match_indices(quote).map(|(at, _)| (line_of(at), line_of(at + quote.len() - 1)));
            occurrences.min_by_key(|(first, _)| first.abs_diff(line))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(file: &str, quote: &str, line: u32) -> Option<(u32, u32)> {
        Searchable::new(file).find(quote, line)
    }

    #[test]
    fn nearest_occurrence_wins() {
        assert_eq!(find("x();\n\n\ny();\nx();\n", "x();", 4), Some((5, 5)));
    }

    #[test]
    fn indentation_line_endings_and_diff_signs_do_not_matter() {
        assert_eq!(find("\r\nif a {\r\n\r\n\tb();\r\n}\r\n", "+if a {\n+\n+    b();", 9), Some((2, 4)));
    }

    #[test]
    fn an_empty_or_altered_quote_is_nowhere() {
        assert_eq!(find("a <= b\n", " \n", 1), None);
        assert_eq!(find("a <= b\n", "a < b", 1), None);
    }
}
