//! Setting brake1 up for an organisation, and its first start there.

use std::{
    fs,
    os::unix::fs::PermissionsExt as _,
    time::{Duration, Instant},
};

use brake1_testing::{Auth, Mode, OnGitHub, Process, Visit, wait_until};
use jiff::Timestamp;

use super::{hub, one_finding_at_first};

/// Opens pull requests with heads of their own, each idle for so many days, of which brake1 does not hear.
fn open_unheard(hub: &OnGitHub, idle_days: &[u64]) -> Vec<String> {
    hub.hold_webhooks();
    let open = |days: &u64| {
        let name = format!("branch-{}", hub.github.state().pulls.len());
        let head = hub.world.repo.push("a.txt", &name);
        let number = hub.open(|pull| pull.branch = name);
        hub.github.state().pull(number).updated_at =
            format!("{:.0}", Timestamp::now() - Duration::from_hours(24 * days));
        head
    };
    let heads = idle_days.iter().map(open).collect();
    hub.github.state().held_webhooks = None;
    heads
}

#[test]
fn pull_request_that_was_idle_for_two_weeks_gets_nothing_until_it_is_touched() {
    let mut hub = hub();
    let heads = open_unheard(&hub, &[15, 13, 12]);
    let forecast = Process::spawn(&mut hub.world.bare(&["doctor"])).finish().stdout;
    let forecast = Vec::from_iter(forecast.split_whitespace()).join(" ");
    assert!(forecast.contains("up to 2 pull requests in 1 repository, for roughly $"), "{forecast}");
    hub.world.restart_scheduler();
    heads[1..].iter().for_each(|head| hub.wait_for_check_on(head, "success", ""));
    assert_eq!((hub.check(&heads[0]), hub.world.model.jobs().len()), (None, 6));
    hub.edit(1, "assigned", |_| {});
    hub.wait_for_check_on(&heads[0], "success", "round 1");
}

#[test]
fn fresh_pull_request_goes_before_those_that_a_start_has_found() {
    let mut hub = hub();
    let older = open_unheard(&hub, &[1; 20]);
    hub.world.restart_scheduler();
    wait_until("the start is under way", || older.iter().any(|head| hub.check(head).is_some()));
    hub.world.repo.push("a.txt", "fresh\n");
    hub.open(|_| {});
    hub.wait_for_check("success", "");
    assert!(older.iter().filter(|head| hub.check(head).is_some()).count() < 10);
}

#[test]
fn event_waits_out_a_rate_limit_and_is_not_left_to_the_sweep() {
    let hub = hub();
    hub.github.state().limited_until = Some(Instant::now() + Duration::from_secs(4));
    hub.open(|_| {});
    hub.wait_for_check("success", "");
    assert_eq!(hub.github.state().reads.iter().filter(|read| read.contains("state=open")).count(), 1);
}

#[test]
fn label_starts_a_review_and_its_removal_does_not_end_one() {
    let hub = hub();
    hub.set_policy("labels = ['AI']");
    hub.world.model.script(one_finding_at_first);
    hub.open(|pull| pull.labels = vec!["bug"]);
    hub.wait_for_check("success", "none of the policy's `labels`");
    hub.edit(1, "labeled", |pull| pull.labels.push("ai"));
    hub.wait_for_check("failure", "needs a ruling");
    hub.edit(1, "unlabeled", |pull| pull.labels.clear());
    hub.comment(1, "agent", "/brake1 accept F1");
    hub.push(1, "fixed\n");
    hub.wait_for_check("success", "round 2 came back clean");
}

#[test]
fn api_is_reached_through_the_proxy() {
    let mut hub = OnGitHub::new(Mode::Embedded, Auth::Token);
    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    hub.world.setup.env.push(("HTTPS_PROXY".into(), format!("http://{}", proxy.local_addr().unwrap())));
    hub.world.setup.config = hub.world.setup.config.replace("http://", "https://");
    hub.world.write_config();
    let asked = std::thread::spawn(move || {
        let mut line = String::new();
        std::io::BufRead::read_line(&mut std::io::BufReader::new(proxy.accept().unwrap().0), &mut line).unwrap();
        line
    });
    hub.world.run(&["review", "acme/app#1"]).fails_with(&["cannot reach GitHub"]);
    wait_until("the proxy is asked", || asked.is_finished());
    assert!(asked.join().unwrap().starts_with(&hub.github.url.replace("http://", "CONNECT ")));
}

#[test]
fn init_creates_the_app_and_a_configuration_that_doctor_passes() {
    let hub = OnGitHub::new(Mode::Embedded, Auth::Token);
    let path = hub.world.path("server/config.toml");
    let command = |args: &[&str]| {
        let mut command = hub.world.bare(&[args, &["--config", path.to_str().unwrap()]].concat());
        Process::spawn(&mut command)
    };
    let args =
        ["init", "--github", "acme", "--host", &hub.github.url, "--public-url", "https://gate.invalid", "--json"];
    let mut init = command(&args);
    let mut browser = Visit::at("");
    let page = browser.get(&init.wait_for_log("as an owner of acme: "));
    let manifest = page.between("name=\"manifest\" value=\"", "\"").remove(0).replace("&#34;", "\"");
    let back =
        browser.post(&page.between(" action=\"", "\"")[0], &[("manifest", &manifest)]).header("location").to_owned();
    browser.get(&back.replace("state=", "state=x")).says(403, &[]);
    let in_the_way = path.with_file_name("github-client-secret");
    fs::create_dir(&in_the_way).unwrap();
    browser.get(&back).says(502, &["Cannot write"]);
    fs::remove_dir(in_the_way).unwrap();
    let manifest = hub.github.state().manifest.take().unwrap();
    assert!(browser.get(&back).header("location").ends_with("/apps/brake1/installations/new"));
    init.finish().exits(0);

    assert_eq!(manifest["hook_attributes"]["url"], "https://gate.invalid/webhooks/github");
    assert_eq!(manifest["callback_urls"][0], "https://gate.invalid/sign-in/github/callback");
    let files = fs::read_dir(path.parent().unwrap()).unwrap();
    assert_eq!(
        Vec::from_iter(files.map(|file| file.unwrap().metadata().unwrap().permissions().mode() & 0o777)),
        [0o600; 4]
    );
    let written = fs::read_to_string(&path).unwrap();
    insta::assert_snapshot!(written.replace(&hub.github.url, "https://github.example"));
    fs::write(&path, written + "[pools.default]\nkind = 'command'\ncommand = ['true']\n").unwrap();
    command(&["doctor"]).finish().exits(0);
    command(&args).finish().fails_with(&["exists already"]);
}
