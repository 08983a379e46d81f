//! Small things done to text on both sides.

use std::borrow::Cow;

/// A file's text: UTF-8, or whatever its byte-order mark says.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// The start of `text`, with an ellipsis where more than `max_bytes` had to go.
pub fn shorten(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        text.to_owned()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(max_bytes)])
    }
}

/// "1 finding", "2 findings".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn join<T: ToString>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// A list for a line of text, however long the list is.
pub fn first_few(names: &[String]) -> String {
    const SHOWN: usize = 5;
    let more = (names.len() > SHOWN).then(|| format!("{} more", names.len() - SHOWN));
    join(names.iter().take(SHOWN).cloned().chain(more), ", ")
}

/// Spells out the characters that would move a cursor, start a line or reorder what is shown.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || (c.is_control() && c != '\t') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// The first whole number in a text, such as the 12 of `L12-L14`.
pub fn first_number(text: &str) -> Option<u32> {
    text.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse().ok()
}

/// The name that a value has in JSON.
pub fn name_of(value: impl serde::Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().to_owned()
}

/// A sentence that starts with a SHA or a name keeps its case.
pub fn capitalised(text: &str) -> String {
    let is_word = text.split([' ', ':']).next().unwrap_or_default().chars().all(char::is_alphabetic);
    let (first, rest) = text.split_at(if is_word { text.ceil_char_boundary(1) } else { 0 });
    first.to_uppercase() + rest
}

/// Visits every string in a JSON value.
pub fn for_each_text(value: &mut serde_json::Value, visit: &mut impl FnMut(&mut String)) {
    match value {
        serde_json::Value::String(text) => visit(text),
        serde_json::Value::Array(items) => items.iter_mut().for_each(|item| for_each_text(item, visit)),
        serde_json::Value::Object(fields) => fields.values_mut().for_each(|field| for_each_text(field, visit)),
        _ => {}
    }
}
