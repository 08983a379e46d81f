//! The reply to a comment that asked for help, or whose commands were refused.

use std::collections::BTreeSet;

use brake1_common::text::shorten;

use super::{A_HUMAN, fitting};
use crate::{
    config::Role,
    forge::github::inert::{prose, span},
    rules::review::{CommentReply, Refusal},
    view,
};

const COMMANDS: &str = "\
| Command | What it does | Who |
| --- | --- | --- |
| `/brake1 accept F1 F2`, `/brake1 accept all` | agrees to fix these findings; then push the fix | the author |
| `/brake1 reject F3 <reason>` | says that it is no defect, which is final | the author |
| `/brake1 defer F4 <reason>` | says that it is true, and not for this change | the author |
| `/brake1 stop` | cancels the jobs, until the next `review` | the author |
| `/brake1 review` | reads the pull request and its policy again, and goes on | the author |
| `/brake1 approve <commit>` | lets evaluators read an outsider's commit | a human |
| `/brake1 distinct F5` | says that it repeats no earlier finding | a human |
| `/brake1 retry` | goes on with fresh attempts, time or money | a human |
| `/brake1 override <commit> <reason>` | passes this commit without a clean round | a human |";

pub fn parts(reply: &CommentReply) -> Vec<String> {
    let mut parts = if reply.refusals.is_empty() { vec![format!("@{}", reply.to)] } else { refusals(reply) };
    if reply.gives_help {
        parts.push("Write each command on a line of its own, outside quotes and code.".into());
        parts.push(COMMANDS.into());
        parts.push(format!("Anyone with write access may answer for the author. A human is someone {A_HUMAN}."));
    }
    parts
}

fn refusals(reply: &CommentReply) -> Vec<String> {
    let why = |refusal: &Refusal| match refusal {
        _ if reply.role == Role::Viewer => {
            "Only the pull request's author and people with write access can give commands.".to_owned()
        }
        Refusal::NeedsHuman(what) => format!("{} needs a human: someone {A_HUMAN}.", prose(&view::human_only(*what))),
        Refusal::HeadMayHaveMoved(head) => format!(
            "The head may have moved since you wrote, and is now {}. If that is the commit you mean, ask again.",
            span(head.as_str())
        ),
        other => prose(&shorten(&view::refusal(other), 500)),
    };
    let reasons: BTreeSet<_> = reply.refusals.iter().map(|refusal| format!("- {}", why(refusal))).collect();
    fitting([format!("@{} Not all of that comment took effect:", reply.to)].into_iter().chain(reasons).collect())
}
