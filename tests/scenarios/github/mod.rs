//! Pull requests, on a fake GitHub that is held to GitHub's own description.

mod branches;
mod ci;
mod commands;
mod conversation;
mod delivery;
mod leaks;
mod life_cycle;
mod people;
mod rollout;
mod stacks;
mod stories;

use brake1_testing::{Auth, Job, Mode, OnGitHub, Reply};

fn hub() -> OnGitHub {
    OnGitHub::new(Mode::Serve, Auth::App)
}

fn one_finding_at_first(job: &Job) -> Reply {
    if (job.round, job.slot) == (1, 1) { job.finds("a.txt", 3, "three", "Three is a crowd.") } else { job.clean() }
}

/// Pull request 1 waits for a ruling on F1.
fn with_a_finding(hub: OnGitHub) -> OnGitHub {
    hub.world.model.script(one_finding_at_first);
    hub.open(|_| {});
    hub.wait_for_check("failure", "1 finding needs a ruling");
    hub.wait_for_comments(1);
    hub
}
