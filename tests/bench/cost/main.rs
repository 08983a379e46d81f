//! What a review costs by hand and through brake1, on a simulated provider. `docs/cost.md` gives the method.

mod by_hand;
#[path = "../generated.rs"]
mod generated;
mod reader;

use std::{fs, path::PathBuf, time::Duration};

use brake1_testing::{Mode, Repo, Setup, World};
use clap::Parser;

use self::reader::Reader;

/// Three `claude -p` must all have asked by the time that the first is answered, as with a real provider.
const LATENCY: Duration = Duration::from_secs(2);
const ROUNDS: usize = 3;
const CASES: [&str; 4] =
    ["Three rounds", "First round", "A rebase after the pass", "A first round that is interrupted"];
const BETWEEN_ROUNDS: Duration = Duration::from_mins(10);

/// Each with the kind and the further keys of its pool. The first runs without brake1.
const WAYS: [(&str, Option<(&str, &str)>); 4] = [
    ("By hand", None),
    ("`anthropic`", Some(("anthropic", ""))),
    ("`anthropic`, `long_cache = \"later-rounds\"`", Some(("anthropic", "long_cache = 'later-rounds'"))),
    ("`claude-code`", Some(("claude-code", ""))),
];

#[derive(Parser)]
struct Args {
    /// A repository of your own, in place of the generated ones
    #[arg(requires = "heads")]
    repo: Option<PathBuf>,
    /// The branch that the changes are for
    target: Option<String>,
    /// Each is reviewed against its merge base with the target
    heads: Vec<String>,
    /// The brake1.toml to review under
    #[arg(long)]
    policy: Option<PathBuf>,
    /// How many tokens one evaluator thinks and writes
    #[arg(long, default_value_t = 5_000, value_parser = clap::value_parser!(u64).range(10..))]
    output: u64,
    /// How many of the most changed files the model wants to see whole
    #[arg(long, default_value_t = 5)]
    reads: usize,
    /// Cargo passes it
    #[arg(long, hide = true)]
    bench: bool,
}

/// One change, reviewed in one way.
struct Trial<'a> {
    args: &'a Args,
    world: World,
    is_by_hand: bool,
}

impl<'a> Trial<'a> {
    fn new(args: &'a Args, pool: Option<(&'static str, &str)>, fill: &dyn Fn(&Repo)) -> Self {
        let (kind, keys) = pool.unwrap_or(("anthropic", ""));
        let world = World::new(Setup { pool: keys.to_owned(), retry_delay: "1h", ..Mode::Embedded.with_kind(kind) });
        fill(&world.repo);
        if let Some(policy) = &args.policy {
            world.repo.set_policy(&fs::read_to_string(policy).unwrap());
            world.repo.git(&["merge", "--quiet", "--no-edit", "main"]);
        }
        world.model.set_latency(LATENCY);
        Self { args, world, is_by_hand: pool.is_none() }
    }

    /// Runs a round, lets ten minutes pass, and returns the whole bill so far.
    fn round(&self, habits: impl FnOnce(&mut Reader)) -> f64 {
        let (world, mut reader) = (&self.world, Reader::of(&self.world.repo, self.args.reads, self.args.output));
        habits(&mut reader);
        let (has_fault, is_interrupted) = (reader.fault.is_some(), reader.is_interrupted);
        world.model.script(move |job| reader.reply(job));
        if self.is_by_hand {
            assert_eq!(by_hand::round(world), !is_interrupted);
        } else {
            let status = if is_interrupted { world.review_until_paused() } else { world.review(has_fault.into()) };
            world.model.assert_billed(&status["usage"]);
            let reported = status["usage"]["usd"].as_f64().unwrap();
            assert!(
                (reported - world.model.billed().usd()).abs() < 1e-4,
                "brake1 reports ${reported}, which is not the bill"
            );
        }
        world.model.skip(BETWEEN_ROUNDS);
        world.model.billed().usd()
    }

    /// Every round but the last has a finding, which is accepted and fixed with one more line in the most changed file.
    /// Returns the bill after each round, and after a rebase onto a commit that adds a file.
    fn review(&self) -> Vec<f64> {
        let (world, repo, mut bills) = (&self.world, &self.world.repo, Vec::new());
        let text_file = |(path, _): (String, _)| Some((fs::read_to_string(repo.dir.join(&path)).ok()?, path));
        let (mut text, path) = reader::edits(repo).into_iter().find_map(text_file).expect("no text file is changed");
        for round in 1..ROUNDS {
            let last_line = text.lines().last().unwrap_or_default().to_owned();
            bills.push(self.round(|reader| reader.fault = Some((path.clone(), last_line))));
            if !self.is_by_hand {
                world.run(&["accept", "all"]).exits(0);
            }
            text += &format!("The fix of round {round}.\n");
            repo.push(&path, &text);
        }
        bills.push(self.round(|_| {}));
        repo.on_main(|main| main.write("elsewhere.txt", ""));
        repo.git(&["merge", "--quiet", "--no-edit", "main"]);
        bills.push(self.round(|_| {}));
        bills
    }

    /// A spend limit stops each evaluator before its answer, and is raised ten minutes later.
    fn interrupted_round(mut self) -> f64 {
        self.round(|reader| reader.is_interrupted = true);
        self.world.run(&["resume", "default"]).exits(0);
        self.world.setup.retry_delay = "1ms";
        self.world.write_config();
        self.round(|_| {})
    }
}

