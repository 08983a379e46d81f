//! The hook in `deploy/`, under a real `git push`.

use std::{path::Path, process::Command};

use brake1_testing::{Mode, Process, Run, World};

fn with_hook() -> World {
    let world = World::new(Mode::Embedded);
    let remote = world.path("remote.git").display().to_string();
    world.repo.git(&["init", "--quiet", "--bare", &remote]);
    world.repo.git(&["remote", "add", "origin", &remote]);
    world.repo.git(&["push", "--quiet", "origin", "main"]);
    world
        .repo
        .write(".git/hooks/.keep", "")
        .link(".git/hooks/pre-push", concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/pre-push"));
    world.model.script(|job| {
        if job.prompt.contains("+bad") { job.finds("a.txt", 1, "bad", "it says so") } else { job.clean() }
    });
    world
}

fn push(world: &World, dir: &Path, refs: &[&str]) -> Run {
    Process::spawn(&mut git_push(world, dir, refs)).finish()
}

fn git_push(world: &World, dir: &Path, refs: &[&str]) -> Command {
    let brake1 = world.bare(&[]);
    let path =
        format!("{}:{}", Path::new(brake1.get_program()).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut git = Command::new("git");
    git.env_clear().envs(brake1.get_envs().filter_map(|(name, value)| Some((name, value?)))).env("PATH", path);
    git.current_dir(dir).args(["push", "origin"]).args(refs);
    git
}

#[test]
fn each_pushed_branch_must_pass_whichever_is_checked_out() {
    let world = with_hook();
    let other = world.path("other");
    world.repo.git(&["worktree", "add", "--quiet", "-b", "other", other.to_str().unwrap(), "main"]);
    brake1_testing::Repo { dir: other.clone() }.push("a.txt", "bad\n");
    assert!(push(&world, &world.repo.dir, &["feature", "other"]).exits(1).stdout.contains("it says so"));
    push(&world, &other, &["HEAD"]).exits(1);
    world.repo.git(&["tag", "v1", "other"]);
    for refs in ["HEAD", "v1", ":feature"] {
        push(&world, &world.repo.dir, &[refs]).exits(0);
    }
    assert_eq!(world.model.jobs().len(), 6);
}

#[test]
fn push_to_the_default_branch_is_reviewed_against_the_remotes_copy() {
    let world = with_hook();
    world.repo.git(&["switch", "--quiet", "main"]);
    world.repo.push("a.txt", "bad\n");
    push(&world, &world.repo.dir, &["main"]).exits(1);
    world.repo.git(&["switch", "--quiet", "--create", "develop", "origin/main"]);
    world.repo.push("a.txt", "bad as well\n");
    push(&world, &world.repo.dir, &["develop"]).exits(1);
    world.repo.git(&["branch", "--quiet", "--force", "main", "develop"]);
    world.repo.git(&["update-ref", "-d", "refs/remotes/origin/main"]);
    push(&world, &world.repo.dir, &["main"]).exits(1);
}

#[test]
fn branch_that_was_merged_by_fast_forward_is_not_reviewed_again() {
    let world = with_hook();
    world.review(0);
    world.repo.git(&["branch", "--force", "main"]);
    push(&world, &world.repo.dir, &["main"]).exits(0);
    assert_eq!(world.model.jobs().len(), 3);
}

#[test]
fn ctrl_c_during_a_push_stops_the_jobs() {
    use std::os::unix::process::CommandExt as _;

    let world = with_hook();
    world.model.script(|_| brake1_testing::Reply::Hold);
    let mut git = git_push(&world, &world.repo.dir, &["feature"]).process_group(0).spawn().unwrap();
    world.model.wait_until_holding(3);
    let group = nix::unistd::Pid::from_raw(git.id().try_into().unwrap());
    nix::sys::signal::killpg(group, nix::sys::signal::SIGINT).unwrap();
    git.wait().unwrap();
    world.model.wait_until_holding(0);
}
