//! A scheduler's HTTP address. Until it holds the lease, it passes each request on to the one that does.

use std::{net::SocketAddr, time::Duration};

use axum::{
    Json, Router,
    body::Body,
    extract::{ConnectInfo, Request, State},
    http::{HeaderMap, HeaderName, StatusCode, header},
    response::{IntoResponse as _, Response},
};
use tokio::{net::TcpListener, sync::watch};
use tower::ServiceExt as _;

use super::failure::ErrorBody;
use crate::store::RedisStore;

const PASSED_ON: HeaderName = HeaderName::from_static("x-brake1-passed-on");
const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
/// A scheduler needs a moment to take a lease that is free, and to load its reviews.
const LOADING: Duration = Duration::from_secs(5);
const WRITER_CHECK: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Forwarder {
    own: watch::Sender<Option<Router>>,
    /// In a fleet, the store tells the writer's address, and the client reaches it.
    fleet: Option<(RedisStore, reqwest::Client)>,
}

impl Forwarder {
    pub fn new(fleet: Option<RedisStore>) -> anyhow::Result<Self> {
        let client = || {
            let client = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
            client.connect_timeout(LOADING).build()
        };
        let fleet = fleet.map(|store| client().map(|client| (store, client))).transpose()?;
        Ok(Self { own: watch::Sender::new(None), fleet })
    }

    /// This scheduler is the writer from now on.
    pub fn open(&self, routes: Router) {
        self.own.send_replace(Some(routes));
    }

    pub async fn serve(self, listener: TcpListener) -> anyhow::Result<()> {
        let routes = Router::new().fallback(answer).with_state(self);
        Ok(axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>()).await?)
    }
}

async fn answer(
    State(forwarder): State<Forwarder>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
) -> Response {
    let mut own = forwarder.own.subscribe();
    if own.borrow().is_none() {
        if request.uri().path() == "/healthz" {
            return "ok\n".into_response();
        }
        if let Some((store, client)) = forwarder.fleet.as_ref().filter(|_| !request.headers().contains_key(PASSED_ON))
            && let Ok(Some(writer)) = store.lease_holder().await
        {
            return pass_on(store, client, writer, peer, request).await.unwrap_or_else(no_writer);
        }
        tokio::time::timeout(LOADING, own.changed()).await.ok();
    }
    let routes = own.borrow().clone();
    match routes {
        Some(routes) => routes.oneshot(request).await.into_response(),
        None => no_writer(),
    }
}

async fn pass_on(
    store: &RedisStore,
    client: &reqwest::Client,
    writer: String,
    peer: SocketAddr,
    request: Request,
) -> Option<Response> {
    let (mut parts, body) = request.into_parts();
    drop_hop_headers(&mut parts.headers);
    parts.headers.insert(PASSED_ON, 1.into());
    parts.headers.append(FORWARDED_FOR, peer.ip().to_string().parse().ok()?);
    let url = format!("{writer}{}", parts.uri.path_and_query().filter(|path| path.path().starts_with('/'))?);
    let body = reqwest::Body::wrap_stream(body.into_data_stream());
    // A frozen writer accepts the connection, and would hold the request for as long as its sender waits.
    let is_replaced = async {
        loop {
            tokio::time::sleep(WRITER_CHECK).await;
            if store.lease_holder().await.ok().flatten().is_none_or(|current| current != writer) {
                return;
            }
        }
    };
    let response = tokio::select! {
        response = client.request(parts.method, url).headers(parts.headers).body(body).send() => response,
        () = is_replaced => return None,
    };
    let response = response.inspect_err(|_| tracing::warn!("cannot reach the scheduler at {writer}")).ok()?;
    let mut response = axum::http::Response::from(response).map(Body::new);
    drop_hop_headers(response.headers_mut());
    Some(response)
}

fn drop_hop_headers(headers: &mut HeaderMap) {
    for name in [header::CONNECTION, header::TRANSFER_ENCODING, header::UPGRADE, header::TE, header::EXPECT] {
        headers.remove(name);
    }
}

fn no_writer() -> Response {
    let error = "no scheduler is in charge just now; one takes over within a lease, so try again".to_owned();
    (StatusCode::SERVICE_UNAVAILABLE, [(header::RETRY_AFTER, "1")], Json(ErrorBody { error })).into_response()
}
