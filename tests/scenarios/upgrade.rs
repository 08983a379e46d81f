//! What released versions have stored or queued opens whole.
//!
//! Each line of `reviews.jsonl` is a review as format 1 stored it, with what the release of that format made of it.

use std::{fs, path::Path, sync::Arc};

use brake1_scheduler::{
    config::Config,
    report,
    rules::{Gate, Stored, review::Review},
    store::{Month, SqliteStore, Store, StoredReview, Table, Write, Written},
    view::{self, Overview, Posting, Status},
};
use jiff::{Timestamp, civil::date};
use serde_json::{Value, json};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/format-1");
/// The samples' statuses are those of this time, 2027-01-02 23:00 UTC.
const NOW: Timestamp = Timestamp::constant(1_798_930_800, 0);

/// Sentences that have been reworded since the samples were taken.
const REWORDED: [(&str, &str); 3] = [
    ("the draft has not changed", "the branch has not changed"),
    ("so this draft was", "so this commit was"),
    ("it has used $0.01, and more would pass its ceiling", "more would pass its ceiling ($0.01 spent)"),
];

fn lines_of(sample: &str) -> Vec<Value> {
    let text = fs::read_to_string(Path::new(SAMPLES).join(sample)).unwrap();
    let text = REWORDED.iter().fold(text, |text, (then, now)| text.replace(then, now));
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn put(table: Table, key: &str, record: &Value) -> Write {
    Write { table, key: key.to_owned(), value: Some(record.to_string().into()) }
}

fn gate(stored: Stored) -> Gate {
    let config = b"[pools.default]\nkind = 'claude-code'\n[[budgets]]\nusd = 100";
    Gate::new(Config::parse("", config, "/".into()).unwrap().settings, stored, NOW)
}

/// A later version may add fields, and must keep all that were there.
fn holds_all_of(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| holds_all_of(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| holds_all_of(now, then))
        }
        _ => now == then,
    }
}

/// A summary is a stored record, which may now leave such fields out.
fn drop_blank_fields(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.retain(|_, field| !matches!(field, Value::Null | Value::Bool(false)));
        fields.values_mut().for_each(drop_blank_fields);
    }
    value.as_array_mut().into_iter().flatten().for_each(drop_blank_fields);
}

#[track_caller]
fn assert_shown_as_before(review: &Review, sample: &Value) {
    let mut sample = sample.clone();
    drop_blank_fields(&mut sample["summary"]);
    if sample["status"]["escalation"] == "check_fell_short" {
        // Format 1 hid the findings that such a check had not answered for.
        let status = sample["status"].as_object_mut().unwrap();
        ["findings", "pending", "rounds"].into_iter().for_each(|key| drop(status.remove(key)));
    }
    let gate = gate(Stored { reviews: vec![review.clone()], ..Stored::default() });
    let review = gate.review(review.id()).unwrap();
    let posting = Posting::of(review, &gate, NOW).map(|posting| {
        let refusals: Vec<_> = posting.replies.iter().flat_map(|reply| &reply.refusals).map(view::refusal).collect();
        json!({ "escalation": posting.escalation, "is_in_transit": posting.is_in_transit, "refusals": refusals })
    });
    let (status, summary) = (Status::of(review, gate.shared(), NOW), report::summary(review));
    let shown = json!({ "stored": sample["stored"], "status": status, "summary": summary, "posting": posting });
    assert!(holds_all_of(&shown, &sample), "now {shown:#}\nand before {sample:#}");
}

#[tokio::test]
async fn review_of_format_1_shows_the_same_in_every_state_before_and_after_it_is_stored_again() {
    for sample in lines_of("reviews.jsonl") {
        let (store, id): (Arc<dyn Store>, _) = (Arc::new(SqliteStore::empty().unwrap()), &sample["status"]["id"]);
        let id = id.as_str().unwrap();
        store.commit(&[put(Table::OpenReviews, id, &sample["stored"])]).await.unwrap();
        let StoredReview { review, mut written } = store.review(&id.parse().unwrap()).await.unwrap().unwrap();
        assert_shown_as_before(&review, &sample);
        assert!(written.update(&review, report::summary, NOW).is_empty(), "only a change has it written");

        store.commit(&Written::default().update(&review, report::summary, NOW)).await.unwrap();
        assert_shown_as_before(&store.review(review.id()).await.unwrap().unwrap().review, &sample);
    }
}

