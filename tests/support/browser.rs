//! Headless Chromium, driven over WebDriver. It has a profile of its own, and can reach nothing but loopback.

use std::process::Command;

use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Process, free_port, wait_until, world::http};

/// WebDriver's names for keys, to be put among the text that is typed.
pub struct Key;

impl Key {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";
}

pub struct Browser {
    session: String,
    _driver: Process,
    _home: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let (home, port) = (tempfile::tempdir().unwrap(), free_port());
        let mut driver = Command::new("chromedriver");
        driver.arg(format!("--port={port}")).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        let driver = Process::spawn(driver.env("HOME", home.path()).env("TMPDIR", home.path()));
        let url = format!("http://127.0.0.1:{port}");
        wait_until("chromedriver listens", || http().get(format!("{url}/status")).send().is_ok());
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-dev-shm-usage",
            "--disable-sync",
            "--no-first-run",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        // Chromium's sandbox refuses to run as root.
        args.extend(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        let wanted = json!({ "acceptInsecureCerts": true, "goog:chromeOptions": { "args": args }, "goog:loggingPrefs": { "browser": "SEVERE" } });
        let session = post(&format!("{url}/session"), json!({ "capabilities": { "alwaysMatch": wanted } })).unwrap();
        let session = format!("{url}/session/{}", session["sessionId"].as_str().unwrap());
        Self { session, _driver: driver, _home: home }
    }

    #[track_caller]
    fn ask(&self, command: &str, body: Value) -> Value {
        post(&format!("{}/{command}", self.session), body).unwrap()
    }

    pub fn go(&self, url: &str) {
        self.ask("url", json!({ "url": url }));
    }

    /// The value of a JavaScript expression, or null while the page is on its way.
    pub fn eval(&self, expression: &str) -> Value {
        let script = json!({ "script": format!("return {expression}"), "args": [] });
        post(&format!("{}/execute/sync", self.session), script).unwrap_or_default()
    }

    /// What a person would see in the first element that matches.
    pub fn text(&self, selector: &str) -> String {
        self.eval(&format!("document.querySelector({selector:?})?.innerText")).as_str().unwrap_or_default().to_owned()
    }

    #[track_caller]
    pub fn wait_for(&self, selector: &str, phrase: &str) {
        wait_until(&format!("{selector} says {phrase:?}"), || {
            self.text(selector).contains(phrase) && self.eval("document.readyState") == "complete"
        });
    }

    /// Types into whatever has the focus.
    pub fn press(&self, keys: &[&str]) {
        let strokes = |key: char| ["keyDown", "keyUp"].map(|stroke| json!({ "type": stroke, "value": key }));
        let actions = Vec::from_iter(keys.concat().chars().flat_map(strokes));
        self.ask("actions", json!({ "actions": [{ "type": "key", "id": "keyboard", "actions": actions }] }));
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.on_element(selector, "click", json!({}));
    }

    #[track_caller]
    pub fn type_into(&self, selector: &str, text: &str) {
        self.on_element(selector, "value", json!({ "text": text }));
    }

    pub fn paste(&self, text: &str) {
        self.ask("goog/cdp/execute", json!({ "cmd": "Input.insertText", "params": { "text": text } }));
    }

    #[track_caller]
    fn on_element(&self, selector: &str, action: &str, body: Value) {
        let found = self.ask("element", json!({ "using": "css selector", "value": selector }));
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.ask(&format!("element/{id}/{action}"), body);
    }

    pub fn value(&self, selector: &str) -> Value {
        self.eval(&format!("document.querySelector({selector:?})?.value"))
    }

    pub fn count(&self, selector: &str) -> Value {
        self.eval(&format!("document.querySelectorAll({selector:?}).length"))
    }

    pub fn back(&self) {
        self.ask("back", json!({}));
    }

    /// Does something in another tab, and returns to this one.
    pub fn in_another_tab(&self, act: impl FnOnce()) {
        let own: Value = http().get(format!("{}/window", self.session)).send().unwrap().json().unwrap();
        self.ask("window", json!({ "handle": self.ask("window/new", json!({ "type": "tab" }))["handle"] }));
        act();
        self.ask("window", json!({ "handle": own["value"] }));
    }

    pub fn has_focus(&self, selector: &str) -> bool {
        self.eval(&format!("document.activeElement.matches({selector:?})")) == true
    }

    #[track_caller]
    pub fn tab_to(&self, selector: &str) {
        let is_reached = (0..80).any(|_| {
            self.press(&[Key::TAB]);
            self.has_focus(selector)
        });
        assert!(is_reached, "the keyboard does not reach {selector}");
    }

    pub fn emulate(&self, width: u32, height: u32, color_scheme: &str) {
        let screen = json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        let media = json!({ "features": [{ "name": "prefers-color-scheme", "value": color_scheme }] });
        for (command, params) in [("setDeviceMetricsOverride", screen), ("setEmulatedMedia", media)] {
            self.ask("goog/cdp/execute", json!({ "cmd": format!("Emulation.{command}"), "params": params }));
        }
    }

    /// As a PNG.
    pub fn screenshot(&self) -> Vec<u8> {
        let shot = self.ask("goog/cdp/execute", json!({ "cmd": "Page.captureScreenshot", "params": {} }));
        BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap()
    }

    /// Errors of scripts and breaches of the content security policy, since the last call.
    pub fn complaints(&self) -> Vec<Value> {
        let log: Vec<Value> = serde_json::from_value(self.ask("se/log", json!({ "type": "browser" }))).unwrap();
        log.into_iter().filter(|entry| entry["source"] != "network").collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        http().delete(&self.session).send().ok();
    }
}

fn post(url: &str, body: Value) -> Result<Value, Value> {
    let response = http().post(url).timeout(crate::DEADLINE).json(&body).send().unwrap();
    let (is_success, value) = (response.status().is_success(), response.json::<Value>().unwrap()["value"].take());
    if is_success { Ok(value) } else { Err(value) }
}
