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
    config::is_same_login,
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
            // A token without push access may not ask.
            Err(error) if api::has_status(&error, &[403]) && self.token.is_some() => Ok(false),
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
        // An edit to a comment need not change its pull request's time.
        let is_unchanged =
            pull.activity.is_some() && pull.activity == read.activity && self.config.author_bots.is_empty();
        if !pull.has_comments || is_unchanged {
            return Ok((bookmark, comments));
        }
        let api = self.api(repo.installation)?;
        let since = read.written_at.map(|at| format!("?since={}", at - SAME_MOMENT)).unwrap_or_default();
        let route = format!("/repos/{}/issues/{number}/comments{since}", repo.name);
        let mut listed: Vec<IssueComment> = api.list(&route, std::convert::identity).await?;
        listed.sort_by_key(|comment| comment.id);

        let mut may_write = HashMap::new();
        for IssueComment { id, body, user, created_at, updated_at } in listed {
            let (is_new, is_edited) = (id > read.last_comment, updated_at != created_at);
            if is_new {
                (bookmark.last_comment, bookmark.written_at) = (id, Some(created_at));
            }
            let Some(user) = user else { continue };
            let (is_bot, is_by_opener) = (user.kind != "User", user.login == pull.author);
            let is_by_author_bot = is_bot && self.config.author_bots.iter().any(|bot| is_same_login(bot, &user.login));
            if !is_new && !(is_edited && is_by_author_bot) {
                continue;
            }
            let mut written = commands::written_in(&body);
            if is_by_author_bot {
                bookmark.keep_unread(id, &mut written);
            }
            // With a token, brake1 may share its account with an agent or a person.
            if written.is_empty() || (wording::covered_by(&body).is_some() && user.login == self.login().await?) {
                continue;
            }
            // Anyone with write access can edit anyone's comment. In a bot's, that gains them no role.
            let commands = if is_edited && !is_by_author_bot {
                vec![Err(Refusal::Malformed("this comment was edited, so write its commands in a new one".into()))]
            } else {
                commands::read_all(&written)
            };
            if !is_by_opener && !is_by_author_bot && !may_write.contains_key(&user.login) {
                may_write.insert(user.login.clone(), self.has_write_access(&api, &repo.name, &user.login).await?);
            }
            let may_write = may_write.get(&user.login) == Some(&true);
            comments.push(Comment {
                id,
                login: user.login,
                is_bot,
                is_by_opener,
                is_by_author_bot,
                may_write,
                commands,
            });
        }
        Ok((bookmark, comments))
    }
}
