//! Reads the new comments of a pull request, and who wrote them.

use std::{collections::HashMap, time::Duration};

use super::{
    GitHub, Repo,
    api::{self, Api},
    commands,
    models::{IssueComment, Permission},
    wording,
};
use crate::{
    rules::{
        reads::{Bookmark, Pull},
        review::{Comment, Refusal},
    },
    view::words::url_path,
};

/// GitHub's times are whole seconds, so something more may yet happen at a time that is this recent.
pub(super) const SAME_MOMENT: Duration = Duration::from_secs(2);

impl GitHub {
    pub(super) async fn has_write_access(&self, api: &Api, repo: &str, login: &str) -> anyhow::Result<bool> {
        let route = format!("/repos/{repo}/collaborators/{}/permission", url_path(login));
        match api.get::<Permission>(&route).await {
            // Bots and deleted accounts are not users.
            Err(error) if api::has_status(&error, &[404]) => Ok(false),
            found => Ok(matches!(found?.permission.as_str(), "admin" | "write")),
        }
    }

    pub(super) async fn comments(
        &self,
        repo: &Repo,
        number: u64,
        pull: &Pull,
        read: &Bookmark,
    ) -> anyhow::Result<(Bookmark, Vec<Comment>)> {
        let (mut bookmark, mut comments) = (Bookmark { activity: pull.activity, ..read.clone() }, Vec::new());
        if !pull.has_comments || !self.config.posts || (pull.activity.is_some() && pull.activity == read.activity) {
            return Ok((bookmark, comments));
        }
        let api = self.api(repo.installation)?;
        let since = read.written_at.map(|at| format!("?since={}", at - SAME_MOMENT)).unwrap_or_default();
        let route = format!("/repos/{}/issues/{number}/comments{since}", repo.name);
        let mut listed: Vec<IssueComment> = api.list(&route, std::convert::identity).await?;
        listed.sort_by_key(|comment| comment.id);

        let mut may_write = HashMap::new();
        for comment in listed.into_iter().filter(|comment| comment.id > read.last_comment) {
            (bookmark.last_comment, bookmark.written_at) = (comment.id, Some(comment.created_at));
            let mut commands = commands::parse(&comment.body);
            let Some(user) = comment.user.filter(|_| !commands.is_empty()) else { continue };
            // With a token, brake1 may share its account with an agent or a person.
            if wording::covered_by(&comment.body).is_some() && user.login == self.login().await? {
                continue;
            }
            if comment.updated_at != comment.created_at {
                // Anyone with write access can edit anyone's comment.
                commands =
                    vec![Err(Refusal::Malformed("this comment was edited, so write its commands in a new one".into()))];
            }
            let (is_bot, is_by_opener) = (user.kind != "User", user.login == pull.author);
            if !is_by_opener && !may_write.contains_key(&user.login) {
                may_write.insert(user.login.clone(), self.has_write_access(&api, &repo.name, &user.login).await?);
            }
            let may_write = may_write.get(&user.login) == Some(&true);
            comments.push(Comment { id: comment.id, login: user.login, is_bot, is_by_opener, may_write, commands });
        }
        Ok((bookmark, comments))
    }
}
