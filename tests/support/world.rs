//! One scenario's repository, model, configuration and processes.

use std::{fs, path::PathBuf, process::Command};

use serde_json::Value;
use tempfile::TempDir;

use crate::{Model, Process, Repo, Run, amqp_url, claude, eventually, redis_url, wait_until};

pub const API_KEY: &str = "sk-scripted-not-a-real-key";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Embedded,
    Serve,
    /// A scheduler and two workers.
    Fleet,
}

/// How a scenario's configuration differs from the usual.
#[derive(Clone)]
pub struct Setup {
    pub mode: Mode,
    /// Top-level keys, and any tables after them.
    pub config: String,
    /// More keys for the pool.
    pub pool: String,
    /// More keys for the scheduler.
    pub scheduler: String,
    /// A shell script to run in place of the plain relay. In it, `relay` asks the scripted model.
    pub script: Option<String>,
    /// That of the pool.
    pub kind: &'static str,
    pub retry_delay: &'static str,
    /// Long by default, so that a busy machine is not taken for a dead worker.
    pub lease: &'static str,
    pub workers: usize,
    /// What a server may read. By default, the scenario's own folder.
    pub repos: Option<String>,
    pub env: Vec<(String, String)>,
}

impl From<Mode> for Setup {
    fn from(mode: Mode) -> Self {
        let (config, pool, scheduler, env) = Default::default();
        Self {
            mode,
            config,
            pool,
            scheduler,
            script: None,
            kind: "command",
            retry_delay: "50ms",
            lease: "12s",
            workers: 2,
            repos: None,
            env,
        }
    }
}

impl Mode {
    pub fn with_config(self, config: &str) -> Setup {
        Setup { config: config.to_owned(), ..self.into() }
    }

    pub fn with_script(self, script: &str) -> Setup {
        Setup { script: Some(script.to_owned()), ..self.into() }
    }

    pub fn with_claude_code(self) -> Setup {
        self.with_kind("claude-code")
    }

    pub fn with_kind(self, kind: &'static str) -> Setup {
        Setup { kind, ..self.into() }
    }
}

/// The repository has `a.txt` on `main`, and is on a branch `feature` that adds a line to it.
pub struct World {
    pub scheduler: Option<Process>,
    pub workers: Vec<Process>,
    pub repo: Repo,
    pub model: Model,
    pub setup: Setup,
    pub url: String,
    pub metrics_url: String,
    /// Starts the names of its queues and keys.
    pub prefix: String,
    dir: TempDir,
}