/// The cost of each of the cases.
fn costs(args: &Args, pool: Option<(&'static str, &str)>, fill: &dyn Fn(&Repo)) -> [f64; CASES.len()] {
    let bills = Trial::new(args, pool, fill).review();
    [bills[ROUNDS - 1], bills[0], bills[ROUNDS] - bills[ROUNDS - 1], Trial::new(args, pool, fill).interrupted_round()]
}

fn print_table(case: usize, changes: &[(String, [[f64; CASES.len()]; WAYS.len()])]) {
    let row = |name: &str, ways: [f64; WAYS.len()]| {
        let cell = |(way, usd): (usize, &f64)| {
            let ratio = if way == 0 || *usd == 0.0 { String::new() } else { format!(" ({:.2})", ways[0] / usd) };
            format!("${usd:.3}{ratio}")
        };
        println!("| {name} | {} |", ways.iter().enumerate().map(cell).collect::<Vec<_>>().join(" | "));
    };
    println!(
        "\n| {} | {} |\n|{}",
        CASES[case],
        WAYS.map(|(name, _)| name).join(" | "),
        " --- |".repeat(WAYS.len() + 1)
    );
    changes.iter().for_each(|(name, ways)| row(name, ways.map(|costs| costs[case])));
    row("All", std::array::from_fn(|way| changes.iter().map(|(_, ways)| ways[way][case]).sum()));
}

fn main() {
    let args = Args::parse();
    let measure = |name: String, fill: &dyn Fn(&Repo)| {
        eprintln!("measuring {name}");
        (name, WAYS.map(|(_, pool)| costs(&args, pool, fill)))
    };
    let changes: Vec<_> = match args.repo.as_ref().zip(args.target.as_ref()) {
        Some((dir, target)) => {
            let source = Repo { dir: std::path::absolute(dir).unwrap() };
            let of_head = |head: &String| {
                let base = source.git(&["merge-base", target, head]);
                measure(head.clone(), &|repo| repo.import(&source.dir, &base, head))
            };
            args.heads.iter().map(of_head).collect()
        }
        None => [10, 100, 1_000, 10_000]
            .map(|lines| {
                measure(format!("{lines} lines"), &|repo| {
                    repo.git(&["switch", "--quiet", "main"]);
                    generated::main_branch(repo, 40);
                    generated::change(repo, "feature", lines);
                })
            })
            .into(),
    };
    println!("The provider and its model are simulated. In brackets: how many times cheaper than by hand.");
    (0..CASES.len()).for_each(|case| print_table(case, &changes));
}
