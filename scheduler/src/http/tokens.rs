//! Who holds which token, and how often each may ask.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use anyhow::{Context as _, ensure};
use axum::http::{HeaderMap, StatusCode};
use brake1_common::ids::Digest;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter, clock::Clock as _};
use hmac::{Hmac, KeyInit as _, Mac as _};
use secrecy::{ExposeSecret as _, SecretString};
use sha2::Sha256;
use subtle::ConstantTimeEq as _;
use tokio::sync::watch;

use super::{extract::header, failure::Failure};
use crate::{
    config::{Role, Token},
    rules::review::Actor,
    view::Reach,
};

pub(super) const fn per_second(rate: u32, burst: u32) -> Quota {
    let (Some(rate), Some(burst)) = (NonZeroU32::new(rate), NonZeroU32::new(burst)) else { panic!("a quota of none") };
    Quota::per_second(rate).allow_burst(burst)
}

/// A whole organisation's agents may poll with one token. This stops a loop that has lost its pause.
const OF_EACH_TOKEN: Quota = per_second(1_000, 5_000);
const OF_UNKNOWN_TOKENS: Quota = per_second(2, 60);
const OF_WARNINGS: Quota = Quota::per_minute(NonZeroU32::MIN);
const DELAY_OF_UNKNOWN_TOKENS: Duration = Duration::from_secs(1);
const SHORTEST_SAFE_TOKEN: usize = 20;

#[derive(Clone)]
pub struct Tokens {
    holders: watch::Sender<Arc<[Arc<Holder>]>>,
    /// All senders share this rate: behind a proxy, an address is whatever its sender claims.
    unknown: Arc<Rate>,
}

pub(crate) struct Holder {
    pub actor: Actor,
    pub reach: Arc<Reach>,
    /// Only the digest is kept, which also makes every comparison the same length.
    digest: Digest,
    rate: Rate,
}

pub(super) struct Rate {
    requests: DefaultDirectRateLimiter,
    warnings: DefaultDirectRateLimiter,
}

impl Rate {
    pub fn new(quota: Quota) -> Self {
        Self { requests: RateLimiter::direct(quota), warnings: RateLimiter::direct(OF_WARNINGS) }
    }

    pub fn count(&self, why: impl FnOnce() -> String) -> Result<(), Failure> {
        self.requests.check().map_err(|refusal| {
            let why = why();
            if self.warnings.check().is_ok() {
                tracing::warn!("refusing requests: {why}");
            }
            Failure::too_many(&why, refusal.wait_time_from(self.requests.clock().now()))
        })
    }
}

pub(crate) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = header(headers, "authorization").split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

impl Tokens {
    /// Takes each token's name, role, reach and value.
    pub fn new(tokens: impl IntoIterator<Item = (String, Role, Reach, SecretString)>) -> anyhow::Result<Self> {
        let mut holders: Vec<Arc<Holder>> = Vec::new();
        for (name, role, reach, secret) in tokens {
            let secret = secret.expose_secret().trim();
            let digest = Digest::of([secret]);
            ensure!(!secret.is_empty(), "the token `{name}` has no value");
            ensure!(
                holders.iter().all(|other| other.digest != digest),
                "the token `{name}` has another's value; give each its own"
            );
            if secret.len() < SHORTEST_SAFE_TOKEN {
                tracing::warn!("the token `{name}` could be guessed; use {SHORTEST_SAFE_TOKEN} random letters or more");
            }
            holders.push(Arc::new(Holder {
                actor: Actor { name, role },
                reach: reach.into(),
                digest,
                rate: Rate::new(OF_EACH_TOKEN),
            }));
        }
        Ok(Self { holders: watch::Sender::new(holders.into()), unknown: Arc::new(Rate::new(OF_UNKNOWN_TOKENS)) })
    }

    pub fn read(configured: &[Token]) -> anyhow::Result<Self> {
        let read = |token @ Token { name, role, repos, .. }: &Token| {
            let reach = repos.clone().map_or(Reach::Everything, Reach::Repos);
            Ok((
                name.clone(),
                *role,
                reach,
                token.secret().with_context(|| format!("the token `{name}` has no value"))?,
            ))
        };
        Self::new(configured.iter().map(read).collect::<anyhow::Result<Vec<_>>>()?)
    }

    /// Every copy of these tokens then has the others' holders, and a session of a token that has gone ends.
    pub fn replace_with(&self, others: &Self) {
        self.holders.send_replace(others.holders());
    }

    pub(crate) fn holders(&self) -> Arc<[Arc<Holder>]> {
        self.holders.borrow().clone()
    }

    /// Counts a request against its token. That is looked up first, so no flood of unknown ones locks anybody out.
    pub(crate) async fn admit(&self, token: &str, advice: &str) -> Result<Arc<Holder>, Failure> {
        let digest = Digest::of([token.trim()]);
        let matches =
            |holder: &&Arc<Holder>| holder.digest.as_str().as_bytes().ct_eq(digest.as_str().as_bytes()).into();
        let Some(holder) = self.holders().iter().find(matches).cloned() else {
            let counted =
                self.unknown.count(|| "the token is unknown, and too many unknown ones have been tried".into());
            tokio::time::sleep(DELAY_OF_UNKNOWN_TOKENS).await;
            counted?;
            return Err(Failure::new(StatusCode::UNAUTHORIZED, format!("the token is unknown; {advice}")));
        };
        holder.admit()
    }
}

impl Holder {
    pub fn admit(self: Arc<Self>) -> Result<Arc<Self>, Failure> {
        let (name, rate) = (&self.actor.name, 1.0 / OF_EACH_TOKEN.replenish_interval().as_secs_f64());
        self.rate.count(|| format!("the token `{name}` is over its limit of {rate:.0} requests a second"))?;
        Ok(self)
    }

    /// The key comes from the token alone, so every scheduler that has the token signs alike.
    pub fn sign(&self, purpose: &str, text: &str) -> String {
        let mac = Hmac::<Sha256>::new_from_slice(self.digest.as_str().as_bytes()).expect("HMAC takes any key");
        hex::encode(mac.chain_update(Digest::of([purpose, text]).as_str()).finalize().into_bytes())
    }
}

#[cfg(test)]
mod tests {
    use axum::response::IntoResponse as _;
    use futures_util::FutureExt as _;

    use super::*;

    #[test]
    fn token_over_its_rate_is_told_when_to_return_and_slows_no_other() {
        let tokens =
            Tokens::new(["loop", "calm"].map(|name| (name.into(), Role::Author, Reach::Everything, name.into())))
                .unwrap();
        let admit = |token| tokens.admit(token, "").now_or_never().unwrap();
        let refusal = (0..1_000_000).find_map(|sent| Some((sent, admit("loop").err()?)));
        let (served, refusal) = refusal.unwrap();
        assert!(served >= 5_000, "{served}");
        assert_eq!(refusal.message, "the token `loop` is over its limit of 1000 requests a second; try again in 1 s");
        let response = refusal.into_response();
        assert_eq!((response.status().as_u16(), header(response.headers(), "retry-after")), (429, "1"));
        assert!(admit("calm").is_ok());
    }
}
