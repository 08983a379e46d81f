//! Completes the command to run next, so that it can be pasted as it is.

use std::path::Path;

use brake1_scheduler::{config::Role, rules::review::MoveKind, view::Status};

use crate::args::{Global, ReviewArgs, Which};

/// How the current command was called.
pub struct Invocation<'a> {
    pub global: &'a Global,
    pub which: &'a Which,
    pub review: Option<&'a ReviewArgs>,
    pub as_human: bool,
}

impl Invocation<'_> {
    /// The status with the moves of this caller. A server has chosen those already, by the token.
    pub fn address(&self, status: Status) -> Status {
        let status =
            status.for_role(if self.as_human || self.global.server.is_some() { Role::Human } else { Role::Author });
        Status { next: status.next.as_ref().map(|command| self.complete(command, &status)), ..status }
    }

    pub fn complete(&self, command: &str, status: &Status) -> String {
        let (global, mut command) = (self.global, command.to_owned());
        let next = status.asked().next();
        let repeated = self.review.filter(|_| next.is_some_and(|next| next.kind == MoveKind::Review));
        let mut add = |flag: &str, value: Option<&str>| {
            for word in [flag].into_iter().chain(value) {
                command.extend([" ", &shlex::try_quote(word).unwrap_or_default()]);
            }
        };
        if next.is_some_and(|next| next.role == Role::Human) && global.server.is_none() {
            add("--as-human", None);
        }
        // Without these, the next command would ask other questions, and the verdicts in hand would not count.
        if repeated.is_some_and(|args| args.no_apply) {
            add("--no-apply", None);
        }
        if repeated.is_some_and(|args| args.post) {
            add("--post", None);
        }
        let policy = repeated.and_then(|args| args.terms.policy.as_deref());
        let config = global.config.as_deref().filter(|_| !global.is_demo);
        for (flag, path) in [("--policy", policy), ("--config", config), ("-C", global.dir.as_deref())] {
            if let Some(path) = path.map(Path::to_string_lossy) {
                add(flag, Some(&path));
            }
        }
        if let Some(server) = &global.server {
            add("--server", Some(server));
        }
        if global.server.is_some() || self.which.review.is_some() || self.which.head.is_some() {
            add("--review", Some(status.pull.as_deref().unwrap_or(status.id.as_str())));
        }
        command
    }
}
