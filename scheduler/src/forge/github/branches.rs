//! Finds the pull requests of a branch that someone names by its repository's URL.

use std::convert::identity;

use super::{
    GitHub, Repo, lock,
    models::{self, ListedPull},
};
use crate::{
    config::without_suffix,
    planner::{BranchPull, PullName},
    view::words::{short_name, url_path},
};

impl GitHub {
    /// A repository's URL is one of these and then its name.
    pub(super) fn url_prefixes(&self) -> [String; 3] {
        let web = &self.config.git_url;
        let host = web.split('/').nth(2).and_then(|authority| authority.split(':').next()).unwrap_or_default();
        [format!("{web}/"), format!("git@{host}:"), format!("ssh://git@{host}/")]
    }

    /// The `owner/repo` of a URL that leads to this GitHub.
    pub(super) fn name_at(&self, url: &str) -> Option<String> {
        let name = self.url_prefixes().iter().find_map(|prefix| without_suffix(url).strip_prefix(prefix))?;
        format!("{name}#1").parse::<PullName>().ok().map(|pull| pull.repo)
    }

    pub(super) fn has_heard_of(&self, name: &str) -> bool {
        lock(&self.repos).values().any(|repo| repo.name.eq_ignore_ascii_case(name))
    }

    /// The gated pull requests from a branch of the repository itself, open or not.
    pub(super) async fn pulls_of_branch(&self, name: &str, branch: &str) -> anyhow::Result<Vec<BranchPull>> {
        let (installation, branch) = (self.installation_on(name).await?, short_name(branch));
        let owner = name.split('/').next().unwrap_or_default();
        let route = format!("/repos/{name}/pulls?state=all&head={owner}:{}", url_path(branch));
        let listed = self.api(installation)?.list(&route, identity::<Vec<ListedPull>>).await?;
        let of_branch = |ListedPull { number, state, head, base, stack, .. }| {
            let target = models::target(&base, stack.as_ref()).to_owned();
            let (source, repo) = head.repo.zip(base.repo)?;
            let is_wanted = source.id == repo.id && head.name == branch && self.gates(&target, &repo.default_branch);
            let name = PullName { repo: repo.full_name.clone(), number };
            let subject = self.subject_of(&Repo { id: repo.id, name: repo.full_name, installation }, number);
            is_wanted.then_some(BranchPull { name, subject, target, is_open: state == "open" })
        };
        Ok(listed.into_iter().filter_map(of_branch).collect())
    }
}
