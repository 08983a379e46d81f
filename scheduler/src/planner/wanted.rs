//! How people name what they want reviewed.

use std::{fmt, str::FromStr};

use anyhow::Context as _;

/// What someone asks to have reviewed, in their own words.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize, utoipa::ToSchema, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Wanted {
    /// Without a pull request, the review is of a branch of `repo`.
    #[schema(value_type = Option<String>, example = "owner/repo#12")]
    #[param(value_type = Option<String>)]
    pub pull: Option<PullName>,
    #[serde(default)]
    pub repo: String,
    pub head: Option<String>,
    pub base: Option<String>,
    #[serde(default)]
    pub no_apply: bool,
}

/// A pull request as `owner/repo#12`.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PullName {
    pub repo: String,
    pub number: u64,
}

impl FromStr for PullName {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let is_name = |name: &str| {
            !matches!(name, "" | "." | "..")
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        };
        let parsed = text.split_once('#').and_then(|(repo, number)| {
            repo.split_once('/').filter(|(owner, name)| is_name(owner) && is_name(name))?;
            Some(Self { repo: repo.to_owned(), number: number.parse().ok()? })
        });
        parsed.context("a pull request is named as owner/repo#12; a branch goes after --head")
    }
}

impl TryFrom<String> for PullName {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        text.parse()
    }
}

impl From<PullName> for String {
    fn from(name: PullName) -> Self {
        name.to_string()
    }
}

impl fmt::Display for PullName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}#{}", self.repo, self.number)
    }
}
