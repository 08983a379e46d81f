//! What a server asks of a git remote.

use std::{fs, time::Duration};

use brake1_testing::{Mode, Setup, World};

#[test]
fn idle_reviews_of_a_repository_share_one_listing() {
    let mut world = World::new(Setup { lease: "1s", ..Mode::Serve.into() });
    (0..20).for_each(|number| world.start_review_of(&format!("idle-{number}")));
    brake1_testing::wait_until("all have passed", || {
        World::metric(&world.metrics_url, &["brake1_reviews", "passed"]) == 20
    });
    let log = world.path("connections");
    world.setup.env = world.remote_behind(&format!("echo >> {}; connect", log.display()));
    let started = std::time::Instant::now();
    world.restart_scheduler();
    std::thread::sleep(Duration::from_secs(4));

    // Unshared, there would be twenty for each lease.
    let (connections, leases) = (fs::read(log).unwrap().len() as u64, started.elapsed().as_secs());
    assert!(connections <= 4 * leases, "{connections} in {leases} leases");
}

#[test]
fn review_of_a_branch_is_sent_no_ref_of_a_pull_request() {
    let mut world = World::new(Mode::Serve);
    world.repo.git(&["update-ref", "refs/pull/1/head", "HEAD"]);
    let packets = world.path("packets");
    world.setup.env = vec![("GIT_TRACE_PACKET".into(), packets.display().to_string())];
    world.restart_scheduler();
    world.run(&["review", "--base", "main"]).exits(0);

    let packets = String::from_utf8_lossy(&fs::read(packets).unwrap()).into_owned();
    assert!(packets.contains("refs/heads/feature") && !packets.contains("refs/pull/"), "{packets}");
}
