//! A worker with a fault of its own is kept from those jobs, and the others carry the load.

use brake1_testing::{API_KEY, Chat, Mode, Reply, Setup, World, eventually, wait_until};
use nix::sys::signal::Signal;
use serde_json::Value;

const REVIEWS: usize = 8;

fn fleet(kind: &'static str, workers: usize) -> Setup {
    Setup { workers, retry_delay: "5s", config: "fetch_timeout = '1s'".into(), ..Mode::Fleet.with_kind(kind) }
}

fn start_worker_with(world: &mut World, env: Vec<(String, String)>) {
    world.setup.env = env;
    world.start_worker(3);
    world.setup.env.clear();
    wait_until("it is heard", || workers(world).len() == world.workers.len());
}

fn workers(world: &World) -> Vec<Value> {
    world.run(&["pools"]).json(0)["workers"].as_array().unwrap().clone()
}

/// Every review passes at its first attempt, and the pool stays open. Returns the one bench.
#[track_caller]
fn assert_others_carry_the_load(world: &World) -> Value {
    (0..REVIEWS).for_each(|number| world.start_review_of(&format!("branch-{number}")));
    let reviews = eventually("all have passed", || {
        assert_eq!(world.run(&["pools"]).json(0)["pools"][0]["state"], "open");
        let reviews = world.run(&["list"]).json(0).as_array().unwrap().clone();
        reviews.iter().all(|review| review["state"] == "passed").then_some(reviews)
    });
    assert!(reviews.iter().all(|review| review["rounds"][0]["attempts"] == 1), "{reviews:?}");
    assert_eq!(World::metric(&world.metrics_url, &["brake1_workers_benched"]), 1);
    let benched = workers(world).remove(0);
    let line = format!("{} ", benched["host"].as_str().unwrap());
    let shown = world.run_plain(&["pools"]).stdout;
    assert!(shown.lines().any(|own| own.starts_with(&line) && own.contains("benched for")), "{shown}");
    benched["benched"][0].clone()
}

#[test]
fn worker_that_cannot_fetch_is_benched_until_it_can() {
    let mut setup = Setup { retry_delay: "200ms", ..fleet("command", 2) };
    let chat = Chat::of(&mut setup);
    let mut world = World::new(setup);
    let mended = world.path("mended");
    let env = world.remote_behind(&format!("test -e {} && connect; echo 'Permission denied' >&2", mended.display()));
    start_worker_with(&mut world, env);

    let bench = assert_others_carry_the_load(&world);
    assert_eq!(bench["for"]["repository"], world.repo.url());
    assert!(chat.wait_for(1)[0].contains("is benched for"));

    std::fs::write(mended, "").unwrap();
    let mut numbers = 0..;
    wait_until("it is off the bench", || {
        world.start_review_of(&format!("later-{}", numbers.next().unwrap()));
        World::metric(&world.metrics_url, &["brake1_workers_benched"]) == 0
    });
}

#[test]
fn worker_whose_fetch_hangs_gives_its_jobs_back_at_a_deadline() {
    let mut world = World::new(fleet("command", 2));
    let env = world.remote_behind("sleep 100");
    start_worker_with(&mut world, env);
    let bench = assert_others_carry_the_load(&world);
    assert!(bench["stop"]["message"].as_str().unwrap().contains("no progress for 1s"), "{bench}");
}

#[test]
fn worker_with_a_wrong_key_pauses_nothing() {
    let mut world = World::new(fleet("anthropic", 2));
    world.model.script(|job| match job.headers["x-api-key"] == API_KEY {
        true => job.clean(),
        false => Reply::Error(401, "authentication_error", "invalid x-api-key"),
    });
    start_worker_with(&mut world, vec![("MODEL_KEY".into(), "wrong".into())]);
    let bench = assert_others_carry_the_load(&world);
    assert_eq!((&bench["for"]["pool"], &bench["stop"]["cause"]), (&"default".into(), &"auth".into()));
}

#[test]
fn review_waits_and_says_why_while_no_worker_can_fetch() {
    let mut world = World::new(Setup { retry_delay: "1h", ..fleet("command", 0) });
    let mended = world.path("mended");
    let env = world.remote_behind(&format!("test -e {} && connect; echo 'Permission denied' >&2", mended.display()));
    (0..2).for_each(|_| start_worker_with(&mut world, env.clone()));
    let status = world.review_until_paused();
    let reason = status["reason"].as_str().unwrap();
    assert!(reason.starts_with("no worker can fetch") && reason.contains("Permission denied"), "{reason}");

    std::fs::write(mended, "").unwrap();
    world.workers[0].signal(Signal::SIGHUP);
    let status = world.status_when("it has passed", |status| status["state"] == "passed");
    assert_eq!(status["rounds"][0]["attempts"], 1);
}
