//! Finds `/brake1` commands in a comment: whole lines, outside quotes, code and HTML. Prose is never a ruling.

use brake1_common::{
    ids::{FindingId, InvalidId},
    text,
};
use pulldown_cmark::{Event, Parser, Tag};

use crate::rules::review::{CommentCommand, Move, MoveKind, Refusal};

pub const PREFIX: &str = "/brake1";
const MAX_COMMANDS: usize = 200;

#[cfg(test)]
pub fn parse(comment: &str) -> Vec<Result<CommentCommand, Refusal>> {
    read_all(&written_in(comment))
}

/// The text of each command, after its prefix.
pub fn written_in(comment: &str) -> Vec<String> {
    let mut commands: Vec<String> = Vec::new();
    let mut is_open = false;
    for line in own_lines(comment) {
        let after_prefix = line.and_then(|line| {
            let (prefix, rest) = line.split_at_checked(PREFIX.len())?;
            (prefix.eq_ignore_ascii_case(PREFIX) && !rest.starts_with(|c: char| !c.is_whitespace())).then_some(rest)
        });
        match (after_prefix, line, commands.last_mut()) {
            (Some(command), ..) => {
                commands.push(command.to_owned());
                is_open = true;
            }
            // A reason runs on to the end of its paragraph.
            (None, Some(line), Some(command)) if is_open && !line.is_empty() => command.extend(["\n", line]),
            _ => is_open = false,
        }
    }
    commands
}

pub fn read_all(commands: &[String]) -> Vec<Result<CommentCommand, Refusal>> {
    if commands.len() > MAX_COMMANDS {
        return vec![Err(Refusal::Malformed(format!("a comment may hold {MAX_COMMANDS} commands; split this one")))];
    }
    commands.iter().map(|command| read_command(command)).collect()
}

/// Each line, trimmed, or None where it starts in text that is only being shown.
fn own_lines(comment: &str) -> impl Iterator<Item = Option<&str>> {
    let mut is_shown = vec![false; comment.len()];
    let mut marked_to = 0;
    for (event, range) in Parser::new(comment).into_offset_iter() {
        let shows = matches!(
            event,
            Event::Start(Tag::BlockQuote(_) | Tag::CodeBlock(_) | Tag::HtmlBlock)
                | Event::Code(_)
                | Event::InlineHtml(_)
        );
        if shows && range.end > marked_to {
            is_shown[range.start.max(marked_to)..range.end].fill(true);
            marked_to = range.end;
        }
    }
    let mut offset = 0;
    comment.split_inclusive('\n').map(move |line| {
        let start = offset + line.len() - line.trim_start().len();
        offset += line.len();
        // A reason may well start a line with inline code.
        let is_inline_code = line.trim_start().starts_with('`') && !line.trim_start().starts_with("```");
        (is_inline_code || !is_shown.get(start).is_some_and(|shown| *shown)).then(|| line.trim())
    })
}

fn is_separator(c: char) -> bool {
    c.is_whitespace() || ",;、，".contains(c)
}

/// The first word, and what follows it.
fn word(text: &str) -> (&str, &str) {
    let text = text.trim_start_matches(|c| is_separator(c) && c != '\n');
    text.split_at(text.find(|c| is_separator(c) || ":.：。".contains(c)).unwrap_or(text.len()))
}

fn read_command(command: &str) -> Result<CommentCommand, Refusal> {
    use MoveKind::*;
    let (verb, rest) = word(command);
    if verb.is_empty() || verb.eq_ignore_ascii_case("help") {
        return Ok(CommentCommand::Help);
    }
    let known = [Accept, Reject, Defer, Review, Stop, Approve, Distinct, Retry, Override];
    let Some(kind) = known.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(verb)) else {
        let known = "accept, reject, defer, review, stop, approve, distinct, retry, override and help";
        return Err(Refusal::Malformed(format!("{:?} is no command; there are {known}", text::shorten(verb, 40))));
    };
    let made = match word(rest) {
        (all, more) if kind == Accept && all.eq_ignore_ascii_case("all") => {
            // "all but F2" must not accept F2.
            if more.split(|c: char| !c.is_ascii_alphanumeric()).any(is_id) {
                return Err(Refusal::Malformed("`accept all` takes no exceptions; name each finding instead".into()));
            }
            Some(Move::AcceptAll { reason: reason(more) })
        }
        _ if kind.is_on_findings() => findings(rest).map(|(findings, reason)| kind.with(findings, reason, None))?,
        _ if kind.is_on_head() => commit(rest).map(|(at, reason)| kind.with(Vec::new(), reason, at))?,
        _ => kind.with(Vec::new(), reason(rest), None),
    };
    Ok(made.map_or(CommentCommand::Review, CommentCommand::Move))
}

fn id(word: &str) -> Result<FindingId, InvalidId> {
    word.trim_matches(['`', '*']).parse()
}

fn is_id(word: &str) -> bool {
    id(word).is_ok()
}

fn findings(mut text: &str) -> Result<(Vec<FindingId>, Option<String>), Refusal> {
    let mut ids = Vec::new();
    loop {
        let (next, rest) = word(text);
        match id(next) {
            Ok(id) => ids.push(id),
            Err(_) if ["and", "&"].contains(&next) && is_id(word(rest).0) => {}
            // A range or a slip among the ids must not be taken for the start of the reason.
            Err(error) if next.starts_with(['F', 'f']) && next[1..].starts_with(|c: char| c.is_ascii_digit()) => {
                return Err(Refusal::Malformed(format!("{error}; name each finding by itself")));
            }
            Err(_) if ["accept", "reject", "defer"].contains(&&*next.to_lowercase()) && is_id(word(rest).0) => {
                return Err(Refusal::Malformed("give each command a line of its own".into()));
            }
            Err(_) => return Ok((ids, reason(text))),
        }
        text = rest;
    }
}

