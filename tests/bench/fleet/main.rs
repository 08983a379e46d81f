//! What `tests/bench/throughput` runs. It starts itself again for each of brake1's processes.

mod no_ops;
mod roles;
mod scale;

use std::{
    io::{BufRead as _, BufReader},
    process::{Child, ChildStdout, Command, Stdio},
};

use brake1_common::telemetry::Metrics;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

const RUNS: usize = 3;
const LOAD: Load = Load { in_flight: 200, warm_up: 2, seconds: 8, idle_rounds: 200 };

#[derive(Clone, Copy, Serialize)]
struct Load {
    /// Each round that ends is followed by a new one.
    in_flight: usize,
    warm_up: u64,
    seconds: u64,
    /// Then these run one at a time.
    idle_rounds: usize,
}

#[derive(Serialize, Deserialize)]
struct Measured {
    rounds_per_second: f64,
    idle_ms: Vec<f64>,
}

/// A process that prints lines of JSON, and ends when its standard input does.
struct Process(Child, BufReader<ChildStdout>);

impl Process {
    fn start(system: &str, role: &str, prefix: &str) -> Self {
        let mut command =
            Command::new(if system == "bullmq" { "node".into() } else { std::env::current_exe().unwrap() });
        if system == "bullmq" {
            command.arg(format!("{}/bullmq.mjs", std::env::var("BRAKE1_BENCH_BULLMQ").unwrap()));
        }
        command.args([role, prefix, &json!(LOAD).to_string()]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self(child, output)
    }

    fn read<T: DeserializeOwned>(&mut self) -> T {
        serde_json::from_str(&(&mut self.1).lines().next().expect("the process has failed").unwrap()).unwrap()
    }

    /// The most that it has had resident.
    fn peak_megabytes(&self) -> f64 {
        brake1_testing::peak_megabytes(self.0.id())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.wait().ok();
    }
}

fn percentile(mut values: Vec<f64>, percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() * percent).div_ceil(100) - 1] * 10.0).round() / 10.0
}

fn run_once(system: &str) -> [f64; 4] {
    let prefix = uuid::Uuid::new_v4().simple().to_string();
    let (worker, mut driver) = (Process::start(system, "worker", &prefix), Process::start(system, "driver", &prefix));
    let Measured { rounds_per_second, idle_ms } = driver.read();
    let memory = worker.peak_megabytes() + driver.peak_megabytes();
    [rounds_per_second, percentile(idle_ms.clone(), 50), percentile(idle_ms, 99), memory]
}

fn compare(as_json: bool) {
    // In turns, so that a busy spell of the machine falls on both.
    let runs: Vec<_> = (0..RUNS).map(|_| ["brake1", "bullmq"].map(run_once)).collect();
    let mut result = json!({});
    let names = ["rounds_per_second", "idle_round_p50_ms", "idle_round_p99_ms", "peak_memory_mb"];
    let mut table = format!("| | brake1 | BullMQ | Ratio |\n|{}\n", " --- |".repeat(4));
    for (figure, name) in names.into_iter().enumerate() {
        let [brake1, bullmq] =
            [0, 1].map(|system| percentile(runs.iter().map(|run| run[system][figure]).collect(), 50));
        result[name] = json!({ "brake1": brake1, "bullmq": bullmq });
        table += &format!("| {} | {brake1} | {bullmq} | {:.2} |\n", name.replace('_', " "), brake1 / bullmq);
    }
    println!("{}", if as_json { result.to_string() } else { table });
}

fn play(role: &str, prefix: &str) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(async {
        match role {
            "worker" => roles::worker(prefix, LOAD).await,
            "driver" => {
                let _metrics = Metrics::install().unwrap();
                println!("{}", json!(roles::Scheduler::start(prefix).await.measure(LOAD).await));
            }
            other => scale::play(other, prefix).await,
        }
    });
    std::io::stdin().lines().for_each(drop);
    std::process::exit(0);
}

fn main() {
    let args: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => compare(false),
        ["--json"] => compare(true),
        ["--scale"] => scale::report(),
        [role, prefix, _] => play(role, prefix),
        _ => panic!("usage: tests/bench/throughput [--json | --scale]"),
    }
}
