//! However a change is named, it continues the review that it has.

use brake1_testing::{Mode, Repo, World};
use serde_json::{Value, json};

on_servers!(spellings_of_a_url_are_one_repository);

/// The branch waits for a ruling on F1. Any further round is clean.
fn with_a_finding(mode: Mode) -> (World, Value) {
    let world = World::new(mode);
    world.model.script(|job| job.finds("a.txt", 3, "three", "a crowd"));
    let id = world.review(1)["id"].take();
    world.model.script(|job| job.clean());
    (world, id)
}

fn worktree(world: &World, name: &str, checkout: &[&str]) -> String {
    let dir = world.path(name).display().to_string();
    world.repo.git(&[&["worktree", "add", "--quiet", &dir], checkout].concat());
    dir
}

fn spellings_of_a_url_are_one_repository(mode: Mode) {
    let (world, id) = with_a_finding(mode);
    // Git finds `repo.git` under the shorter name only where there is no `repo`.
    let url = format!("file://{}", world.path("billing").display());
    std::os::unix::fs::symlink(world.path("repo.git"), world.path("billing.git")).unwrap();
    world.model.script(|job| job.finds("a.txt", 3, "three", "a crowd"));
    let ids = ["", ".git", ".git/"].map(|suffix| {
        let repo = format!("{url}{suffix}");
        let reviewed = world.run(&["review", "--repo", &repo]).json(1)["id"].take();
        assert_eq!(world.run(&["status", "--repo", &repo]).json(1)["id"], reviewed);
        reviewed
    });
    assert!(ids[0] != id && ids.iter().all(|other| *other == ids[0]) && world.model.jobs().len() == 6);

    world.repo.git(&["switch", "--quiet", "--create", "second"]);
    world.run(&["review", "--repo", &format!("{url}.git/")]).exits(1);
    assert_eq!(world.run(&["report", "--repo", "billing"]).json(0)["repos"].as_array().unwrap().len(), 1);
}

#[test]
fn renamed_branch_keeps_its_review_and_a_new_branch_of_the_old_name_gets_its_own() {
    let (world, id) = with_a_finding(Mode::Embedded);
    world.repo.git(&["branch", "--move", "between"]);
    world.repo.git(&["branch", "--move", "renamed"]);
    let listed = world.run(&["list"]).json(0);
    assert_eq!((&listed[0]["id"], &listed[0]["branch"]), (&id, &json!("refs/heads/renamed")));
    assert_eq!(world.run(&["reject", "F1", "--reason", "by design"]).json(0)["id"], id);
    assert_eq!(world.review(0)["id"], id);

    world.repo.git(&["switch", "--quiet", "--create", "feature", "main"]);
    world.repo.push("b.txt", "other work\n");
    let other = world.review(0);
    assert!(other["id"] != id && other["findings"] == json!([]) && world.review(0)["id"] == other["id"]);
    world.repo.git(&["reflog", "expire", "--expire=now", "--all"]);
    assert_eq!(world.run(&["status", "--head", "renamed"]).json(0)["id"], id);
}

#[test]
fn tip_of_a_branch_and_the_branch_share_one_review_whichever_came_first() {
    let (world, id) = with_a_finding(Mode::Embedded);
    assert_eq!(world.run(&["review", "--head", &world.repo.head()[..10]]).json(1)["id"], id);
    world.repo.git(&["switch", "--quiet", "--detach"]);
    assert_eq!(world.review(1)["id"], id);
    assert_eq!(world.run(&["review", "--base", "HEAD~1"]).json(1)["id"], id);

    world.repo.push("a.txt", "detached\n");
    let of_commit = world.review(0)["id"].take();
    world.repo.git(&["switch", "--quiet", "--create", "later"]);
    assert_eq!((world.review(0)["id"].take(), world.model.jobs().len()), (of_commit.clone(), 6));
    world.repo.push("a.txt", "on the branch\n");
    assert_eq!(world.review(0)["id"], of_commit);
}

