//! Plain git as a forge: the repository that a command is run in, or any that a server reads by URL.

mod local;
mod remote;

use anyhow::bail;
use brake1_common::{git::Git, ids::Sha, instrument::Baseline};

pub use self::{local::LocalRepo, remote::*};
use crate::{
    rules::reads::{Position, Subject},
    view::words::short_name,
};

fn plain_subject(repo: String, branch: String) -> Subject {
    Subject { repo, branch, target: String::new(), pull: None }
}

pub(crate) fn unmoved(last: Option<&Position>, head: &Sha, tip: &Sha) -> Option<Position> {
    last.filter(|last| last.baseline.head == *head && last.tip == *tip).cloned()
}

pub(crate) async fn position(git: &Git, subject: &Subject, head: Sha, tip: Sha) -> anyhow::Result<Position> {
    let tree_of_head = ["rev-parse", "--verify", &format!("{head}^{{tree}}")];
    let (base, tree) = tokio::try_join!(git.merge_base(&tip, &head), git.text(&tree_of_head))?;
    let Some(base) = base else {
        let (branch, target) = (short_name(&subject.branch), short_name(&subject.target));
        if git.text(&["rev-parse", "--is-shallow-repository"]).await? == "true" {
            bail!(
                "{branch} and {target} have no merge base in this shallow clone; run `git fetch --unshallow`, or in \
                 CI check out the whole history"
            );
        }
        bail!("{branch} and {target} have no merge base, as they share no history; name the right branch with --base");
    };
    Ok(Position { baseline: Baseline { head, base }, tree: tree.parse()?, tip, pull: None })
}

/// Keeps a name from being read as an option, or as two names.
fn check_ref_name(name: &str) -> anyhow::Result<()> {
    if name.is_empty() || name.len() > 1024 || name.starts_with(['-', '^']) || name.contains(char::is_control) {
        bail!("{:?} is not the name of a ref", brake1_common::text::shorten(name, 80));
    }
    Ok(())
}
