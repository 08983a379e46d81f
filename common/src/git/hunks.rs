//! Reads the hunks that brake1 has drawn up.

/// One line of a hunk, with the numbers that it has or would have in the old and the new version.
pub struct HunkLine<'a> {
    /// The text has its sign and its line end.
    pub text: &'a str,
    pub numbers: [u32; 2],
}

impl HunkLine<'_> {
    /// Whether the line is in the old version, and whether it is in the new one.
    pub fn sides(&self) -> [bool; 2] {
        ['-', '+'].map(|sign| self.text.starts_with([' ', sign]))
    }

    pub fn is_changed(&self) -> bool {
        self.text.starts_with(['-', '+'])
    }
}

pub fn split(hunks: &str) -> impl Iterator<Item = &str> {
    let ends = hunks.match_indices("\n@@ ").map(|(at, _)| at + 1).chain((!hunks.is_empty()).then_some(hunks.len()));
    ends.scan(0, |start, end| Some(&hunks[std::mem::replace(start, end)..end]))
}

/// The lines of these hunks, without their headers.
pub fn lines(hunks: &str) -> impl Iterator<Item = HunkLine<'_>> {
    let mut numbers = [0, 0];
    hunks.split_inclusive('\n').filter_map(move |text| {
        if text.starts_with("@@ ") {
            let mut spans = text.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse::<u32>().ok());
            // An empty span is numbered by the line before it.
            numbers = [(); 2].map(|()| spans.next().unwrap_or(0) + u32::from(spans.next() == Some(0)));
            return None;
        }
        let line = HunkLine { text, numbers };
        numbers = [0, 1].map(|side| numbers[side] + u32::from(line.sides()[side]));
        Some(line)
    })
}
