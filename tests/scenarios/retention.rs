//! What is kept, and for how long: closed reviews, and the git cache.

use std::{collections::BTreeMap, fs, time::Duration};

use brake1_common::git::{CacheBound, Mirrors};
use brake1_testing::{Mode, Reply, Repo, Setup, World, wait_until};
use serde_json::json;

on_servers!(closed_review_is_forgotten_in_time_and_its_totals_are_not);

fn closed_review_is_forgotten_in_time_and_its_totals_are_not(mode: Mode) {
    let mut world = World::new(mode);
    world.repo.git(&["branch", "merged"]);
    let id = world.run(&["review", "--head", "merged"]).json(0)["id"].as_str().unwrap().to_owned();
    world.review(0);
    world.repo.git(&["branch", "--quiet", "-D", "merged"]);
    world.run(&["status", "--review", &id]).exits(3);
    let listed = |world: &World| world.run(&["list", "--all"]).json(0).as_array().unwrap().len();
    let report = world.run(&["report"]).json(0);
    world.restart_scheduler();
    assert_eq!((listed(&world), &report["reviews"]), (2, &json!(2)));

    world.setup.scheduler = "retention_days = 0\n".into();
    world.restart_scheduler();
    wait_until("only the open review is left", || listed(&world) == 1);
    world.run(&["status", "--review", &id]).fails_with(&["there is no review"]);
    let mut expected = report;
    expected["dearest"].as_array_mut().unwrap().iter_mut().for_each(|row| row["kept"] = (row["review"] != id).into());
    wait_until("the report says only that it is no longer kept", || world.run(&["report"]).json(0) == expected);
    assert!(!world.get("/spend", Some("viewer-secret")).1.contains(&format!("/reviews/{id}")));
}

#[test]
fn forgetting_a_review_does_not_buy_the_recurrence_check_that_it_still_owed() {
    let mut world = World::new(Setup { retry_delay: "1h", ..Mode::Serve.into() });
    world
        .model
        .script(|job| if job.is_recurrence { Reply::stop("crash") } else { job.finds("a.txt", 1, "one", "odd") });
    let id = world.review(1)["id"].as_str().unwrap().to_owned();
    world.run(&["reject", "F1", "--reason", "by design"]).exits(0);
    world.status_when("the check has failed", |status| status["jobs"][6]["stop"].is_object());
    world.repo.git(&["switch", "--quiet", "main"]);
    world.repo.git(&["branch", "--quiet", "-D", "feature"]);
    world.run(&["status", "--review", &id]).exits(3);

    (world.setup.scheduler, world.setup.retry_delay) = ("retention_days = 0\n".into(), "1ms");
    world.restart_scheduler();
    wait_until("only its summary is left", || records_of(&world, &id).keys().all(|key| key.starts_with("summaries")));
    assert_eq!(world.model.jobs().len(), 7);
}

/// The records of a `serve` whose keys start with this id, each with its row's number.
fn records_of(world: &World, id: &str) -> BTreeMap<String, i64> {
    let database = rusqlite::Connection::open(world.path("home/.local/share/brake1/brake1.db")).unwrap();
    let mut query = database.prepare("SELECT kind || ' ' || key, rowid FROM records WHERE key LIKE ? || '%'").unwrap();
    let rows = query.query_map([id], |row| Ok((row.get::<_, String>(0)?.replace(id, "id"), row.get(1)?))).unwrap();
    rows.map(Result::unwrap).collect()
}

/// SQLite gives a record a new row each time that it is written.
#[test]
fn closed_round_is_written_once_and_forgotten_with_its_review() {
    let mut world = World::new(Mode::Serve.with_kind("anthropic"));
    let transcripts =
        |world: &World| records_of(world, "%").keys().filter(|key| key.starts_with("transcripts")).count();
    let id = world.review(0)["id"].as_str().unwrap().to_owned();
    let first_round =
        |world: &World| ["round/1", "job/1", "job/3"].map(|key| records_of(world, &id)[&format!("history id/{key}")]);
    let written = first_round(&world);
    world.repo.push("a.txt", "again\n");
    assert_eq!(world.review(0)["rounds"].as_array().unwrap().len(), 2);
    world.repo.git(&["switch", "--quiet", "main"]);
    world.repo.git(&["branch", "--quiet", "-D", "feature"]);
    world.run(&["status", "--review", &id]).exits(3);
    assert_eq!((first_round(&world), transcripts(&world)), (written, 6));

    world.setup.scheduler = "retention_days = 0\n".into();
    world.restart_scheduler();
    wait_until("only its summary is left", || records_of(&world, &id).keys().all(|key| key.starts_with("summaries")));
    assert_eq!(transcripts(&world), 0);
}

#[tokio::test]
async fn cache_over_its_bound_loses_the_repository_longest_unused_but_none_in_use() {
    let dir = tempfile::tempdir().unwrap();
    let (root, checkouts) = (dir.path().join("mirrors"), dir.path().join("checkouts"));
    let repos = ["in-use", "old", "recent", "new"].map(|name| {
        let repo = Repo::init(dir.path().join(name));
        let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(1_400_000).collect();
        (repo.url(), repo.push("noise", &noise).parse().unwrap())
    });
    let unbounded = Mirrors::new(root.clone());
    let mut folders = Vec::new();
    for (url, head) in &repos[..3] {
        folders.push(unbounded.holding(url, None, &[head]).await.unwrap().dir().to_owned());
    }
    let of_old = checkouts.join(folders[1].file_stem().unwrap());
    fs::create_dir_all(&of_old).unwrap();

    let mirrors = Mirrors::new(root).within(CacheBound { bytes: 4_000_000, checkouts });
    let _in_use = mirrors.holding(&repos[0].0, None, &[&repos[0].1]).await.unwrap();
    fs::File::open(&folders[0]).unwrap().set_modified(std::time::SystemTime::now() - Duration::from_hours(1)).unwrap();
    mirrors.holding(&repos[3].0, None, &[&repos[3].1]).await.unwrap();
    assert_eq!([&folders[0], &folders[1], &of_old, &folders[2]].map(|dir| dir.exists()), [true, false, false, true]);
    assert!(mirrors.holding(&repos[1].0, None, &[&repos[1].1]).await.unwrap().dir().exists());
}

#[tokio::test]
async fn damaged_mirror_is_fetched_anew() {
    let dir = tempfile::tempdir().unwrap();
    let (repo, mirrors) = (Repo::init(dir.path().join("repo")), Mirrors::new(dir.path().join("mirrors")));
    let first = repo.push("a", "1");
    let mirror = mirrors.holding(&repo.url(), None, &[&first.parse().unwrap()]).await.unwrap();
    let mut files = fs::read_dir(mirror.dir().join("objects/pack")).unwrap().map(|entry| entry.unwrap().path());
    let pack = files.find(|file| file.extension().is_some_and(|own| own == "pack")).unwrap();
    fs::remove_file(&pack).and_then(|()| fs::write(&pack, "")).unwrap();
    let mirror = mirrors.holding(&repo.url(), None, &[&repo.push("a", "2").parse().unwrap()]).await.unwrap();
    assert_eq!(mirror.text(&["cat-file", "-t", &first]).await.unwrap(), "commit");
}
