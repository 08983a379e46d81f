//! Which version of the standing instructions evaluators get.

use brake1_testing::{Job, Mode, Setup, World};
use serde_json::json;

in_every_mode!(
    judge_gets_draft_rules_and_the_targets_skill_descriptions,
    refused_rule_waits_for_someone_who_may_apply,
    operator_can_refuse_and_a_policy_can_go_on_with_reduced_confidence,
);

const SKILL: &str = "skills/deploy/SKILL.md";

fn skill(version: &str) -> String {
    format!("---\nname: deploy\ndescription: Use when: {version} description\n---\n{version} body\n")
}

/// The branch edits, deletes, renames and adds a rule, and edits a skill.
pub fn editing_instructions(setup: impl Into<Setup>, policy: &str) -> World {
    let world = World::new(setup);
    world.repo.under_branch(|main| {
        main.write("CLAUDE.md", "old rule").write("rules/gone.md", "deleted rule").write("rules/here.md", "moved rule");
        main.write(SKILL, skill("old")).write("brake1.toml", policy)
    });
    world.repo.git(&["rm", "--quiet", "rules/gone.md"]);
    world.repo.git(&["mv", "rules/here.md", "rules/there.md"]);
    world.repo.write("CLAUDE.md", "draft rule").write("rules/new/added.md", "added rule").write(SKILL, skill("draft"));
    world.repo.commit("Change the instructions");
    world.repo.on_main(|main| main.write("AGENTS.md", "today's rule"));
    world
}

#[track_caller]
pub fn assert_context(job: &Job, has: &[&str], lacks: &[&str]) {
    for text in has {
        assert!(job.context.contains(text), "{text:?} is missing from: {}", job.context);
    }
    for text in lacks {
        assert!(!job.context.contains(text), "{text:?} is in: {}", job.context);
    }
}

fn judge_gets_draft_rules_and_the_targets_skill_descriptions(mode: Mode) {
    let world = editing_instructions(mode, "");
    let status = world.review(0);
    assert_eq!((&status["deviations"], &status["confidence"]), (&json!([]), &json!("full")));
    let job = &world.model.jobs()[0];
    let has = ["draft rule", "added rule", "rules/there.md", "today's rule", "Use when: old description"];
    assert_context(job, &has, &["old rule", "deleted rule", "rules/here.md", "draft description", " body"]);
    assert_eq!(job.axes.last().unwrap(), "impression");
}

fn refused_rule_waits_for_someone_who_may_apply(mode: Mode) {
    let world = editing_instructions(mode, "");
    assert_eq!(world.run(&["review", "--no-apply"]).json(3)["state"], "waiting_approval");
    world.run(&["approve"]).fails_with(&["needs a human"]);
    assert!(world.model.jobs().is_empty());
    world.run(&["approve", "--as-human"]).exits(0);
    world.run(&["review", "--no-apply"]).exits(0);
    assert_context(&world.model.jobs()[0], &["draft rule"], &["old rule"]);
}

fn operator_can_refuse_and_a_policy_can_go_on_with_reduced_confidence(mode: Mode) {
    let world = editing_instructions(mode.with_config("apply = 'never'"), "");
    assert_eq!(world.review(3)["state"], "waiting_approval");
    world.run(&["approve", "--as-human"]).fails_with(&["the operator forbids"]);
    world.repo.set_policy("on_apply_refused = 'reduced-confidence'");
    let status = world.review(0);
    assert_eq!((&status["confidence"], status["deviations"].as_array().unwrap().len()), (&json!("reduced"), 1));
    assert_context(&world.model.jobs()[0], &["old rule", "deleted rule"], &["draft rule", "added rule"]);
}

/// A probe that keeps a copy of its attachments.
fn probe() -> Setup {
    let keep = r#"request=$(cat); cat "$(printf %s "$request" | sed 's/.*"attachments":"\([^"]*\)".*/\1/')"/* >>"$OUT/bodies""#;
    Mode::Embedded.with_script(&format!("{keep}\nprintf %s \"$request\" | relay"))
}

#[test]
fn probe_gets_the_draft_skill() {
    let world = editing_instructions(probe(), "evaluator = 'probe'");
    assert_eq!(world.review(0)["deviations"], json!([]));
    assert_context(&world.model.jobs()[0], &["draft rule", "draft description"], &["old description", "draft body"]);
    assert_eq!(std::fs::read_to_string(world.path("bodies")).unwrap(), skill("draft").repeat(3));
}

#[test]
fn refused_skill_is_a_deviation_for_a_probe_and_none_for_a_judge() {
    for (evaluator, deviations) in [("probe", 1), ("judge", 0)] {
        let world = World::new(Mode::Embedded);
        world.repo.under_branch(|main| {
            main.write(SKILL, skill("old")).write("brake1.toml", format!("evaluator = '{evaluator}'"))
        });
        world.repo.push(SKILL, &skill("draft"));
        let status = world.run(&["review", "--no-apply"]).json(0);
        assert_eq!(
            (status["deviations"].as_array().unwrap().len(), &status["confidence"]),
            (deviations, &json!("full"))
        );
        assert_context(&world.model.jobs()[0], &["old description"], &["draft description"]);
    }
}

#[test]
fn compare_base_is_shown_beside_the_round_and_gates_nothing() {
    let world = editing_instructions(Mode::Embedded, "compare_base = true");
    world.model.script(|job| {
        if job.context.contains("old rule") {
            job.finds("a.txt", 3, "three", "under the old rule")
        } else {
            job.clean()
        }
    });
    let status = world.review(0);
    assert_eq!((world.model.jobs().len(), &status["findings"]), (6, &json!([])));
    assert_eq!(
        (&status["rounds"][0]["verdicts"], &status["rounds"][0]["base_findings"][0]["raised_by"]),
        (&json!(3), &json!(3))
    );
}

#[test]
fn linked_rule_is_followed_inside_the_repository_only() {
    let world = World::new(Mode::Embedded);
    std::fs::write(world.path("secret"), "outside the repository").unwrap();
    world.repo.under_branch(|main| {
        main.write("docs/agents.md", "old rule").link("AGENTS.md", "docs/agents.md").link("CLAUDE.md", "AGENTS.md")
    });
    world.repo.write("docs/agents.md", "draft rule").write("rules/real.md", "");
    world
        .repo
        .link("rules/absolute.md", world.path("secret"))
        .link("rules/up.md", "../../secret")
        .link("rules/loop.md", "loop.md");
    world.repo.commit("Link rules");
    world.review(0);
    let job = &world.model.jobs()[0];
    assert_context(job, &[], &["old rule", "outside the repository"]);
    assert_eq!(job.context.matches("draft rule").count(), 1);
}
