//! A stateful fake GitHub Enterprise host with one real git repository, and what people do on it.

mod git_http;
mod rest;
mod schema;
mod state;
mod web;

use std::{
    fs,
    process::Command,
    sync::{Arc, LazyLock, Mutex, MutexGuard},
};

use axum::routing::any;
use hmac::{Hmac, KeyInit as _, Mac as _};
use serde_json::{Value, json};
use tempfile::TempDir;

pub use self::state::{Access, PERSONAL_TOKEN, Pull};
use self::state::{INSTALLATION, REPO_ID, State, now};
use crate::{Mode, RUNTIME, Repo, Setup, Visit, World, eventually};

pub const SIGN_IN_KEYS: &str = "client_id = 'Iv1.scripted'\nclient_secret_env = 'HUB_CLIENT_SECRET'\n";
const PUBLIC_URL: &str = "https://gate.invalid";
pub const WEBHOOK_SECRET: &str = "scripted-webhook-secret";

static APP_KEY: LazyLock<Vec<u8>> =
    LazyLock::new(|| Command::new("openssl").args(["genrsa", "2048"]).output().unwrap().stdout);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Auth {
    App,
    Token,
}

#[derive(Clone)]
pub struct FakeGitHub {
    pub url: String,
    git: Repo,
    state: Arc<Mutex<State>>,
}

impl FakeGitHub {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

/// A world whose repository is `acme/app` on a fake GitHub. Everyone has write access but those called `outsider…`.
pub struct OnGitHub {
    pub world: World,
    pub github: FakeGitHub,
    _dir: TempDir,
}

impl OnGitHub {
    /// Sweeps are rare, so that a scenario shows what webhooks alone do.
    pub fn new(mode: Mode, auth: Auth) -> Self {
        Self::with(mode, auth, "sweep = '1h'\nsettle = '0s'", |_| {})
    }

    /// `keys` go into the configuration's `[github]` table. `before` prepares the fake before brake1 starts.
    pub fn with(mode: Mode, auth: Auth, keys: &str, before: impl FnOnce(&mut State)) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let git = Repo { dir: dir.path().join("app.git") };
        fs::create_dir(&git.dir).unwrap();
        git.git(&["init", "--quiet", "--bare", "--initial-branch=main"]);
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mut state = State {
            names: vec!["acme/app".into()],
            tokens: [(PERSONAL_TOKEN.into(), Access::User)].into(),
            ..State::default()
        };
        before(&mut state);
        let github = FakeGitHub { url: url.clone(), git, state: Arc::new(Mutex::new(state)) };
        let routes = web::routes()
            .route("/api/v3/{*path}", any(rest::handle))
            .route("/git/{owner}/{repo}/{*path}", any(git_http::handle));
        RUNTIME.spawn(axum::serve(listener, routes.with_state(github.clone())).into_future());

        let credential = if auth == Auth::App {
            let key = dir.path().join("app.pem");
            fs::write(&key, &*APP_KEY).unwrap();
            format!("app_id = {}\nprivate_key_file = '{}'", state::APP_ID, key.display())
        } else {
            "token_env = 'HUB_TOKEN'".to_owned()
        };
        let config = format!(
            "[github]\napi_url = '{url}/api/v3'\ngit_url = '{url}/git'\nwebhook_secret_env = 'HUB_SECRET'\n{credential}\n{keys}"
        );
        let env = [
            ("HUB_TOKEN", PERSONAL_TOKEN),
            ("HUB_CLIENT_SECRET", state::CLIENT_SECRET),
            ("HUB_SECRET", WEBHOOK_SECRET),
        ]
        .map(|(name, value)| (name.into(), value.into()));
        // Signing in takes a public address. The browser is led to the real one by hand.
        let scheduler =
            if keys.contains("client_id") { format!("public_url = '{PUBLIC_URL}'\n") } else { String::new() };
        let world = World::new(Setup {
            config,
            scheduler,
            env: env.into(),
            repos: Some(format!("{url}/git/acme/*")),
            ..mode.into()
        });
        let hub = Self { world, github, _dir: dir };
        hub.push_ref("main", "refs/heads/main");
        if mode != Mode::Embedded && !hub.github.state().is_down {
            crate::wait_until("the first sweep has come", || {
                assert_eq!(hub.github.state().violations.clone(), [""; 0]);
                hub.github.state().reads.iter().any(|read| read.contains("app/pulls?"))
            });
        }
        hub
    }

    pub fn push_ref(&self, local: &str, remote: &str) {
        self.world.repo.git(&["push", "--quiet", self.github.git.dir.to_str().unwrap(), &format!("+{local}:{remote}")]);
    }

