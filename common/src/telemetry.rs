//! The /metrics endpoint that both services have.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash as _, Hasher as _},
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context as _;
use axum::{
    Router,
    extract::ConnectInfo,
    http::{HeaderMap, header::CONTENT_TYPE},
    routing::get,
};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::{net::TcpListener, sync::Mutex};

/// The buckets reach from a job that fails at once to a round that sits out a spend stop.
const SECONDS: [f64; 14] = [0.1, 1., 5., 15., 30., 60., 120., 180., 300., 600., 1800., 3600., 21_600., 86_400.];
const SENT_BY_PROMETHEUS: &str = "x-prometheus-scrape-timeout-seconds";
/// The second of a pair of Prometheus servers has this long to come by. A later one may be the first at a new address,
/// and would take a zero for a restart.
const NEW_FOR: Duration = Duration::from_secs(90);

/// For each counter, when Prometheus was first shown it, and at which addresses.
type Shown = HashMap<u64, (Instant, Vec<IpAddr>)>;

pub fn set_gauge(name: &'static str, help: &'static str, labels: &[(&'static str, &str)], value: f64) {
    metrics::describe_gauge!(name, help);
    let labels: Vec<_> = labels.iter().map(|(name, value)| (*name, (*value).to_owned())).collect();
    metrics::gauge!(name, &labels).set(value);
}

#[derive(Clone)]
pub struct Metrics {
    exporter: PrometheusHandle,
    shown: Arc<Mutex<Shown>>,
}

impl Metrics {
    pub fn install() -> anyhow::Result<Self> {
        let exporter = PrometheusBuilder::new().set_buckets(&SECONDS)?.install_recorder();
        Ok(Self { exporter: exporter.context("cannot set up metrics")?, shown: Arc::default() })
    }

    /// Serves /metrics beside `routes`, and ends only if the listener fails. `refresh` runs before each scrape.
    pub async fn serve<F: Future<Output = ()> + Send>(
        self,
        listener: TcpListener,
        routes: Router,
        refresh: impl Fn() -> F + Clone + Send + Sync + 'static,
    ) -> anyhow::Result<()> {
        let exporter = self.exporter.clone();
        let scrape = move |ConnectInfo(peer): ConnectInfo<SocketAddr>, headers: HeaderMap| async move {
            refresh().await;
            let scraper = headers.contains_key(SENT_BY_PROMETHEUS).then_some(peer.ip());
            ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], self.render(scraper).await)
        };
        let service = routes.route("/metrics", get(scrape)).into_make_service_with_connect_info::<SocketAddr>();
        let upkeep = async {
            loop {
                tokio::time::sleep(Duration::from_secs(5)).await;
                exporter.run_upkeep();
            }
        };
        tokio::select! {
            served = axum::serve(listener, service).into_future() => Ok(served?),
            never = upkeep => never,
        }
    }

    async fn render(&self, scraper: Option<IpAddr>) -> String {
        let (text, mut shown) = (self.exporter.render(), self.shown.lock().await);
        match scraper {
            Some(scraper) => zero_at_first_sight(&text, &mut shown, scraper, Instant::now()),
            None => text,
        }
    }
}

/// `increase()` takes a series' first sample as its start, so what it counted between two scrapes before that, or
/// between a restart and the next scrape, would be missed. Its true value follows in the next scrape.
fn zero_at_first_sight(text: &str, shown: &mut Shown, scraper: IpAddr, now: Instant) -> String {
    let (mut out, mut is_cumulative) = (String::with_capacity(text.len()), false);
    for line in text.lines() {
        if let Some(declared) = line.strip_prefix("# TYPE ") {
            is_cumulative = !declared.ends_with(" gauge");
        }
        let series = line.rsplit_once(' ').filter(|_| is_cumulative && !line.starts_with('#'));
        let is_new = |series: &&str| {
            let mut hasher = DefaultHasher::new();
            series.hash(&mut hasher);
            let (since, scrapers) = shown.entry(hasher.finish()).or_insert((now, Vec::new()));
            let is_new = now < *since + NEW_FOR && !scrapers.contains(&scraper);
            scrapers.extend(is_new.then_some(scraper));
            is_new
        };
        match series.map(|(series, _)| series).filter(is_new) {
            Some(series) => out.extend([series, " 0\n"]),
            None => out.extend([line, "\n"]),
        }
    }
    out
}

#[cfg(test)]
mod tests {
    #[test]
    fn counter_is_first_shown_at_zero_and_a_gauge_never() {
        let (text, shown) = ("# TYPE a counter\na{b=\"c d\"} 7\n# TYPE e gauge\ne 5\n", &mut Default::default());
        let start = std::time::Instant::now();
        let mut scrape = |host, after| super::zero_at_first_sight(text, shown, [10, 0, 0, host].into(), start + after);
        let (at_once, zeroed) = (std::time::Duration::ZERO, text.replace('7', "0"));
        assert_eq!([scrape(1, at_once), scrape(2, at_once)], [zeroed.as_str(); 2]);
        assert_eq!([scrape(1, at_once), scrape(3, super::NEW_FOR)], [text; 2]);
    }
}
