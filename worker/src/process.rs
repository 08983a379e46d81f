//! Runs one evaluator program under a supervisor, with bounds on its time and its output.

use std::{
    ffi::OsString,
    path::Path,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use brake1_common::{
    answer::{Cause, Stop},
    process_group::ProcessGroup,
};
use nix::sys::signal::{Signal, kill, killpg};
use tokio::{
    io::{AsyncBufReadExt as _, AsyncRead, AsyncReadExt as _, AsyncWriteExt as _, BufReader},
    process::Child,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{evaluator::stops, supervisor, workspace::JobFiles};

/// A program gets this long after each signal, since Claude Code prints its usage after SIGINT.
const GRACE: Duration = Duration::from_secs(3);
const OUTPUT_DEADLINE: Duration = Duration::from_secs(1);
const STDERR_KEPT: usize = 16 << 10;

pub struct Spawn<'a> {
    pub command: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub files: &'a JobFiles,
    pub input: Vec<u8>,
    pub timeout: Duration,
    pub max_output_bytes: u64,
}

pub struct Exit {
    pub status: ExitStatus,
    /// Only the end of standard error is kept.
    pub stderr: String,
    /// This stop is set only when brake1 itself ended the program.
    pub ended_for: Option<Stop>,
}

impl Exit {
    /// The exit status and standard error explain a stop when the program gave no better reason.
    pub fn into_stop(self) -> Stop {
        let mut last_lines: Vec<_> = self.stderr.lines().rev().filter(|line| !line.trim().is_empty()).take(3).collect();
        last_lines.reverse();
        let message = format!("the evaluator ended with {}. {}", self.status, last_lines.join(" "));
        self.ended_for.unwrap_or_else(|| Stop::new(Cause::Crash, message))
    }
}

pub async fn run(
    spawn: Spawn<'_>,
    cancel: &CancellationToken,
    mut on_line: impl FnMut(&[u8]) + Send,
) -> Result<Exit, Stop> {
    let cannot_run = |error| Stop::new(Cause::Crash, format!("cannot run the evaluator: {error}"));
    if let Some(program) = spawn.command.first().map(Path::new).filter(|program| !program.exists()) {
        return Err(Stop::new(Cause::Misconfigured, format!("{} is gone; install it again", program.display())));
    }
    let mut command = supervisor::command(spawn.files.overlay(), &spawn.command).map_err(cannot_run)?;
    command.envs(spawn.env).current_dir(spawn.files.dir());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(cannot_run)?;
    let (Some(mut stdin), Some(stdout), Some(stderr)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(Stop::new(Cause::Crash, "the evaluator has no pipes"));
    };

    let (overflow, exited, mut stderr_tail) = (CancellationToken::new(), CancellationToken::new(), Vec::new());
    let write = async move {
        // A program may answer without reading what it was asked.
        stdin.write_all(&spawn.input).await.ok();
    };
    let read = async {
        let (mut output, mut line) = (BufReader::new(stdout.take(spawn.max_output_bytes + 1)), Vec::new());
        while output.read_until(b'\n', &mut line).await.is_ok_and(|length| length > 0) {
            on_line(&line);
            line.clear();
        }
        if output.get_ref().limit() == 0 {
            overflow.cancel();
        }
    };
    let exchange = async {
        tokio::select! {
            _ = async { tokio::join!(write, read, keep_tail(stderr, &mut stderr_tail)) } => {}
            () = async { exited.cancelled().await; sleep(OUTPUT_DEADLINE).await } => {}
        }
    };
    let watch = async {
        let _exited = exited.clone().drop_guard();
        let group = ProcessGroup::of(&child);
        let ended_for = tokio::select! {
            biased;
            status = child.wait() => return (status, None),
            () = cancel.cancelled() => Some(stops::cancelled()),
            () = sleep(spawn.timeout) => Some(stops::timed_out(spawn.timeout)),
            () = overflow.cancelled() => None,
        };
        (end(&group, &mut child).await, ended_for)
    };
    let ((), (status, ended_for)) = tokio::join!(exchange, watch);

    let too_much = format!("its output is over the limit of {} MiB", spawn.max_output_bytes >> 20);
    let ended_for = overflow.is_cancelled().then(|| Stop::new(Cause::InvalidAnswer, too_much)).or(ended_for);
    let stderr = String::from_utf8_lossy(&stderr_tail).into_owned();
    Ok(Exit { status: status.map_err(cannot_run)?, stderr, ended_for })
}

async fn keep_tail(mut stream: impl AsyncRead + Unpin, tail: &mut Vec<u8>) {
    while stream.read_buf(tail).await.is_ok_and(|length| length > 0) {
        tail.drain(..tail.len().saturating_sub(STDERR_KEPT));
    }
}

/// The signals escalate: the program is asked to stop, then the supervisor kills its tree, then it is killed too.
async fn end(group: &ProcessGroup, supervisor: &mut Child) -> std::io::Result<ExitStatus> {
    if let Some(pid) = group.leader() {
        killpg(pid, Signal::SIGINT).ok();
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            match timeout(GRACE, supervisor.wait()).await {
                Ok(status) => return status,
                Err(_) => kill(pid, signal).ok(),
            };
        }
    }
    supervisor.wait().await
}