#[test]
fn pass_of_a_later_commit_is_not_given_for_the_commit_that_was_named() {
    let world = World::new(Mode::Embedded);
    world.review(0);
    let named = world.repo.push("a.txt", "named\n");
    world.model.script(|job| if job.prompt.contains("+named") { brake1_testing::Reply::Hold } else { job.clean() });
    let review = world.spawn(&["review", "-C", &worktree(&world, "detached", &["--detach", &named])]);
    world.model.wait_until_holding(3);
    world.repo.push("a.txt", "later\n");
    review.finish().fails_with(&["feature has moved on from"]);
}

#[test]
fn review_goes_on_in_another_worktree_and_outlives_the_one_where_it_began() {
    let (world, id) = with_a_finding(Mode::Embedded);
    world.repo.git(&["switch", "--quiet", "main"]);
    let second = worktree(&world, "second", &["feature"]);
    assert_eq!(world.run(&["review", "-C", &second]).json(1)["id"], id);
    world.run(&["reject", "F1", "--reason", "by design", "-C", &second]).exits(0);
    assert_eq!(world.run(&["review", "-C", &second]).json(0)["rounds"][1]["outcome"], "clean");

    let third = worktree(&world, "third", &["-b", "other", "main"]);
    Repo { dir: third.clone().into() }.push("a.txt", "three\n");
    world.model.script(|job| job.finds("a.txt", 1, "three", "a crowd"));
    let began_there = world.run(&["review", "-C", &third]).json(1)["id"].take();
    world.repo.git(&["worktree", "remove", &third]);
    assert_eq!(world.run(&["status", "--head", "other"]).json(1)["id"], began_there);
    assert_eq!(world.run(&["list"]).json(0).as_array().unwrap().len(), 2);
}

#[test]
fn worktrees_review_their_own_branches_at_the_same_time() {
    let world = World::new(Mode::Embedded);
    let second = worktree(&world, "second", &["-b", "other", "feature"]);
    world.model.script(|_| brake1_testing::Reply::Hold);
    let reviews = [world.spawn(&["review"]), world.spawn(&["review", "-C", &second])];
    world.model.wait_until_holding(6);
    world.model.script(|job| job.clean());
    reviews.into_iter().for_each(|review| drop(review.finish().exits(0)));
}

#[test]
fn store_in_a_worktrees_own_git_directory_is_still_found() {
    let (world, id) = with_a_finding(Mode::Embedded);
    worktree(&world, "second", &["--detach"]);
    let git_dir = world.repo.dir.join(".git");
    std::fs::rename(git_dir.join("brake1"), git_dir.join("worktrees/second/brake1")).unwrap();
    assert_eq!(world.review(1)["id"], id);
}

#[test]
fn review_of_one_commit_against_its_parent_does_not_narrow_that_of_its_branch() {
    for commit_first in [true, false] {
        let world = World::new(Mode::Embedded);
        let tip = world.repo.push("b.txt", "harmless\n");
        world.model.script(|job| {
            if job.prompt.contains("+three") { job.finds("a.txt", 3, "three", "a crowd") } else { job.clean() }
        });
        if !commit_first {
            world.review(1);
        }
        world.run(&["review", "--head", &tip, "--base", "HEAD~1"]).exits(0);
        assert_eq!(world.review(1)["target"], "refs/heads/main");
    }
}

#[test]
fn review_goes_with_its_branch_when_another_takes_the_name_unseen() {
    let (world, id) = with_a_finding(Mode::Embedded);
    world.repo.git(&["branch", "--move", "backup"]);
    world.repo.git(&["switch", "--quiet", "--create", "feature"]);
    world.repo.push("b.txt", "other work\n");
    assert_ne!(world.review(0)["id"], id);
    assert_eq!(world.run(&["status", "--head", "backup"]).json(1)["id"], id);

    world.repo.git(&["branch", "--move", "--force", "backup", "between"]);
    world.repo.git(&["switch", "--quiet", "between"]);
    world.repo.git(&["branch", "--move", "--force", "feature"]);
    assert_eq!([world.review(1)["id"].take(), world.review(1)["id"].take()], [id.clone(), id]);
}
