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
    let brake1 = world.bare(&[]);
    let path =
        format!("{}:{}", Path::new(brake1.get_program()).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut git = Command::new("git");
    git.env_clear().envs(brake1.get_envs().filter_map(|(name, value)| Some((name, value?)))).env("PATH", path);
    Process::spawn(git.current_dir(dir).args(["push", "origin"]).args(refs)).finish()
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
