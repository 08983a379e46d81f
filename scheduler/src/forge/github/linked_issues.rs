//! Adds the issues that a description refers to, to what a pull request is meant to do.

use brake1_common::text;

use super::{GitHub, Repo, api, models::Issue};
use crate::rules::reads::Pull;

const MAX_LINKED_ISSUES: usize = 5;
const MAX_ISSUE_BYTES: usize = 20_000;

impl GitHub {
    pub(super) async fn with_linked_issues(&self, repo: &Repo, own_number: u64, pull: &Pull) -> anyhow::Result<String> {
        let (api, mut intent) = (self.api(repo.installation)?, pull.text.trim().to_owned());
        for number in
            linked_issues(&pull.text, &repo.name, &pull.url).into_iter().filter(|number| *number != own_number)
        {
            let issue: Issue = match api.get(&format!("/repos/{}/issues/{number}", repo.name)).await {
                Err(error) if api::has_status(&error, &[404, 410]) => continue,
                issue => issue?,
            };
            // A transferred issue is answered from its new repository, which the author may not be able to read.
            if issue.pull_request.is_none() && issue.repository_url.ends_with(&format!("/{}", repo.name)) {
                let body = text::shorten(&issue.body.unwrap_or_default(), MAX_ISSUE_BYTES);
                intent +=
                    &format!("\n\nLinked issue #{number}: {}\n\n{}", issue.title, body.replace("\r\n", "\n").trim());
            }
        }
        Ok(intent)
    }
}

/// The issues of this repository that a description refers to, those that it closes first.
fn linked_issues(description: &str, repo: &str, url: &str) -> Vec<u64> {
    let prefixes = ["#".to_owned(), "gh-".to_owned(), format!("{repo}#"), format!("{url}/issues/")]
        .map(|prefix| prefix.to_lowercase());
    let lower = description.to_lowercase();
    let words: Vec<_> = lower
        .split(|c: char| !c.is_ascii_alphanumeric() && !"#/:._-".contains(c))
        .filter(|word| !word.is_empty())
        .collect();
    let mut linked = Vec::new();
    for (index, word) in words.iter().enumerate() {
        let digits = prefixes
            .iter()
            .find_map(|prefix| word.strip_prefix(prefix))
            .and_then(|rest| rest.split(['#', '.', ':']).next());
        if let Some(number) = digits.and_then(|digits| digits.parse::<u64>().ok()) {
            let closes = index > 0 && ["clos", "fix", "resolv"].iter().any(|verb| words[index - 1].starts_with(verb));
            linked.push((!closes, number));
        }
    }
    linked.sort_by_key(|(is_only_mentioned, _)| *is_only_mentioned);
    let mut seen = std::collections::HashSet::new();
    linked.into_iter().map(|(_, number)| number).filter(|number| seen.insert(*number)).take(MAX_LINKED_ISSUES).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_this_repositorys_issues_are_linked() {
        let description = "See (#3), other/app#4 and color #1f2. Fixes: Acme/App#5, GH-6\n\
                           https://h/acme/app/issues/7#c と#8を直す #3.";
        assert_eq!(super::linked_issues(description, "acme/app", "https://h/acme/app"), [5, 3, 6, 7, 8]);
    }
}
