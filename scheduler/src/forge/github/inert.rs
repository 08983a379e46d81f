//! Makes text from a model, a change or a person safe to post. GitHub turns handles, issue numbers and URLs into
//! mentions and links after it has read the Markdown, whatever was escaped. Only code is left alone.

use brake1_common::text::{join, visible};
use pulldown_cmark::{CodeBlockKind, CowStr, Event, LinkType, Options, Parser, Tag, TagEnd};

/// A text whose lists and quotes nest deeper than this is shown as a code block.
const DEEPEST: usize = 12;

fn backticks(text: &str, at_least: usize) -> String {
    "`".repeat(text.split(|c| c != '`').map(str::len).max().map_or(0, |longest| longest + 1).max(at_least))
}

/// Makes one line of inline code.
pub fn span(text: &str) -> String {
    let text = visible(&join(text.trim().lines(), " "));
    let (ticks, pad) = (backticks(&text, 1), if text.contains('`') || text.is_empty() { " " } else { "" });
    format!("{ticks}{pad}{text}{pad}{ticks}")
}

/// Makes a code block of any number of lines.
pub fn block(text: &str) -> String {
    block_in("text", text)
}

fn block_in(language: &str, text: &str) -> String {
    // GitHub draws these, or offers to commit them.
    const ACTED_ON: [&str; 6] = ["mermaid", "math", "geojson", "topojson", "stl", "suggestion"];
    let is_name = (1..=20).contains(&language.len()) && language.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let language = if is_name && !ACTED_ON.contains(&&*language.to_lowercase()) { language } else { "text" };
    let fence = backticks(text, 3);
    format!("{fence}{language}\n{}\n{fence}", join(text.lines().map(visible), "\n"))
}

/// Makes one line, with the code and the emphasis that the text has.
pub fn prose(text: &str) -> String {
    // After a first word, nothing in the line can start a list or a heading.
    let line = markdown(&format!("x {}", join(text.split_whitespace(), " ")));
    without_block_marks(line[1..].trim_start())
}

/// Keeps the text's paragraphs, lists, quotes, code and emphasis. Links, images and HTML are spelt out.
pub fn markdown(text: &str) -> String {
    let (mut open, mut line, parser) =
        (vec![Container::default()], Line::default(), Parser::new_ext(text, Options::ENABLE_TABLES));
    // A definition such as `[1]: first` would not be shown at all.
    if parser.reference_definitions().iter().next().is_some() {
        return block(text);
    }
    let (mut copied, mut events) = (0..0, parser.into_offset_iter());
    while let Some((event, range)) = events.find(|(_, range)| range.end > copied.end || range.start < copied.start) {
        let (before, source) = (&text[..range.start], &text[range.clone()]);
        let is_in_a_word = before.ends_with(|c: char| c.is_ascii_alphanumeric() || "/.".contains(c));
        // People mean `__init__`, `a*b*c` and `**/*.md` as they are written.
        let is_meant =
            !is_in_a_word && !source.starts_with("__") && !source.trim_start_matches('*').starts_with(['/', '.']);
        let was_escaped = before.ends_with('\\') && !line.text.ends_with('\\');
        let mut emphasis = |marks: &str| if is_meant { line.mark(marks) } else { line.text(&source[..marks.len()]) };
        match event {
            // A backslash is part of a pattern or a path, unless it guards what would be read as Markdown.
            Event::Text(text) if was_escaped && !text.starts_with(['_', '*', '`']) => line.text(&format!("\\{text}")),
            Event::Text(text) | Event::Html(text) => line.text(&text),
            Event::Code(code) | Event::InlineHtml(code) => line.code(&code),
            Event::SoftBreak | Event::HardBreak => line.mark("\n"),
            // `handlers[name](request)` is no link.
            Event::Start(Tag::Link { link_type: LinkType::Inline, .. })
                if is_in_a_word || before.ends_with([']', ')', '_']) =>
            {
                line.text(source);
                copied = range;
            }
            Event::Start(Tag::Table(_)) => {
                open.last_mut()
                    .into_iter()
                    .for_each(|outer| outer.blocks.extend(line.take().into_iter().chain([block(source)])));
                copied = range;
            }
            Event::Start(Tag::Emphasis) | Event::End(TagEnd::Emphasis) => emphasis("*"),
            Event::Start(Tag::Strong) | Event::End(TagEnd::Strong) => emphasis("**"),
            Event::Start(Tag::Link { link_type: LinkType::Autolink | LinkType::Email, .. }) => line.urls.push(None),
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => line.urls.push(Some(dest_url)),
            Event::End(TagEnd::Link | TagEnd::Image) => line.end_link(),
            Event::Start(_) if open.len() > DEEPEST => return block(text),
            Event::Start(tag) => {
                open.last_mut().into_iter().for_each(|outer| outer.blocks.extend(line.take()));
                open.push(Container { tag: Some(tag), blocks: Vec::new() });
            }
            Event::End(_) => {
                let ended = open.pop().and_then(|ended| ended.written(&mut line));
                open.last_mut().into_iter().for_each(|outer| outer.blocks.extend(ended.clone()));
            }
            _ => {}
        }
    }
    open.pop().and_then(|all| all.written(&mut line)).unwrap_or_default()
}

