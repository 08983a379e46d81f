//! A made-up repository, with changes of any size.

use brake1_testing::Repo;

const KB_OF_A_RULE: usize = 4;
const FILES: usize = 200;
const LINES_IN_A_FILE: usize = 300;
const MOST_REWRITTEN_IN_A_FILE: usize = 50;

fn write(repo: &Repo, file: usize, rewritten: usize) {
    let line = |line: usize| {
        let is_rewritten = line % 30 < 5;
        let number = line / 30 * 5 + line % 30;
        let call = if is_rewritten && number < rewritten { "revised" } else { "compute" };
        format!("    let value_{line} = {call}({file}, {line}, input);\n")
    };
    repo.write(format!("src/module_{file}.rs"), (0..LINES_IN_A_FILE).map(line).collect::<String>());
}

/// Rules, and files of 12 KB.
pub fn main_branch(repo: &Repo, rules_kb: usize) {
    repo.git(&["switch", "--quiet", "-C", "main"]);
    for rule in 0..rules_kb.div_ceil(KB_OF_A_RULE) {
        let line = |line| {
            format!("Rule {rule}.{line}: a function that can fail says how, and a caller never guesses at it.\n")
        };
        repo.write(format!("rules/{rule}.md"), (0..50).map(line).collect::<String>());
    }
    (0..FILES).for_each(|file| write(repo, file, 0));
    repo.commit("Add the files");
}

/// The branch rewrites lines in as few files as it takes, and each counts twice.
pub fn change(repo: &Repo, branch: &str, diff_lines: usize) {
    repo.git(&["switch", "--quiet", "-C", branch, "main"]);
    for (file, done) in (0..diff_lines / 2).step_by(MOST_REWRITTEN_IN_A_FILE).enumerate() {
        write(repo, file, MOST_REWRITTEN_IN_A_FILE.min(diff_lines / 2 - done));
    }
    repo.commit(&format!("Revise some of them in {branch}"));
}
