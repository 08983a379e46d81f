//! Reads one field of a skill's front matter. Skills in the wild often have front matter that is not
//! valid YAML, typically for a colon in the description, so this reads lines and never fails.

pub fn field(document: &str, key: &str) -> Option<String> {
    let mut lines = document.trim_start().lines();
    lines.next().filter(|line| line.trim_end() == "---")?;
    let mut lines = lines.take_while(|line| line.trim_end() != "---");
    let first = lines.by_ref().find_map(|line| line.strip_prefix(key)?.trim_start().strip_prefix(':'))?.trim();
    let is_block_marker =
        first.starts_with(['>', '|']) && first[1..].chars().all(|c| "+-".contains(c) || c.is_ascii_digit());
    let rest = lines.take_while(|line| !starts_a_field(line)).map(str::trim);
    let parts: Vec<_> =
        (!is_block_marker).then_some(first).into_iter().chain(rest).filter(|part| !part.is_empty()).collect();
    let value = parts.join(" ");
    let unquoted = ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote));
    Some(unquoted.unwrap_or(&value).to_owned()).filter(|value| !value.is_empty())
}

fn starts_a_field(line: &str) -> bool {
    line.split_once(':').is_some_and(|(key, _)| key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)))
}

#[cfg(test)]
mod tests {
    use super::field;

    #[test]
    fn description_is_read_however_it_is_written() {
        for written in [
            "description: Use when: tests fail",
            "description: \"Use when: tests fail\"",
            "description: >-\n  Use when:\n  tests fail",
            "description:\n  Use when: tests\n\n  fail",
            "description: Use when: tests\nfail",
        ] {
            let document = format!("---\nname: a\n{written}\nlayer: [x\n---\ndescription: body");
            for document in [document.replace('\n', "\r\n"), document] {
                assert_eq!(field(&document, "description").as_deref(), Some("Use when: tests fail"), "{document}");
            }
        }
    }

    #[test]
    fn body_is_not_front_matter() {
        assert_eq!(field("# Title\ndescription: body", "description"), None);
    }
}