    pub fn set_policy(&self, policy: &str) {
        self.world.repo.set_policy(policy);
        self.push_ref("main", "refs/heads/main");
    }

    /// Opens a pull request at the local head. As with a fork, its commits are reachable only through its own ref.
    pub fn open(&self, edit: impl FnOnce(&mut Pull)) -> u64 {
        let number = self.github.state().pulls.len() as u64 + 1;
        self.push_ref("HEAD", &format!("refs/pull/{number}/head"));
        let [title, body, author, branch, base] = ["Count to three", "", "agent", "feature", "main"].map(String::from);
        let (head, updated_at) = (self.world.repo.head(), now());
        let mut pull = Pull {
            number,
            title,
            body,
            author,
            branch,
            base,
            head,
            draft: false,
            from_fork: false,
            is_open: true,
            is_merged: false,
            updated_at,
            labels: Vec::new(),
            trunk: None,
        };
        edit(&mut pull);
        self.github.state().pulls.push(pull);
        self.edit(number, "opened", |_| {});
        number
    }

    pub fn edit(&self, number: u64, action: &str, edit: impl FnOnce(&mut Pull)) {
        {
            let mut state = self.github.state();
            edit(state.pull(number));
            state.pull(number).updated_at = now();
        }
        self.deliver("pull_request", json!({ "action": action, "pull_request": { "number": number } }));
    }

    /// Commits this content of `a.txt`, and pushes it.
    pub fn push(&self, number: u64, content: &str) -> String {
        let head = self.world.repo.push("a.txt", content);
        self.push_ref("HEAD", &format!("refs/pull/{number}/head"));
        self.edit(number, "synchronize", |pull| pull.head = head.clone());
        head
    }

    pub fn comment(&self, number: u64, author: &str, body: &str) {
        self.github.state().add_comment(number, author, body);
        let issue = json!({ "number": number, "pull_request": {} });
        self.deliver("issue_comment", json!({ "action": "created", "issue": issue, "comment": { "body": body } }));
    }

    /// The author of the last comment rewrites it.
    pub fn edit_last_comment(&self, body: &str) {
        let edited = {
            let mut state = self.github.state();
            let comment = state.comments.iter_mut().rfind(|own| own.author != "brake1[bot]").unwrap();
            (comment.body, comment.updated_at) = (body.into(), "2099-01-01T00:00:00Z".into());
            comment.clone()
        };
        let issue = json!({ "number": edited.pull, "pull_request": {} });
        self.deliver("issue_comment", json!({ "action": "edited", "issue": issue, "comment": edited.json() }));
    }

    /// Goes to GitHub as this person. Returns the path that GitHub sends the browser back to.
    pub fn begin_sign_in(&self, visit: &mut Visit, login: &'static str, next: &str) -> String {
        self.github.state().at_the_browser = login;
        let at_github = visit.get(&format!("/sign-in/github?next={next}")).header("location").to_owned();
        Visit::at("").get(&at_github).header("location").strip_prefix(PUBLIC_URL).unwrap().to_owned()
    }

    #[track_caller]
    pub fn signed_in(&self, login: &'static str) -> Visit {
        let mut visit = Visit::new(&self.world);
        let back = self.begin_sign_in(&mut visit, login, "/");
        visit.get(&back).says(303, &[]);
        visit
    }

    /// A check run of some CI on the local head: a new one, unless that name is still running.
    pub fn ci_run(&self, name: &str, conclusion: Option<&str>) {
        let mut run =
            json!({ "name": name, "head_sha": self.world.repo.head(), "app": { "id": 99 }, "status": "in_progress" });
        {
            let runs = &mut self.github.state().check_runs;
            let running =
                runs.iter().position(|own| ["name", "head_sha", "status"].iter().all(|key| own[key] == run[key]));
            run["id"] = (running.unwrap_or(runs.len()) + 1).into();
            if conclusion.is_some() {
                (run["status"], run["conclusion"], run["completed_at"]) =
                    ("completed".into(), conclusion.into(), now().into());
            }
            match running {
                Some(index) => runs[index] = run.clone(),
                None => runs.push(run.clone()),
            }
        }
        self.deliver(
            "check_run",
            json!({ "action": if conclusion.is_some() { "completed" } else { "created" }, "check_run": run }),
        );
    }

    pub fn ci_status(&self, context: &str, state: &str) {
        let status = json!({ "sha": self.world.repo.head(), "context": context, "state": state, "updated_at": now() });
        self.github.state().statuses.push(status.clone());
        self.deliver("status", status);
    }

