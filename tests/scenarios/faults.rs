//! A fleet with a backlog of reviews, while its processes and its services are killed, frozen and starved.

use std::{collections::BTreeSet, fs, process::Command};

use brake1_testing::{Mode, OwnService, Process, Proxy, Reply, Setup, World, delete_queue, redis_url, wait_until};
use nix::sys::signal::Signal;
use serde_json::Value;

const REVIEWS: usize = 10;
const LEASE_SECONDS: u64 = 4;

/// Six jobs are running on two workers, and the rest wait.
struct Busy {
    world: World,
}

impl Busy {
    fn with(env: Vec<(String, String)>) -> Self {
        let world = World::new(Setup { lease: "4s", env, ..Mode::Fleet.into() });
        world.model.script(|_| Reply::Hold);
        (0..REVIEWS).for_each(|number| world.start_review_of(&format!("branch-{number}")));
        world.model.wait_until_holding(6);
        Self { world }
    }

    /// All answer now but one, which goes on running through whatever comes.
    fn answer_all_but_one(&self) {
        let first = self.world.model.jobs().swap_remove(0);
        self.world.model.script(move |job| if job.request == first.request { Reply::Hold } else { job.clean() });
        self.world.model.wait_until_holding(1);
    }

    fn wait_until_not_ready(&self) {
        wait_until("the scheduler says that it is not ready", || self.world.get("/readyz", None).0 == 503);
    }

    fn reviews(&self) -> Vec<Value> {
        serde_json::from_str(&self.world.run(&["list"]).stdout).unwrap_or_default()
    }

    fn wait_until_passed(&self, count: usize) {
        let passed = || self.reviews().iter().filter(|review| review["state"] == "passed").count();
        wait_until(&format!("{count} reviews have passed"), || passed() >= count);
    }

    /// Every review passes on three verdicts of its own, and no job has started twice. Returns how many jobs ran.
    fn finish(&self) -> usize {
        self.world.model.script(|job| job.clean());
        self.wait_until_passed(REVIEWS);
        assert!(self.reviews().iter().all(|review| review["rounds"][0]["verdicts"].as_u64() >= Some(3)));
        let jobs = self.world.model.jobs();
        let seats: BTreeSet<_> = jobs.iter().map(|job| (&job.head, job.attempt, job.slot)).collect();
        assert_eq!(seats.len(), jobs.len(), "a job was started twice");
        jobs.len()
    }

    /// As `finish`, after the running job has outlasted the fault. Nothing was paid for twice, and all is counted.
    fn finish_with_nothing_lost(&self) {
        self.wait_until_passed(REVIEWS - 1);
        assert_eq!(self.finish(), REVIEWS * 3);
        self.world.model.assert_billed(&self.world.run(&["report"]).json(0)["total"]);
    }

    /// Clients are pointed at it, and at it alone.
    fn add_standby(&mut self) -> Process {
        let url = std::mem::take(&mut self.world.url);
        self.world.write_config();
        let mut standby = Process::spawn(&mut self.world.bare(&["scheduler"]));
        self.world.url = standby.wait_for_log("API on ");
        standby.wait_for_log("standing by");
        assert!(self.world.url != url && self.reviews().len() == REVIEWS, "a standby passes requests on");
        standby
    }
}

/// By the standby's own log, which a busy test cannot make late.
fn assert_takes_over_within_two_leases(standby: &mut Process, since: jiff::Timestamp) {
    standby.wait_for_log("holding the lease");
    let log = standby.log();
    let line = log.lines().find(|line| line.contains("holding the lease")).unwrap();
    let at: jiff::Timestamp = line.split(' ').next().unwrap().parse().unwrap();
    assert!(since.duration_until(at).as_secs() < 2 * LEASE_SECONDS as i64);
}

#[test]
fn no_verdict_is_lost_while_its_worker_lives_though_the_scheduler_is_killed() {
    let mut busy = Busy::with(Vec::new());
    let mut standby = busy.add_standby();
    let killed_at = jiff::Timestamp::now();
    busy.world.scheduler = None;
    busy.answer_all_but_one();
    assert_takes_over_within_two_leases(&mut standby, killed_at);
    busy.finish_with_nothing_lost();
}

#[test]
fn frozen_writer_that_wakes_changes_nothing() {
    let mut busy = Busy::with(Vec::new());
    let mut standby = busy.add_standby();
    let (frozen, frozen_at) = (busy.world.scheduler.take().unwrap(), jiff::Timestamp::now());
    frozen.signal(Signal::SIGSTOP);
    busy.answer_all_but_one();
    assert_eq!(busy.world.get("/api/v1/reviews", Some("viewer-secret")).0, 503, "a request does not hang on it");
    assert_takes_over_within_two_leases(&mut standby, frozen_at);
    busy.wait_until_passed(REVIEWS / 2);
    frozen.signal(Signal::SIGCONT);
    frozen.finish().fails_with(&["no longer holds the lease"]);
    busy.finish_with_nothing_lost();
}

#[test]
fn standby_outlasts_an_outage_of_redis() {
    let proxy = Proxy::to(&redis_url());
    let mut busy = Busy::with(vec![("BRAKE1_REDIS_URL".into(), proxy.url.clone())]);
    let _standby = busy.add_standby();
    proxy.cut();
    busy.answer_all_but_one();
    busy.wait_until_not_ready();
    busy.world.scheduler = None;
    proxy.restore();
    busy.finish_with_nothing_lost();
}

