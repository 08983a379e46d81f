//! A pool as the operator configures it: one model behind one credential.

use std::{collections::BTreeMap, num::NonZeroUsize, time::Duration};

use jiff::SignedDuration;
use serde::{Deserialize, Deserializer, de::Error as _};

use crate::{
    ids::PoolName,
    models::{self, Class},
    usage::{Money, Price},
    window::Window,
};

pub const ANTHROPIC_API_KEY: &str = "ANTHROPIC_API_KEY";
const SMALLEST_WINDOW: Window = Window(8_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PoolKind {
    Anthropic,
    #[serde(rename = "openai")]
    OpenAi,
    #[serde(rename = "openai-responses")]
    OpenAiResponses,
    ClaudeCode,
    Command,
}

/// Caching the context for an hour costs more than for five minutes, so a pool chooses the rounds that do it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LongCache {
    /// Most first rounds are followed by another, of the same review or of the repository's next one.
    #[default]
    Always,
    /// A first round may be the only one, and then the hour was bought for nothing.
    LaterRounds,
    Never,
}

impl LongCache {
    pub fn applies(self, is_first_round: bool) -> bool {
        self == Self::Always || (self == Self::LaterRounds && !is_first_round)
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "WrittenPool")]
pub struct Pool {
    pub kind: PoolKind,
    pub model: String,
    pub class: Class,
    pub window: Window,
    pub effort: Option<String>,
    /// The operator has named no effort, so an endpoint that takes none is used without.
    pub effort_is_assumed: bool,
    /// Their names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub long_cache: LongCache,
    /// The command is the program with its first arguments. It is empty exactly for the kinds that run no program.
    pub command: Vec<String>,
    pub pass_env: Vec<String>,
    pub base_url: Option<String>,
    pub api_key_env: Option<String>,
    pub concurrency: usize,
    pub timeout: Duration,
    pub max_job: Money,
    /// The fallback takes this pool's jobs while this pool is paused.
    pub fallback: Option<PoolName>,
    pub price: Price,
    /// The price is assumed when neither the operator nor the built-in list gives one for the model.
    pub price_is_assumed: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenPool {
    kind: PoolKind,
    model: Option<String>,
    class: Option<Class>,
    context_tokens: Option<u32>,
    effort: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    long_cache: Option<LongCache>,
    #[serde(default)]
    command: Vec<String>,
    #[serde(default)]
    pass_env: Vec<String>,
    base_url: Option<String>,
    api_key_env: Option<String>,
    concurrency: Option<NonZeroUsize>,
    timeout: Option<WrittenDuration>,
    max_job_usd: Option<Usd>,
    fallback: Option<PoolName>,
    price: Option<WrittenPrice>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenPrice {
    input: Usd,
    output: Usd,
    cache_read: Option<Usd>,
    cache_write: Option<Usd>,
    cache_write_1h: Option<Usd>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Usd(#[serde(deserialize_with = "Money::deserialize_usd")] pub Money);

/// People write a length of time as "30s" or "1h 30m".
#[derive(Clone, Copy, Debug)]
pub struct WrittenDuration(pub Duration);

impl<'de> Deserialize<'de> for WrittenDuration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let allowed = SignedDuration::ZERO..=SignedDuration::from_hours(24 * 7);
        let duration = SignedDuration::deserialize(deserializer).ok().filter(|duration| allowed.contains(duration));
        duration
            .map(|duration| Self(duration.unsigned_abs()))
            .ok_or_else(|| D::Error::custom(r#"expected a length of time up to "168h", such as "30s" or "10m""#))
    }
}

/// This TOML stands in for the operator's when no pool is configured.
pub fn unconfigured() -> &'static str {
    if std::env::var(ANTHROPIC_API_KEY).is_ok_and(|key| !key.trim().is_empty()) {
        return r#"kind = "anthropic""#;
    }
    // Claude Code finds its account and its network through these variables.
    r#"
kind = "claude-code"
pass_env = ["ANTHROPIC_BASE_URL", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CONFIG_DIR", "USER",
            "HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy", "NODE_EXTRA_CA_CERTS"]
"#
}

impl From<WrittenPrice> for Price {
    fn from(written: WrittenPrice) -> Self {
        let cache_read = written.cache_read.unwrap_or(written.input);
        let standard = Self::with_standard_writes(written.input.0, written.output.0, cache_read.0);
        Self {
            cache_write: written.cache_write.map_or(standard.cache_write, |usd| usd.0),
            cache_write_1h: written.cache_write_1h.map_or(standard.cache_write_1h, |usd| usd.0),
            ..standard
        }
    }
}

/// No message repeats a name or a value, since either may be a key.
fn checked_header((name, value): (String, String)) -> Result<(String, String), String> {
    let (name, value) = (name.trim().to_ascii_lowercase(), value.trim());
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
        return Err(r#"a name in `headers` can have only letters, digits and `-`, as in { x-team = "core" }"#.into());
    }
    if value.is_empty() || !value.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        return Err("each value in `headers` must be one line of plain ASCII, and not empty".into());
    }
    Ok((name, value.to_owned()))
}

impl TryFrom<WrittenPool> for Pool {
    type Error = String;

    fn try_from(written: WrittenPool) -> Result<Self, String> {
        let model = written.model.unwrap_or_else(|| models::DEFAULT_MODEL.to_owned());
        let class = Class::of(&model).into_iter().chain(written.class).min().ok_or_else(|| {
            format!(
                "brake1 does not know the class of {model:?}; if it is as strong as Sonnet, add `class = \"sonnet\"`"
            )
        })?;
        if class < Class::LOWEST_ALLOWED {
            return Err(format!("{model:?} is haiku class, and evaluators need sonnet class or above; change `model`"));
        }
        if written.kind == PoolKind::OpenAi && written.base_url.is_none() {
            return Err(r#"a pool of this kind needs a `base_url`, such as "https://api.openai.com/v1""#.into());
        }
        if written.kind != PoolKind::Anthropic && written.long_cache.is_some() {
            return Err("only an `anthropic` pool can set `long_cache`; remove it".into());
        }
        if written.kind == PoolKind::Command && !written.headers.is_empty() {
            return Err("a `command` pool sends no request of its own; remove `headers`".into());
        }
        let command = match written.kind {
            PoolKind::Anthropic | PoolKind::OpenAi | PoolKind::OpenAiResponses
                if written.command.is_empty() && written.pass_env.is_empty() =>
            {
                Vec::new()
            }
            PoolKind::Anthropic | PoolKind::OpenAi | PoolKind::OpenAiResponses => {
                return Err("a pool of this kind runs no program; remove `command` and `pass_env`".into());
            }
            _ if !written.command.is_empty() => written.command,
            PoolKind::ClaudeCode => vec!["claude".to_owned()],
            PoolKind::Command => return Err(r#"a pool of this kind needs `command = ["program", "argument"]`"#.into()),
        };
        let timeout = written.timeout.map_or(Duration::from_mins(30), |timeout| timeout.0);
        let max_job = written.max_job_usd.map_or(Money::from_usd(5.0), |usd| usd.0);
        if timeout.is_zero() || max_job == Money(0) {
            return Err("`timeout` and `max_job_usd` must be above zero, or no job could finish".into());
        }
        let window = written.context_tokens.map(|tokens| Window(tokens.into())).or_else(|| models::window(&model));
        if window.is_some_and(|window| window < SMALLEST_WINDOW) {
            return Err(format!(
                "`context_tokens` counts single tokens, and no review fits in under {SMALLEST_WINDOW}"
            ));
        }
        let price = written.price.map(Price::from).or_else(|| models::list_price(&model));
        // Some of Claude's models think less by default than a review needs.
        let assumed_effort = models::is_claude(&model).then(|| "high".to_owned());
        Ok(Self {
            kind: written.kind,
            model,
            class,
            window: window.unwrap_or(Window::OF_UNKNOWN_MODELS),
            fallback: written.fallback,
            effort_is_assumed: written.effort.is_none(),
            effort: written.effort.or(assumed_effort),
            headers: written.headers.into_iter().map(checked_header).collect::<Result<_, _>>()?,
            long_cache: written.long_cache.unwrap_or_default(),
            command,
            pass_env: written.pass_env,
            base_url: written.base_url,
            api_key_env: written.api_key_env,
            concurrency: written.concurrency.map_or(12, NonZeroUsize::get),
            timeout,
            max_job,
            price: price.unwrap_or_else(|| models::dearest_price(class)),
            price_is_assumed: price.is_none(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool(keys: &str) -> Result<Pool, String> {
        toml::from_str(&format!("kind = 'claude-code'\n{keys}")).map_err(|error| error.message().to_owned())
    }

    #[test]
    fn haiku_is_refused_whatever_class_is_declared() {
        assert!(pool("model = 'claude-haiku-5-5'\nclass = 'opus'").unwrap_err().contains("haiku class"));
    }

    #[test]
    fn unknown_model_needs_a_declared_class_and_is_never_free() {
        assert!(pool("model = 'large-1'").unwrap_err().contains("class = \"sonnet\""));
        let declared = pool("model = 'large-1'\nclass = 'sonnet'").unwrap();
        assert!(declared.price_is_assumed);
        assert_eq!(declared.price.output, Money::from_usd(15.0));
    }

    #[test]
    fn key_that_a_kind_would_ignore_or_cannot_do_without_is_named() {
        for (written, key) in [
            ("kind = 'openai'", "`base_url`"),
            ("kind = 'anthropic'\nheaders = { 'x-team:' = 'core' }", "`headers`"),
            ("kind = 'anthropic'\nheaders = { x-team = \"a\\nb: c\" }", "`headers`"),
            ("kind = 'anthropic'\ncommand = ['claude']", "`command`"),
            ("kind = 'anthropic'\ncontext_tokens = 128", "`context_tokens`"),
            ("kind = 'claude-code'\nlong_cache = 'always'", "`long_cache`"),
        ] {
            assert!(toml::from_str::<Pool>(written).unwrap_err().message().contains(key), "{written}");
        }
    }

    #[test]
    fn operators_price_overrides_the_list() {
        let price = pool("price = { input = 1, output = 7.5, cache_read = 0.1, cache_write = 3 }").unwrap().price;
        assert_eq!((price.output, price.cache_write), (Money(7_500_000), Money(3_000_000)));
        assert_eq!(price.cache_write_1h, Money(2_000_000));
    }
}
