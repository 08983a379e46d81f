//! A small process between a worker and each evaluator, which is brake1's own binary run again.
//!
//! A supervisor outlives a killed worker just long enough to kill the evaluator's whole process tree.

use std::{
    ffi::{OsStr, OsString},
    io,
    os::unix::process::ExitStatusExt as _,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::Context as _;
use nix::unistd::{Pid, getppid};
use tokio::{
    process::Command,
    signal::unix::{SignalKind, signal},
};

const ARGUMENT: &str = "__supervise";
const PARENT_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// On Linux this stays the running binary when an upgrade replaces its file.
pub fn own_binary() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// A supervised program gets a process group of its own and an empty environment.
pub(crate) fn command(overlay: Option<&Path>, program: &[OsString]) -> io::Result<Command> {
    let mut command = Command::new(own_binary()?);
    command.arg0("brake1").arg(ARGUMENT).arg(std::process::id().to_string()).arg(overlay.unwrap_or(Path::new("")));
    command.args(program).env_clear().process_group(0);
    Ok(command)
}

/// `main` must call this first, while it has one thread. Only a supervisor process gets an exit code.
pub fn run_if_asked() -> Option<ExitCode> {
    let args: Vec<_> = std::env::args_os().collect();
    let [_, argument, worker, overlay, program @ ..] = &args[..] else { return None };
    (argument == ARGUMENT).then(|| {
        supervise(worker, overlay, program).unwrap_or_else(|error| {
            eprintln!("{error:#}");
            ExitCode::from(127)
        })
    })
}

fn supervise(worker: &OsStr, overlay: &OsStr, program: &[OsString]) -> anyhow::Result<ExitCode> {
    let worker = Pid::from_raw(worker.to_string_lossy().parse()?);
    if !overlay.is_empty() {
        crate::workspace::overlay::mount_over_current_dir(Path::new(overlay))?;
    }
    let [program, args @ ..] = program else { return Ok(ExitCode::SUCCESS) };
    let mut command = Command::new(program);
    tree::adopt(command.args(args))?;

    let wait = async {
        // SIGINT goes to the whole group and is meant for the evaluator. Listening for it keeps this process alive.
        let (_interrupts, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let mut child = command.spawn().with_context(|| format!("cannot start {}", program.display()))?;
        let orphaned = async {
            while getppid() == worker {
                tokio::time::sleep(PARENT_POLL_INTERVAL).await;
            }
        };
        anyhow::Ok(tokio::select! {
            status = child.wait() => Some(status?),
            _ = terminate.recv() => None,
            () = orphaned => None,
        })
    };
    let status = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(wait);
    tree::kill();
    let Some(status) = status? else {
        nix::sys::signal::killpg(Pid::this(), nix::sys::signal::SIGKILL)?;
        return Ok(ExitCode::FAILURE);
    };
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
}

/// On Linux even a process that leaves its group and its parent stays a descendant of the supervisor.
#[cfg(target_os = "linux")]
mod tree {
    use nix::{
        sys::{
            prctl,
            signal::{self, Signal},
            wait::{WaitPidFlag, WaitStatus, waitpid},
        },
        unistd::Pid,
    };

    pub fn adopt(evaluator: &mut tokio::process::Command) -> nix::Result<()> {
        // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
        #[expect(unsafe_code, reason = "only the child can ask to die with its parent")]
        unsafe {
            evaluator.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?));
        }
        prctl::set_child_subreaper(true)
    }

    /// Each process that dies hands its children to the supervisor, so the killing repeats until none is left.
    pub fn kill() {
        while let Ok(status) = waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            if status == WaitStatus::StillAlive {
                let killed: Vec<_> = children().filter(|child| signal::kill(*child, Signal::SIGKILL).is_ok()).collect();
                if killed.is_empty() {
                    return;
                }
                for child in killed {
                    waitpid(child, None).ok();
                }
            }
        }
    }

    fn children() -> impl Iterator<Item = Pid> {
        std::fs::read_dir("/proc").into_iter().flatten().filter_map(|entry| {
            let pid: i32 = entry.ok()?.file_name().to_str()?.parse().ok()?;
            let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
            // A program's name may contain anything, so fields are counted from the bracket that ends it.
            let parent: i32 = String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()?;
            (parent == Pid::this().as_raw()).then(|| Pid::from_raw(pid))
        })
    }
}

/// Outside Linux, only the process group identifies an evaluator's descendants.
#[cfg(not(target_os = "linux"))]
mod tree {
    pub fn adopt(_evaluator: &mut tokio::process::Command) -> nix::Result<()> {
        Ok(())
    }

    pub fn kill() {}
}
