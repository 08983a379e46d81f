//! The /metrics endpoint that both services have.

use std::time::Duration;

use anyhow::Context as _;
use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

#[derive(Clone)]
pub struct Metrics(PrometheusHandle);

impl Metrics {
    pub fn install() -> anyhow::Result<Self> {
        PrometheusBuilder::new().install_recorder().map(Self).context("cannot set up metrics")
    }

    pub fn routes(&self) -> Router {
        let handle = self.0.clone();
        let render = async move || ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], handle.render());
        Router::new().route("/metrics", get(render))
    }

    /// Never ends. The exporter does no housekeeping of its own.
    pub async fn upkeep(self) {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            self.0.run_upkeep();
        }
    }
}
