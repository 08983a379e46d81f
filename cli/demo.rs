//! `brake1 demo`: the real commands on a scratch repository. Only the evaluator is scripted.

use std::{fs, time::Duration};

use anyhow::{Context as _, ensure};
use brake1_common::git::Git;
use clap::Parser as _;
use console::style;
use serde_json::{Value, json};

use crate::{
    args::{Cli, Global},
    commands, show,
};

const FILE: &str = "pages.py";
const BEFORE: &str = "def first_page(items: list[str], size: int) -> list[str]:\n    return items[:size]\n";
const SIGNATURE: &str = "\n\ndef page_count(items: list[str], size: int) -> int:\n";
const PROMISE: &str = "    \"\"\"The number of pages that it takes to show every item.\"\"\"\n";
const FAULTY: &str = "    return len(items) // size\n";
const FIXED: &str = "    return (len(items) + size - 1) // size\n";

pub async fn run(json: bool) -> anyhow::Result<()> {
    let scratch = tempfile::Builder::new().prefix("brake1-demo-").tempdir()?;
    let (repo, config) = (scratch.path().join("repo"), scratch.path().join("config.toml"));
    let evaluator = toml::Value::from(std::env::current_exe()?.to_str().context("brake1's own path is not UTF-8")?);
    let pool = format!("[pools.default]\nkind = 'command'\ncommand = [{evaluator}, 'demo-evaluator']\n");
    fs::write(&config, format!("retry_delay = '1s'\n{pool}"))?;
    fs::create_dir(&repo)?;
    let git = Git::sealed(&repo);
    git.run(&["init", "--quiet", "--initial-branch=main"]).await?;
    commit(&git, BEFORE, "Add paging").await?;
    git.run(&["switch", "--quiet", "--create", "page-count"]).await?;
    commit(&git, &[BEFORE, SIGNATURE, PROMISE, FAULTY].concat(), "Count the pages that a list needs").await?;

    // The commands print as they would for someone standing in that repository.
    std::env::set_current_dir(&repo)?;
    let global = Global { config: Some(config), is_demo: true, ..Global::default() };
    let step = async |story: &str, line: &str, expected: u8| {
        show::narrate(json, &format!("\n{}\n{}\n", style(story).cyan(), style(format!("$ {line}")).bold()));
        let command = Cli::try_parse_from(shlex::Shlex::new(line))?.command;
        let code = Box::pin(commands::run(&Global { is_quiet: json, ..global.clone() }, command)).await?;
        ensure!(code == expected, "the demo was cut short");
        Ok(())
    };
    show::narrate(
        json,
        "This demo runs brake1 on a scratch repository. The evaluator is scripted: no\n\
         model is called, nothing is spent, and the tokens and dollars are simulated.\n",
    );
    let story = "An agent's branch adds page_count(). A spend limit will stop two of its three\n\
                 evaluators: brake1 keeps the verdict that it has, waits, and buys only the two\n\
                 that are missing. Two report one defect at different lines, and it is joined.";
    step(story, "brake1 review", 1).await?;
    step("The author agrees with the major finding.", "brake1 accept F1", 0).await?;
    let story = "The minor one is true, but belongs in a change of its own.";
    step(story, "brake1 defer F3 --reason 'No function here checks its size yet.'", 0).await?;
    commit(&git, &[BEFORE, SIGNATURE, PROMISE, FIXED].concat(), "Count the last, partial page").await?;
    step("It commits a fix, and three fresh evaluators read the new commit.", "brake1 review", 0).await?;
    show::narrate(json, "\nTo review a branch of your own, run `brake1 review` on it.\n");
    if json {
        let reviews = commands::open(&global, &Default::default(), None, false).await?;
        let mut result = serde_json::to_value(reviews.status(&reviews.id(&Default::default()).await?, false).await?)?;
        result["scripted"] = true.into();
        show::result(&Global { json, ..global }, &result, |_| String::new())?;
    }
    Ok(())
}

async fn commit(git: &Git, content: &str, message: &str) -> anyhow::Result<()> {
    fs::write(git.dir().join(FILE), content)?;
    git.run(&["add", FILE]).await?;
    for (key, value) in [("user.name", "demo"), ("user.email", "demo@example.invalid")] {
        git.run(&["config", key, value]).await?;
    }
    git.run(&["commit", "--quiet", "--message", message]).await.map(drop)
}

/// The demo's `command` evaluator.
pub fn evaluate() -> anyhow::Result<()> {
    let request: Value = serde_json::from_reader(std::io::stdin().lock())?;
    let number = |key: &str| request[key].as_u64().unwrap_or(0);
    let slot = number("slot");
    // The wait is long enough for the progress display to be seen.
    std::thread::sleep(Duration::from_millis(400 + 200 * slot));
    let answer = if request["task"] == "recurrence" {
        json!({ "recurrences": [], "same": [["F1", "F2"]], "usage": { "input": 900, "output": 120 } })
    } else if (number("round"), number("attempt")) == (1, 1) && slot > 1 {
        let stopped = json!({ "cause": "spend_limit", "retry_after": 2, "message": "scripted" });
        json!({ "stopped": stopped, "usage": { "input": 12, "cache_write": 9_000, "output": 150 } })
    } else {
        let finding = (number("round") == 1).then_some(scripted_finding(slot));
        let axes = request["axes"].as_array().into_iter().flatten().map(|axis| {
            let findings: Vec<_> = finding.iter().filter(|finding| finding["axis"] == *axis).collect();
            json!({ "id": axis, "basis": "scripted: read pages.py", "findings": findings })
        });
        let usage = json!({ "input": 40, "cache_write": 14_000, "cache_read": 31_000, "output": 900 });
        json!({ "axes": axes.collect::<Vec<_>>(), "usage": usage })
    };
    Ok(serde_json::to_writer(std::io::stdout().lock(), &answer)?)
}

fn scripted_finding(slot: u64) -> Value {
    let (axis, quote, severity, title, reason) = match slot {
        1 => (
            "defects",
            FAULTY,
            "major",
            "The last, partial page is not counted",
            "Floor division drops a partial page: 5 items at size 2 give 2 pages, so the fifth item is never shown.",
        ),
        2 => (
            "requirement",
            PROMISE,
            "major",
            "page_count() gives fewer pages than a list needs",
            "The change promises the pages that a list needs, but one that is shorter than a page gets 0.",
        ),
        _ => (
            "defects",
            SIGNATURE,
            "minor",
            "A size of 0 raises ZeroDivisionError",
            "Nothing checks `size`, so page_count(items, 0) fails with an error that does not name the cause.",
        ),
    };
    json!({ "axis": axis, "path": FILE, "quote": quote.trim_matches('\n'), "severity": severity, "title": title, "reason": reason })
}
