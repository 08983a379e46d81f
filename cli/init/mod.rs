//! `brake1 init`: writes a starter policy, or sets up a GitHub App.

pub mod github;

use std::{fs::File, io::Write as _, path::Path};

use anyhow::{Context as _, bail};
use brake1_scheduler::{config::policy, forge::git::LocalRepo};
use serde_json::json;

use crate::{
    args::{Global, Preset},
    show,
};

pub async fn run(global: &Global, preset: Option<Preset>) -> anyhow::Result<()> {
    let repo = LocalRepo::open(global.dir.as_deref().unwrap_or(Path::new("."))).await?;
    let root =
        repo.repository().text(&["rev-parse", "--show-toplevel"]).await.context("a policy needs a working tree")?;
    let path = Path::new(&root).join(policy::FILE_NAME);
    let starter = match preset {
        None => include_str!("../starters/default.toml"),
        Some(Preset::Liplus) => include_str!("../starters/liplus.toml"),
    };
    match File::create_new(&path).and_then(|mut file| file.write_all(starter.as_bytes())) {
        Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {
            bail!("{} exists already; edit it, or remove it first", path.display())
        }
        written => written.with_context(|| format!("cannot write {}", path.display()))?,
    }
    show::result(global, &json!({ "path": path }), |_| {
        format!(
            "Wrote {}.\nIt takes effect once it is on the target branch. To try it before: brake1 review --policy {}\n",
            path.display(),
            policy::FILE_NAME,
        )
    })
}