/// A block of Markdown that has begun, with the blocks that it holds so far.
#[derive(Default)]
struct Container<'a> {
    tag: Option<Tag<'a>>,
    blocks: Vec<String>,
}

impl Container<'_> {
    fn written(mut self, line: &mut Line) -> Option<String> {
        let indented = |text: &str, first: &str, rest: &str| {
            let leads = std::iter::once(first).chain(std::iter::repeat(rest));
            join(leads.zip(text.lines()).map(|(lead, line)| format!("{lead}{line}").trim_end().to_owned()), "\n")
        };
        let language = match &self.tag {
            Some(Tag::CodeBlock(CodeBlockKind::Fenced(info))) => info.split_whitespace().next().or(Some("")),
            Some(Tag::CodeBlock(_) | Tag::HtmlBlock) => Some(""),
            _ => None,
        };
        if let Some(language) = language {
            return Some(block_in(language, &std::mem::take(&mut line.text)));
        }
        self.blocks.extend(line.take());
        let text = match self.tag {
            Some(Tag::List(first)) => {
                let item = |(index, item): (u64, &String)| {
                    let mark = first.map_or_else(|| "- ".to_owned(), |first| format!("{}. ", first.min(9_999) + index));
                    indented(item, &mark, &" ".repeat(mark.len()))
                };
                join((0..).zip(&self.blocks).map(item), "\n")
            }
            Some(Tag::BlockQuote(_)) => indented(&self.blocks.join("\n\n"), "> ", "> "),
            _ => self.blocks.join("\n\n"),
        };
        Some(text).filter(|text| !text.is_empty())
    }
}

/// A paragraph that is being written. Only the words that could mean something to GitHub become code.
#[derive(Default)]
struct Line<'a> {
    written: String,
    /// Code that follows code joins it, since two spans that touch would be read as one.
    code: String,
    /// Text waits for what follows it, since a word may come in pieces.
    text: String,
    urls: Vec<Option<CowStr<'a>>>,
}

impl Line<'_> {
    fn text(&mut self, text: &str) {
        self.text += text;
    }

    fn code(&mut self, code: &str) {
        self.write_words();
        self.code += code;
    }

    fn mark(&mut self, marks: &str) {
        self.write_words();
        self.write_plain(marks);
    }

    fn end_link(&mut self) {
        if let Some(Some(url)) = self.urls.pop() {
            self.text(" (");
            self.code(&url);
            self.text(")");
        }
    }

    fn write_plain(&mut self, text: &str) {
        if !text.is_empty() && !self.code.is_empty() {
            self.written += &span(&std::mem::take(&mut self.code));
        }
        self.written += text;
    }

    fn write_words(&mut self) {
        let text = visible(&std::mem::take(&mut self.text).replace(['\n', '\r', '\t'], " "));
        for piece in text.split_inclusive(|c: char| !c.is_ascii_graphic()) {
            let word = piece.trim_end_matches(|c: char| !c.is_ascii_graphic());
            let inner = word.trim_end_matches(|c| ",.;:!?".contains(c) || (c == ')' && !word.contains('(')));
            let opening = usize::from(inner.starts_with('(') && !inner.contains(')'));
            if is_plain(inner) && !word.to_lowercase().contains("www.") {
                self.write_plain(piece);
            } else {
                self.write_plain(&inner[..opening]);
                self.code += &inner[opening..];
                self.write_plain(&piece[inner.len()..]);
            }
        }
    }

    fn take(&mut self) -> Option<String> {
        self.mark(" ");
        let written = std::mem::take(&mut self.written);
        let lines = written.lines().map(str::trim).filter(|line| !line.is_empty());
        Some(join(lines.map(without_block_marks), "\n")).filter(|text| !text.is_empty())
    }
}

