//! Lists of globs, in which `*` stops at `/` and `**` does not.

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
pub struct Globs {
    patterns: Vec<String>,
    set: GlobSet,
}

impl Globs {
    /// For patterns that are written in the source.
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
        for pattern in &patterns {
            let glob = GlobBuilder::new(pattern).literal_separator(true).build();
            set.add(glob.map_err(|error| error.to_string())?);
        }
        Ok(Self { set: set.build().map_err(|error| error.to_string())?, patterns })
    }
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
