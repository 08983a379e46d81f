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
use tokio::{
    net::TcpListener,
    sync::{Mutex, watch},
};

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
    /// The App is kept here in case it cannot be saved at once.
    created: Mutex<Option<CreatedApp>>,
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
        .with_state(Arc::new(Flow { app, manifest, state, save, created: Mutex::default(), install_url }));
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
    // GitHub hands the key over only once, so a browser that leaves must not cut this short.
    let saved =
        tokio::spawn(async move { flow.fetch_and_save(&code).await }).await.map_err(anyhow::Error::from).flatten();
    let install_url = saved
        .map_err(|error| Trouble::new(StatusCode::BAD_GATEWAY, format!("{error:#}; reload this page to try again")))?;
    Ok(Redirect::to(&install_url).into_response())
}

impl Flow {
    /// Returns where the App is installed.
    async fn fetch_and_save(&self, code: &str) -> anyhow::Result<String> {
        let mut created = self.created.lock().await;
        let saved = async {
            let app = match created.take() {
                Some(app) => created.insert(app),
                None => created.insert(self.app.convert(code).await?),
            };
            (self.save)(app).map(|()| format!("{}/installations/new", app.html_url))
        };
        let install_url =
            saved.await.inspect_err(|error| tracing::error!("{error:#}; reload the browser's page to try again"))?;
        self.install_url.send_replace(Some(install_url.clone()));
        Ok(install_url)
    }
}
