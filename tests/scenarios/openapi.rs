//! The API answers as its OpenAPI description says.

use brake1_testing::{Mode, OpenApi, Reply, World};
use serde_json::json;

use crate::pages::escalate;

#[test]
fn every_operation_answers_as_it_is_described() {
    let world = World::new(Mode::Serve);
    let mut api = OpenApi::of(&world);
    let (id, repo) = (escalate(&world), world.repo.url());
    let (review, moves) = (format!("/reviews/{id}"), format!("/reviews/{id}/moves"));
    let wanted = || Some(json!({ "repo": repo, "head": "feature" }));

    let mut status = api.call(&review, "viewer", None, 200);
    api.call(&moves, "author", Some(json!({ "move": "distinct", "findings": ["F2"] })), 403);
    api.call(&moves, "human", Some(json!({ "move": "retry" })), 409);
    api.call(&moves, "human", Some(json!({ "move": "override", "reason": "urgent", "at": status["head"] })), 200);
    api.call(&moves, "author", Some(json!({ "move": "escaped", "reason": "it crashed" })), 200);
    api.call(&format!("{review}/transcripts?finding=F1"), "viewer", None, 200);
    api.call("/dry-runs", "author", wanted(), 200);

    world.model.script(|_| Reply::turn_away("rate_limit", Some(600.5)));
    world.repo.push("a.txt", "pushed\n");
    api.call("/reviews", "author", wanted(), 200);
    world.status_when("the pool is paused", |status| status["pause"]["retry_after"].is_object());
    for target in [
        &format!("{review}?after=0"),
        &format!("/review-id?repo={repo}&head=feature"),
        &format!("/policy?repo={repo}&base=main"),
        "/reviews",
        "/reviews?all=true&watch=false",
        "/report",
        "/report?ledger=true&repo=*",
        "/pools",
    ] {
        api.call(target, "viewer", None, 200);
    }
    api.call("/pools/default/orders", "human", Some(json!({ "order": "pause", "reason": "upgrade" })), 200);
    assert_eq!(api.untried.iter().next(), None);

    api.call("/pools", "nobody", None, 401);
    api.call("/reviews/%ff", "viewer", None, 404);
    api.call("/reviews?all=perhaps", "viewer", None, 400);
    api.call("/report?since=2999-01-01", "viewer", None, 422);
    api.call("/reviews", "author", Some(json!({ "repo": "x".repeat(70_000) })), 413);
    assert!(world.post("/api/v1/pools", "human-secret", "").1.contains("takes another method"));

    status["findings"][0]["ruling"]["decision"] = json!("ignore");
    assert!(api.check(&json!({ "$ref": "#/components/schemas/Status" }), &status).is_err(), "it describes nothing");
}
