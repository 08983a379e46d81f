//! `brake1 init --github`: has GitHub create the App, saves its secrets, and writes a server's first configuration.

use std::{
    fs::OpenOptions,
    io::Write as _,
    os::unix::fs::OpenOptionsExt as _,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, ensure};
use brake1_scheduler::{
    config::{GithubConfig, PublicUrl},
    forge::github::{CreatedApp, NewApp},
    http,
    planner::PullName,
};
use serde_json::json;
use tokio::net::TcpListener;

use crate::{
    args::{GithubApp, Global},
    dirs, show,
};

const KEY: &str = "github-app.pem";
const WEBHOOK_SECRET: &str = "github-webhook-secret";
const CLIENT_SECRET: &str = "github-client-secret";

pub async fn run(global: &Global, owner: &str, options: GithubApp) -> anyhow::Result<()> {
    ensure!(
        format!("{owner}/repo#1").parse::<PullName>().is_ok(),
        "--github takes the name of an organisation, such as acme"
    );
    let path = std::path::absolute(dirs::config_path(global).context("there is no home directory; give --config")?)?;
    let dir = path.parent().context("--config names no file")?;
    // GitHub tells the secrets only once, so all that could keep them from being saved is found out first.
    dirs::create_private(dir)?;
    tempfile::tempfile_in(dir).with_context(|| format!("cannot write to {}", dir.display()))?;
    for file in [path.clone(), dir.join(KEY), dir.join(WEBHOOK_SECRET), dir.join(CLIENT_SECRET)] {
        ensure!(!file.exists(), "{} exists already; name a new file in another folder with --config", file.display());
    }

    let GithubConfig { git_url, api_url, .. } = GithubConfig::default();
    let host = options.host.as_ref().filter(|host| host.with_path("") != git_url);
    let (web_url, api_url) = host.map_or((git_url, api_url), |host| (host.with_path(""), host.with_path("/api/v3")));
    let start = start_of_config(&format!("{web_url}/{owner}/*"), host, options.public_url.as_ref());
    let (is_public, target) = (options.public_url.is_some(), path.clone());
    let save = move |app: &CreatedApp| save(app, &target, &start, is_public);

    let listener = TcpListener::bind(("127.0.0.1", options.port)).await.context("cannot listen; change --port")?;
    let app = NewApp { owner: owner.to_owned(), web_url, api_url, public_url: options.public_url };
    let (url, created) = http::create_app(listener, app, Box::new(save))?;
    eprintln!("Open this in a browser, as an owner of {owner}: {url}");
    let install_url = created.await?;
    show::result(global, &json!({ "path": path, "install_url": install_url }), |_| {
        format!(
            "Wrote {}, and the App's secrets beside it.\n\nNext:\n  1. Install the App: {install_url}\n  \
             2. brake1 doctor, which says what a start would review\n  3. brake1 serve\n",
            path.display()
        )
    })
}

/// All of the configuration that is known before the App is.
fn start_of_config(repos: &str, host: Option<&PublicUrl>, public_url: Option<&PublicUrl>) -> String {
    let public_url = public_url.map(|url| format!("public_url = {:?}\n", url.with_path(""))).unwrap_or_default();
    let host =
        host.map(|host| format!("api_url = {:?}\ngit_url = {:?}\n", host.with_path("/api/v3"), host.with_path("")));
    let starter = include_str!("../starters/server.toml");
    format!("{starter}\n[scheduler]\nrepos = [{repos:?}]\n{public_url}\n[github]\n{}", host.unwrap_or_default())
}

fn save(app: &CreatedApp, path: &Path, start: &str, is_public: bool) -> anyhow::Result<()> {
    let beside = |name| path.with_file_name(name);
    write_private(beside(KEY), &app.pem)?;
    write_private(beside(CLIENT_SECRET), &app.client_secret)?;
    let mut config = format!("{start}app_id = {}\nprivate_key_file = {KEY:?}\n", app.id);
    if let Some(secret) = &app.webhook_secret {
        write_private(beside(WEBHOOK_SECRET), secret)?;
        config.extend(is_public.then(|| format!("webhook_secret_file = {WEBHOOK_SECRET:?}\n")));
    }
    if !is_public {
        config += &format!(
            "# With a `public_url`, these let people sign in:\n# client_id = {:?}\n# client_secret_file = {CLIENT_SECRET:?}\n",
            app.client_id
        );
    } else {
        config += &format!("client_id = {:?}\nclient_secret_file = {CLIENT_SECRET:?}\n", app.client_id);
        config += "operators = []   # the logins of those who may see the spend and the pools\n";
    }
    write_private(path.to_owned(), &config)
}

fn write_private(path: PathBuf, text: &str) -> anyhow::Result<()> {
    let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&path);
    let written = file.and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_all()));
    written.with_context(|| format!("cannot write {}", path.display()))
}