impl World {
    pub fn new(setup: impl Into<Setup>) -> Self {
        let dir = tempfile::Builder::new().prefix("brake1-test-").tempdir().unwrap();
        let repo = Repo::init(dir.path().join("repo"));
        repo.push("a.txt", "one\ntwo\n");
        repo.git(&["switch", "--quiet", "--create", "feature"]);
        repo.write("a.txt", "one\ntwo\nthree\n").commit("Count to three");
        fs::create_dir(dir.path().join("home")).unwrap();

        let (scheduler, workers, url, metrics_url) = Default::default();
        let prefix = uuid::Uuid::new_v4().simple().to_string();
        let mut world = Self {
            scheduler,
            workers,
            repo,
            model: Model::start(),
            setup: setup.into(),
            url,
            metrics_url,
            prefix,
            dir,
        };
        world.write_config();
        if world.setup.mode != Mode::Embedded {
            world.start_scheduler();
        }
        if world.setup.mode == Mode::Fleet {
            (0..world.setup.workers).for_each(|_| drop(world.start_worker(3)));
        }
        world
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write_config(&self) {
        let Setup { config, pool, scheduler, retry_delay, lease, .. } = &self.setup;
        let (dir, prefix, model) = (self.dir.path().display(), &self.prefix, &self.model.url);
        let relay = format!("curl --silent --show-error --header Expect: --data-binary @- {model}/command");
        let evaluator = match &self.setup.script {
            _ if self.setup.kind == "anthropic" => format!("kind = 'anthropic'\nbase_url = '{model}'"),
            _ if self.setup.kind.starts_with("openai") => {
                format!("kind = '{}'\nbase_url = '{model}/v1'", self.setup.kind)
            }
            _ if self.setup.kind == "claude-code" => {
                format!("kind = 'claude-code'\ncommand = ['{}']\nbase_url = '{model}'", claude())
            }
            None => format!("kind = 'command'\ncommand = {:?}", relay.split(' ').collect::<Vec<_>>()),
            Some(script) => {
                fs::write(self.path("evaluator.sh"), format!("OUT='{dir}'\nrelay() {{ {relay}; }}\n{script}\n"))
                    .unwrap();
                "kind = 'command'\ncommand = ['sh', 'evaluator.sh']".to_owned()
            }
        };
        // A scheduler that restarts keeps its address, as its clients expect.
        let listen = self.url.strip_prefix("http://").unwrap_or("127.0.0.1:0");
        let tokens = ["viewer", "author", "human"]
            .map(|role| format!("{{ name = '{role}', role = '{role}', env = 'TOKEN_{role}' }}"));
        let repos = self.setup.repos.clone().unwrap_or_else(|| format!("file://{dir}/*"));
        let text = format!(
            "retry_delay = '{retry_delay}'\nlease = '{lease}'\n{config}\n\
             [scheduler]\n{scheduler}listen = '{listen}'\nmetrics_listen = '127.0.0.1:0'\nrepos = ['{repos}']\ntokens = [{}]\n\
             [worker]\nlisten = '127.0.0.1:0'\n[queue]\nprefix = '{prefix}'\n[store]\nprefix = '{prefix}'\n\
             [pools.default]\n{evaluator}\napi_key_env = 'MODEL_KEY'\n{pool}\n",
            tokens.join(", ")
        );
        fs::write(self.path("config.toml"), text).unwrap();
    }

    /// brake1 with nothing of the caller's environment but the PATH, and no flags added.
    pub fn bare(&self, args: &[&str]) -> Command {
        let mut command = Command::new(std::env::var_os("CARGO_BIN_EXE_brake1").expect("cargo runs the tests"));
        command.args(args).current_dir(&self.repo.dir).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.path("home")).env("TZ", "UTC");
        command.env("BRAKE1_CONFIG", self.path("config.toml")).env("MODEL_KEY", API_KEY);
        command.envs(["viewer", "author", "human"].map(|role| (format!("TOKEN_{role}"), format!("{role}-secret"))));
        if self.setup.mode == Mode::Fleet {
            command.env("BRAKE1_AMQP_URL", amqp_url()).env("BRAKE1_REDIS_URL", redis_url());
        }
        command.envs(self.setup.env.clone());
        command
    }

    /// The same command line works in every mode: on a server it gains a token and the review's address.
    pub fn command(&self, args: &[&str]) -> Command {
        // An order to a pool takes a human's token, but no such flag.
        let is_order = args.first().is_some_and(|word| ["pause", "resume"].contains(word));
        let mut command =
            self.bare(&Vec::from_iter(args.iter().copied().filter(|word| !is_order || *word != "--as-human")));
        if self.setup.mode != Mode::Embedded {
            command.env("BRAKE1_TOKEN", if args.contains(&"--as-human") { "human-secret" } else { "author-secret" });
            command.args(["--server", &self.url]);
            let needs_no_repo = ["list", "report", "pools", "--repo", "--review"];
            if !is_order && !args.iter().any(|word| needs_no_repo.contains(word) || word.contains('#')) {
                command.args(["--repo", &self.repo.url()]);
            }
        }
        command
    }

    /// Starts a command, with `--json`.
    pub fn spawn(&self, args: &[&str]) -> Process {
        Process::spawn(self.command(args).arg("--json"))
    }

