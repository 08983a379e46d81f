//! Which of a repository's instructions reach the evaluators of a change.

use brake1_testing::{Mode, World};

const RULES: [(&str, &str); 13] = [
    ("CLAUDE.md", "<root> See @docs/conventions.md, not `@docs/example.md`, and @../outside.md"),
    ("docs/conventions.md", "<imported> @naming.md"),
    ("docs/naming.md", "<imported again> @conventions.md"),
    ("docs/example.md", "<example>"),
    ("REVIEW.md", "<review>"),
    (".cursor/rules/style.mdc", "<cursor>"),
    (".github/copilot-instructions.md", "<copilot>"),
    ("services/CLAUDE.md", "<services>"),
    ("services/billing/AGENTS.md", "<billing> @money.md"),
    ("services/billing/money.md", "<money>"),
    ("services/billing/tests/AGENTS.md", "<below>"),
    ("services/bill/AGENTS.md", "<beside>"),
    ("vendor/AGENTS.md", "<vendor>"),
];

fn changing_billing(policy: &str) -> World {
    let world = World::new(Mode::Embedded);
    world.repo.under_branch(|main| {
        RULES.iter().fold(main.write("brake1.toml", policy), |main, (path, text)| main.write(path, text))
    });
    world.repo.push("services/billing/src/fee.rs", "const FEE: u32 = 1;\n");
    world
}

/// The marks of the rules that evaluators are given, in their order.
fn given(world: &World) -> String {
    let context = world.run(&["review", "--dry-run"]).json(0)["panels"][0]["context"].take();
    let marks = context.as_str().unwrap().lines().filter_map(|line| Some(line.strip_prefix('<')?.split_once('>')?.0));
    Vec::from_iter(marks.filter(|mark| !mark.contains("rule-"))).join(", ")
}

#[test]
fn rules_of_the_changed_folders_and_imports_are_given_by_default() {
    let all = "cursor, copilot, root, review, imported, imported again, services, billing, money";
    assert_eq!(given(&changing_billing("")), all);
}

#[test]
fn policys_own_rules_replace_the_default_names_and_exclude_wins() {
    assert_eq!(given(&changing_billing("[context]\nrules = ['CLAUDE.md']")), "root, imported, imported again");
    let policy = "[context]\nrules = ['CLAUDE.md']\nfolder_rules = ['AGENTS.md']\nexclude = ['docs/', '**/money.md']";
    assert_eq!(given(&changing_billing(policy)), "root, billing");
}

#[test]
fn edited_import_and_edited_folder_rule_are_applied_like_any_rule() {
    for path in ["docs/naming.md", "services/billing/AGENTS.md"] {
        let world = changing_billing("");
        world.repo.push(path, "<edited>");
        assert!(given(&world).contains("edited"), "{path}");
        let waiting = world.run(&["review", "--no-apply"]).json(3);
        assert!(waiting["state"] == "waiting_approval" && waiting["reason"].as_str().unwrap().contains(path));
    }
}