fn is_plain(word: &str) -> bool {
    // A dollar sign before a digit cannot end a formula.
    let word = word.strip_prefix('$').filter(|amount| amount.starts_with(|c: char| c.is_ascii_digit())).unwrap_or(word);
    // A run of hex digits would be linked as a commit.
    let is_commit = word.split(|c: char| !c.is_ascii_hexdigit()).any(|run| run.len() >= 7);
    let is_command = word.starts_with('/') && word.len() > 1;
    let is_harmless = |c: char| c.is_ascii_alphanumeric() || ",.;'\"()?!%-+=/".contains(c);
    word.chars().all(is_harmless) && !is_commit && !is_command && !word.to_lowercase().contains("gh-")
}

/// At the start of a line, these would begin a list, a rule or a heading.
fn without_block_marks(line: &str) -> String {
    let (digits, rest) = line.split_at(line.find(|c: char| !c.is_ascii_digit()).unwrap_or(line.len()));
    let is_mark = if digits.is_empty() {
        rest.starts_with(['-', '+', '='])
    } else {
        rest.starts_with(". ") || rest.starts_with(") ")
    };
    if is_mark { format!("{digits}\\{rest}") } else { line.to_owned() }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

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
            "**",
            "a|b\n-|-\n",
            "==",
            "ww",
            "w.a",
            "[",
            "]()",
            "語",
            "https:",
            "//a.example",
            "\u{202e}",
        ];
        prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..20).prop_map(|pieces| pieces.concat())
    }

    #[test]
    fn markdown_as_models_write_it_is_kept() {
        for kept in [
            "uses `len(items) // size`, so **the last page is dropped**",
            "Two cases:\n\n1. `a`/`b` is *not* checked\n2. and/or this:\n\n   ```rust\n   let a = @b;\n   ```\n\n> As it says.",
            "- one\n\n  - inner\n- two",
            "値は **負** になり得ます。",
            "Expected: $3\nActual: $4, from `split(\"  \")`",
        ] {
            assert_eq!(markdown(kept), kept);
        }
        for (written, posted) in [
            (
                "## Why\nSee [the docs](https://a.example), @lead.",
                "Why\n\nSee the docs (`https://a.example`), `@lead`.",
            ),
            ("__init__ takes a*b*c (or Vec<u8>)", "`__init__` takes `a*b*c` (or Vec`<u8>`)"),
            ("handlers[name](req) matches \\d+\\.\\d+", "`handlers[name](req)` matches `\\d+\\.\\d+`"),
            ("src/**/*.rs and **/*.md, but foo\\_bar", "`src/**/*.rs` and `**/*.md`, but `foo_bar`"),
            (
                "So:\n\n| a | b |\n| - | - |\n| 1 | 2 |\n\nEnd",
                "So:\n\n```text\n| a | b |\n| - | - |\n| 1 | 2 |\n```\n\nEnd",
            ),
            ("[1]: first", "```text\n[1]: first\n```"),
            ("```mermaid\ngraph\n```", "```text\ngraph\n```"),
        ] {
            assert_eq!(markdown(written), posted);
        }
        assert_eq!(prose("1. `a`\n- **b**"), "1\\. `a` - **b**");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 20_000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn nothing_but_plain_words_is_left_outside_code(text in hostile()) {
            let posted = format!("{}\n\n{}\n\nat {}\n\n{}\n\nend", prose(&text), block(&text), span(&text), markdown(&text));
            let (mut in_code, mut outside) = (false, String::new());
            for event in Parser::new_ext(&posted, Options::all() - Options::ENABLE_SMART_PUNCTUATION) {
                match event {
                    Event::Start(Tag::CodeBlock(_)) | Event::End(TagEnd::CodeBlock) => in_code = !in_code,
                    Event::Text(text) if !in_code => outside += &text,
                    Event::Code(_) | Event::End(_) | Event::Rule | Event::SoftBreak => outside += " ",
                    Event::Start(Tag::Paragraph | Tag::List(_) | Tag::Item | Tag::BlockQuote(None)) => {}
                    Event::Start(Tag::Emphasis | Tag::Strong) | Event::Text(_) => {}
                    other => prop_assert!(false, "{other:?} in {posted:?}"),
                }
            }
            prop_assert!(outside.ends_with("end "), "{outside:?}");
            let live = ["@", "#", "<", "\u{202e}", "www.", "://", " /brake1", ":x:", "$", "GH-3"];
            prop_assert!(!live.iter().any(|text| outside.contains(text)), "{outside:?} in {posted:?}");
            prop_assert!(super::super::commands::parse(&posted).is_empty());
        }
    }
}
