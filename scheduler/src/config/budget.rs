//! A budget as the operator writes it, and which repositories it covers.

use brake1_common::{pool::Usd, usage::Money};
use jiff::{Timestamp, civil::Date, tz::Offset};
use serde::{Deserialize, Serialize};

use super::{glob::Globs, repo_url::canonical_name};

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "WrittenBudget")]
pub struct Budget {
    /// A budget without a pattern covers all repositories.
    repos: Option<RepoPattern>,
    pub per: Per,
    pub window: Window,
    pub limit: Money,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Per {
    #[default]
    All,
    Repo,
}

/// Windows begin and end in UTC.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Window {
    #[default]
    Day,
    Month,
}

/// Tells one budget, or one repository's share of it, from all others and from itself with another limit.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BudgetName {
    pub limit: Money,
    pub window: Window,
    pub repos: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenBudget {
    repos: Option<String>,
    #[serde(default)]
    per: Per,
    #[serde(default)]
    window: Window,
    usd: Usd,
}

impl TryFrom<WrittenBudget> for Budget {
    type Error = String;

    fn try_from(WrittenBudget { repos, per, window, usd }: WrittenBudget) -> Result<Self, String> {
        Ok(Self { repos: repos.as_deref().map(RepoPattern::new).transpose()?, per, window, limit: usd.0 })
    }
}

impl Budget {
    /// The budget of a server whose operator has set none.
    pub const DEFAULT: Self = Self { repos: None, per: Per::All, window: Window::Day, limit: Money::from_usd(250.0) };

    pub fn scope(&self) -> Option<&str> {
        self.repos.as_ref().map(|repos| repos.text.as_str())
    }

    /// The budget's name in the API and the metrics.
    pub fn label(&self) -> String {
        format!("{}:{}", self.window.name(), self.scope().unwrap_or("*"))
    }

    pub fn covers(&self, repo: &str) -> bool {
        self.repos.as_ref().is_none_or(|repos| repos.matches(repo))
    }
}

impl Window {
    pub fn name(self) -> &'static str {
        if self == Self::Day { "day" } else { "month" }
    }

    pub fn first_day(self, today: Date) -> Date {
        if self == Self::Day { today } else { today.first_of_month() }
    }

    pub fn end(self, today: Date) -> Timestamp {
        let last_day = if self == Self::Day { today } else { today.last_of_month() };
        last_day.tomorrow().and_then(|day| Offset::UTC.to_timestamp(day.into())).unwrap_or(Timestamp::MAX)
    }
}

/// A glob over a repository's URL, or over its last parts, as in `acme/*`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct RepoPattern {
    text: String,
    globs: Globs,
}

impl TryFrom<String> for RepoPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::new(&text)
    }
}

impl RepoPattern {
    pub fn new(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() || text.trim().contains(char::is_whitespace) {
            return Err(format!(
                "{text:?} is not one glob of repositories, such as \"acme/*\" or \"acme/{{api,web}}\""
            ));
        }
        Ok(Self { text: text.trim().to_owned(), globs: vec![canonical_name(text)].try_into()? })
    }

    pub fn matches(&self, repo: &str) -> bool {
        let name = canonical_name(repo);
        let tails = name.match_indices(['/', ':']).map(|(at, _)| &name[at + 1..]);
        [name.as_str()].into_iter().chain(tails).any(|tail| self.globs.matches(tail))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pattern_covers_every_spelling_of_its_repositories_and_no_others() {
        let covers = |pattern, repo| RepoPattern::new(pattern).unwrap().matches(repo);
        for repo in ["https://github.com/Acme/app", "git@github.com:acme/app.git", "file:///srv/acme/app.git/"] {
            assert!(covers("acme/*", repo) && covers("ACME/app.git", repo) && covers("*", repo), "{repo}");
            assert!(!covers("cme/*", repo) && !covers("acme", repo) && !covers("acme/ap", repo), "{repo}");
        }
        assert!(covers("https://github.com/acme/{app,web}", "https://github.com/acme/web"));
    }

    #[test]
    fn windows_end_at_midnight_in_utc() {
        let ends = [Window::Day, Window::Month].map(|window| window.end(jiff::civil::date(2028, 2, 28)).to_string());
        assert_eq!(ends, ["2028-02-29T00:00:00Z", "2028-03-01T00:00:00Z"]);
    }
}
