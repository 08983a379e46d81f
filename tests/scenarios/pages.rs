//! What the pages show and what their forms do, without a browser.

use brake1_testing::{Answer, Mode, Reply, Visit, World};
use serde_json::json;

pub const HOSTILE: &str =
    "</li></code></textarea><img src=x onerror=\"document.title='owned'\"><script>alert(1)</script>";

/// F1 is rejected, and F2 repeats it. All that a change, a model or an author can write is hostile. Returns the id.
pub fn escalate(world: &World) -> String {
    world.model.script(|job| match (job.is_recurrence, job.round, job.attempt, job.slot) {
        (true, ..) => Reply::Answer(json!({ "recurrences": [{ "finding": "F2", "repeats": "F1" }] })),
        (_, 1, 1, 3) => Reply::Answer(json!({ "stopped": { "cause": "crash", "message": HOSTILE } })),
        (_, 1 | 2, _, 1) => job.finds("a.txt", 1, HOSTILE, &format!("{HOSTILE}\u{202e}")),
        _ => job.clean(),
    });
    world.repo.push("a.txt", HOSTILE);
    world.review(1);
    world.run(&["reject", "F1", "--reason", HOSTILE]).exits(0);
    world.review(4)["id"].as_str().unwrap().to_owned()
}

fn moves_on(page: &Answer) -> Vec<String> {
    page.between("name=\"move\" value=\"", "\"")
}

#[test]
fn each_role_is_offered_the_moves_that_it_may_make_and_gets_no_other() {
    let world = World::new(Mode::Serve);
    let review = format!("/reviews/{}", escalate(&world));
    let [mut viewer, mut author, mut lead] = ["viewer", "author", "human"].map(|role| Visit::signed_in(&world, role));
    assert_eq!(moves_on(&lead.get(&review)), ["accept", "reject", "defer", "distinct", "override"]);
    let distinct = [("move", "distinct"), ("findings", "F2"), ("reason", "it is <new>")];
    for visit in [&mut viewer, &mut author] {
        assert_eq!(moves_on(&visit.get(&review).says(200, &["This takes a human"])), [""; 0]);
        visit.submit(&review, &distinct).says(403, &["That was refused", "it is &#60;new&#62;"]);
    }

    assert_eq!(lead.submit(&review, &distinct).header("location"), review);
    assert_eq!(moves_on(&author.get(&review)), ["accept", "reject", "defer"]);
    author.submit(&review, &[("move", "reject"), ("findings", "F2"), ("reason", " ")]).says(409, &["needs a reason"]);
    author.submit(&review, &[("move", "accept"), ("findings", "F2")]).says(303, &[]);
    assert_eq!(moves_on(&author.get(&review)), ["reject", "defer"]);
    assert_eq!(moves_on(&viewer.get(&review)), [""; 0]);
}

#[test]
fn retry_and_held_rejections_are_settled_from_the_page() {
    let world = World::new(Mode::Serve.with_config("[policy]\non_standing_rejections = 'hold'"));
    world.model.script(|_| Reply::stop("crash"));
    let review = format!("/reviews/{}", world.review(4)["id"].as_str().unwrap());
    let mut lead = Visit::signed_in(&world, "human");
    assert_eq!(moves_on(&lead.get(&review).says(200, &["crash scripted"])), ["retry", "override"]);
    world.model.script(|job| if job.round == 1 { job.finds("a.txt", 3, "three", "a crowd") } else { job.clean() });
    lead.submit(&review, &[("move", "retry")]).says(303, &[]);
    world.review(1);
    world.run(&["reject", "F1", "--reason", "we need three"]).exits(0);
    world.review(4);
    assert_eq!(
        moves_on(&lead.get(&review).says(200, &["Lets the rejection stand"])),
        ["accept", "reject", "defer", "override"]
    );
    lead.submit(&review, &[("move", "reject"), ("findings", "F1"), ("reason", "agreed")]).says(303, &[]);
    world.review(0);
    assert_eq!(moves_on(&lead.get(&review)), ["escaped"]);
}

#[test]
fn override_holds_only_for_the_head_that_was_shown() {
    let world = World::new(Mode::Serve);
    let review = format!("/reviews/{}", escalate(&world));
    let mut lead = Visit::signed_in(&world, "human");
    let shown = lead.get(&review).between("name=\"at\" value=\"", "\"").remove(0);
    let pushed = world.repo.push("a.txt", "slipped in\n");
    let mut pass = |at: &str| lead.submit(&review, &[("move", "override"), ("reason", "urgent"), ("at", at)]);
    for at in [shown.as_str(), ""] {
        pass(at).says(409, &[&format!("The head is now {}", &pushed[..8])]);
    }
    world.run(&["status"]).exits(4);
    pass(&pushed).says(303, &[]);
    world.run(&["status"]).exits(0);
}

#[test]
fn quote_at_the_largest_line_number_is_shown() {
    let world = World::new(Mode::Serve);
    world.model.script(|job| job.finds("a.txt", u32::MAX, "nowhere\nat all", "odd"));
    let review = format!("/reviews/{}", world.review(1)["id"].as_str().unwrap());
    Visit::signed_in(&world, "viewer").get(&review).says(200, &["4294967296"]);
}

#[test]
fn page_reads_no_repository_and_dates_every_pass() {
    let world = World::new(brake1_testing::Setup { lease: "10m", ..Mode::Serve.into() });
    let review = format!("/reviews/{}", world.review(0)["id"].as_str().unwrap());
    let (passed, pushed) = (world.repo.head(), world.repo.push("a.txt", "pushed\n"));
    world.model.script(|_| Reply::Hold);
    let mut viewer = Visit::signed_in(&world, "viewer");
    for path in ["/", &review, &review] {
        viewer.get(path).says(200, &["is-passed", &format!("{}</code>, last read <time", &passed[..8])]);
    }
    viewer.submit(&format!("{review}/look"), &[]).says(303, &[]);
    assert!(!viewer.get(&review).says(200, &[&pushed]).text.contains("is-passed"));
}

