//! Times brake1's own share of a round, with an evaluator that answers at once.
//!
//! `cargo bench --bench overhead` uses generated repositories. `-- DIR BASE HEAD` uses a change of your own, and
//! `--features services` under `tests/run --exec` adds a fleet.

use std::{
    fmt::Write as _,
    time::{Duration, Instant},
};

use brake1_testing::{Auth, Mode, OnGitHub, Reply, Repo, WEBHOOK_SECRET, World};
use serde_json::json;

const RUNS: usize = 5;

const INSTANT_EVALUATOR: &str = r#"cat >/dev/null
clean() { printf '{"id": "%s", "basis": "nothing", "findings": []}' "$1"; }
printf '{"axes": ['; for axis in defects requirement rules; do clean $axis; printf ,; done; clean impression
printf '], "usage": {"input": 1}}'"#;

/// Files of 40 lines, with a branch that rewrites half of the lines in as many as it takes.
fn generate(repo: &Repo, files: usize, diff_lines: usize) {
    let write = |number: usize, version: &str| {
        let mut text = String::new();
        for line in 0..40 {
            writeln!(text, "let value_{line} = {}({number}, {line});", if line < 20 { version } else { "same" })
                .unwrap();
        }
        repo.write(format!("src/{}/{number}.rs", number % 500), text);
    };
    repo.git(&["config", "gc.auto", "0"]);
    repo.git(&["switch", "--quiet", "main"]);
    (0..files).for_each(|number| write(number, "old"));
    repo.commit("Add the files");
    repo.git(&["switch", "--quiet", "-C", "feature"]);
    (0..diff_lines / 40).for_each(|number| write(number, "new"));
    repo.commit("Change some of them");
    repo.git(&["repack", "-adq"]);
}

fn time(world: &World, command: &str) -> Duration {
    let start = Instant::now();
    let output = world.command(&[command]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    start.elapsed()
}

fn median(mut run: impl FnMut(usize) -> Duration) -> Duration {
    let mut times: Vec<_> = (0..RUNS).map(&mut run).collect();
    times.sort();
    times[RUNS / 2]
}

fn measure(name: &str, fill: impl Fn(&Repo)) {
    for mode in [Mode::Embedded, Mode::Serve].into_iter().chain(cfg!(feature = "services").then_some(Mode::Fleet)) {
        let world = World::new(mode.with_script(INSTANT_EVALUATOR));
        fill(&world.repo);
        let first = time(&world, "review");
        let later = median(|run| {
            world.repo.push("later.txt", &run.to_string());
            time(&world, "review")
        });
        let times = [
            first,
            later,
            carried(mode, &fill),
            median(|_| time(&world, "status")),
            median(|_| time(&world, "list")),
            median(|_| time(&world, "report")),
        ];
        println!("| {name} | {mode:?} | {} |", times.map(|time| time.as_millis().to_string()).join(" | "));
    }
}

/// The pass of evaluators that have read, listed and searched the whole repository, after a rebase over 100 files.
fn carried(mode: Mode, fill: impl Fn(&Repo)) -> Duration {
    let world = World::new(mode.with_kind("anthropic"));
    fill(&world.repo);
    let calls = vec![
        ("read", json!({ "path": "src/7/7.rs" })),
        ("read_base", json!({ "path": "src/1/1.rs" })),
        ("list", json!({ "path": "src/7" })),
        ("search", json!({ "pattern": r"same\(7, 39\)" })),
        ("search", json!({ "pattern": r"new\(\d+, 0\)", "path": "*.rs" })),
    ];
    world.model.script(move |job| if job.turn == 0 { Reply::Tools(calls.clone()) } else { job.clean() });
    time(&world, "review");
    let (requests, repo) = (world.model.jobs().len(), &world.repo);
    let time = median(|run| {
        repo.git(&["switch", "--quiet", "main"]);
        (0..100).for_each(|file| _ = repo.write(format!("elsewhere/{file}.rs"), format!("let run = {run};\n")));
        repo.commit("Move on");
        repo.git(&["rebase", "--quiet", "main", "feature"]);
        time(&world, "review")
    });
    assert_eq!(world.model.jobs().len(), requests, "the pass was not carried");
    time
}

/// From sending one until it is answered, by which time it is stored.
fn webhooks() {
    let hub = OnGitHub::new(Mode::Fleet, Auth::App);
    for kilobytes in [30, 300, 25_000] {
        let repository = json!({ "id": 1, "full_name": "acme/app", "description": "x".repeat(kilobytes * 1_000) });
        let event = json!({ "repository": repository, "sha": "a".repeat(40), "context": "tests" }).to_string();
        let time = median(|_| {
            let start = Instant::now();
            assert_eq!(hub.post_webhook("status", &event, WEBHOOK_SECRET), 202);
            start.elapsed()
        });
        println!("A webhook of {kilobytes} KB takes {:.1} ms, with signing it.", time.as_secs_f64() * 1e3);
    }
}

fn main() {
    println!(
        "| Change | Mode | First round, ms | Later round, ms | Carried pass, ms | `status`, ms | `list`, ms | `report`, ms |\n| --- | --- | --- | --- | --- | --- | --- | --- |"
    );
    let args: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if let [dir, base, head] = &args[..] {
        let dir = std::path::absolute(dir).unwrap();
        return measure(head, |repo| repo.import(&dir, base, head));
    }
    for (files, diff_lines) in [(500, 400), (5_000, 2_000), (50_000, 20_000)] {
        measure(&format!("{files} files, {diff_lines} lines"), |repo| generate(repo, files, diff_lines));
    }
    if cfg!(feature = "services") {
        webhooks();
    }
}
