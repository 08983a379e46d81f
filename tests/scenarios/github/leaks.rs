//! What is posted on GitHub outlives a force push, so no credential is.

use super::hub;

#[test]
fn committed_token_is_masked_in_all_that_is_posted() {
    let hub = hub();
    let token = ["ghp_", "q7ZrT2mKx9WbN4vHc8", "LsD3yPf6GjA5uE1oRi"].concat();
    let (line, reason) =
        (format!("TOKEN = '{token}'"), format!("`{token}` is live, and starts with {}…", &token[..16]));
    hub.world.repo.push("a.txt", &format!("{line}\n"));
    hub.world.model.script(move |job| if job.round == 1 { job.finds("a.txt", 1, &line, &reason) } else { job.clean() });
    hub.open(|_| {});
    hub.wait_for_check("failure", "needs a ruling");
    assert!(hub.wait_for_comments(1)[0].contains("TOKEN = 'REDACTED'"));
    hub.world.run(&["reject", "acme/app#1", "F1", "--reason", &format!("{token} is revoked")]).exits(0);
    hub.wait_for_check("success", "");
    let posted = format!("{:?}", hub.comments()) + &format!("{:?}", hub.github.state().check_runs);
    assert!(posted.contains("is revoked") && !posted.contains(&token[4..12]), "{posted}");
    assert!(hub.world.run(&["status", "acme/app#1"]).stdout.contains(&token), "the author must be able to find it");
}
