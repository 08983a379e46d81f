//! The Markdown files that a rule brings in with `@path`.

use std::sync::LazyLock;

use pulldown_cmark::{Event, Parser, Tag};
use regex::Regex;

/// An import starts a word, and has a backslash before any space in its path.
static IMPORT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r#"(?:^|[\s(\[*_"'])@((?:\\ |[^\s@])+?\.(?i:mdc|mdx|md|markdown))(?:$|[\s#,;:!?)\]*_"'、。]|\.(?:$|\s))"#,
    )
    .expect("the pattern is valid")
});

/// The paths as they are written. One in code is an example, and no import.
pub fn imports(rule: &str) -> Vec<String> {
    let (mut prose, mut from) = (Vec::new(), 0);
    for (event, range) in Parser::new(rule).into_offset_iter() {
        if matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_))) {
            prose.push(&rule[from..range.start]);
            from = range.end;
        }
    }
    prose.push(&rule[from..]);
    let in_prose = |text| {
        let next = move |last: &regex::Match| IMPORT.captures_at(text, last.end())?.get(1);
        std::iter::successors(IMPORT.captures(text).and_then(|found| found.get(1)), next)
    };
    prose.into_iter().flat_map(in_prose).map(|path| path.as_str().replace("\\ ", " ")).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn imports_are_found_in_prose_and_not_in_code() {
        let rule = "@a.md @b.md\nSee @docs/my_own_way.md, (@../c.MD#part) and **@d\\ e.mdc**. Read @f.md.\n\
                    Not `@g.md`, team@h.md, @package.json or @i.md.bak\n```\n@j.md\n```\n- @k.md";
        assert_eq!(super::imports(rule), ["a.md", "b.md", "docs/my_own_way.md", "../c.MD", "d e.mdc", "f.md", "k.md"]);
    }
}
