//! Who is signed in. A cookie proves who began a session, and the store says that it has not ended.
//!
//! A token's cookie holds a signature by that token. A person's holds their GitHub token, encrypted, so that the store
//! holds no secret. Every scheduler that has the same configuration can read both.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use brake1_common::ids::Digest;
use cookie::{Cookie, CookieJar, Key};
use governor::Quota;
use jiff::Timestamp;
use secrecy::{ExposeSecret as _, SecretString};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha512};
use subtle::ConstantTimeEq as _;
use tokio::sync::Mutex;

use crate::{
    config::Role,
    forge::github::{AsPerson, SignIn},
    http::{
        failure::Failure,
        tokens::{Holder, Rate, Tokens, per_second},
    },
    rules::review::Actor,
    store::{Store, Table, Write},
    view::Reach,
};

pub const SESSION_LENGTH: Duration = Duration::from_hours(12);
const OF_EACH_PERSON: Quota = per_second(20, 200);
const FORGOTTEN_AFTER: Duration = Duration::from_hours(1);

pub struct Sessions {
    store: Arc<dyn Store>,
    pub tokens: Tokens,
    pub github: Option<Arc<SignIn>>,
    /// Each person's session, with when it was last used.
    people: Mutex<HashMap<String, (Instant, Arc<SignedIn>)>>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    ends_at: Timestamp,
    /// Old notes are deleted by this time.
    at: Timestamp,
}

struct SignedIn {
    github: AsPerson,
    rate: Rate,
    /// What GitHub last said of the person, and when.
    reach: Mutex<Option<(Instant, Arc<Reach>)>>,
}

pub fn is_same(one: &str, other: &str) -> bool {
    one.as_bytes().ct_eq(other.as_bytes()).into()
}

fn note_key(id: &str) -> String {
    format!("session-{}", Digest::of([id]))
}

fn key_of(github: &SignIn) -> Key {
    Key::from(&Sha512::digest(format!("session {}", github.client_secret.expose_secret())))
}

fn unavailable(error: anyhow::Error) -> Failure {
    tracing::warn!("cannot check a sign-in: {error:#}");
    Failure::new(StatusCode::SERVICE_UNAVAILABLE, "your sign-in cannot be checked now; try again in a moment")
}

impl Sessions {
    pub fn new(store: Arc<dyn Store>, tokens: Tokens, github: Option<Arc<SignIn>>) -> Self {
        Self { store, tokens, github, people: Mutex::default() }
    }

    /// Returns the cookie's value.
    pub async fn begin_for_token(&self, holder: &Holder) -> Result<String, Failure> {
        let id = self.begin(SESSION_LENGTH).await?;
        Ok(format!("{id}.{}", holder.sign("session", &id)))
    }

    /// Returns the cookie's value.
    pub async fn begin_for_person(
        &self,
        github: &SignIn,
        token: &SecretString,
        length: Duration,
    ) -> Result<String, Failure> {
        let (id, mut jar) = (self.begin(length).await?, CookieJar::new());
        jar.private_mut(&key_of(github)).add((id.clone(), token.expose_secret().to_owned()));
        Ok(format!("{id}.{}", jar.get(&id).map_or("", Cookie::value)))
    }

    async fn begin(&self, length: Duration) -> Result<String, Failure> {
        let (id, ends_at) = (uuid::Uuid::new_v4().simple().to_string(), Timestamp::now() + length);
        let write = Write::put(Table::Notes, &note_key(&id), &Stored { ends_at, at: ends_at });
        self.store.commit(&[write]).await.map(|()| id).map_err(unavailable)
    }

    pub async fn end(&self, cookie: &str) -> Result<(), Failure> {
        let id = cookie.split('.').next().unwrap_or_default();
        self.people.lock().await.remove(id);
        self.store.commit(&[Write::delete(Table::Notes, &note_key(id))]).await.map_err(unavailable)
    }

    /// Whose session this is, unless it has ended. Before a move, GitHub is asked again what a person may do.
    pub async fn admit(&self, cookie: &str, is_a_move: bool) -> Result<Option<(Actor, Arc<Reach>)>, Failure> {
        let Some((id, proof)) = cookie.split_once('.') else { return Ok(None) };
        let stored = self.store.record::<Stored>(Table::Notes, &note_key(id)).await.map_err(unavailable)?;
        if stored.is_none_or(|stored| stored.ends_at <= Timestamp::now()) {
            return Ok(None);
        }
        if let Some(holder) = self.tokens.holders().iter().find(|holder| is_same(&holder.sign("session", id), proof)) {
            let holder = holder.clone().admit()?;
            return Ok(Some((holder.actor.clone(), holder.reach.clone())));
        }
        let Some(github) = &self.github else { return Ok(None) };
        let sealed = Cookie::new(id.to_owned(), proof.to_owned());
        let Some(token) = CookieJar::new().private(&key_of(github)).decrypt(sealed) else { return Ok(None) };
        let signed_in = self.signed_in(github, id, &token.value().into()).await?;
        signed_in.rate.count(|| "this sign-in has made too many requests".into())?;

        let mut known = signed_in.reach.lock().await;
        known.take_if(|(read_at, _)| is_a_move || github.is_outdated(*read_at));
        if known.is_none() {
            let (read_at, person) = (Instant::now(), github.person(&signed_in.github).await.map_err(unavailable)?);
            *known = person.map(|person| (read_at, Arc::new(Reach::Person(person))));
        }
        let Some((_, reach)) = &*known else { return Ok(None) };
        let Reach::Person(person) = &**reach else { return Ok(None) };
        // This role is for the pools. On a review, a person has another.
        let role = if person.is_operator { Role::Human } else { Role::Viewer };
        Ok(Some((Actor { name: person.login.clone(), role }, reach.clone())))
    }

    async fn signed_in(&self, github: &SignIn, id: &str, token: &SecretString) -> Result<Arc<SignedIn>, Failure> {
        let mut people = self.people.lock().await;
        let signed_in = match people.remove(id) {
            Some((_, known)) => known,
            None => {
                people.retain(|_, (used_at, _)| used_at.elapsed() < FORGOTTEN_AFTER);
                let github = github.as_person(token).map_err(unavailable)?;
                Arc::new(SignedIn { github, rate: Rate::new(OF_EACH_PERSON), reach: Mutex::default() })
            }
        };
        people.insert(id.to_owned(), (Instant::now(), signed_in.clone()));
        Ok(signed_in)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::SqliteStore;

    #[tokio::test]
    async fn session_ends_with_its_time_or_its_token_and_cannot_be_made_up() {
        let store: Arc<dyn Store> = Arc::new(SqliteStore::open(":memory:".as_ref()).unwrap());
        let under = |secret: &str| {
            let tokens = Tokens::new([("lead".into(), Role::Human, Reach::Everything, secret.into())]).unwrap();
            Sessions::new(store.clone(), tokens, None)
        };
        let (sessions, holder) = (under("one"), under("one").tokens.holders()[0].clone());
        let holds = async |sessions: &Sessions, cookie: &str| sessions.admit(cookie, false).await.unwrap().is_some();
        let cookie = sessions.begin_for_token(&holder).await.unwrap();
        assert!(holds(&under("one"), &cookie).await && !holds(&under("other"), &cookie).await);
        for id in [sessions.begin(Duration::ZERO).await.unwrap(), "made-up".into()] {
            assert!(!holds(&sessions, &format!("{id}.{}", holder.sign("session", &id))).await);
        }
    }
}
