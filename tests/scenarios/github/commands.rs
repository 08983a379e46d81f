//! Who may command what, and which comments are no commands at all.

use brake1_testing::{Auth, Mode, OnGitHub};
use serde_json::json;

use super::{hub, with_a_finding};

#[test]
fn wrong_or_forbidden_command_gets_one_reply_that_says_why() {
    let hub = with_a_finding(hub());
    hub.hold_webhooks();
    hub.comment(1, "agent", "/brake1 accept F7\n/brake1 acept F1\n/brake1 reject F1\n/brake1 override ship it");
    hub.comment(1, "outsider", "/brake1 accept F1");
    hub.comment(1, "lead", "/brake1 override forged by an edit");
    hub.github.state().comments.last_mut().unwrap().updated_at = "2099-01-01T00:00:00Z".into();
    hub.release_webhooks_backwards_and_twice();
    insta::assert_snapshot!(hub.wait_for_comments(4)[1..].join("\n"));
    assert_eq!(hub.world.run(&["status", "acme/app#1"]).json(1)["moves"], json!([]));
}

#[test]
fn bots_echoes_and_quotes_start_nothing_and_get_no_reply() {
    let hub = with_a_finding(OnGitHub::new(Mode::Serve, Auth::Token));
    let own = hub.comments().remove(0);
    hub.comment(1, "helpful[bot]", &own);
    hub.comment(1, "helpful[bot]", "/brake1 review\n/brake1 accept F1\n/brake1 nonsense");
    hub.comment(1, "lead", "> /brake1 accept F1\n\nI would accept F1.");
    hub.github.state().comments[0].body += "\n/brake1 accept F1";
    assert_eq!(hub.world.run(&["status", "acme/app#1"]).json(1)["moves"], json!([]));
    // Replies keep their order, so any other would have come before this one.
    hub.comment(1, "lead", "/brake1 nonsense");
    assert!(hub.wait_for_comments(2)[1].contains("@lead"));
    assert_eq!(hub.world.model.jobs().len(), 3);
}

#[test]
fn bot_that_opened_a_pull_request_is_its_author_but_no_human() {
    let hub = hub();
    hub.world.model.script(super::one_finding_at_first);
    hub.open(|pull| pull.author = "coder[bot]".into());
    hub.wait_for_comments(1);
    hub.comment(1, "coder[bot]", "/brake1 override mine\n/brake1 reject F1 We need three.");
    hub.wait_for_check("success", "round 2 came back clean");
    assert!(hub.wait_for_comments(2)[1].contains("needs a human"));
}

#[test]
fn bot_that_repeats_its_mistake_gets_five_replies() {
    let hub = hub();
    hub.open(|pull| pull.author = "coder[bot]".into());
    (0..7).for_each(|_| hub.comment(1, "coder[bot]", "/brake1 acept F1"));
    hub.comment(1, "lead", "/brake1 help");
    let replies = hub.wait_for_comments(6);
    assert!(replies[..5].iter().all(|reply| reply.contains("@coder[bot]")));
    insta::assert_snapshot!(replies[5]);
}

#[test]
fn named_bot_answers_by_editing_its_comment_and_each_command_counts_once() {
    for keys in ["sweep = '1h'", "sweep = '1s'"] {
        let keys = format!("{keys}\nsettle = '0s'\nauthor_bots = ['Helper']");
        let hub = with_a_finding(OnGitHub::with(Mode::Serve, Auth::App, &keys, |_| {}));
        if keys.contains("1s") {
            hub.hold_webhooks();
        }
        hub.comment(1, "helper", "Working on it.");
        hub.edit_last_comment("/brake1 reject F1 A person is no bot.");
        hub.comment(1, "helper[bot]", "Working on it.");
        hub.world.run(&["status", "acme/app#1"]).exits(1);
        hub.edit_last_comment("/brake1 accept F1");
        hub.wait_for_check("failure", "commit a fix");
        hub.edit_last_comment("/brake1 accept F1\n\n/brake1 override done");
        let reply = hub.wait_for_edit("@helper[bot]");
        assert!(reply.contains("needs a human") && !reply.contains("already"), "{reply}");
        let moves = hub.world.run(&["status", "acme/app#1"]).json(1)["moves"].clone();
        assert_eq!((moves.as_array().unwrap().len(), &moves[0]["by"]), (1, &json!("helper[bot]")));
    }
}

