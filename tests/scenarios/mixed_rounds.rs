//! A round whose slots take two pools in turn.

use std::time::Duration;

use brake1_testing::{Job, Mode, Reply, Setup, World};
use serde_json::{Value, json};

in_every_mode!(round_on_two_pools_sits_out_the_outage_of_either);

const CLAUDE: &str = "claude-sonnet-5-6";
const GPT: &str = "gpt-6.3-astra";

fn mixed(mode: Mode) -> World {
    let mut world = World::new(Setup { workers: 0, ..mode.with_kind("anthropic") });
    world.setup.config = format!(
        "[policy]\npool = ['default', 'second']\n\
         [pools.second]\nkind = 'openai-responses'\nmodel = '{GPT}'\nbase_url = '{}/v1'\nmax_job_usd = 2.0",
        world.model.url
    );
    world.write_config();
    if mode != Mode::Embedded {
        world.restart_scheduler();
    }
    if mode == Mode::Fleet {
        world.start_worker(3);
    }
    world
}

fn pools(status: &Value) -> Vec<&str> {
    let verdicts = status["jobs"].as_array().unwrap().iter().filter(|job| job["state"] == "verdict");
    verdicts.map(|job| job["pool"].as_str().unwrap()).collect()
}

fn round_on_two_pools_sits_out_the_outage_of_either(mode: Mode) {
    for (down, pool, kept) in [(CLAUDE, "default", &["second"][..]), (GPT, "second", &["default"; 2])] {
        let world = mixed(mode);
        let limit = Reply::Error(429, "insufficient_quota", "No").with_headers(&[("retry-after", "3600")]);
        world.model.script(move |job| if job.request["model"] == down { limit.clone() } else { job.clean() });
        let status = world.review_until_paused();
        assert_eq!((pools(&status), &status["state"]), (kept.to_vec(), &json!("paused")));
        assert!(status["reason"].as_str().unwrap().contains(&format!("`{pool}`")), "{status}");

        world.model.script(Job::clean);
        world.run(&["resume", pool, "--as-human"]).exits(0);
        let status = world.review(0);
        assert_eq!(
            (pools(&status), &status["rounds"][0]["attempts"]),
            (vec!["default", "second", "default"], &json!(1))
        );
        world.model.assert_billed(&status["usage"]);
    }
}

#[test]
fn each_pool_has_its_own_lead_and_its_own_allowance() {
    let world = mixed(Mode::Serve);
    let preview = world.run_plain(&["review", "--dry-run"]).exits(0).stdout;
    assert!(preview.contains(&format!("3 jobs on {CLAUDE} and {GPT}")), "{preview}");
    world.model.set_latency(Duration::from_secs(2));
    world.model.script(|_| Reply::Hold);
    world.run(&["review", "--no-wait"]).exits(3);
    world.model.wait_until_holding(3);

    assert_eq!(world.run(&["pools"]).json(0)["budgets"][0]["reserved_usd"], 12.0);
    let jobs = world.model.jobs();
    assert!(jobs[2].request["model"] == CLAUDE && jobs[2].asked_at > jobs[0].asked_at + Duration::from_secs(2));
}

#[test]
fn findings_name_their_models_and_the_report_compares_them() {
    let world = mixed(Mode::Embedded);
    world.repo.push("a.txt", "one\ntwo\nboth\n\n\nfirst\n\n\nsecond\n\n\nwrong\n");
    world.model.script(|job| {
        let lines: &[_] = if job.request["model"] == GPT {
            &[(3, "both"), (9, "second"), (12, "wrong")]
        } else {
            &[(3, "both"), (6, "first")]
        };
        let finding =
            |(line, quote): &(u32, &str)| json!({ "path": "a.txt", "line": line, "quote": quote, "reason": quote });
        if job.is_recurrence {
            job.clean()
        } else {
            Reply::Answer(job.verdict(&Vec::from_iter(lines.iter().map(finding))))
        }
    });
    let status = world.review(1);
    let of = |quote: &str| status["findings"].as_array().unwrap().iter().find(|own| own["quote"] == quote).unwrap();
    assert_eq!([&of("both")["models"], &of("second")["models"]], [&json!([CLAUDE, GPT]), &json!([GPT])]);
    assert!(world.run_plain(&["status"]).stdout.contains(&format!("raised by 1 of 3 ({GPT})")));

    world.run(&["reject", of("wrong")["id"].as_str().unwrap(), "--reason", "It is meant."]);
    world.run(&["accept", "all"]);
    let jobs = status["jobs"].as_array().unwrap();
    let row = |name: &str, rejected: u32| {
        let own = jobs.iter().filter(|job| job["model"] == name && !job["slot"].is_null());
        let usd = (own.map(|job| job["usage"]["usd"].as_f64().unwrap()).sum::<f64>() * 1e6).round() / 1e6;
        json!({ "name": name, "accepted": 2, "deferred": 0, "rejected": rejected, "accepted_alone": 1, "usd": usd })
    };
    assert_eq!(world.run(&["report"]).json(0)["models"], json!([row(CLAUDE, 0), row(GPT, 1)]));
}

#[test]
fn list_that_is_empty_or_names_an_unknown_pool_is_refused() {
    let world = World::new(Mode::Embedded);
    for (list, fault) in
        [("[]", "at least one"), ("['default', 'other']", "no pool `other`"), ("[1]", "a list of them")]
    {
        world.repo.set_policy(&format!("pool = {list}"));
        world.run(&["review"]).fails_with(&["brake1.toml", fault]);
    }
}

#[test]
fn refusal_of_one_pool_cancels_no_slot_of_the_pool_that_falls_back_to_it() {
    let mut world = mixed(Mode::Embedded);
    world.setup.config = world.setup.config.replace("[policy]", "[policy]\nevaluators = 5");
    world.setup.pool = "fallback = 'second'\nconcurrency = 1".into();
    world.write_config();
    world.model.set_latency(Duration::from_millis(300));
    world
        .model
        .script(|job| if job.request["model"] == GPT { Reply::Text("").ends("content_filter") } else { job.clean() });
    assert_eq!(pools(&world.review(0)), ["default"; 3]);
}
