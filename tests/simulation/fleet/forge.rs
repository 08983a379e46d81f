//! Pull requests, the people around them, and a forge that is slow, fails and loses webhooks.

use std::{sync::Arc, time::Duration};

use brake1_common::{
    ids::{Digest, ReviewId},
    instrument::Baseline,
};
use brake1_scheduler::{
    config::Role,
    rules::{
        Command, Listed, Opening,
        reads::{Bookmark, Position, Problem, Pull, PullId, Read, Seen, Subject, Trial, Wants},
        review::{Actor, Choice, Move, MoveKind, News, Reading},
    },
    view::{JobPhase, Phase, Status},
};
use brake1_testing::plan;

use super::{Event, Fleet, LONGEST_READ, SECOND, START};
use crate::sha;

pub struct PullRequest {
    pub id: ReviewId,
    pull: PullId,
    pub head: usize,
    is_open: bool,
}

impl PullRequest {
    pub fn new(repo: u64, number: u64) -> Self {
        let pull = PullId { repo, number };
        Self { id: pull.review_id(), pull, head: 1, is_open: false }
    }

    fn subject(&self) -> Subject {
        let repo = format!("https://forge.invalid/org/{}", self.pull.repo);
        Subject { repo, branch: self.id.to_string(), target: "main".into(), pull: Some(self.pull) }
    }

    fn position(&self) -> Position {
        let pull = Pull {
            repo_name: format!("org/{}", self.pull.repo),
            url: self.subject().repo,
            target: "main".into(),
            source: String::new(),
            own_branch: None,
            author: "author".into(),
            may_write: true,
            draft: false,
            labels: Vec::new(),
            below: None,
            author_id: None,
            description: "0".repeat(64).parse::<Digest>().unwrap(),
            text: "".into(),
            has_comments: false,
            activity: Some(START),
        };
        let baseline = Baseline { head: sha(self.head), base: sha(0) };
        Position { baseline, tree: sha(self.head), tip: sha(0), pull: Some(pull) }
    }
}

pub fn index_of(subject: &Subject) -> usize {
    subject.pull.unwrap().number as usize - 1
}

impl Fleet {
    pub fn open(&mut self, pull: usize) {
        self.pulls[pull].is_open = true;
        self.oracle.opened_at.insert(pull, self.now);
        self.webhook(pull);
    }

    fn webhook(&mut self, pull: usize) {
        if !self.mishap(0.2) {
            let delay = self.up_to(SECOND * 5);
            self.after(delay, Event::Hint(pull));
        }
    }

    fn push(&mut self, pull: usize) {
        self.oracle.replaced(&self.pulls[pull].id, sha(self.pulls[pull].head), self.now);
        self.pulls[pull].head += 1;
        self.webhook(pull);
    }

    pub fn push_somewhere(&mut self) {
        if !self.is_restless() {
            return;
        }
        let pull = self.rng.usize(..self.pulls.len());
        if self.pulls[pull].is_open && self.mishap(0.2) {
            self.pulls[pull].is_open = false;
            self.webhook(pull);
            let closed_for = self.up_to(SECOND * 300);
            self.after(closed_for, Event::Open(pull));
        } else {
            self.push(pull);
        }
        let next = self.up_to(self.scenario.push_every * 2);
        self.after(next, Event::Push);
    }

    pub fn follow_hint(&mut self, pull: usize) {
        let pull = &self.pulls[pull];
        let (id, opening) = (pull.id.clone(), pull.is_open.then(|| (pull.subject(), pull.position())));
        self.on_gate(Some(&id), |gate, now| match opening.filter(|_| gate.review(&id).is_none()) {
            Some((subject, position)) => drop(gate.apply(
                Command::Open(Box::new(Opening {
                    id: subject.review_id(),
                    subject,
                    position,
                    trial: Trial::default(),
                    predecessor: None,
                })),
                now,
            )),
            None => drop(gate.apply(Command::Read(id.clone()), now)),
        });
    }