    pub fn deliver(&self, event: &'static str, mut payload: Value) {
        {
            let mut state = self.github.state();
            (payload["repository"], payload["installation"]) =
                (state.repository(REPO_ID), json!({ "id": INSTALLATION }));
            if let Some(held) = &mut state.held_webhooks {
                return held.push((event, payload));
            }
        }
        if self.world.scheduler.is_some() {
            let status = self.post_webhook(event, &payload.to_string(), WEBHOOK_SECRET);
            assert!(matches!(status, 200 | 202), "a webhook was answered with {status}");
        }
    }

    pub fn post_webhook(&self, event: &str, body: &str, secret: &str) -> u16 {
        let mac = Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes()).unwrap().chain_update(body).finalize();
        let request =
            crate::world::http().post(format!("{}/webhooks/github", self.world.url)).header("x-github-event", event);
        let signed = request.header("x-hub-signature-256", format!("sha256={}", hex::encode(mac.into_bytes())));
        signed.body(body.to_owned()).send().unwrap().status().as_u16()
    }

    /// From now on no webhook arrives, unless it is released.
    pub fn hold_webhooks(&self) {
        self.github.state().held_webhooks = Some(Vec::new());
    }

    pub fn release_webhooks_backwards_and_twice(&self) {
        let held = self.github.state().held_webhooks.take().unwrap();
        held.iter().rev().chain(&held).for_each(|(event, payload)| self.deliver(event, payload.clone()));
    }

    /// brake1's check on a commit, in either mode, as `pending`, `failure`, `neutral` or `success` with its one line.
    pub fn check(&self, commit: &str) -> Option<(String, String)> {
        let state = self.github.state();
        let text = |value: &Value| value.as_str().unwrap_or("pending").to_owned();
        let run = state.check_runs.iter().rfind(|run| run["head_sha"] == commit && run["name"] == "brake1");
        let status = state.statuses.iter().rfind(|status| status["sha"] == commit && status["context"] == "brake1");
        let of_run = run.map(|run| (text(&run["conclusion"]), text(&run["output"]["title"])));
        of_run.or(status.map(|status| (text(&status["state"]), text(&status["description"]))))
    }

    #[track_caller]
    pub fn wait_for_check_on(&self, commit: &str, result: &str, phrase: &str) {
        let mut last = None;
        eventually(&format!("the check is {result} and says {phrase:?}"), || {
            let check = self.check(commit);
            if last.replace(check.clone()).as_ref() != Some(&check) {
                println!("the check is {check:?}");
            }
            assert_eq!(self.github.state().violations.clone(), [""; 0]);
            check.filter(|(own, line)| own == result && line.contains(phrase))
        });
    }

    /// On the local head.
    #[track_caller]
    pub fn wait_for_check(&self, result: &str, phrase: &str) {
        self.wait_for_check_on(&self.world.repo.head(), result, phrase);
    }

    /// brake1's own comments, as they were first posted.
    pub fn comments(&self) -> Vec<String> {
        self.own_comments(|comment| &comment.first_body)
    }

    #[track_caller]
    pub fn wait_for_edit(&self, phrase: &str) -> String {
        eventually(&format!("a comment says {phrase:?}"), || {
            self.own_comments(|comment| &comment.body).into_iter().find(|body| body.contains(phrase))
        })
    }

    /// The fake's address is taken out, and so is the digest of a text that held it.
    fn own_comments(&self, body: fn(&state::Comment) -> &str) -> Vec<String> {
        let without_digest = |body: String| match body.split_once("-->").and_then(|(marker, _)| marker.find(" =")) {
            Some(at) => format!("{}{}", &body[..at], &body[at + 10..]),
            None => body,
        };
        let state = self.github.state();
        let own =
            state.comments.iter().filter(|comment| ["brake1[bot]", "gatekeeper"].contains(&comment.author.as_str()));
        own.map(|comment| without_digest(body(comment).replace(&self.github.url, "https://github.example"))).collect()
    }

    #[track_caller]
    pub fn wait_for_comments(&self, count: usize) -> Vec<String> {
        eventually(&format!("brake1 has written {count} comments"), || {
            Some(self.comments()).filter(|comments| comments.len() >= count)
        })
    }
}

impl Drop for OnGitHub {
    fn drop(&mut self) {
        let violations = self.github.state.lock().map(|state| state.violations.clone()).unwrap_or_default();
        assert!(violations.is_empty() || std::thread::panicking(), "{violations:#?}");
    }
}
