//! Identifiers, each a type of its own so that one cannot stand in for another.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use uuid::Uuid;

#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct InvalidId {
    text: String,
    expected: &'static str,
}

/// These strings are validated wherever they enter, since they end up in paths, keys and git arguments.
macro_rules! validated_string {
    ($(#[$doc:meta])* $name:ident, $expected:literal, $valid:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema)]
        #[serde(try_from = "String")]
        #[schema(value_type = String)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidId;

            fn try_from(text: String) -> Result<Self, InvalidId> {
                let valid: fn(&str) -> bool = $valid;
                if valid(&text) { Ok(Self(text.into())) } else { Err(InvalidId { text, expected: $expected }) }
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                text.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn is_name(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

validated_string!(
    /// The full name of a git object.
    Sha,
    "a full git object name",
    |text| matches!(text.len(), 40 | 64) && is_hex(text)
);
validated_string!(
    /// A SHA-256 of content.
    Digest,
    "a digest",
    |text| text.len() == 64 && is_hex(text)
);
validated_string!(ReviewId, "a review id; `brake1 list` shows them", is_name);
validated_string!(PoolName, "a pool name: use up to 64 letters, digits, `-` and `_`", is_name);
validated_string!(AxisId, "an axis id: use up to 64 letters, digits, `-` and `_`", is_name);

impl Sha {
    pub fn short(&self) -> &str {
        &self.0[..8]
    }
}

impl Digest {
    /// Each part is framed by its length, so that moving a boundary changes the digest.
    pub fn of<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> Self {
        let mut hasher = Sha256::new();
        for part in parts {
            hasher.update((part.as_ref().len() as u64).to_le_bytes());
            hasher.update(part);
        }
        Self(hex::encode(hasher.finalize()).into())
    }

    pub fn short(&self) -> &str {
        &self.0[..16]
    }
}

impl ReviewId {
    /// The same branch of the same repository always gives the same id, which is what makes `review` continue.
    pub fn of(repo: &str, head: &str) -> Self {
        let branch = head.strip_prefix("refs/heads/").unwrap_or(head);
        let words: Vec<_> = branch.split(|c: char| !c.is_ascii_alphanumeric()).filter(|w| !w.is_empty()).collect();
        let slug: String = words.join("-").to_ascii_lowercase().chars().take(24).collect();
        let id = format!("{}-{}", slug.trim_end_matches('-'), &Digest::of([repo, branch]).0[..12]);
        Self(id.trim_start_matches('-').into())
    }

    /// A pull request's review goes by the repository's id, which outlasts its name.
    pub fn of_pull_request(repo: u64, number: u64) -> Self {
        Self(format!("pr-{number}-{repo}").into())
    }
}

impl Default for PoolName {
    fn default() -> Self {
        Self("default".into())
    }
}

impl AxisId {
    /// An id that is written in the source skips validation.
    pub fn built_in(id: &'static str) -> Self {
        Self(id.into())
    }
}

/// F1, F2, ... through one review.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(try_from = "String", into = "String")]
#[schema(value_type = String, pattern = "^[Ff][0-9]+$")]
pub struct FindingId(pub u32);

impl FromStr for FindingId {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        let number = text.trim().strip_prefix(['F', 'f']).and_then(|digits| digits.parse().ok());
        number.map(Self).ok_or_else(|| InvalidId { text: text.to_owned(), expected: "a finding id such as F3" })
    }
}

impl TryFrom<String> for FindingId {
    type Error = InvalidId;

    fn try_from(text: String) -> Result<Self, InvalidId> {
        text.parse()
    }
}

impl From<FindingId> for String {
    fn from(id: FindingId) -> Self {
        id.to_string()
    }
}

impl fmt::Display for FindingId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "F{}", self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId {
    pub review: ReviewId,
    /// A review numbers its jobs from 1.
    pub number: u32,
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.review, self.number)
    }
}

/// Each request for a job has its own id, so that the scheduler recognises a repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ClaimId(pub Uuid);

/// Each run of a worker process has a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WorkerId(pub Uuid);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_branch_name_gives_an_id_that_is_safe_in_a_url() {
        for branch in ["feature/a b?c#d", "日本語", &"x".repeat(300), "-", "../.."] {
            let id = ReviewId::of("repo", branch);
            assert_eq!(id.as_str().parse::<ReviewId>().unwrap(), id);
            assert!(!id.as_str().starts_with('-'));
        }
    }

    #[test]
    fn branches_with_one_slug_keep_their_own_ids() {
        assert_ne!(ReviewId::of("repo", "a/b"), ReviewId::of("repo", "a-b"));
        assert_eq!(ReviewId::of("repo", "a/b"), ReviewId::of("repo", "refs/heads/a/b"));
    }

    #[test]
    fn a_sha_from_the_wire_cannot_be_a_git_option() {
        assert!(serde_json::from_str::<Sha>("\"--upload-pack=touch x\"").is_err());
    }
}