#[test]
fn standby_takes_over_from_a_writer_that_is_cut_off_from_rabbitmq() {
    let (proxy, mut busy) = (Proxy::to(&brake1_testing::amqp_url()), Busy::with(Vec::new()));
    busy.world.setup.env = vec![("BRAKE1_AMQP_URL".into(), proxy.url.clone())];
    busy.world.restart_scheduler();
    busy.world.setup.env.clear();
    let _standby = busy.add_standby();
    proxy.cut();
    busy.answer_all_but_one();
    busy.world.scheduler.take().unwrap().finish().fails_with(&["lets go of the lease"]);
    busy.finish_with_nothing_lost();
}

#[test]
fn no_review_is_stuck_when_a_worker_is_killed() {
    let mut busy = Busy::with(Vec::new());
    busy.world.workers.pop();
    assert_eq!(busy.finish(), REVIEWS * 3 + 3);
}

#[test]
fn no_job_is_started_twice_by_a_worker_that_was_frozen() {
    let busy = Busy::with(Vec::new());
    busy.world.workers[0].signal(Signal::SIGSTOP);
    let ran = busy.finish();
    busy.world.workers[0].signal(Signal::SIGCONT);
    let verdicts = || busy.world.run(&["report"]).json(0)["outcomes"][0]["input"].clone();
    wait_until("its late verdicts are counted", || verdicts() == ran * 100);
    assert_eq!(busy.finish(), ran);
    busy.world.model.assert_billed(&busy.world.run(&["report"]).json(0)["total"]);
}

#[test]
fn no_review_is_stuck_when_its_queues_are_deleted() {
    let busy = Busy::with(Vec::new());
    ["jobs.default", "inbox"].iter().for_each(|queue| delete_queue(&format!("{}.{queue}", busy.world.prefix)));
    busy.answer_all_but_one();
    busy.finish_with_nothing_lost();
}

fn no_verdict_is_lost_when_killed_and_restarted(name: &'static str) {
    let mut service = OwnService::start(name, |_| String::new());
    let busy = Busy::with(vec![service.env()]);
    service.kill();
    busy.answer_all_but_one();
    busy.wait_until_not_ready();
    service.restart();
    busy.finish_with_nothing_lost();
}

#[test]
fn no_verdict_is_lost_when_rabbitmq_is_killed_and_restarted() {
    no_verdict_is_lost_when_killed_and_restarted("rabbitmq");
}

#[test]
fn no_verdict_is_lost_when_redis_is_killed_and_restarted() {
    no_verdict_is_lost_when_killed_and_restarted("redis");
}

#[test]
fn no_verdict_is_lost_while_rabbitmq_is_out_of_memory() {
    let rabbitmq = OwnService::start("rabbitmq", |_| String::new());
    let busy = Busy::with(vec![rabbitmq.env()]);
    let unacknowledged = rabbitmq.order(&["list_queues", "--silent", "name", "messages_unacknowledged"]);
    assert!(unacknowledged.contains("jobs.default\t0"), "a running job could meet the ack timeout: {unacknowledged}");
    rabbitmq.order(&["set_vm_memory_high_watermark", "absolute", "1MB"]);
    busy.wait_until_not_ready();
    busy.answer_all_but_one();
    rabbitmq.order(&["set_vm_memory_high_watermark", "0.4"]);
    busy.finish_with_nothing_lost();
}

#[test]
fn no_verdict_is_lost_while_redis_is_out_of_memory() {
    let redis = OwnService::start("redis", |_| String::new());
    let busy = Busy::with(vec![redis.env()]);
    redis.order(&["CONFIG", "SET", "maxmemory", "1"]);
    busy.answer_all_but_one();
    busy.wait_until_not_ready();
    redis.order(&["CONFIG", "SET", "maxmemory", "0"]);
    busy.finish_with_nothing_lost();
}

#[cfg(target_os = "linux")]
#[test]
fn worker_on_a_full_disk_takes_no_job_and_uses_no_attempt() {
    let mut world = World::new(Setup { workers: 0, ..Mode::Fleet.into() });
    let (disk, worker) = (world.path("disk"), world.bare(&["worker"]));
    fs::create_dir(&disk).unwrap();
    // The disk exists for this worker alone. It fills up once the worker runs, and is cleared at the second sign.
    let script = r#"mount -t tmpfs -o size=300m none "$1"
        sign() { while [ ! -e "$1" ]; do kill -0 $$ || exit; sleep 0.05; done; }
        (sign "$1.fill"; cat /dev/zero >"$1/ballast"; touch "$1.full"; sign "$1.clear"; rm "$1/ballast") &
        XDG_CACHE_HOME=$1 exec "$0" worker"#;
    let mut confined = Command::new("unshare");
    confined.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(worker.get_program()).arg(&disk);
    let mut worker =
        Process::spawn(confined.env_clear().envs(worker.get_envs().filter_map(|(name, value)| Some((name, value?)))));
    worker.wait_for_log("connected to RabbitMQ");
    fs::write(disk.with_extension("fill"), "").unwrap();
    wait_until("the disk is full", || disk.with_extension("full").exists());
    world.run(&["review", "--no-wait"]).exits(3);
    worker.wait_for_log("taking no jobs");
    wait_until("it says that it has no place", || world.run(&["pools"]).json(0)["workers"][0]["places"] == 0);

    world.start_worker(3);
    assert_eq!(world.review(0)["rounds"][0]["attempts"], 1);
    world.workers.clear();
    fs::write(disk.with_extension("clear"), "").unwrap();
    world.repo.push("a.txt", "and it takes jobs again\n");
    world.review(0);
}
