//! Embedded, a round outlives the command that started it.

use std::{
    io::Read as _,
    os::unix::process::CommandExt as _,
    process::{Command, Stdio},
};

use brake1_testing::{Job, Mode, Reply, World, wait_until};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

fn holding() -> World {
    let world = World::new(Mode::Embedded);
    world.model.script(|_| Reply::Hold);
    world
}

fn left_to_finish() -> World {
    let world = holding();
    assert_eq!(world.run(&["review", "--no-wait"]).json(3)["state"], "evaluating");
    world.model.wait_until_holding(3);
    world
}

#[track_caller]
fn wait_until_nothing_is_left(world: &World) {
    wait_until("the background process has ended", || world.background_process().is_none());
    assert!(!world.repo.dir.join(".git/brake1/background").exists());
}

#[test]
fn agent_whose_commands_time_out_gets_its_verdicts_from_the_jobs_of_the_first() {
    let world = holding();
    for signal in [Signal::SIGKILL, Signal::SIGTERM, Signal::SIGHUP] {
        let mut review =
            world.command(&["review"]).process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        world.model.wait_until_holding(3);
        killpg(Pid::from_raw(review.id().try_into().unwrap()), signal).unwrap();
        // An agent reads to the end of the pipes, so no process may keep them open.
        review.stdout.take().unwrap().chain(review.stderr.take().unwrap()).read_to_end(&mut Vec::new()).unwrap();
        review.wait().unwrap();
    }
    world.model.script(Job::clean);

    world.run(&["status", "--wait"]).exits(0);
    assert_eq!(world.model.jobs().len(), 3);
    wait_until_nothing_is_left(&world);
}

#[test]
fn two_callers_share_one_round() {
    let world = holding();
    let reviews = [(); 2].map(|()| world.spawn(&["review"]));
    world.model.wait_until_holding(3);
    assert_eq!(world.run(&["review", "--no-wait"]).json(3)["state"], "evaluating");
    world.model.script(|job| job.finds("a.txt", 3, "three", "wrong"));

    let [one, other] = reviews.map(|review| review.finish().json(1));
    assert_eq!((&one["findings"], world.model.jobs().len()), (&other["findings"], 3));
    wait_until_nothing_is_left(&world);
}

#[test]
fn later_caller_gets_the_result_of_its_own_configuration_and_binary() {
    let mut world = holding();
    let (plain, old) = (world.bare(&[]), world.path("brake1"));
    std::fs::copy(plain.get_program(), &old).unwrap();
    let mut first = Command::new("sh");
    first.args(["-c", "exec \"$0\" review --no-wait"]).arg(&old).current_dir(&world.repo.dir).env_clear();
    first.envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
    // Another test's child may still have the copy open for writing.
    wait_until("the copy runs", || first.output().unwrap().status.code() == Some(3));
    world.model.wait_until_holding(3);
    std::fs::remove_file(&old).unwrap();
    world.setup.config = "[policy]\nlanguage = 'ja'".into();
    world.write_config();

    let review = world.spawn(&["review"]);
    world.model.script(|job| job.finds("a.txt", 3, "three", &format!("reason {}", job.slot)));
    review.finish().exits(1);
    world.run(&["reject", "F1", "--reason", "no"]).exits(0);
    world.model.script(Job::clean);
    world.review(0);
    let languages = Vec::from_iter(world.model.jobs().iter().map(|job| job.prompt.contains("language: ja")));
    assert_eq!(languages, [false, false, false, true, true, true]);
}

#[test]
fn commit_after_the_caller_has_gone_cancels_the_jobs_and_buys_no_round() {
    let world = left_to_finish();
    world.repo.push("a.txt", "other\n");

    wait_until_nothing_is_left(&world);
    let status = world.run(&["status"]).json(3);
    assert_eq!(
        (status["rounds"].as_array().unwrap().len(), &status["rounds"][0]["outcome"]),
        (1, &"superseded".into())
    );
    assert_eq!(world.model.jobs().len(), 3);
}

#[test]
fn review_of_another_branch_waits_for_jobs_that_were_left_to_finish() {
    let world = left_to_finish();
    world.repo.git(&["branch", "other"]);
    let mut review = world.spawn(&["review", "--head", "other"]);
    review.wait_for_log("waiting for the jobs of");
    world.model.script(Job::clean);
    review.finish().exits(0);
    assert_eq!((world.run(&["status"]).code, world.model.jobs().len()), (Some(0), 6));
}

#[test]
fn review_of_another_branch_is_told_how_to_follow_or_stop_one_that_has_a_caller() {
    let world = holding();
    let _review = world.spawn(&["review"]);
    world.model.wait_until_holding(3);
    let id = world.run(&["status"]).json(3)["id"].as_str().unwrap().to_owned();
    world.repo.git(&["switch", "--quiet", "--create", "other", "main"]);
    world.repo.push("b.txt", "b\n");

    world.run(&["review"]).fails_with(&[&format!("brake1 stop --review {id}")]);
    world.run(&["stop", "--review", &id]).exits(0);
    wait_until_nothing_is_left(&world);
}

#[test]
fn next_review_is_told_once_that_the_background_process_failed() {
    let world = left_to_finish();
    world.kill_background_process();
    world.model.wait_until_holding(0);
    world.model.script(Job::clean);
    assert!(world.run(&["review"]).exits(0).stderr.contains("the last `review` failed: it was killed"));

    world.repo.push("a.txt", "other\n");
    world.model.script(|_| Reply::Hold);
    world.run(&["review", "--no-wait"]).exits(3);
    world.model.wait_until_holding(3);
    world.model.script(|_| Reply::turn_away("auth", None));
    wait_until("the background process has ended", || world.background_process().is_none());
    world.model.script(Job::clean);
    assert!(world.run(&["review"]).exits(0).stderr.contains("failed: the credential was refused"));
    assert_eq!(world.run(&["review"]).exits(0).stderr, "");
    wait_until_nothing_is_left(&world);
}

#[test]
fn jobs_finish_when_the_folder_of_their_command_has_gone() {
    let world = holding();
    let folder = world.repo.dir.join("folder");
    std::fs::create_dir(&folder).unwrap();
    brake1_testing::Process::spawn(world.command(&["review", "--no-wait"]).current_dir(&folder)).finish().exits(3);
    std::fs::remove_dir(folder).unwrap();
    world.model.script(Job::clean);
    world.run(&["status", "--wait"]).exits(0);
}

#[test]
fn waiting_for_the_status_tells_of_a_process_that_was_killed() {
    let world = left_to_finish();
    world.kill_background_process();
    assert!(world.run(&["status", "--wait"]).exits(3).stderr.contains("it was killed"));
}
