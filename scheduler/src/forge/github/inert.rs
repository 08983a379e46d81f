//! Makes text from a model, a change or a person safe to post. GitHub turns handles, issue numbers and URLs into
//! mentions and links after it has read the Markdown, whatever was escaped. Only code is left alone.

use brake1_common::text::{join, visible};

fn backticks(text: &str, at_least: usize) -> String {
    "`".repeat(text.split(|c| c != '`').map(str::len).max().map_or(0, |longest| longest + 1).max(at_least))
}

/// Makes one line of inline code.
pub fn span(text: &str) -> String {
    let text = visible(&join(text.split_whitespace(), " "));
    let (ticks, pad) = (backticks(&text, 1), if text.contains('`') || text.is_empty() { " " } else { "" });
    format!("{ticks}{pad}{text}{pad}{ticks}")
}

/// Makes a code block of any number of lines.
pub fn block(text: &str) -> String {
    let fence = backticks(text, 3);
    format!("{fence}text\n{}\n{fence}", join(text.lines().map(visible), "\n"))
}

/// Makes one paragraph that still reads and wraps as prose: only the words that could mean something become code.
pub fn prose(text: &str) -> String {
    let is_plain = |word: &str| {
        let lower = word.to_lowercase();
        let inner = word.trim_end_matches([':', '.', '!']);
        // A run of hex digits would be linked as a commit.
        let is_commit = word.split(|c: char| !c.is_ascii_hexdigit()).any(|run| run.len() >= 7);
        let is_harmless =
            |c: char| c.is_alphanumeric() || ",.;'\"()?%-".contains(c) || "、。「」（）・“”‘’—–…".contains(c);
        inner.chars().all(is_harmless) && !is_commit && !lower.contains("www.") && !lower.contains("gh-")
    };
    let mut words = text.split_whitespace().peekable();
    // At the start of a line these would begin a list or a rule.
    let starts_a_block = words.peek().is_some_and(|first| {
        first.starts_with('-') || (first.starts_with(|c: char| c.is_ascii_digit()) && first.ends_with(['.', ')']))
    });
    let shown = |(index, word): (usize, &str)| match is_plain(word) && !(index == 0 && starts_a_block) {
        true => word.to_owned(),
        false => span(word.strip_prefix('`').and_then(|word| word.strip_suffix('`')).unwrap_or(word)),
    };
    join(words.enumerate().map(shown), " ")
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

    use super::*;

    fn hostile() -> impl Strategy<Value = String> {
        let pieces = [
            "@team",
            "#12",
            "GH-3",
            "https://a.example",
            "www.a.example",
            "<img src=x>",
            "<!--",
            "`",
            "```",
            "~~~",
            "\n",
            "\r",
            "\n\n",
            " ",
            "    ",
            "*",
            "_",
            "|",
            "---",
            "- ",
            "1. ",
            "> ",
            "# ",
            "[a](b)",
            "![",
            "\\",
            "&#64;",
            "$x$",
            ":x:",
            "/brake1 retry",
            "word",
            "\u{202e}",
        ];
        prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..12).prop_map(|pieces| pieces.concat())
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2_000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn nothing_but_plain_words_is_left_outside_code(text in hostile()) {
            let posted = format!("{}\n\n{}\n\nat {}\n\nend", prose(&text), block(&text), span(&text));
            let (mut in_code, mut outside) = (false, String::new());
            for event in Parser::new_ext(&posted, Options::all() - Options::ENABLE_SMART_PUNCTUATION) {
                match event {
                    Event::Start(Tag::CodeBlock(_)) | Event::End(TagEnd::CodeBlock) => in_code = !in_code,
                    Event::Text(text) if !in_code => outside += &text,
                    Event::Start(Tag::Paragraph) | Event::End(TagEnd::Paragraph) | Event::Code(_) | Event::Text(_) => {}
                    other => prop_assert!(false, "{other:?} in {posted:?}"),
                }
            }
            prop_assert!(outside.ends_with("end"), "{outside:?}");
            prop_assert!(!outside.contains(['@', '#', '/', '<', '\u{202e}']) && !outside.contains("www."), "{outside:?}");
            prop_assert!(super::super::commands::parse(&posted).is_empty());
        }
    }
}