/// The commit that is named, as the CLI takes it or bare, and the reason after it.
fn commit(text: &str) -> Result<(Option<String>, Option<String>), Refusal> {
    let flagged = text.trim_start().strip_prefix("--at").map(|rest| rest.trim_start_matches('='));
    let (first, rest) = word(flagged.unwrap_or(text));
    let digits = first.trim_matches('`');
    // A word such as "added" is all hex digits too.
    let is_long_enough = digits.len() >= 7 || (digits.len() >= 4 && digits.contains(|c: char| c.is_ascii_digit()));
    if is_long_enough && digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        Ok((Some(digits.to_owned()), reason(rest)))
    } else if flagged.is_some() || text.contains("--at") {
        Err(Refusal::Malformed("name the commit right after the command".into()))
    } else {
        Ok((None, reason(text)))
    }
}

fn reason(text: &str) -> Option<String> {
    let text = text.trim_start_matches(|c: char| is_separator(c) || ":.：。–—".contains(c));
    let text = text.strip_prefix("--reason").or_else(|| text.strip_prefix("- ")).unwrap_or(text).trim();
    // The placeholder from brake1's own comment may have been pasted and not filled in.
    Some(text.to_owned()).filter(|reason| !reason.is_empty() && reason != "<reason>")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(comment: &str) -> Vec<String> {
        let describe = |command| match command {
            Ok(CommentCommand::Review) => "review".to_owned(),
            Ok(CommentCommand::Help) => "help".to_owned(),
            Ok(CommentCommand::Move(made)) => {
                format!("{} {} {}", made.kind().name(), text::join(made.findings(), "+"), made.reason().unwrap_or("-"))
            }
            Err(_) => "refused".to_owned(),
        };
        parse(comment).into_iter().map(describe).collect()
    }

    #[test]
    fn commands_are_read_as_people_type_them() {
        let comment = "Thanks!\r\n\r\n/Brake1 ACCEPT f1, F2 and `F4`.\r\n  \
                       /brake1 reject F3: it is checked\r\n`a.rs` does it\r\n\r\nBye\r\n/brake1 review";
        assert_eq!(read(comment), ["accept F1+F2+F4 -", "reject F3 it is checked\n`a.rs` does it", "review"]);
        assert_eq!(read("/brake1\n\n/brake1 Help"), ["help"; 2]);
        assert_eq!(read("/brake1 reject F1\nF2 covers it"), ["reject F1 F2 covers it"]);
        assert_eq!(read("/brake1\u{3000}reject F1、F2：仕様です"), ["reject F1+F2 仕様です"]);
        assert_eq!(read("/brake1 override 1a2b3c4d urgent"), ["override  urgent"]);
        for pinned in ["/brake1 override --at 1a2b3c4d --reason urgent", "/brake1 override `1a2b3c4d`: urgent"] {
            let made = Move::Override { reason: "urgent".into(), at: Some("1a2b3c4d".into()) };
            assert_eq!(parse(pinned), [Ok(CommentCommand::Move(made))]);
        }
    }

    #[test]
    fn quoted_and_shown_commands_are_not_commands() {
        for comment in [
            "> /brake1 retry",
            "> You wrote:\n/brake1 retry",
            "```\n/brake1 retry\n```",
            "~~~~\n```\n/brake1 retry",
            "    /brake1 retry",
            "`/brake1 retry`",
            "Type `\n/brake1 retry` then",
            "<!--\n\n/brake1 retry\n-->",
            "Please run /brake1 retry",
            "/brake1retry",
        ] {
            assert_eq!(read(comment), [""; 0], "{comment}");
        }
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        for comment in [
            "/brake1 acept F1",
            "/brake1 accept F1-F3",
            "/brake1 accept F1 F2x",
            "/brake1 accept all but F2",
            "/brake1 accept all\nexcept F1",
            "/brake1 accept F1, reject F2 wrong",
            "/brake1 override fine --at 1a2b3c4d",
        ] {
            assert_eq!(read(comment), ["refused"], "{comment}");
        }
    }

    const PIECES: [&str; 24] = [
        "/brake1",
        "/BRAKE1 ",
        " accept",
        " reject",
        " override",
        " approve",
        " all",
        " F1",
        "f2,",
        " F99999999999",
        " ",
        "\n",
        "\n\n",
        "\r\n",
        "\t",
        "`",
        "```",
        "~~~",
        "> ",
        "<!--",
        "-->",
        "- ",
        "理由、",
        "\u{202e}\0",
    ];

    proptest::proptest! {
        #![proptest_config(brake1_common::fuzz::config())]

        #[test]
        fn fuzzed_comment_gives_no_command_that_it_does_not_spell_out_or_only_shows(text in brake1_common::fuzz::text_of(&PIECES)) {
            assert!(parse(&text).len() <= text.to_lowercase().matches(PREFIX).count());
            let quoted: String = text.split_inclusive('\n').map(|line| format!("> {line}")).collect();
            assert!(parse(&quoted).is_empty() && parse(&format!("{0}\n{text}\n{0}", "`".repeat(200))).is_empty());
        }
    }
}
