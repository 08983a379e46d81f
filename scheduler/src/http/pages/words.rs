//! How values read in a page. They are traits, since a template calls a method more easily than a function.

use std::fmt;

use askama::filters::{Escaper, Html};
use brake1_common::{
    text::{capitalised, count, join, name_of, visible},
    usage::Money,
};
use jiff::{SignedDuration, Timestamp};
use pulldown_cmark::{Event, Parser, Tag, html::push_html};
use serde::Serialize;

use crate::forge::github::inert_markdown;

/// Every value in every template goes through this: it can neither be markup nor reorder the text around it.
#[derive(Clone, Copy)]
pub(crate) struct AsText;

impl Escaper for AsText {
    fn write_escaped_str<W: fmt::Write>(&self, mut page: W, text: &str) -> fmt::Result {
        for (index, line) in text.replace("\r\n", "\n").split('\n').enumerate() {
            page.write_str(if index == 0 { "" } else { "\n" })?;
            Html.write_escaped_str(&mut page, &visible(line))?;
        }
        Ok(())
    }
}

pub(super) trait Name: Serialize {
    /// The value's name in JSON.
    fn code(&self) -> String {
        name_of(self)
    }

    fn in_words(&self) -> String {
        let code = self.code().replace("waiting_", "waiting_for_");
        join(code.split('_').map(|word| if word == "ci" { "CI" } else { word }), " ")
    }
}

impl<T: Serialize> Name for T {}

pub(super) trait Prose {
    fn capitalised(&self) -> String;
    /// Split at the backticks with which brake1's own sentences mark code, each part with whether it is that.
    fn parts(&self) -> Vec<(String, bool)>;
    /// Markdown as HTML that holds only paragraphs, lists, quotes, code and emphasis.
    fn as_html(&self) -> String;
    /// A repository's URL as `owner/name`.
    fn short_repo(&self) -> &str;
}

impl Prose for str {
    fn capitalised(&self) -> String {
        capitalised(self)
    }

    fn parts(&self) -> Vec<(String, bool)> {
        if self.matches('`').count() % 2 == 1 {
            return vec![(self.to_owned(), false)];
        }
        self.split('`').map(str::to_owned).zip([false, true].into_iter().cycle()).collect()
    }

    fn as_html(&self) -> String {
        let (inert, mut html) = (inert_markdown(self), String::new());
        let is_markup = |event: &Event| {
            matches!(event, Event::Html(_) | Event::InlineHtml(_) | Event::Start(Tag::Link { .. } | Tag::Image { .. }))
        };
        // None of these should be left, and a page does not rest on that.
        push_html(&mut html, Parser::new(&inert).filter(|event| !is_markup(event)));
        html
    }

    fn short_repo(&self) -> &str {
        let url = self.trim_end_matches('/').trim_end_matches(".git");
        url.rmatch_indices(['/', ':']).nth(1).map_or(url, |(at, _)| url[at + 1..].trim_start_matches('/'))
    }
}

fn grouped(mut digits: String) -> String {
    (1..digits.len()).rev().skip(2).step_by(3).for_each(|at| digits.insert(at, ','));
    digits
}

pub(super) trait Count {
    fn grouped(&self) -> String;
    fn of(&self, noun: &str) -> String;
}

impl<T: Copy + fmt::Display + TryInto<usize>> Count for T {
    fn grouped(&self) -> String {
        grouped(self.to_string())
    }

    fn of(&self, noun: &str) -> String {
        count((*self).try_into().unwrap_or(usize::MAX), noun).replacen(&self.to_string(), &self.grouped(), 1)
    }
}

pub(super) trait Amount {
    fn dollars(&self) -> String;
    fn percent(&self) -> String;
    fn as_span(&self) -> String;
}

impl Amount for f64 {
    fn dollars(&self) -> String {
        let plain = Money::from_usd(self.abs()).to_string();
        let (whole, fraction) = plain.trim_start_matches('$').split_once('.').unwrap_or_default();
        format!("{}${}.{fraction}", if *self < 0.0 { "−" } else { "" }, grouped(whole.to_owned()))
    }

    fn percent(&self) -> String {
        format!("{:.0}%", self * 100.0)
    }

    /// Takes the amount as seconds.
    fn as_span(&self) -> String {
        match *self as u64 {
            0..10 => format!("{self:.1} s"),
            seconds @ ..60 => format!("{seconds} s"),
            seconds @ ..3_600 => format!("{} min", seconds / 60),
            seconds @ ..172_800 if seconds % 3_600 < 60 => format!("{} h", seconds / 3_600),
            seconds @ ..172_800 => format!("{} h {} min", seconds / 3_600, seconds % 3_600 / 60),
            seconds => format!("{} days", (seconds + 43_200) / 86_400),
        }
    }
}

pub(super) trait Moment {
    fn clock(&self) -> String;
    fn relative(&self) -> String;
}

impl Moment for Timestamp {
    fn clock(&self) -> String {
        self.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
    }

    fn relative(&self) -> String {
        let ahead = Self::now().duration_until(*self);
        let span = ahead.abs().as_secs_f64().as_span();
        match (ahead.is_positive(), ahead.abs() < SignedDuration::from_secs(10)) {
            (true, true) => "in a moment".into(),
            (false, true) => "just now".into(),
            (true, false) => format!("in {span}"),
            (false, false) => format!("{span} ago"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_keeps_its_lines_and_can_neither_be_markup_nor_reorder() {
        let mut page = String::new();
        AsText.write_escaped_str(&mut page, "<b a='\">&\r\n\u{202e}x\0\n").unwrap();
        assert_eq!(page, "&#60;b a=&#39;&#34;&#62;&#38;\n\\u{202e}x\\u{0}\n");
    }

    #[test]
    fn numbers_and_repositories_read_as_people_write_them() {
        assert_eq!(
            [1, 999, 1_000, 1_234_567].map(|n| n.of("job")),
            ["1 job", "999 jobs", "1,000 jobs", "1,234,567 jobs"]
        );
        assert_eq!([0.0017, 999.999, -1234.5].map(|usd| usd.dollars()), ["$0.0017", "$1,000.00", "−$1,234.50"]);
        assert_eq!([7_080.0, 7_200.0, 250_000.0].map(|seconds| seconds.as_span()), ["1 h 58 min", "2 h", "3 days"]);
        for url in ["https://github.com/acme/app", "git@github.com:acme/app.git", "file:///srv/acme/app.git/"] {
            assert_eq!(url.short_repo(), "acme/app");
        }
    }
}