    /// Runs a command, with `--json`.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Run {
        self.spawn(args).finish()
    }

    #[track_caller]
    pub fn run_plain(&self, args: &[&str]) -> Run {
        Process::spawn(&mut self.command(args)).finish()
    }

    #[track_caller]
    pub fn review(&self, code: i32) -> Value {
        self.run(&["review"]).json(code)
    }

    /// The status once a review that is under way has come to a pause.
    #[track_caller]
    pub fn review_until_paused(&self) -> Value {
        self.run(&["review", "--no-wait"]).exits(3);
        if self.setup.mode == Mode::Embedded {
            return self.run(&["status", "--wait"]).json(3);
        }
        self.status_when("it is paused", |status| status["state"] == "paused")
    }

    /// The id of the process that runs an embedded review's jobs, if there is one.
    pub fn background_process(&self) -> Option<nix::unistd::Pid> {
        let listed = Command::new("ps").args(["-A", "-ww", "-o", "pid=,args="]).output().unwrap().stdout;
        let command = format!("brake1 background {}", self.dir.path().canonicalize().unwrap().display());
        let listed = String::from_utf8_lossy(&listed);
        let line = listed.lines().find(|line| line.contains(&command))?;
        Some(nix::unistd::Pid::from_raw(line.split_whitespace().next()?.parse().ok()?))
    }

    pub fn kill_background_process(&self) {
        nix::sys::signal::kill(self.background_process().unwrap(), nix::sys::signal::SIGKILL).unwrap();
    }

    #[track_caller]
    pub fn status_when(&self, what: &str, check: impl Fn(&Value) -> bool) -> Value {
        eventually(what, || serde_json::from_str(&self.run(&["status"]).stdout).ok().filter(&check))
    }

    pub fn start_scheduler(&mut self) {
        self.write_config();
        let mut scheduler =
            Process::spawn(&mut self.bare(&[if self.setup.mode == Mode::Serve { "serve" } else { "scheduler" }]));
        (self.url, self.metrics_url) = (scheduler.wait_for_log("API on "), scheduler.wait_for_log("metrics on "));
        self.scheduler = Some(scheduler);
        wait_until("the scheduler is ready", || self.get("/readyz", None).0 == 200);
    }

    /// With SIGTERM, so that the next one need not wait for the lease.
    pub fn restart_scheduler(&mut self) {
        let scheduler = self.scheduler.take().unwrap();
        scheduler.signal(nix::sys::signal::Signal::SIGTERM);
        scheduler.finish().exits(0);
        self.start_scheduler();
    }

    /// Returns the URL of its metrics.
    pub fn start_worker(&mut self, concurrency: usize) -> String {
        let mut worker = Process::spawn(&mut self.bare(&["worker", "--concurrency", &concurrency.to_string()]));
        let url = worker.wait_for_log("worker metrics on ");
        self.workers.push(worker);
        url
    }

    /// Asks for the review of a new branch that has a change of its own, and does not wait.
    pub fn start_review_of(&self, branch: &str) {
        self.repo.git(&["switch", "--quiet", "--create", branch, "feature"]);
        self.repo.push("a.txt", &format!("{branch}\n"));
        let code = self.run(&["review", "--no-wait"]).code;
        assert!(matches!(code, Some(0 | 3)), "{code:?}");
    }

    /// The environment in which git reaches every `file://` URL through this shell script, as if it were `ssh`.
    /// In the script, `connect` runs git's other end.
    pub fn remote_behind(&self, script: &str) -> Vec<(String, String)> {
        let file = self.path(&format!("ssh-{}", uuid::Uuid::new_v4().simple()));
        fs::write(&file, format!("for last; do :; done\nconnect() {{ exec sh -c \"$last\"; }}\n{script}\n")).unwrap();
        let variables = [
            ("GIT_SSH_COMMAND", &*format!("sh {}", file.display())),
            ("GIT_SSH_VARIANT", "ssh"),
            ("GIT_CONFIG_COUNT", "1"),
            ("GIT_CONFIG_KEY_0", "url.ssh://remote.invalid/.insteadOf"),
            ("GIT_CONFIG_VALUE_0", "file:///"),
        ];
        variables.map(|(name, value)| (name.into(), value.into())).into()
    }

    pub fn get(&self, path: &str, token: Option<&str>) -> (u16, String) {
        send(reqwest::Method::GET, &format!("{}{path}", self.url), token, String::new())
    }

    pub fn post(&self, path: &str, token: &str, body: impl ToString) -> (u16, String) {
        send(reqwest::Method::POST, &format!("{}{path}", self.url), Some(token), body.to_string())
    }

    /// The sum of the series at `url` whose lines hold all of `parts`.
    pub fn metric(url: &str, parts: &[&str]) -> u64 {
        let (_, text) = send(reqwest::Method::GET, &format!("{url}/metrics"), None, String::new());
        let series = text.lines().filter(|line| !line.starts_with('#') && parts.iter().all(|part| line.contains(part)));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }
}

pub(crate) fn http() -> reqwest::blocking::Client {
    reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

fn send(method: reqwest::Method, url: &str, token: Option<&str>, body: String) -> (u16, String) {
    let request = http().request(method, url).body(body);
    let response = if let Some(token) = token { request.bearer_auth(token) } else { request }.send();
    response.map_or((0, String::new()), |response| (response.status().as_u16(), response.text().unwrap()))
}
