//! SIGHUP has a service take a new configuration, and no job is lost to it.

use std::fs;

use brake1_testing::{Job, Mode, Reply, Setup, World};
use nix::sys::signal::Signal;

on_servers!(
    raised_budget_lets_a_waiting_review_go_on,
    lowered_budget_starts_no_more_jobs,
    skip_ends_with_the_default_that_allowed_it,
    new_pool_and_policy_default_are_used,
    invalid_configuration_leaves_the_old_one_and_its_jobs,
    token_in_a_file_is_added_and_replaced,
    pause_and_resume_are_logged_and_leave_an_idle_pool_open,
);

/// Returns what the scheduler has logged since.
fn reload(world: &World) -> String {
    let processes = world.workers.iter().chain(&world.scheduler);
    let logs = processes.map(|process| {
        let before = process.log().len();
        process.signal(Signal::SIGHUP);
        let is_done = |news: &String| news.contains("reloaded");
        brake1_testing::eventually("it has reloaded", || Some(process.log().split_off(before)).filter(is_done))
    });
    logs.collect::<Vec<_>>().pop().unwrap()
}

fn raised_budget_lets_a_waiting_review_go_on(mode: Mode) {
    let mut world = World::new(mode.with_config("[[budgets]]\nusd = 0.3"));
    world.model.script(|_| Reply::Hold);
    ["one", "two"].into_iter().for_each(|branch| world.start_review_of(branch));
    world.model.wait_until_holding(3);

    (world.setup.config, world.setup.lease) = ("[[budgets]]\nusd = 100.0".into(), "13s");
    world.write_config();
    let log = reload(&world);
    assert!(log.contains("changed: budgets") && log.contains("until then: lease"), "{log}");
    world.model.wait_until_holding(6);
    world.model.script(Job::clean);
    world.review(0);
    assert_eq!(world.model.jobs().len(), 6);
}

fn new_pool_and_policy_default_are_used(mode: Mode) {
    let mut world = World::new(mode);
    world.setup.config = format!(
        "[policy]\npool = 'new'\n[pools.new]\nkind = 'anthropic'\nbase_url = '{}'\napi_key_env = 'MODEL_KEY'",
        world.model.url
    );
    world.write_config();
    assert!(reload(&world).contains("changed: policy, pools.new"));
    assert_eq!(world.review(0)["jobs"][0]["pool"], "new");
}

fn invalid_configuration_leaves_the_old_one_and_its_jobs(mode: Mode) {
    let mut world = World::new(mode);
    world.model.script(|_| Reply::Hold);
    world.run(&["review", "--no-wait"]).exits(3);
    world.model.wait_until_holding(3);
    world.setup.config = "flor = 2".into();
    world.write_config();
    let log = reload(&world);
    assert!(log.contains("not reloaded") && log.contains("flor"), "{log}");

    world.setup = Setup::from(mode);
    world.write_config();
    world.model.script(Job::clean);
    assert_eq!(world.review(0)["jobs"].as_array().unwrap().len(), 3);
}

fn token_in_a_file_is_added_and_replaced(mode: Mode) {
    let world = World::new(mode);
    let (config, code) = (world.path("config.toml"), |token| world.get("/api/v1/reviews", Some(token)).0);
    let token = "tokens = [{ name = 'new', role = 'viewer', file = 'token' }, ";
    fs::write(&config, fs::read_to_string(&config).unwrap().replace("tokens = [", token)).unwrap();
    assert!(reload(&world).contains("cannot read its `file`"));

    fs::write(world.path("token"), "\u{feff}first-secret\r\n").unwrap();
    reload(&world);
    assert_eq!(["first-secret", "second-secret", "viewer-secret"].map(code), [200, 401, 200]);
    fs::write(world.path("token"), "second-secret").unwrap();
    reload(&world);
    assert_eq!(["first-secret", "second-secret"].map(code), [401, 200]);
}

fn pause_and_resume_are_logged_and_leave_an_idle_pool_open(mode: Mode) {
    let mut world = World::new(Setup { retry_delay: "1h", ..mode.into() });
    world.model.script(|_| Reply::turn_away("spend_limit", None));
    world.review_until_paused();
    world.run(&["stop"]).exits(0);
    world.run(&["pause", "default", "--as-human", "--reason", "new key"]).exits(0);
    world.run(&["resume", "default", "--as-human"]).exits(0);

    assert_eq!(World::metric(&world.metrics_url, &["brake1_pool_paused"]), 0);
    assert_ne!(world.run(&["pools"]).json(0)["pools"][0]["state"], "paused");
    let scheduler = world.scheduler.as_mut().unwrap();
    assert!(scheduler.wait_for_log("`default` is paused by human").contains("new key"));
    scheduler.wait_for_log("`default` is resumed by human");
}

fn lowered_budget_starts_no_more_jobs(mode: Mode) {
    let mut world = World::new(Setup { pool: "concurrency = 1".into(), ..mode.into() });
    world.model.script(|_| Reply::Hold);
    world.run(&["review", "--no-wait"]).exits(3);
    world.model.wait_until_holding(1);
    world.setup.config = "[[budgets]]\nusd = 0.001".into();
    world.write_config();
    reload(&world);

    world.model.script(Job::clean);
    assert_eq!((&world.review(4)["escalation"], world.model.jobs().len()), (&"round_too_dear".into(), 1));
}

fn skip_ends_with_the_default_that_allowed_it(mode: Mode) {
    for take_in in [|world: &mut World| drop(reload(world)), World::restart_scheduler] {
        let mut world = World::new(mode.with_config("[policy]\nmode = 'off'"));
        assert_eq!(world.review(0)["state"], "skipped");
        world.setup.config.clear();
        world.write_config();
        take_in(&mut world);
        brake1_testing::wait_until("it is reviewed", || world.model.jobs().len() == 3);
    }
}

#[cfg(feature = "services")]
#[test]
fn jobs_on_the_queue_of_a_removed_fallback_go_back_to_their_pool() {
    let pool = "fallback = 'spare'\n[pools.spare]\nkind = 'command'\ncommand = ['false']".into();
    let mut world = World::new(Setup { pool, workers: 0, ..Mode::Fleet.into() });
    world.run(&["pause", "default", "--as-human"]).exits(0);
    world.run(&["review", "--no-wait"]).exits(3);
    brake1_testing::wait_until("they are queued", || {
        World::metric(&world.metrics_url, &["brake1_jobs{", "queued"]) == 3
    });
    world.setup.pool.clear();
    world.write_config();
    reload(&world);

    world.run(&["resume", "default", "--as-human"]).exits(0);
    world.start_worker(3);
    world.review(0);
}