#[tokio::test]
async fn budget_that_format_1_told_of_is_not_told_of_again() {
    let (store, day): (Arc<dyn Store>, _) = (Arc::new(SqliteStore::empty().unwrap()), date(2027, 1, 2));
    let told = ["budget of $100.00 a day", "budget of $7.50 a month for acme/*"];
    let record = json!({
        "page": { "day": day, "repo": "." }, "lines": [], "held": 0, "unknown_jobs": 0, "carried": 0, "told": told,
    });
    store
        .commit(&[put(Table::Ledger(Month::of(day)), "key", &json!({ "version": 1, "record": record }))])
        .await
        .unwrap();
    let stored = store.around(Vec::new(), NOW).await.unwrap();
    let names = stored.accounts[0].told.clone();
    assert_eq!(Vec::from_iter(names.iter().map(view::words::budget)), told);
    assert_eq!(gate(stored).shared().budgets.balances()[0].name(), names[0]);
}

async fn sample_opens_whole(store: Arc<dyn Store>) {
    let (day, samples, mut reviews) = (date(2027, 1, 2), lines_of("reviews.jsonl"), Vec::new());
    for table in [Table::OpenReviews, Table::ClosedReviews] {
        for (id, bytes) in store.scan(table, None).await.unwrap().0 {
            let (review, stored) = (
                store.review(&id.parse().unwrap()).await.unwrap().unwrap().review,
                serde_json::from_slice::<Value>(&bytes).unwrap(),
            );
            assert_shown_as_before(&review, samples.iter().find(|sample| sample["stored"] == stored).unwrap());
            reviews.push(review);
        }
    }
    let gate = gate(store.around(reviews, NOW).await.unwrap());
    let mut states =
        Vec::from_iter(gate.reviews().map(|own| json!(Status::of(own, gate.shared(), NOW).state).to_string()));
    states.sort();
    assert_eq!(states.join(" "), r#""closed" "escalated" "needs_author" "passed" "paused""#);
    let jobs: u64 = store.accounts(day, day).await.unwrap()[0].lines.iter().map(|line| line.jobs).sum();
    assert_eq!((jobs, Overview::of(&gate, NOW).budgets[0].spent_usd), (18, 0.0306));
    let closed = store.closed_reviews(|_| true, 10).await.unwrap();
    let mut escaped = 0;
    store.summaries(day, day, |summary| escaped += summary.escaped.len()).await.unwrap();
    assert_eq!((escaped, closed.len()), (1, 1));
}

#[tokio::test]
async fn sqlite_store_of_format_1_opens_whole() {
    let dir = tempfile::tempdir().unwrap();
    fs::copy(Path::new(SAMPLES).join("brake1.db"), dir.path().join("copy")).unwrap();
    sample_opens_whole(Arc::new(SqliteStore::open(&dir.path().join("copy")).unwrap())).await;
}

#[cfg(feature = "services")]
mod redis {
    use std::time::Duration;

    use brake1_scheduler::store::RedisStore;
    use brake1_testing::{Mode, OwnService, Setup, World, publish, redis_url};
    use nix::sys::signal::Signal;

    use super::*;

    #[tokio::test]
    async fn redis_store_of_format_1_opens_whole() {
        let redis = OwnService::start("redis", |dir| {
            fs::copy(Path::new(SAMPLES).join("dump.rdb"), dir.join("dump.rdb")).unwrap();
            "appendonly no".into()
        });
        let store = RedisStore::connect(&redis.env().1.into(), "brake1", Duration::from_secs(30)).await;
        sample_opens_whole(Arc::new(store.unwrap())).await;
    }

    /// The sample is a review with three running jobs, and then the messages with their reports.
    #[test]
    fn reports_of_format_1_that_are_queued_at_an_upgrade_lose_no_verdict() {
        let (mut world, mut sample) =
            (World::new(Setup { workers: 0, ..Mode::Fleet.into() }), lines_of("in-flight.jsonl"));
        let scheduler = world.scheduler.take().unwrap();
        scheduler.signal(Signal::SIGTERM);
        scheduler.finish().exits(0);
        let mut review = sample.remove(0);
        review["record"]["subject"]["repo"] = world.repo.url().into();
        let id = review["record"]["id"].as_str().unwrap();
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let store = RedisStore::connect(&redis_url().into(), &world.prefix, Duration::from_secs(1)).await;
            let mut store = store.unwrap();
            store.acquire_lease("").await;
            store.commit(&[put(Table::OpenReviews, id, &review)]).await.unwrap();
            store.release_lease().await;
        });
        sample.iter().for_each(|message| publish(&format!("{}.inbox", world.prefix), message.to_string().as_bytes()));

        world.start_scheduler();
        world.run(&["status", "--wait", "--review", id]).exits(1);
        world.restart_scheduler();
        let status = world.run(&["status", "--review", id]).json(1);
        assert_eq!(
            (&status["rounds"][0]["verdicts"], &status["findings"][0]["reasons"]),
            (&json!(3), &json!(["three is a crowd"]))
        );
        assert_eq!(world.run(&["report"]).json(0)["total"]["input"], 300);
    }
}
