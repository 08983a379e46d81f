//! `brake1 report`, as tables with small charts.

use brake1_common::{
    text::{count, shorten, visible},
    usage::Money,
};
use brake1_scheduler::report::{ModelRow, Report, ReviewRow, RulingRow, Slice, Spending, Spread, Yield};
use console::style;

use super::{table::titled, thousands};

const BAR_WIDTH: usize = 20;
const ROWS_SHOWN: usize = 15;

fn usd(amount: f64) -> String {
    format!("{}{}", if amount < 0.0 { "-" } else { "" }, Money::from_usd(amount.abs()))
}

fn cost(spending: &Spending, amount: f64) -> String {
    part(spending, amount, amount)
}

fn part(spending: &Spending, amount: f64, whole: f64) -> String {
    if spending.is_unknown_part(amount, whole) { "unknown".into() } else { usd(amount) }
}

fn percent(part: f64, whole: f64) -> String {
    format!("{:.0}%", if whole > 0.0 { 100.0 * part / whole } else { 0.0 })
}

fn bar(value: f64, most: f64) -> String {
    let eighths = if most > 0.0 { (value / most * (BAR_WIDTH * 8) as f64).ceil() as usize } else { 0 };
    style("█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]).cyan().to_string()
}

fn section(title: &str, body: String) -> String {
    if body.is_empty() { body } else { format!("\n{}\n{body}", style(title).bold()) }
}

fn slices<'a>(spending: &Spending, what: &str, slices: impl Iterator<Item = &'a Slice> + Clone) -> String {
    let (most, hidden) = (slices.clone().map(|slice| slice.usd).fold(0.0, f64::max), slices.clone().skip(ROWS_SHOWN));
    let rows = slices
        .take(ROWS_SHOWN)
        .map(|slice| [visible(&slice.name), thousands(slice.jobs), cost(spending, slice.usd), bar(slice.usd, most)]);
    let (more, rest) = hidden.fold((0, 0.0), |(more, rest), slice| (more + 1, rest + slice.usd));
    let more = (more > 0).then(|| [format!("{more} more"), String::new(), cost(spending, rest), String::new()]);
    format!("\n{}", titled([what, "jobs", "cost", ""], rows.chain(more), &[1, 2]))
}

fn reviews(spending: &Spending, rows: &[ReviewRow]) -> String {
    let row = |row: &ReviewRow| {
        [
            row.review.clone(),
            visible(&row.name),
            row.rounds.to_string(),
            cost(spending, row.period_usd),
            cost(spending, row.usd),
        ]
    };
    titled(["review", "of", "rounds", "in the period", "in all"], rows.iter().map(row), &[2, 3, 4])
}

fn totals(total: &Slice) -> String {
    let tokens = [total.input, total.output, total.cache_read, total.cache_write];
    let tokens = thousands(tokens.into_iter().fold(0, u64::saturating_add));
    format!(
        "{} for {tokens} tokens in {}\nbought no verdict: {} ({})\nsaved by the prompt cache: {}\n",
        usd(total.usd),
        count(total.jobs as usize, "job"),
        usd(total.no_verdict_usd),
        percent(total.no_verdict_usd, total.usd),
        usd(total.cache_saved_usd)
    )
}

pub fn report(Report { since, until, repo, spending, yields }: &Report) -> String {
    let (total, scope) =
        (&spending.total, repo.as_ref().map(|repo| format!(", {}", visible(repo))).unwrap_or_default());
    let mut out = format!("{}\n", style(format!("{since} to {until} (UTC){scope}")).bold());
    if spending.repos.is_empty() {
        out += "Nothing was spent.\n";
    } else {
        out += &match spending.is_unknown(total.usd) {
            true => format!("an unknown amount in {}\n", count(total.jobs as usize, "job")),
            false => totals(total),
        };
        out += &format!("verdicts kept instead of bought again: {}\n", spending.verdicts_carried);
        if spending.unknown_jobs > 0 {
            let (jobs, held) = (count(spending.unknown_jobs as usize, "job"), usd(spending.held_usd));
            out += &format!("not counted: {jobs} of unknown usage, holding {held} against the budgets\n");
        }
        out += &slices(spending, "day", spending.days.iter().rev().filter(|day| day.jobs > 0 || day.usd > 0.0));
        out += &slices(spending, "repository", spending.repos.iter());
        out += &slices(spending, "pool", spending.pools.iter());
        out += &slices(spending, "outcome", spending.outcomes.iter());
    }
    out + &per_review(spending, yields) + &asked_of_people(spending, yields)
}

