//! Whether anything grows with the number of reviews: one event, a restart, memory, and what users ask for.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Instant,
};

use brake1_common::telemetry::Metrics;
use brake1_scheduler::{config::Role, http, view::Status};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::{LOAD, Measured, Process, percentile, roles::Scheduler};

const TOKEN: &str = "only-for-this-benchmark";
/// Open and closed reviews to add before each column. Measuring one closes some thousands more.
const SIZES: [(usize, usize); 3] = [(100, 0), (9_900, 0), (0, 90_000)];

pub async fn play(role: &str, prefix: &str) {
    let (start, exporter) = (Instant::now(), Metrics::install().unwrap());
    let scheduler = Scheduler::start(prefix).await;
    if let Some(size) = role.strip_prefix("fill-") {
        let (open, closed) = SIZES[size.parse::<usize>().unwrap()];
        for (count, closes) in [(closed, true), (open, false)] {
            let (in_flight, ended) = (LOAD.in_flight.min(count), Arc::new(AtomicUsize::new(0)));
            let goes_on = move || ended.fetch_add(1, Ordering::Relaxed) + in_flight < count;
            scheduler.keep_busy(in_flight, closes, goes_on).await;
        }
        scheduler.store.release_lease().await;
        return println!("null");
    }
    if role == "measure" {
        let measured = scheduler.measure(crate::Load { warm_up: 1, seconds: 3, ..LOAD }).await;
        scheduler.store.release_lease().await;
        return println!("{}", json!(measured));
    }
    scheduler.handle.overview().await.unwrap();
    let restart_ms = start.elapsed().as_secs_f64() * 1e3;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, handle) = (format!("http://{}", listener.local_addr().unwrap()), scheduler.handle.clone());
    let routes = http::routes(
        handle.clone(),
        http::Tokens::new([("bench".to_owned(), Role::Human, Default::default(), TOKEN.into())]).unwrap(),
        None,
    );
    tokio::spawn(exporter.serve(listener, routes, move || http::refresh_gauges(Some(handle.clone()))));
    let Status { id, branch, .. } = scheduler.round().await;
    scheduler.close(branch, &id).await;
    println!("{}", json!({ "restart_ms": restart_ms, "url": url, "id": id }));
    tokio::task::spawn_blocking(|| std::io::stdin().lines().for_each(drop)).await.unwrap();
    scheduler.store.release_lease().await;
}

fn column(prefix: &str, size: usize) -> Vec<(String, f64)> {
    Process::start("brake1", &format!("fill-{size}"), prefix).read::<()>();
    let mut scheduler = Process::start("brake1", "server", prefix);
    let said: Value = scheduler.read();
    let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    let get = |path: &str| {
        let url = format!("{}{}", said["url"].as_str().unwrap(), path.replace("{id}", said["id"].as_str().unwrap()));
        client.get(url).bearer_auth(TOKEN).send().unwrap().error_for_status().unwrap()
    };
    let mut figures = vec![
        (
            "open reviews".to_owned(),
            get("/api/v1/pools").json::<Value>().unwrap()["reviews"]["passed"].as_f64().unwrap(),
        ),
        ("restart, ms".to_owned(), said["restart_ms"].as_f64().unwrap()),
        ("memory after it, MB".to_owned(), scheduler.peak_megabytes()),
    ];
    let all = get("/api/v1/report").json::<Value>().unwrap()["reviews"].as_f64().unwrap();
    figures.insert(1, ("closed reviews".to_owned(), all - figures[0].1));
    let api =
        ["/reviews/{id}", "/reviews", "/reviews?all=true", "/report", "/pools"].map(|path| format!("/api/v1{path}"));
    let pages = ["/", "/?q=1", "/?state=closed", "/reviews/{id}", "/spend"];
    for path in pages.into_iter().chain(api.iter().map(String::as_str)).chain(["/metrics"]) {
        let time = |_| {
            let start = Instant::now();
            get(path).bytes().unwrap();
            start.elapsed().as_secs_f64() * 1e3
        };
        figures.push((format!("`GET {path}`, ms"), percentile((0..5).map(time).collect(), 50)));
        figures.extend(
            (pages.last() == Some(&path))
                .then(|| ("peak memory with the pages, MB".to_owned(), scheduler.peak_megabytes())),
        );
    }
    figures.push(("peak memory with those, MB".to_owned(), scheduler.peak_megabytes()));
    drop(scheduler);
    let Measured { rounds_per_second, idle_ms } = Process::start("brake1", "measure", prefix).read();
    figures.extend([("rounds a second".into(), rounds_per_second), ("idle round, ms".into(), percentile(idle_ms, 50))]);
    figures
}

pub fn report() {
    let prefix = uuid::Uuid::new_v4().simple().to_string();
    let _worker = Process::start("brake1", "worker", &prefix);
    let [small, open, large] = [0, 1, 2].map(|size| column(&prefix, size));
    for (row, (name, small)) in small.iter().enumerate() {
        println!("| {name} | {small:.0} | {:.0} | {:.0} |", open[row].1, large[row].1);
    }
}
