//! Pools that say no, for every worker at once, and what the operator hears of it.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use brake1_testing::{Chat, Mode, Reply, Setup, World, wait_until};
use serde_json::{Value, json};

in_every_mode!(
    fallback_takes_the_jobs_of_a_paused_pool,
    operator_can_pause_and_resume_a_pool;
    on servers:
    reviews_sleep_through_a_spend_stop_while_authors_push,
    pause_survives_a_restart,
    bad_credential_and_escalation_are_each_told_once_as_plain_text,
);

fn open_reviews(world: &World, count: usize) -> Vec<String> {
    let branches: Vec<_> = (0..count).map(|number| format!("branch-{number}")).collect();
    for branch in &branches {
        world.repo.git(&["switch", "--quiet", "--create", branch, "feature"]);
        world.repo.push("a.txt", &format!("{branch}\n"));
        world.run(&["review", "--no-wait"]).exits(3);
    }
    branches
}

fn pool(world: &World) -> Value {
    world.run(&["pools"]).json(0)["pools"][0].clone()
}

fn reviews_sleep_through_a_spend_stop_while_authors_push(mode: Mode) {
    let mut setup = Setup { pool: "concurrency = 6".into(), retry_delay: "100ms", ..mode.into() };
    let chat = Chat::of(&mut setup);
    let world = World::new(setup);
    world.model.script(|job| if job.slot == 1 { job.clean() } else { Reply::Hold });
    let branches = open_reviews(&world, 8);
    world.model.wait_until_holding(6);
    let (at_once, most) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    world.model.script(|_| Reply::stop("spend_limit"));
    wait_until("the first refusals are in", || pool(&world)["state"] == "paused" && pool(&world)["running"] == 0);
    let (seen, peak) = (at_once.clone(), most.clone());
    world.model.script(move |_| {
        peak.fetch_max(seen.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
        std::thread::sleep(std::time::Duration::from_millis(50));
        seen.fetch_sub(1, Ordering::SeqCst);
        Reply::turn_away("spend_limit", None)
    });
    let replaced = world.repo.head();
    world.repo.push("a.txt", "pushed in the night\n");
    let before = world.model.jobs().len();
    wait_until("three probes have been refused", || world.model.jobs().len() >= before + 3);
    assert_eq!(most.load(Ordering::SeqCst), 1, "only one probe at a time");

    world.model.script(|job| job.clean());
    world.run(&["resume", "default", "--as-human"]).exits(0);
    for branch in &branches {
        let status = world.run(&["status", "--wait", "--head", branch]).json(0);
        let last = status["rounds"].as_array().unwrap().last().unwrap();
        let bought = |job: &&Value| job["state"] == "verdict" && job["round"] == last["number"];
        assert_eq!(status["jobs"].as_array().unwrap().iter().filter(bought).count(), 3, "{status}");
    }
    assert!(world.model.jobs()[before + 1..].iter().all(|job| job.head != replaced));
    let report = world.run(&["report"]).json(0);
    world.model.assert_billed(&report["total"]);
    assert!(report["verdicts_carried"].as_u64() > Some(0) && report["escalations"] == json!([]), "{report}");
    assert_eq!(chat.wait_for(1).len(), 1);
}

fn pause_survives_a_restart(mode: Mode) {
    let mut world = World::new(mode);
    world.model.script(|_| Reply::turn_away("spend_limit", Some(7_200.0)));
    world.run(&["review", "--no-wait"]).exits(3);
    world.status_when("it is paused", |status| status["state"] == "paused");
    wait_until("all are turned away", || pool(&world)["running"] == 0);
    let (until, asked) = (pool(&world)["resume_at"].clone(), world.model.jobs().len());
    world.restart_scheduler();
    assert_eq!((&world.run(&["status"]).json(3)["resume_at"], world.model.jobs().len()), (&until, asked));
    assert!(until.is_string());
}

fn fallback_takes_the_jobs_of_a_paused_pool(mode: Mode) {
    let spare = "[pools.spare]\nkind = 'command'\ncommand = ['sh', 'evaluator.sh']\nmodel = 'claude-opus-5-6'";
    let world = World::new(Setup { pool: format!("fallback = 'spare'\n{spare}"), ..mode.with_script("relay") });
    world.model.script(|job| match job.request["model"] == "claude-opus-5-6" {
        false if job.slot > 1 => Reply::turn_away("rate_limit", Some(3_600.0)),
        _ => job.clean(),
    });
    let status = world.review(0);
    assert_eq!((&status["rounds"][0]["attempts"], status["jobs"].as_array().unwrap().len()), (&json!(1), 3));
    assert_eq!((&status["jobs"][2]["pool"], &status["jobs"][2]["usage"]["usd"]), (&json!("spare"), &json!(0.0034)));
}

fn operator_can_pause_and_resume_a_pool(mode: Mode) {
    let world = World::new(mode);
    let order = |args: &[&str]| world.run(&[args, &["--as-human"]].concat());
    order(&["pause", "other"]).fails_with(&["default"]);
    if mode != Mode::Embedded {
        world.run(&["pause", "default"]).fails_with(&["needs a human"]);
    }
    assert_eq!(order(&["pause", "default", "--reason", "new key"]).json(0)["pools"][0]["state"], "held");
    let status = world.run(&["review", "--no-wait"]).json(3);
    assert!(status["reason"].to_string().contains("new key") && status["resume_at"].is_null(), "{status}");
    assert!(world.model.jobs().is_empty());
    order(&["resume", "default"]).exits(0);
    assert_eq!(world.review(0)["rounds"][0]["attempts"], 1);
}

fn bad_credential_and_escalation_are_each_told_once_as_plain_text(mode: Mode) {
    let mut setup = Setup { scheduler: "public_url = 'https://gate.invalid/'\n".into(), workers: 1, ..mode.into() };
    let chat = Chat::of(&mut setup);
    let mut world = World::new(setup);
    chat.set_down(true);
    let refusal = json!({ "stopped": { "cause": "auth", "retry_after": 3_600, "message": "<!channel> & @here" } });
    world.model.script(move |_| Reply::Raw(refusal.to_string()));
    open_reviews(&world, 2);
    world.scheduler.as_mut().unwrap().wait_for_log("the notification URL answered 503");
    assert!(!world.scheduler.as_ref().unwrap().log().contains("secret-path"));
    world.model.script(|job| if job.prompt.contains("branch-1") { Reply::stop("crash") } else { job.clean() });
    world.restart_scheduler();
    chat.set_down(false);
    let id = world.review(4)["id"].as_str().unwrap().to_owned();
    let texts = chat.wait_for(2);
    assert!(texts[1].ends_with(&format!("\nhttps://gate.invalid/reviews/{id}")));
    assert!(
        texts[0].contains("auth: &lt;!channel&gt; &amp; @\u{200b}here") && texts[0].contains("brake1 resume default")
    );
    assert!(
        texts.len() == 2 && texts[1].contains("branch-1 of file://") && texts[1].contains("needs a human"),
        "{texts:?}"
    );
}

#[test]
fn credential_is_masked_in_a_notification() {
    let mut setup = Setup::from(Mode::Serve);
    let chat = Chat::of(&mut setup);
    let world = World::new(setup);
    let key = ["ghp_", "q7ZrT2mKx9WbN4vHc8", "LsD3yPf6GjA5uE1oRi"].concat();
    let refusal =
        json!({ "stopped": { "cause": "auth", "retry_after": 3_600, "message": format!("{key} was refused") } });
    world.model.script(move |_| Reply::Raw(refusal.to_string()));
    open_reviews(&world, 1);
    assert!(chat.wait_for(1)[0].contains("REDACTED was refused"));
}
