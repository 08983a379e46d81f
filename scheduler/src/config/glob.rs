//! Lists of globs, in which `*` stops at `/` and `**` does not.

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::{Deserialize, Serialize};

const MAX_DOUBLE_STARS: usize = 6;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
pub struct Globs {
    patterns: Vec<String>,
    set: GlobSet,
}

impl Globs {
    /// Panics on a bad pattern, so it is only for those that are written in the source.
    pub fn built_in(patterns: &[&str]) -> Self {
        patterns.iter().map(ToString::to_string).collect::<Vec<_>>().try_into().expect("built-in globs are valid")
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    pub fn matches(&self, path: &str) -> bool {
        self.set.is_match(path)
    }
}

impl TryFrom<Vec<String>> for Globs {
    type Error = String;

    fn try_from(patterns: Vec<String>) -> Result<Self, String> {
        let mut set = GlobSetBuilder::new();
        if let Some(pattern) = patterns.iter().find(|pattern| pattern.matches("**").count() > MAX_DOUBLE_STARS) {
            return Err(format!("the glob {pattern:?} has more than {MAX_DOUBLE_STARS} of `**`"));
        }
        for pattern in patterns.iter().flat_map(|pattern| spelled_out(pattern)) {
            let glob = GlobBuilder::new(&pattern).literal_separator(true).build();
            set.add(glob.map_err(|error| error.to_string())?);
        }
        Ok(Self { set: set.build().map_err(|error| error.to_string())?, patterns })
    }
}

/// Globset lets `**` cross a `/` only as a whole component, and would read `db/**.sql` as `db/*.sql`.
fn spelled_out(pattern: &str) -> Vec<String> {
    let is_whole = |at: usize| {
        let (before, after) = (&pattern[..at], &pattern[at + 2..]);
        (before.is_empty() || before.ends_with('/')) && (after.is_empty() || after.starts_with('/'))
    };
    let Some(at) = pattern.match_indices("**").map(|(at, _)| at).find(|at| !is_whole(*at)) else {
        return vec![pattern.to_owned()];
    };
    let (before, after) = (&pattern[..at], pattern[at..].trim_start_matches('*'));
    ["*", "*/**/*"].iter().flat_map(|stars| spelled_out(&format!("{before}{stars}{after}"))).collect()
}

impl From<Globs> for Vec<String> {
    fn from(globs: Globs) -> Self {
        globs.patterns
    }
}

/// Globs over the paths of a repository, taken as people write them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct PathGlobs(pub Globs);

impl TryFrom<Vec<String>> for PathGlobs {
    type Error = String;

    fn try_from(written: Vec<String>) -> Result<Self, String> {
        let patterns = written.iter().map(|pattern| {
            if pattern.contains('\\') {
                return Err(format!("{pattern:?} holds a backslash; paths in git are separated by `/`"));
            }
            let pattern = pattern.trim().trim_start_matches("./").trim_start_matches('/');
            Ok(if pattern.ends_with('/') { format!("{pattern}**") } else { pattern.to_owned() })
        });
        patterns.collect::<Result<Vec<_>, _>>()?.try_into().map(Self)
    }
}

impl std::ops::Deref for PathGlobs {
    type Target = Globs;

    fn deref(&self) -> &Globs {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::Globs;

    #[test]
    fn one_star_stops_at_a_slash_and_two_do_not() {
        let paths = ["db/a.sql", "db/2027/01/a.sql", "dbx/a.sql"];
        let matched = |pattern| paths.map(|path| Globs::built_in(&[pattern]).matches(path));
        assert_eq!(matched("db/*.sql"), [true, false, false]);
        assert_eq!([matched("db/**.sql"), matched("db/**/*.sql"), matched("db/***")], [[true, true, false]; 3]);
        assert_eq!([matched("**.sql"), matched("db**")], [[true; 3]; 2]);
    }
}
