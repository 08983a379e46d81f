//! Workers that claim jobs and end them in every way.

use brake1_common::{
    answer::{Answer, AxisAnswer, Cause, Comparison, Found, Raised, Recurrence, Severity, Stop},
    ids::{ClaimId, Digest, WorkerId},
    transcript::Transcript,
    usage::Usage,
    wire::{Claim, Report, Task, ToScheduler},
};
use uuid::Uuid;

use super::world::{Ending, World, take};

impl World {
    fn send(&mut self, message: ToScheduler) {
        self.sent.push(message.clone());
        self.receive(message);
    }

    pub fn claim(&mut self, pick: usize) {
        if let Some((job, pool)) = take(&mut self.queue, pick) {
            let id = Uuid::from_u128(self.sent.len() as u128);
            let claim = Claim { job, id: ClaimId(id), worker: WorkerId(id) };
            self.claimed.push((claim.clone(), pool.clone()));
            self.send(ToScheduler::Claim { claim, pool });
        }
    }

    pub fn finish(&mut self, pick: usize, ending: Ending) {
        let Some((claim, grant)) = take(&mut self.running, pick) else { return };
        let stop = |cause| Answer::Stopped(Stop::new(cause, "simulated"));
        let answer = match (&grant.task, ending) {
            (_, Ending::Crash) => stop(Cause::Crash),
            (_, Ending::Refusal) => {
                self.oracle.refused(&claim.job, &grant);
                stop(Cause::Refusal)
            }
            (_, Ending::SpendLimit | Ending::Resumable | Ending::TurnedAway) => stop(Cause::SpendLimit),
            (task, Ending::TooLong) => {
                let window = Some(grant.window.after_refusal(task.bytes(), None));
                Answer::Stopped(Stop { window, ..Stop::new(Cause::TooLong, "simulated") })
            }
            (_, Ending::MissingAxis) => Answer::Axes(Vec::new()),
            (Task::Recurrence { findings, settled, .. }, _) => {
                let repeated = settled.first().filter(|_| matches!(ending, Ending::Finding));
                let repeat = repeated.map(|settled| Recurrence { finding: findings[0].id, repeats: settled.id });
                // The groups may overlap, as a model's do.
                let pairs = findings.windows(2).take((pick + self.sent.len()) % 3);
                let same = pairs.map(|pair| vec![pair[1].id, pair[0].id]).collect();
                Answer::Recurrences(Comparison { recurrences: Vec::from_iter(repeat), same })
            }
            (Task::Evaluate { instrument, .. }, _) => {
                let line = 1 + (pick + self.sent.len() / 2) as u32 % 3;
                let finding = matches!(ending, Ending::Finding | Ending::MinorFinding).then(|| Raised {
                    path: "a".into(),
                    line,
                    last_line: line,
                    quote: "q".into(),
                    title: None,
                    severity: if matches!(ending, Ending::Finding) { Severity::Major } else { Severity::Minor },
                    reason: format!("reason {}", self.sent.len()),
                    found: Found::AtHead,
                });
                self.oracle.verdict(&claim.job, &grant, &instrument.prompt, finding.clone());
                // The basis of the clean axis tells the oracle which question a round was closed on.
                let question = instrument.prompt.split('|').next().unwrap();
                let axis = |id: &str, findings| AxisAnswer { id: id.into(), basis: question.into(), findings };
                Answer::Axes(vec![axis("defects", Vec::new()), axis("rules", Vec::from_iter(finding))])
            }
        };
        let input = if let Ending::TurnedAway = ending { 0 } else { 100 + pick as u64 };
        self.oracle.spent(&claim.job, input);
        if input == 0 {
            self.oracle.turned_away(&claim.job);
        }
        let transcript = matches!(ending, Ending::Resumable).then(|| {
            self.oracle.bought_a_turn(&claim, &grant);
            Transcript { bound_to: Some(Digest::of([""])), ..Transcript::default() }.into()
        });
        let report = Report::new(claim, answer, Some(Usage { input, ..Usage::default() }));
        self.send(ToScheduler::Report(Report { transcript, ..report }));
    }
}
