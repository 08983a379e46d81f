//! The baseline: three `claude -p` at once, each given the context and the diff.

use std::{
    fs::{self, File},
    process::{Command, Stdio},
};

use brake1_testing::{API_KEY, World, claude};

const EVALUATORS: usize = 3;

/// Returns whether all three have answered.
pub fn round(world: &World) -> bool {
    let preview = world.run(&["review", "--dry-run"]).json(0);
    let (context, prompt) = (world.path("context.md"), world.path("prompt.md"));
    fs::write(&context, preview["panels"][0]["context"].as_str().unwrap()).unwrap();
    let diff = world.repo.git(&["diff", "-M", "main...HEAD"]);
    fs::write(&prompt, format!("{diff}\n\nReview this change, and answer for each of: defects.\n")).unwrap();

    let start = |evaluator: usize| {
        let home = world.path(&format!("home-{evaluator}"));
        fs::create_dir_all(&home).unwrap();
        let mut command = Command::new(claude());
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", home);
        command.env("ANTHROPIC_API_KEY", API_KEY).env("ANTHROPIC_BASE_URL", &world.model.url);
        command.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1").env("CLAUDE_CODE_DISABLE_FILE_MENTIONS", "1");
        command.env("CLAUDE_CODE_ATTRIBUTION_HEADER", "0").env("CLAUDE_CODE_MAX_RETRIES", "0");
        command.args(["-p", "--model", "claude-sonnet-5-6", "--tools", "Read,Grep,Glob", "--max-turns", "300"]);
        command.args(["--permission-mode", "dontAsk", "--restricted", "--strict-mcp-config"]);
        command.args(["--disable-slash-commands", "--no-session-persistence", "--append-system-prompt-file"]);
        command.arg(&context).current_dir(&world.repo.dir);
        command.stdin(File::open(&prompt).unwrap()).stdout(Stdio::piped()).spawn().unwrap()
    };
    let ended = Vec::from_iter((0..EVALUATORS).map(start)).into_iter().map(|child| child.wait_with_output().unwrap());
    Vec::from_iter(ended).iter().all(|output| output.status.success())
}
