//! The two pages on loopback that take a browser through GitHub's manifest flow.

use std::sync::Arc;

use askama::Template;
use axum::{
    Router,
    extract::State,
    http::StatusCode,
    response::{IntoResponse as _, Redirect},
    routing::get,
};
use serde::Deserialize;
use tokio::{net::TcpListener, sync::watch};

use super::{Page, Trouble, assets, html};
use crate::{
    forge::github::{CreatedApp, NewApp},
    http::extract::Params,
};

type Save = dyn Fn(&CreatedApp) -> anyhow::Result<()> + Send + Sync;

#[derive(Template)]
#[template(path = "create_app.html")]
struct Flow {
    app: NewApp,
    manifest: String,
    /// Only whoever was shown the first page's address knows this.
    state: String,
    save: Box<Save>,
    /// Where the App is installed, once it is saved.
    install_url: watch::Sender<Option<String>>,
}

#[derive(Deserialize)]
struct Returned {
    code: String,
    state: String,
}

/// Returns the address to open, and a future that ends with the address for installing the App once that is saved.
pub fn create_app(
    listener: TcpListener,
    app: NewApp,
    save: Box<Save>,
) -> std::io::Result<(String, impl Future<Output = std::io::Result<String>>)> {
    let (origin, state) = (format!("http://{}", listener.local_addr()?), uuid::Uuid::new_v4().simple().to_string());
    let (manifest, start) = (app.manifest(&format!("{origin}/created")).to_string(), format!("/{state}"));
    let (install_url, mut saved) = watch::channel(None);
    let routes = Router::new()
        .route(&start, get(async |State(flow): State<Arc<Flow>>| html(&*flow)))
        .route("/created", get(created))
        .merge(assets::routes())
        .with_state(Arc::new(Flow { app, manifest, state, save, install_url }));
    let serve = async move {
        let result = saved.clone();
        let is_saved = async move { saved.changed().await.unwrap_or_default() };
        axum::serve(listener, routes).with_graceful_shutdown(is_saved).await?;
        Ok(result.borrow().clone().unwrap_or_default())
    };
    Ok((origin + &start, serve))
}

async fn created(State(flow): State<Arc<Flow>>, Params(Returned { code, state }): Params<Returned>) -> Page {
    if state != flow.state {
        return Err(Trouble::new(StatusCode::FORBIDDEN, "this is not the App that `brake1 init` is waiting for"));
    }
    let failed = |error: anyhow::Error| Trouble::new(StatusCode::BAD_GATEWAY, format!("{error:#}"));
    let app = flow.app.convert(&code).await.map_err(failed)?;
    (flow.save)(&app).map_err(failed)?;
    let install_url = format!("{}/installations/new", app.html_url);
    flow.install_url.send_replace(Some(install_url.clone()));
    Ok(Redirect::to(&install_url).into_response())
}