#[test]
fn closed_review_keeps_its_page_and_takes_only_an_escaped_defect() {
    let world = World::new(Mode::Serve);
    let id = world.review(0)["id"].as_str().unwrap().to_owned();
    world.repo.git(&["switch", "--quiet", "main"]);
    world.repo.git(&["branch", "--quiet", "-D", "feature"]);
    let (mut lead, review) = (Visit::signed_in(&world, "human"), format!("/reviews/{id}"));
    lead.submit(&format!("{review}/look"), &[]).says(303, &[]);
    assert_eq!(moves_on(&lead.get(&review).says(200, &["The branch is gone", "Round 1"])), ["escaped"]);
    lead.submit(&review, &[("move", "escaped"), ("reason", "it <crashed>")]).says(303, &[]);
    lead.get("/").says(200, &["No review is open"]);
    lead.get("/spend").says(200, &["it &#60;crashed&#62;", &review]);
}

#[cfg(feature = "services")]
#[test]
fn outsiders_pull_request_is_approved_from_its_page_and_findings_link_to_their_lines() {
    let hub = brake1_testing::OnGitHub::new(Mode::Serve, brake1_testing::Auth::App);
    hub.world.model.script(|job| match job.slot {
        1 => job.finds("a.txt", 3, "three", "a crowd"),
        _ => job.finds("../../../../elsewhere", 1, "made up", "a lure"),
    });
    hub.open(|pull| (pull.from_fork, pull.author) = (true, "outsider".into()));
    let (mut lead, head) = (Visit::signed_in(&hub.world, "human"), hub.world.repo.head());
    hub.wait_for_check("failure", "approval");
    let review = format!("/reviews/{}", lead.get("/").between("<li id=\"row-", "\"")[0]);
    assert_eq!(moves_on(&lead.get(&review)), ["approve", "stop", "override"]);
    lead.submit(&review, &[("move", "approve"), ("at", &head)]).says(303, &[]);
    hub.wait_for_comments(1);
    let page = lead.get(&review).says(200, &["Accept F1 F2", "quote not found"]);
    let links = page.between(&format!("href=\"{}", hub.github.url), "\"");
    assert_eq!(links, ["/git/acme/app/pull/1".to_owned(), format!("/git/acme/app/blob/{head}/a.txt?plain=1#L3")]);
}

#[test]
fn home_puts_what_needs_a_human_first_and_filters_and_pages() {
    let world = World::new(Mode::Serve);
    let mut viewer = Visit::signed_in(&world, "viewer");
    viewer.get("/").says(200, &["No review is open"]);
    let escalated = escalate(&world);
    for number in 0..42 {
        let head = format!("Empty-{number}");
        world.repo.git(&["branch", &head, "main"]);
        let wanted = json!({ "repo": world.repo.url(), "head": head, "base": "main" });
        assert_eq!(world.post("/api/v1/reviews", "author-secret", wanted).0, 200);
    }
    let mut rows = |path| viewer.get(path).between("<li id=\"row-", "\"");
    let (first, second) = (rows("/"), rows("/?page=2"));
    assert_eq!((first.len(), second.len(), &first[0]), (40, 3, &escalated));
    assert!(first[1].starts_with("empty-41-") && second.iter().all(|id| !first.contains(id)));
    assert_eq!(rows("/?page=18446744073709551615"), second);
    assert_eq!(rows("/?state=escalated"), [escalated]);
    assert_eq!([rows("/?q=EMPTY-4+repo.git").len(), rows("/?q=empty&state=escalated").len()], [3, 0]);
    viewer.get("/?q=empty&state=skipped").says(200, &["href=\"/?state=skipped&#38;q=empty&#38;page=2\""]);
    viewer.get("/?state=bored").says(400, &["No review has the state"]);
}

#[test]
fn only_a_human_pauses_and_resumes_a_pool() {
    let world = World::new(Mode::Serve);
    let [mut author, mut lead] = ["author", "human"].map(|role| Visit::signed_in(&world, role));
    let orders = |visit: &mut Visit| visit.get("/").between("name=\"order\" value=\"", "\"").concat();
    assert_eq!([orders(&mut author), orders(&mut lead)], ["", "pause"]);
    author.submit("/pools/default", &[("order", "pause")]).says(403, &["needs a human"]);
    lead.submit("/pools/default", &[("order", "pause"), ("reason", "new key")]).says(303, &[]);
    author.get("/").says(200, &["was paused by human, new key."]);
    assert_eq!(orders(&mut lead), "resume");
    lead.submit("/pools/default", &[("order", "resume")]).says(303, &[]);
    world.review(0);
}

#[test]
fn spend_is_filtered_and_set_against_the_budget() {
    let world = World::new(Mode::Serve.with_config("[[budgets]]\nusd = 40.0"));
    world.review(0);
    let mut viewer = Visit::signed_in(&world, "viewer");
    viewer.get("/spend?since=&until=&repo=").says(200, &["$0.0051 of $40.00", "10,560 tokens in 3 jobs"]);
    viewer.get("/spend?repo=other").says(200, &["No repository that matches other"]);
    viewer.get("/spend?since=soon").says(400, &["is not a day"]);
    viewer.get("/spend?since=2999-01-01").says(422, &["after its last day"]);
}
