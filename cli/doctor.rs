//! `brake1 doctor`: checks what is configured, spends nothing, and prints no secret.

use anyhow::{Context as _, anyhow, ensure};
use brake1_common::{
    git::{Git, Mirrors},
    text::{count, join},
    usage::Money,
};
use brake1_scheduler::{config::Config, forge::github::GitHub, http::Tokens, store::RedisStore, writer::Notifier};
use serde::Serialize;

use crate::{
    args::{Global, Part},
    dirs, services, show,
};

/// Older versions lack `--path-format`, and take no credentials through the environment.
const OLDEST_GIT: (u32, u32) = (2, 31);

#[derive(Serialize)]
pub struct Diagnosis {
    pub name: String,
    pub result: Health,
    pub detail: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Ok,
    Warning,
    Failed,
}

#[derive(Default)]
struct Diagnoses(Vec<Diagnosis>);

impl Diagnoses {
    fn add(&mut self, name: &str, found: anyhow::Result<String>) {
        let (result, detail) =
            found.map_or_else(|fault| (Health::Failed, format!("{fault:#}")), |fine| (Health::Ok, fine));
        self.0.push(Diagnosis { name: name.to_owned(), result, detail });
    }

    fn warn(&mut self, name: &str, details: impl IntoIterator<Item = String>) {
        self.0.extend(details.into_iter().map(|detail| Diagnosis {
            name: name.to_owned(),
            result: Health::Warning,
            detail,
        }));
    }
}

pub async fn run(global: &Global, only: Option<Part>) -> anyhow::Result<u8> {
    ensure!(global.server.is_none(), "doctor checks this machine; run it on the server, without --server");
    let mut diagnoses = Diagnoses::default();
    diagnoses.add("git", git().await);
    match dirs::load_config(global) {
        Ok(config) => {
            let file = dirs::config_file(global).map(|path| path.display().to_string());
            diagnoses.add("configuration", Ok(file.unwrap_or_else(|| "no file, so the defaults".into())));
            examine(&config, only, &mut diagnoses).await;
        }
        Err(fault) => diagnoses.add("configuration", Err(fault)),
    }
    show::result(global, &diagnoses.0, |diagnoses| show::diagnoses(diagnoses))?;
    Ok(if diagnoses.0.iter().any(|one| one.result == Health::Failed) { crate::ERROR } else { 0 })
}

async fn examine(config: &Config, only: Option<Part>, diagnoses: &mut Diagnoses) {
    for (name, pool) in config.settings.pools.iter().filter(|_| only != Some(Part::Scheduler)) {
        let name = format!("pool {name}");
        match brake1_worker::examine(pool, &config.dir).await {
            Ok(examined) if examined.is_in_doubt => diagnoses.warn(&name, [examined.detail]),
            examined => diagnoses.add(&name, examined.map(|examined| examined.detail)),
        }
    }
    if only.is_some() || config.queue.is_configured() {
        diagnoses.add("RabbitMQ", services::broker(config).await.map(|_| "its queues are declared".into()));
    }
    if only == Some(Part::Worker) {
        return;
    }
    if only.is_some() || config.store.is_configured() {
        redis(config, diagnoses).await;
    }
    for budget in &config.settings.budgets {
        let priced = config.settings.pools.values().filter(|pool| pool.price != Default::default());
        let dearest = priced.map(|pool| pool.max_job).max();
        let round = Money(dearest.unwrap_or_default().0 * config.settings.floor as u64).min(config.settings.max_review);
        let (name, limit) =
            (format!("budget {}", budget.label()), format!("{} a {}", budget.limit, budget.window.name()));
        if round <= budget.limit {
            diagnoses.add(&name, Ok(limit));
        } else {
            diagnoses.warn(&name, [format!("{limit} is less than the {round} that a round reserves, so its jobs get less, and one round runs at a time")]);
        }
    }
    let scheduler = &config.scheduler;
    if !scheduler.tokens.is_empty() {
        diagnoses.add("tokens", Tokens::read(&scheduler.tokens).map(|_| count(scheduler.tokens.len(), "token")));
    }
    if let Some(variable) = &scheduler.notify_url_env {
        diagnoses.add(
            "notifications",
            Notifier::from_env(variable, None).map(|_| "the URL is set; nothing was sent".into()),
        );
    }
    if let Some(github) = &config.github {
        if let Some(secret) = &github.webhook_secret {
            diagnoses.add("webhook", secret.read().map(|_| "the secret is set".into()));
        }
        if let Some(sign_in) = &github.sign_in {
            let is_set =
                |_| format!("the client secret is set, and it has {}", count(sign_in.operators.len(), "operator"));
            diagnoses.add("sign-in", sign_in.client_secret.read().map(is_set));
        }
        let unused = std::sync::Arc::new(Mirrors::new(Default::default()));
        let examined = async {
            let github = GitHub::new(github.clone(), Some(scheduler.repos.clone()), unused)?;
            anyhow::Ok((github.examine().await?, github))
        };
        match examined.await {
            Ok((fine, github)) => {
                diagnoses.add("GitHub", Ok(fine));
                if !scheduler.repos.is_empty() {
                    diagnoses.add("first start", github.forecast(config).await);
                }
            }
            Err(fault) => diagnoses.add("GitHub", Err(fault)),
        }
    }
    if !scheduler.tokens.is_empty() || config.github.is_some() {
        diagnoses.warn("server", crate::front::gaps(config));
    }
}

async fn git() -> anyhow::Result<String> {
    let said = Git::sealed("/").text(&["version"]).await?;
    let mut numbers = said.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok());
    let version = numbers.next().zip(numbers.next()).with_context(|| format!("git says {said:?}"))?;
    ensure!(version >= OLDEST_GIT, "{said} is too old; install {}.{} or later", OLDEST_GIT.0, OLDEST_GIT.1);
    Ok(said)
}

async fn redis(config: &Config, diagnoses: &mut Diagnoses) {
    let connect =
        async { RedisStore::connect(&config.store.url("Redis")?, &config.store.prefix, config.settings.lease).await };
    let (certain, doubtful): (Vec<_>, _) = match connect.await {
        Ok(store) => store.durability_gaps().await.into_iter().partition(|gap| gap.is_certain),
        Err(fault) => return diagnoses.add("Redis", Err(fault)),
    };
    let faults = join(certain.iter().map(|gap| &gap.advice), ". ");
    diagnoses.add("Redis", if certain.is_empty() { Ok("it answers".into()) } else { Err(anyhow!(faults)) });
    diagnoses.warn("Redis", doubtful.into_iter().map(|gap| gap.advice));
}
