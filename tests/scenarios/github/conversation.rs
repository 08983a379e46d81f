//! How findings read on a pull request, and how their comment follows the review.

use brake1_testing::{Reply, wait_until};
use serde_json::json;

use super::{hub, with_a_finding};

#[test]
fn markdown_is_kept_and_what_is_settled_is_folded_away() {
    let hub = hub();
    let reason = "It uses `len(items) // size`, so **the last page is dropped**:\n\n- 7 items give 2 pages\n- see \
                  [the docs](https://a.example), @lead\n\n```python\npages = -(-len(items) // size)\n```";
    let findings = [
        json!({ "path": "a.txt", "line": 2, "quote": "two\nthree", "reason": reason, "title": "`pages` rounds down" }),
        json!({ "path": "a.txt", "line": 1, "quote": "one", "reason": "It starts at one.", "severity": "minor" }),
    ];
    hub.world.model.script(move |job| {
        Reply::Answer(match (job.is_recurrence, job.round, job.slot) {
            (true, ..) => json!({ "recurrences": [] }),
            (_, 1, 1) => job.verdict(&findings),
            _ => job.verdict(&[]),
        })
    });
    hub.open(|_| {});
    hub.wait_for_comments(1);
    hub.comment(1, "agent", "/brake1 reject F2 Counting starts at `1` *here*.");
    insta::assert_snapshot!(hub.wait_for_edit("### Settled"));
}

#[test]
fn advice_does_not_read_as_if_it_blocked() {
    let hub = hub();
    hub.set_policy("mode = 'advisory'");
    hub.world.model.script(super::one_finding_at_first);
    hub.open(|_| {});
    insta::assert_snapshot!(hub.wait_for_comments(1)[0]);
    hub.wait_for_check("neutral", "1 finding to consider");
    let output = hub.github.state().check_runs.last().unwrap()["output"].clone();
    assert_eq!(output["annotations"][0]["annotation_level"], "notice");
    assert!(output["summary"].to_string().contains("does not block"));
}

#[test]
fn comment_that_was_deleted_is_neither_edited_nor_posted_again() {
    let hub = with_a_finding(hub());
    hub.github.state().comments[0].id = 0;
    hub.comment(1, "agent", "/brake1 accept F1");
    wait_until("an edit is tried", || hub.github.state().edits == 1);
    hub.push(1, "fixed\n");
    hub.wait_for_check("success", "");
    assert_eq!(hub.comments().len(), 1);
    assert_eq!(hub.github.state().edits, 1);
}
