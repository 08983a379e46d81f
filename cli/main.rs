//! The `brake1` binary: arguments, wiring and terminal output.

mod args;
mod client;
mod commands;
mod demo;
mod dirs;
mod doctor;
mod embedded;
mod follow;
mod front;
mod init;
mod reload;
mod services;
mod show;
mod signals;

use std::{io::IsTerminal as _, process::ExitCode};

use brake1_scheduler::writer::NOTICES;
use clap::Parser as _;
use tracing_subscriber::EnvFilter;

use crate::args::{Cli, Command};

const ERROR: u8 = 2;

fn main() -> ExitCode {
    if let Some(code) = brake1_worker::supervisor::run_if_asked().or_else(embedded::detach_if_asked) {
        return code;
    }
    let mut cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(usage) => {
            if usage.use_stderr() && std::env::args_os().any(|argument| argument == "--json" || argument == "--brief") {
                let message = usage.to_string();
                show::error_json(message.split("\n\n").next().unwrap_or_default().trim_start_matches("error: "));
            }
            usage.exit()
        }
    };
    cli.global.json |= cli.global.brief;
    let json = cli.global.json;
    match run(cli) {
        Ok(code) => ExitCode::from(code),
        Err(error) => {
            let message = format!("{error:#}");
            show::error(&message);
            if json {
                show::error_json(&message);
            }
            ExitCode::from(ERROR)
        }
    }
}

fn run(Cli { global, command }: Cli) -> anyhow::Result<u8> {
    let is_service = matches!(command, Command::Scheduler | Command::Worker { .. } | Command::Serve { .. });
    // Someone at a terminal reads the same in the command's result.
    let default_filter = if is_service { "brake1=info".into() } else { format!("brake1=warn,{NOTICES}=off") };
    let logs = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(std::env::var("BRAKE1_LOG").unwrap_or(default_filter)))
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false);
    match std::env::var("BRAKE1_LOG_FORMAT").unwrap_or_default().as_str() {
        "" | "text" => logs.init(),
        "json" => logs.json().flatten_event(true).with_span_list(false).init(),
        _ => anyhow::bail!("BRAKE1_LOG_FORMAT must be `text` or `json`"),
    }
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(commands::run(&global, command));
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    result
}
