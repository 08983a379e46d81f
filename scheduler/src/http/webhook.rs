//! Takes GitHub's signed webhooks, within bounds.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, HttpBody as _},
    extract::State,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use futures_util::TryStreamExt as _;
use hmac::{Hmac, KeyInit as _, Mac as _};
use secrecy::{ExposeSecret as _, SecretString};
use sha2::Sha256;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::extract::header;
use crate::forge::github::{Event, Intake, WEBHOOK_PATH};

/// GitHub sends nothing larger.
const MAX_BODY_BYTES: usize = 25 << 20;
const ORDINARY_BODY_BYTES: u64 = 1 << 20;
/// All ordinary bodies together get this much room, and all large ones as much again.
const ROOM_BYTES: usize = 64 << 20;
/// GitHub waits no longer for the answer.
const BODY_DEADLINE: Duration = Duration::from_secs(10);

type Answer = (StatusCode, &'static str);

pub fn webhook(intake: Arc<Intake>, secret: SecretString) -> Router {
    Router::new().route(WEBHOOK_PATH, post(receive)).with_state((intake, secret, Arc::new(Room::new(ROOM_BYTES))))
}

/// Bounds the bodies in memory. Anyone can send one, and only a whole one can be compared with its signature.
struct Room {
    ordinary: Semaphore,
    large: Semaphore,
}

impl Room {
    fn new(bytes: usize) -> Self {
        Self { ordinary: Semaphore::new(bytes), large: Semaphore::new(bytes) }
    }

    /// Room is taken as the bytes arrive, so a sender who only announces them takes none.
    async fn read(&self, body: Body) -> Result<(Vec<u8>, SemaphorePermit<'_>), Answer> {
        const FULL: Answer =
            (StatusCode::SERVICE_UNAVAILABLE, "too many bodies at once; the next sweep makes up for it\n");
        const TOO_LARGE: Answer = (StatusCode::PAYLOAD_TOO_LARGE, "the body is over the limit of 25 MiB\n");
        const BROKEN: Answer = (StatusCode::BAD_REQUEST, "the body broke off\n");
        let is_ordinary = body.size_hint().upper().is_some_and(|bytes| bytes <= ORDINARY_BODY_BYTES);
        let room = if is_ordinary { &self.ordinary } else { &self.large };
        let take = |bytes: usize| u32::try_from(bytes).ok().and_then(|bytes| room.try_acquire_many(bytes).ok());
        let (mut bytes, mut taken, mut chunks) = (Vec::new(), take(0).ok_or(FULL)?, body.into_data_stream());
        while let Some(chunk) = chunks.try_next().await.map_err(|_| BROKEN)? {
            if bytes.len() + chunk.len() > MAX_BODY_BYTES {
                return Err(TOO_LARGE);
            }
            taken.merge(take(chunk.len()).ok_or(FULL)?);
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes, taken))
    }
}

fn is_signed(secret: &SecretString, signature: &str, body: &[u8]) -> bool {
    let claimed = signature.strip_prefix("sha256=").and_then(|digits| hex::decode(digits).ok());
    let mac = Hmac::<Sha256>::new_from_slice(secret.expose_secret().as_bytes()).ok();
    mac.zip(claimed).is_some_and(|(mac, claimed)| mac.chain_update(body).verify_slice(&claimed).is_ok())
}

async fn receive(
    State((intake, secret, room)): State<(Arc<Intake>, SecretString, Arc<Room>)>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let (body, _room_taken) = match tokio::time::timeout(BODY_DEADLINE, room.read(body)).await {
        Ok(Ok(read)) => read,
        Ok(Err(refusal)) => return refusal,
        Err(_) => return (StatusCode::REQUEST_TIMEOUT, "the body did not arrive within 10 seconds\n"),
    };
    if !is_signed(&secret, header(&headers, "x-hub-signature-256"), &body) {
        return (StatusCode::UNAUTHORIZED, "the signature does not match; give GitHub and brake1 the same secret\n");
    }
    match Event::hint(header(&headers, "x-github-event"), &body) {
        Err(_) => {
            (StatusCode::BAD_REQUEST, "this is not the JSON of that event; set the content type to application/json\n")
        }
        Ok(None) => (StatusCode::OK, "ignored\n"),
        Ok(Some(hint)) => match intake.store(hint).await {
            Ok(()) => (StatusCode::ACCEPTED, "stored\n"),
            Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "not stored; the next sweep makes up for it\n"),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn large_bodies_are_bounded_together_and_leave_room_for_ordinary_ones() {
        let room = Room::new(30 << 20);
        let read = async |mib: usize| room.read(vec![b' '; mib << 20].into()).await.map_err(|(code, _)| code.as_u16());
        assert_eq!(read(26).await.err(), Some(413));
        let first = read(20).await.unwrap();
        assert_eq!(read(20).await.err(), Some(503));
        let _rest = read(10).await.unwrap();
        assert_eq!(read(1).await.unwrap().0.len(), 1 << 20);
        drop(first);
        assert!(read(20).await.is_ok());
    }

    #[test]
    fn signature_agrees_with_githubs_published_vector() {
        let signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
        let is_signed = |signature, body| super::is_signed(&"It's a Secret to Everybody".into(), signature, body);
        assert!(is_signed(signature, b"Hello, World!"));
        assert!(!is_signed(signature, b"Hello, World?") && !is_signed("sha256=", b"Hello, World!"));
    }
}
