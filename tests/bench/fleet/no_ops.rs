//! The only parts of brake1 that the benchmarks replace: the forge, and the checkout with its evaluator.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use brake1_common::{
    answer::{Answer, AxisAnswer},
    git::Git,
    ids::{ReviewId, Sha},
    instrument::Baseline,
    usage::Usage,
    wire::{Grant, Task},
};
use brake1_scheduler::{
    planner::{Forge, Wanted},
    rules::{
        reads::{Position, Read, Seen, Subject, Wants},
        review::Reading,
    },
    writer::Reader,
};
use brake1_testing::plan;
use brake1_worker::{Controls, Outcome, RunsJobs};

const PAYLOAD_BYTES: usize = 2048;

#[derive(Default)]
pub struct NoForge {
    /// Each of these branches is reported gone once, which closes its review.
    pub merged: Mutex<HashSet<String>>,
}

fn position() -> Position {
    let sha = |digit: &str| digit.repeat(40).parse::<Sha>().unwrap();
    Position { baseline: Baseline { head: sha("a"), base: sha("b") }, tree: sha("c"), tip: sha("b"), pull: None }
}

#[async_trait]
impl Forge for NoForge {
    async fn subject(&self, wanted: &Wanted) -> anyhow::Result<Subject> {
        Ok(Subject {
            repo: wanted.repo.clone(),
            branch: wanted.head.clone().unwrap(),
            target: String::new(),
            pull: None,
        })
    }

    async fn target(&self, _: &Subject, _: Option<&str>) -> anyhow::Result<String> {
        Ok("refs/heads/main".into())
    }

    async fn locate(&self, _: &Subject, _: Option<&Position>) -> anyhow::Result<Option<Position>> {
        Ok(Some(position()))
    }

    async fn git(&self, _: &Subject, _: &Position) -> anyhow::Result<Git> {
        anyhow::bail!("there is no repository")
    }
}

#[async_trait]
impl Reader for NoForge {
    async fn read(&self, read: Read, _: Arc<dyn brake1_scheduler::store::Store>) -> Reading {
        let seen = match read.wants {
            _ if self.merged.lock().unwrap().remove(&read.subject.branch) => Seen::Gone { is_merged: false },
            Wants::Position | Wants::Skip { .. } => Seen::At(read.position),
            Wants::Plan(ref asked) if let Some(plan) = &asked.last_plan => Seen::Planned(plan.clone()),
            Wants::Plan(asked) => {
                let prompt = read.subject.branch.clone() + &"x".repeat(PAYLOAD_BYTES - read.subject.branch.len());
                Seen::Planned(Arc::new(plan(read.position, &asked, prompt, &["defects"], 3)))
            }
        };
        seen.into()
    }
}

pub struct NoEvaluator;

impl RunsJobs for NoEvaluator {
    async fn run(&self, _: &ReviewId, grant: &Grant, _: &Controls) -> Outcome {
        assert!(matches!(&grant.task, Task::Evaluate { instrument, .. } if instrument.prompt.len() == PAYLOAD_BYTES));
        let axis = AxisAnswer { id: "defects".into(), basis: "nothing".into(), findings: Vec::new() };
        let usage = Some(Usage { input: 500, output: 10, ..Usage::default() });
        Outcome { answer: Answer::Axes(vec![axis]), usage, models: Vec::new(), transcript: None }
    }
}
