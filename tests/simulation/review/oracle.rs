//! Keeps its own account of what was granted and reported, and holds every status against it.

use std::collections::{BTreeSet, HashMap, HashSet};

use brake1_common::{
    ids::{JobId, Sha},
    wire::{Claim, Grant, Task},
};
use brake1_scheduler::{
    rules::review::Outcome,
    view::{Phase, Status},
};

const FLOOR: usize = 3;

struct Verdict {
    round: u32,
    head: Sha,
    prompt: String,
    finding: Option<String>,
}

#[derive(Default)]
pub struct Oracle {
    /// The kinds of situation that came up.
    pub seen: BTreeSet<&'static str>,
    verdicts: Vec<Verdict>,
    started: HashMap<JobId, Claim>,
    tokens: u64,
    overridden: HashSet<Sha>,
    /// The prompt of each round's last plan, before it closed.
    prompts: HashMap<u32, String>,
    shown: BTreeSet<String>,
    last: Option<Status>,
}

impl Oracle {
    pub fn granted(&mut self, claim: &Claim, grant: &Grant, last_read: &Sha) {
        let earlier = self.started.insert(claim.job.clone(), claim.clone());
        assert!(earlier.as_ref().is_none_or(|earlier| earlier == claim), "a job was started twice");
        let is_new_evaluator = earlier.is_none() && matches!(grant.task, Task::Evaluate { .. });
        assert!(!is_new_evaluator || grant.baseline.head == *last_read, "a job was started for a head that has moved");
    }

    pub fn turned_away(&mut self, job: &JobId) {
        self.started.remove(job);
    }

    pub fn spent(&mut self, tokens: u64) {
        self.tokens += tokens;
    }

    pub fn verdict(&mut self, grant: &Grant, prompt: &str, finding: Option<String>) {
        self.verdicts.push(Verdict {
            round: grant.round,
            head: grant.baseline.head.clone(),
            prompt: prompt.to_owned(),
            finding,
        });
    }

    pub fn overrode(&mut self, head: &Sha) {
        self.overridden.insert(head.clone());
    }

    /// `plan` is the prompt and the round cap of a plan that has just been read.
    pub fn check(&mut self, status: Status, plan: Option<(&str, Option<usize>)>) {
        assert_eq!(status.usage.input, self.tokens, "every reported token is counted once");
        let last = self.last.take();
        let was_passed = last.as_ref().is_some_and(|last| last.state == Phase::Passed && last.head == status.head);
        if status.state == Phase::Passed && !was_passed {
            self.check_pass(&status, plan);
        }
        assert!(status.state != Phase::Passed || status.pending.is_empty(), "a pass stands over a finding that waits");
        self.check_findings(&status);

        let situations = [
            ("escalation", status.state == Phase::Escalated),
            ("repeat", status.findings.iter().any(|finding| finding.repeats.is_some())),
            ("superseded round", status.rounds.iter().any(|round| round.outcome == Outcome::Superseded)),
            ("withdrawn pass", was_passed && status.state != Phase::Passed),
        ];
        self.seen.extend(situations.into_iter().filter(|(_, arose)| *arose).map(|(name, _)| name));
        self.last = Some(status);
    }

    fn check_pass(&mut self, status: &Status, plan: Option<(&str, Option<usize>)>) {
        let Some((prompt, cap)) = plan else {
            assert!(self.overridden.remove(&status.head), "it passed with neither a last read nor an override");
            self.seen.insert("override");
            return;
        };
        if status.reverified {
            let is_clean = |round: u32| {
                let asked_the_same = |verdict: &&Verdict| {
                    (verdict.round, &verdict.head, &*verdict.prompt) == (round, &status.head, prompt)
                };
                let verdicts: Vec<_> = self.verdicts.iter().filter(asked_the_same).collect();
                verdicts.len() >= FLOOR && verdicts.iter().all(|verdict| verdict.finding.is_none())
            };
            let mut live_rounds = status.rounds.iter().filter(|round| round.outcome != Outcome::Superseded);
            assert!(live_rounds.any(|round| is_clean(round.number)), "it passed without a floor of clean verdicts");
            self.seen.insert("clean pass");
        } else {
            let with_findings = status.rounds.iter().filter(|round| round.outcome == Outcome::Findings).count();
            assert!(cap.is_some_and(|cap| with_findings >= cap), "it passed unverified with no spent cap");
            self.seen.insert("capped pass");
        }
    }

    fn check_findings(&mut self, status: &Status) {
        let shown: BTreeSet<String> = status.findings.iter().flat_map(|finding| finding.reasons.clone()).collect();
        let reasons: usize = status.findings.iter().map(|finding| finding.reasons.len()).sum();
        assert_eq!(reasons, shown.len(), "a repeated report was taken twice");
        assert!(shown.is_superset(&self.shown), "a finding that was shown has vanished");
        // A round shows its axes once it has closed and its findings are checked.
        for round in status.rounds.iter().filter(|round| !round.axes.is_empty()) {
            let prompt = self
                .prompts
                .entry(round.number)
                .or_insert_with(|| round.axes[0].bases.first().cloned().unwrap_or_default());
            let counted =
                self.verdicts.iter().filter(|verdict| verdict.round == round.number && verdict.prompt == *prompt);
            for finding in counted.filter_map(|verdict| verdict.finding.as_ref()) {
                assert!(shown.contains(finding), "a finding of a closed round is not shown");
            }
        }
        self.shown = shown;
    }
}
