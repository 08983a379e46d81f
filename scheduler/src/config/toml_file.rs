//! Reads the TOML files that people write, with errors that name the file and the line.

use anyhow::{anyhow, ensure};
use brake1_common::text;
use serde::de::DeserializeOwned;

pub const MAX_BYTES: usize = 256 << 10;

pub struct TomlFile<'a> {
    name: &'a str,
    text: String,
}

impl<'a> TomlFile<'a> {
    pub fn new(name: &'a str, bytes: &[u8]) -> anyhow::Result<Self> {
        ensure!(bytes.len() <= MAX_BYTES, "{name} is over the limit of 256 KiB; shorten it");
        Ok(Self { name, text: text::decode(bytes).into_owned() })
    }

    pub fn parse<T: DeserializeOwned>(&self) -> anyhow::Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            let at = error.span().map_or(0, |span| span.start);
            let rest = self.text.get(at..).unwrap_or_default().lines().next().unwrap_or_default();
            let hint = match rest.chars().next() {
                Some('“' | '”' | '‘' | '’') => "; TOML needs straight quotes",
                Some('\u{a0}' | '\u{3000}') => "; there is a no-break or full-width space here, so type a plain one",
                _ => "",
            };
            self.error_at(at, &format!("{}{hint}", with_suggestion(error.message())))
        })
    }

    /// The line itself is not shown, since someone may have typed a secret there.
    pub fn error_at(&self, offset: usize, message: &str) -> anyhow::Error {
        let line = self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
        anyhow!("{}:{line}: {message}", self.name)
    }
}

/// Serde lists every name that it knows. The nearest one is what a person needs.
fn with_suggestion(message: &str) -> String {
    let message = message.trim().replace("unknown field", "unknown key").replace("unknown variant", "unknown value");
    let message =
        message.replace("a nonzero usize", "a number from 1, or no such key").replace("usize", "a whole number");
    let message = message.replace("a nonzero u16", "a whole number from 1").replace("u16", "a whole number");
    let message = message.replace("expected f64", "expected a number, with no quotes or currency sign");
    let Some((unknown, known)) = message.split_once(", expected").filter(|_| message.starts_with("unknown")) else {
        return message;
    };
    let typed = unknown.split('`').nth(1).unwrap_or_default().to_lowercase();
    let distances = known.split('`').skip(1).step_by(2).map(|name| (strsim::damerau_levenshtein(&typed, name), name));
    match distances.min() {
        Some((distance, name)) if distance <= 2 => format!("{unknown}; did you mean `{name}`?"),
        _ => message,
    }
}
