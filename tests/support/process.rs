//! A child process whose output can be read while it runs, and that does not outlive its test.

use std::{
    fs,
    process::{Child, Command, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::eventually;

pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

#[derive(Debug)]
pub struct Run {
    /// None if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdin(Stdio::null()).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Self { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().try_into().unwrap()), signal).unwrap();
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn output(&self) -> String {
        fs::read_to_string(&self.stdout).unwrap()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    /// The rest of the first line of its log that holds `text`.
    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) -> String {
        eventually(&format!("the log says {text:?}"), || {
            let has_ended = self.child.try_wait().unwrap().is_some();
            let rest =
                self.log().split_once(text).and_then(|(_, rest)| Some(rest.split_once(['\n', '"'])?.0.to_owned()));
            assert!(rest.is_some() || !has_ended, "it ended without saying {text:?}");
            rest
        })
    }

    #[track_caller]
    pub fn finish(mut self) -> Run {
        let status = eventually("brake1 ends", || self.child.try_wait().unwrap());
        Run { code: status.code(), stdout: self.output(), stderr: self.log() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            eprintln!("--- log of process {}:\n{}", self.child.id(), self.log());
        }
    }
}

impl Run {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    /// Its JSON, once it is known to have exited with `code`.
    #[track_caller]
    pub fn json(self, code: i32) -> Value {
        serde_json::from_str(&self.exits(code).stdout).unwrap()
    }

    /// It failed with an error that holds each of `phrases`.
    #[track_caller]
    pub fn fails_with(self, phrases: &[&str]) -> Self {
        let run = self.exits(2);
        for phrase in phrases {
            assert!(run.stderr.contains(phrase), "{phrase:?} is not in: {}", run.stderr);
        }
        run
    }
}

/// The most memory that a process has had, on Linux.
pub fn peak_megabytes(pid: u32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kibibytes = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
    kibibytes.parse::<f64>().unwrap() * 1024.0 / 1e6
}

/// A zombie that nobody has reaped is not.
pub fn is_alive(pid: &str) -> bool {
    let state = Command::new("ps").args(["-o", "stat=", "-p", pid.trim()]).output().unwrap().stdout;
    state.first().is_some_and(|state| *state != b'Z')
}