    pub fn sweep(&mut self) {
        let mut listed = std::collections::BTreeMap::<u64, Vec<Listed>>::new();
        for PullRequest { pull, head, is_open, .. } in &self.pulls {
            let open =
                is_open.then(|| Listed { number: pull.number, head: sha(*head), below: None, updated_at: START });
            listed.entry(pull.repo).or_default().extend(open);
        }
        let mut unknown = Vec::new();
        self.on_gate(None, |gate, now| {
            for (repo, listed) in listed {
                let is_known =
                    |number| gate.pulls_in(repo).any(|review| review.subject().pull.unwrap().number == number);
                unknown.extend(listed.iter().map(|pull| pull.number).filter(|number| !is_known(*number)));
                gate.apply(Command::Reconcile { repo, listed }, now).unwrap();
            }
        });
        unknown.into_iter().for_each(|number| self.after(Duration::ZERO, Event::Hint(number as usize - 1)));
        self.after(Duration::from_mins(10), Event::Sweep);
    }

    pub fn read(&mut self, life: u32, read: Read) {
        let pull = &self.pulls[index_of(&read.subject)];
        let (position, is_open) = (pull.position(), pull.is_open);
        let seen = match &read.wants {
            _ if self.mishap(0.05) => Seen::Failed(None, Problem::Unreadable("simulated".into())),
            _ if !is_open => Seen::Gone { is_merged: false },
            Wants::Position | Wants::Skip { .. } => Seen::At(position),
            Wants::Plan(request) => {
                let prompt = format!("{} {}", position.tree, request.earlier.len());
                Seen::Planned(Arc::new(plan(position, request, prompt, &["defects"], 3)))
            }
        };
        let comments = Some((Bookmark { activity: Some(START), ..Bookmark::default() }, Vec::new()));
        let news = News { checks: Some(Vec::new()), comments, ..News::default() };
        let longest = if self.mishap(0.1) { LONGEST_READ } else { SECOND / 5 };
        let delay = self.up_to(longest);
        self.after(delay, Event::Reading(life, Box::new((read, Reading { seen, news }))));
    }

    pub fn status(&self, pull: &PullRequest) -> Option<Status> {
        crate::status(self.scheduler.gate.as_ref()?, &pull.id, self.wall())
    }

    /// The author or a human does what the status asks.
    pub fn attend(&mut self, pull: usize) {
        let Some(status) = self.status(&self.pulls[pull]) else {
            return self.after(SECOND * 30, Event::Attend(pull));
        };
        self.oracle.attended.remove(&status.id);
        let rejects = self.rng.bool();
        let (made, role) = match (status.state, status.asked().next().cloned()) {
            (Phase::Escalated, Some(Choice { kind: MoveKind::Retry, role, .. })) => {
                (Move::Retry { reason: None }, role)
            }
            (Phase::NeedsAuthor, _) if !rejects => {
                (Move::Accept { findings: status.pending.clone(), reason: None }, Role::Author)
            }
            (Phase::Escalated, Some(Choice { findings, role, .. })) => {
                (Move::Reject { findings, reason: "no".into() }, role)
            }
            (Phase::NeedsAuthor, _) => {
                (Move::Reject { findings: status.pending.clone(), reason: "no".into() }, Role::Author)
            }
            _ => return,
        };
        if status.state == Phase::NeedsAuthor && !rejects {
            self.push(pull);
        }
        let actor = Actor { name: "someone".into(), role };
        self.on_gate(Some(&status.id), |gate, now| {
            drop(gate.apply(Command::Move(status.id.clone(), made, actor), now))
        });
        self.after(SECOND * 60, Event::Attend(pull));
        self.oracle.attended.insert(status.id);
    }

    pub fn first_unfinished(&self) -> Option<Option<Status>> {
        let is_finished = |pull: &PullRequest, status: &Status| {
            let has_live_jobs =
                status.jobs.iter().any(|job| matches!(job.state, JobPhase::Waiting | JobPhase::Running));
            pull.is_open && status.state == Phase::Passed && status.head == sha(pull.head) && !has_live_jobs
        };
        let mut statuses = self.pulls.iter().map(|pull| (pull, self.status(pull)));
        statuses
            .find(|(pull, status)| !status.as_ref().is_some_and(|status| is_finished(pull, status)))
            .map(|found| found.1)
    }
}