#[test]
fn laptop_that_does_not_post_leaves_the_comments_to_one_that_does() {
    let hub = OnGitHub::new(Mode::Embedded, Auth::Token);
    hub.world.model.script(super::one_finding_at_first);
    hub.open(|_| {});
    hub.world.run(&["review", "acme/app#1", "--post"]).exits(1);
    hub.comment(1, "agent", "/brake1 reject F1 We need three.");
    hub.github.state().pull(1).updated_at = "2020-01-01T00:00:00Z".into();
    hub.world.run(&["review", "acme/app#1"]).exits(1);
    hub.world.run(&["review", "acme/app#1", "--post"]).exits(0);
}

#[test]
fn fork_waits_for_approval_where_the_token_may_not_ask_about_its_author() {
    let hub = OnGitHub::new(Mode::Embedded, Auth::Token);
    hub.github.state().denied_to_token = vec!["/permission"];
    hub.open(|pull| pull.from_fork = true);
    assert_eq!(hub.world.run(&["review", "acme/app#1"]).json(3)["state"], "waiting_approval");
    hub.world.run(&["approve", "acme/app#1", "--as-human"]).exits(0);
    hub.world.run(&["review", "acme/app#1"]).exits(0);
}

#[test]
fn fork_spends_nothing_until_a_human_approves_that_head() {
    let hub = hub();
    hub.open(|pull| (pull.author, pull.from_fork) = ("outsider".into(), true));
    hub.wait_for_check("failure", "no write access");
    hub.comment(1, "outsider", "/brake1 approve");
    hub.wait_for_comments(1);

    // The human approves what they saw, and a push slips in before brake1 hears of either.
    hub.hold_webhooks();
    hub.comment(1, "lead", "/brake1 approve");
    let slipped_in = hub.push(1, "something else\n");
    hub.comment(1, "lead", &format!("/brake1 approve {}", &slipped_in[..8]));
    hub.release_webhooks_backwards_and_twice();
    assert!(hub.wait_for_comments(3)[1..].iter().all(|reply| reply.contains("may have moved")));
    assert!(hub.world.model.jobs().is_empty());

    hub.comment(1, "lead", &format!("/brake1 approve {}", &slipped_in[..8]));
    hub.wait_for_check("success", "");
    hub.push(1, "and more\n");
    hub.wait_for_check("failure", "no write access");
    assert_eq!(hub.world.model.jobs().len(), 3);
}

#[test]
fn fork_of_someone_with_write_access_needs_no_approval() {
    let hub = hub();
    hub.open(|pull| pull.from_fork = true);
    hub.wait_for_check("success", "");
}

#[test]
fn new_description_answers_only_a_requirement_finding() {
    for (axis, result, phrase) in [(1, "success", "round 2"), (0, "failure", "commit a fix")] {
        let hub = hub();
        hub.world.model.script(move |job| {
            let mut verdict = job.verdict(&[]);
            if job.round == 1 {
                verdict["axes"][axis]["findings"] =
                    json!([{ "path": "a.txt", "line": 3, "quote": "three", "reason": "Unannounced." }]);
            }
            brake1_testing::Reply::Answer(verdict)
        });
        hub.open(|_| {});
        hub.wait_for_comments(1);
        hub.edit(1, "edited", |pull| pull.body = "It also adds a three.".into());
        hub.comment(1, "agent", "/brake1 accept F1");
        hub.wait_for_check(result, phrase);
        assert_eq!(hub.world.model.jobs().pop().unwrap().prompt.contains("also adds a three"), result == "success");
    }
}
