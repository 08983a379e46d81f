//! Whether GitHub takes the credential, and whether it may do all that the gate needs.

use std::{collections::BTreeMap, convert::identity};

use anyhow::{Context as _, ensure};
use brake1_common::text::{count, join};
use serde::{Deserialize, Serialize};

use super::{
    GitHub,
    manifest::{EVENTS, PERMISSIONS, level},
};

/// What an App asks for, or what one installation has granted it.
#[derive(Serialize, Deserialize)]
struct Granted {
    id: u64,
    permissions: BTreeMap<String, String>,
    events: Vec<String>,
    suspended_at: Option<String>,
}

impl Granted {
    fn lacks(&self) -> String {
        let has = |name, writes: bool| self.permissions.get(name).is_some_and(|level| !writes || level != "read");
        let lacking = PERMISSIONS.into_iter().filter(|(name, writes)| !has(*name, *writes));
        join(lacking.map(|(name, writes)| format!("{name}: {}", level(writes))), ", ")
    }
}

impl GitHub {
    pub async fn examine(&self) -> anyhow::Result<String> {
        if self.app_id().is_none() {
            let login = self.login().await.context("check the token, and `api_url`")?;
            return Ok(format!("the token is {login}'s; what it may do is not checked"));
        }
        let app: Granted = self.root.get("/app").await.context("check `app_id`, `private_key_file` and the clock")?;
        ensure!(app.lacks().is_empty(), "the App lacks {}; add that under its Permissions & events", app.lacks());
        let unheard = join(EVENTS.into_iter().filter(|event| !app.events.iter().any(|own| own == event)), ", ");
        let needs_events = self.config.webhook_secret.is_some();
        ensure!(
            unheard.is_empty() || !needs_events,
            "the App does not hear of {unheard}; subscribe it under its Permissions & events"
        );
        let installations = self.root.list("/app/installations", identity::<Vec<Granted>>).await?;
        ensure!(!installations.is_empty(), "the App is installed nowhere; install it on the repositories to gate");
        for installation @ Granted { id, .. } in &installations {
            let lacks = installation.lacks();
            ensure!(
                lacks.is_empty(),
                "installation {id} lacks {lacks}; its owner must accept the App's new permissions"
            );
            ensure!(installation.suspended_at.is_none(), "installation {id} is suspended; its owner can lift that");
        }
        Ok(format!("the App has its permissions, in {}", count(installations.len(), "installation")))
    }
}