fn per_review(spending: &Spending, yields: &Yield) -> String {
    if yields.reviews == 0 {
        return String::new();
    }
    let spread = |name: &str, spread: &Spread, show: &dyn Fn(f64) -> String| {
        [name.to_owned(), show(spread.median), show(spread.p90), show(spread.p99), show(spread.max)]
    };
    let spreads = [
        spread("rounds", &yields.rounds_per_review, &|n| n.to_string()),
        spread("cost", &yields.usd_per_review, &|amount| cost(spending, amount)),
    ];
    let most = yields.rounds.iter().map(|row| row.usd).fold(0.0, f64::max);
    let rounds = yields.rounds.iter().map(|row| {
        let [number, rounds, accepted, deferred, rejected] =
            [row.number as u64, row.rounds as u64, row.accepted, row.deferred, row.rejected].map(thousands);
        let in_fix = row.in_fix_share.map(|share| percent(share, 1.0)).unwrap_or_default();
        [number, rounds, accepted, deferred, rejected, in_fix, cost(spending, row.usd), bar(row.usd, most)]
    });
    let caps = yields.caps.iter().map(|cap| {
        let saved = part(spending, cap.saved_usd, spending.total.usd);
        [cap.max_rounds.to_string(), saved, percent(cap.saved_share, 1.0), cap.missed_accepted.to_string()]
    });
    let (alone, accepted) = (yields.accepted_from_one_evaluator, yields.accepted);
    let alone = format!("{alone} of {accepted} ({})\n", percent(alone as f64, accepted as f64));
    [
        section(
            &count(yields.reviews, "review"),
            titled(["each", "median", "90%", "99%", "most"], spreads, &[1, 2, 3, 4]),
        ),
        section("The dearest", reviews(spending, &yields.dearest)),
        section(
            "By round",
            titled(
                ["round", "run", "accepted", "deferred", "rejected", "in the fix", "cost", ""],
                rounds,
                &[0, 1, 2, 3, 4, 5, 6],
            ),
        ),
        models(spending, &yields.models),
        yields.rulings().map(rulings).concat(),
        section(
            "With a round cap",
            titled(["max_rounds", "saved", "share", "accepted findings missed"], caps, &[0, 1, 2, 3]),
        ),
        section("Accepted findings that only one evaluator raised", if accepted > 0 { alone } else { String::new() }),
    ]
    .concat()
}

fn models(spending: &Spending, rows: &[ModelRow]) -> String {
    let row = |ModelRow { rulings: own, accepted_alone, usd }: &ModelRow| {
        let [accepted, alone, deferred, rejected] =
            [own.accepted, *accepted_alone, own.deferred, own.rejected].map(thousands);
        [visible(&own.name), accepted, alone, deferred, rejected, cost(spending, *usd)]
    };
    let header = ["model", "accepted", "by it alone", "deferred", "rejected", "cost"];
    section("Findings by model", titled(header, rows.iter().map(row), &[1, 2, 3, 4, 5]))
}

fn rulings((by, rows): (&str, &[RulingRow])) -> String {
    let row = |row: &RulingRow| {
        [visible(&row.name), thousands(row.accepted), thousands(row.deferred), thousands(row.rejected)]
    };
    section(
        &format!("Findings by {by}"),
        titled([by, "accepted", "deferred", "rejected"], rows.iter().map(row), &[1, 2, 3]),
    )
}

fn asked_of_people(spending: &Spending, yields: &Yield) -> String {
    let time = |seconds: Option<f64>| {
        seconds
            .map(|seconds| format!("{:#}", jiff::SignedDuration::from_secs(seconds.round() as i64)))
            .unwrap_or_default()
    };
    let escalations = yields.escalations.iter().map(|row| {
        let answered = row.count - row.unanswered;
        let distinct = format!("{} ({})", row.distinct, percent(row.distinct as f64, answered as f64));
        let distinct = if row.cause == "recurrence" { distinct } else { String::new() };
        let (median, longest) = (time(row.median_answer_seconds), time(row.longest_answer_seconds));
        [row.cause.replace('_', " "), row.count.to_string(), row.unanswered.to_string(), median, longest, distinct]
    });
    let header = ["cause", "count", "unanswered", "median answer", "longest", "ruled distinct"];
    let escaped = yields.escaped.iter().map(|row| {
        let pass = if row.reverified { "clean round" } else { "not re-verified" };
        [
            row.time.strftime("%Y-%m-%d").to_string(),
            visible(&row.name),
            pass.into(),
            shorten(&visible(&row.reason), 200),
        ]
    });
    [
        section("Escalations", titled(header, escalations, &[1, 2, 3, 4, 5])),
        section("Escaped defects", titled(["day", "of", "pass", "reason"], escaped, &[])),
        section("Merged with reduced confidence", reviews(spending, &yields.watch)),
    ]
    .concat()
}
