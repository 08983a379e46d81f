//! A repository, a queue, workers and people around one gate.

use std::{path::PathBuf, sync::Arc, time::Duration};

use brake1_common::{
    answer::{Answer, AxisAnswer, Cause, Found, Raised, Recurrence, Stop},
    ids::{AxisId, ClaimId, FindingId, JobId, ReviewId, Sha, WorkerId},
    instrument::{Baseline, Finding, Instrument},
    usage::Usage,
    wire::{Claim, Grant, Reply, Report, Task, ToScheduler},
};
use brake1_scheduler::{
    config::{Config, Role, Settings},
    rules::{
        Command, Gate, Opening, Stored,
        reads::{Audit, Panel, Plan, Position, Read, Seen, Subject, Terms, Trial, Wants, Work},
        review::{Action, Actor, Move, MoveKind},
    },
    view::{Phase, Status},
};
use jiff::Timestamp;
use uuid::Uuid;

use super::oracle::Oracle;
use crate::{sha, store::SimulatedStore};

/// A number picks one of whatever there is to pick from.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// Reads the repository for the read that is under way, or, the next time, delivers what was read.
    Read,
    Claim(usize),
    Finish(usize, Ending),
    Move(usize, usize),
    Wait(u64),
    /// Delivers an earlier message again.
    Repeat(usize),
    Push(u8, u8),
    EditPolicy(usize),
    /// Every running job goes unheard for a lease, and may still report afterwards.
    Silence,
    Restart,
}

#[derive(Clone, Copy, Debug)]
pub enum Ending {
    Clean,
    Finding,
    MissingAxis,
    Crash,
    SpendLimit,
    TurnedAway,
}

pub struct World {
    pub oracle: Oracle,
    gate: Gate,
    store: SimulatedStore,
    settings: Settings,
    id: ReviewId,
    now: Timestamp,
    position: Position,
    policy: usize,
    read: Option<Box<Read>>,
    seen: Option<Seen>,
    last_read: Sha,
    queue: Vec<JobId>,
    claimed: Vec<Claim>,
    running: Vec<(Claim, Arc<Grant>)>,
    sent: Vec<ToScheduler>,
}

fn take<T>(from: &mut Vec<T>, pick: usize) -> Option<T> {
    (!from.is_empty()).then(|| from.remove(pick % from.len()))
}

impl World {
    pub fn new(policy: usize) -> Self {
        let settings = Config::parse(
            "",
            b"retry_delay = '1s'\n[pools.default]\nkind = 'command'\ncommand = ['x']",
            PathBuf::new(),
        )
        .unwrap()
        .settings;
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        let position = Position {
            baseline: Baseline { head: sha(0), base: sha(999) },
            tree: sha(0),
            tip: sha(policy),
            pull: None,
        };
        let mut gate = Gate::new(settings.clone(), Stored::default(), now);
        let subject = Subject { repo: "repo".into(), branch: "feature".into(), target: "main".into(), pull: None };
        let id = subject.review_id();
        let opening = Opening { subject, position: position.clone(), trial: Trial::default(), predecessor: None };
        gate.apply(Command::Open(Box::new(opening)), now).unwrap();
        let (oracle, read, seen, queue, claimed, running, sent) = Default::default();
        let mut world = Self {
            oracle,
            gate,
            store: SimulatedStore::new(),
            settings,
            id,
            now,
            position,
            policy,
            read,
            seen,
            last_read: sha(0),
            queue,
            claimed,
            running,
            sent,
        };
        world.take(Step::Wait(0));
        world
    }

    fn status(&self) -> Status {
        crate::status(&self.gate, &self.id, self.now).unwrap()
    }

    pub fn take(&mut self, step: Step) {
        self.now += Duration::from_millis(1);
        let mut plan = None;
        match step {
            Step::Read => plan = self.read(),
            Step::Claim(pick) => self.claim(pick),
            Step::Finish(pick, ending) => self.finish(pick, ending),
            Step::Move(kind, finding) => self.make_a_move(kind, finding),
            Step::Wait(seconds) => self.now += Duration::from_secs(seconds),
            Step::Repeat(pick) => {
                self.sent.iter().rev().nth(pick % 8).cloned().into_iter().for_each(|again| self.receive(again))
            }
            Step::Push(head, tree) => {
                self.position.baseline.head = sha(usize::from(head) * 8 + usize::from(tree));
                self.position.tree = sha(tree.into());
            }
            Step::EditPolicy(policy) => (self.policy, self.position.tip) = (policy, sha(policy)),
            Step::Silence => {
                for _ in 0..8 {
                    self.now += self.settings.lease / 5;
                    self.receive(ToScheduler::Echo { sent_at: self.now });
                }
            }
            Step::Restart => self.restart(),
        }
        self.act();
        self.oracle.check(
            self.status(),
            plan.as_ref().map(|plan| (plan.instruments[0].1.prompt.as_str(), plan.terms.max_rounds)),
        );
    }

    fn act(&mut self) {
        let mut unwanted = Vec::new();
        let changes = self.gate.poll(self.now);
        self.store.commit(&self.gate, &changes, self.now);
        for action in changes.actions {
            match action {
                Action::Read(read) => assert!(self.read.replace(read).is_none(), "two reads at once"),
                Action::Publish { job, .. } => self.queue.push(job),
                Action::Reply(message) => {
                    let was_claimed = self.claimed.extract_if(.., |claim| *claim == message.claim).count() > 0;
                    match message.reply {
                        Reply::Grant(grant) if was_claimed => {
                            self.oracle.granted(&message.claim, &grant, &self.last_read);
                            self.running.push((message.claim, grant));
                        }
                        Reply::Grant(_) if self.running.iter().all(|(claim, _)| *claim != message.claim) => {
                            unwanted.push(message.claim)
                        }
                        // A cancellation is ignored, as by a worker that it reaches too late.
                        _ => {}
                    }
                }
                Action::Count(_) | Action::Tell(_) => {}
            }
        }
        for claim in unwanted {
            let answer = Answer::Stopped(Stop::new(Cause::Interrupted, "not started"));
            self.receive(ToScheduler::Report(Report::new(claim, answer, None)));
        }
    }

    fn read(&mut self) -> Option<Arc<Plan>> {
        let read = self.read.as_ref()?;
        let Some(seen) = self.seen.take() else {
            self.seen = Some(match &read.wants {
                Wants::Plan(request) => Seen::Planned(Arc::new(self.plan(request.earlier.clone()))),
                _ => Seen::At(self.position.clone()),
            });
            return None;
        };
        let (position, plan) = match &seen {
            Seen::Planned(plan) => (&plan.position, Some(plan.clone())),
            Seen::At(position) => (position, None),
            _ => unreachable!("this repository can always be read"),
        };
        (self.last_read, self.read) = (position.baseline.head.clone(), None);
        self.gate.apply(Command::TakeReading(self.id.clone(), Box::new(seen.into())), self.now).unwrap();
        plan
    }

    /// The policy's number is read as a set of switches.
    fn plan(&self, earlier: Vec<Finding>) -> Plan {
        let switch = |bit: usize| self.policy >> bit & 1 == 1;
        let rulings: Vec<_> =
            earlier.iter().map(|finding| (finding.id, finding.ruling.as_ref().map(|ruling| ruling.decision))).collect();
        let prompt = format!("{} {} {rulings:?}", switch(0), self.position.baseline.head);
        let axes = vec![AxisId::built_in("defects"), AxisId::built_in("rules")];
        let instrument = Instrument { prompt, axes: axes.clone(), ..Instrument::default() };
        let panels = vec![Panel { instrument: instrument.digest(), axes, gates: true }];
        let max_rounds = (switch(2) && switch(3)).then_some(1 + usize::from(switch(4)));
        Plan {
            position: self.position.clone(),
            earlier,
            intent: None,
            terms: Terms { max_rounds, hold_on_rejections: switch(5), ..Terms::default() },
            work: Work::Audit(Audit { evaluators: if switch(1) { 4 } else { 3 }, panels }),
            instruments: vec![(instrument.digest(), Arc::new(instrument))],
        }
    }

    fn receive(&mut self, message: ToScheduler) {
        self.gate.apply(Command::Receive(message), self.now).unwrap();
    }

    fn send(&mut self, message: ToScheduler) {
        self.sent.push(message.clone());
        self.receive(message);
    }

    fn claim(&mut self, pick: usize) {
        if let Some(job) = take(&mut self.queue, pick) {
            let id = Uuid::from_u128(self.sent.len() as u128);
            let claim = Claim { job, id: ClaimId(id), worker: WorkerId(id) };
            self.claimed.push(claim.clone());
            self.send(ToScheduler::Claim { claim, pool: Default::default() });
        }
    }

    fn finish(&mut self, pick: usize, ending: Ending) {
        let Some((claim, grant)) = take(&mut self.running, pick) else { return };
        let stop = |cause| Answer::Stopped(Stop::new(cause, "simulated"));
        let answer = match (&grant.task, ending) {
            (_, Ending::Crash) => stop(Cause::Crash),
            (_, Ending::SpendLimit | Ending::TurnedAway) => stop(Cause::SpendLimit),
            (_, Ending::MissingAxis) => Answer::Axes(Vec::new()),
            (Task::Recurrence { .. }, Ending::Clean) => Answer::Recurrences(Vec::new()),
            (Task::Recurrence { findings, settled, .. }, Ending::Finding) => {
                Answer::Recurrences(vec![Recurrence { finding: findings[0].id, repeats: settled[0].id }])
            }
            (Task::Evaluate { instrument, .. }, _) => {
                let finding = matches!(ending, Ending::Finding).then(|| format!("reason {}", self.sent.len()));
                self.oracle.verdict(&grant, &instrument.prompt, finding.clone());
                let line = 1 + pick as u32 % 3;
                let raised = |reason| Raised {
                    path: "a".into(),
                    line,
                    last_line: line,
                    quote: "q".into(),
                    reason,
                    found: Found::AtHead,
                };
                // The basis of the clean axis tells the oracle which prompt a round was closed on.
                let axis =
                    |id: &str, findings| AxisAnswer { id: id.into(), basis: instrument.prompt.clone(), findings };
                Answer::Axes(vec![
                    axis("defects", Vec::new()),
                    axis("rules", finding.map(raised).into_iter().collect()),
                ])
            }
        };
        let input = if let Ending::TurnedAway = ending { 0 } else { 100 + pick as u64 };
        self.oracle.spent(input);
        if input == 0 {
            self.oracle.turned_away(&claim.job);
        }
        self.send(ToScheduler::Report(Report::new(claim, answer, Some(Usage { input, ..Usage::default() }))));
    }

    fn make_a_move(&mut self, kind: usize, pick: usize) {
        let status = self.status();
        let findings = vec![take(&mut status.pending.clone(), pick).unwrap_or(FindingId(pick as u32 % 4))];
        let made = match kind % 32 {
            0..12 => Move::Accept { findings, reason: None },
            12..24 => Move::Reject { findings, reason: "no".into() },
            24..27 => Move::Distinct { findings, reason: None },
            27..31 => Move::Retry { reason: None },
            _ => Move::Override { reason: "urgent".into(), at: None },
        };
        let role = if kind < 32 { Role::Author } else { Role::Human };
        if role == Role::Human && made.kind() == MoveKind::Override {
            self.oracle.overrode(&status.head);
        }
        let is_refused = self
            .gate
            .apply(Command::Move(self.id.clone(), made, Actor { name: "someone".into(), role }), self.now)
            .is_err();
        assert!(!is_refused || self.status().revision == status.revision, "a refused move changed something");
        let stays_escalated = self.status().state == Phase::Escalated;
        assert!(
            role == Role::Human || status.state != Phase::Escalated || stays_escalated,
            "an author ended an escalation"
        );
    }

    fn restart(&mut self) {
        self.gate = Gate::new(self.settings.clone(), self.store.load(self.now), self.now);
        (self.read, self.seen) = (None, None);
    }

    /// The review has passed, and a job that was given up or cancelled reports a finding after all.
    pub fn report_late(&mut self) {
        self.take(Step::Push(101, 7));
        for step in [Step::Wait(60), Step::Read, Step::Read, Step::Read, Step::Read, Step::Claim(0)] {
            self.take(step);
        }
        let late = take(&mut self.running, 0);
        self.take(Step::Silence);
        self.recover();
        self.running.extend(late);
        self.take(Step::Finish(0, Ending::Finding));
        self.take(Step::Repeat(0));
    }

    /// The faults stop and people do what the status asks of them. That must lead to a pass, with no override.
    pub fn recover(&mut self) {
        for turn in 0..400_u32 {
            let status = self.status();
            let human = Actor { name: "human".into(), role: Role::Human };
            let reject = |id: &FindingId| Move::Reject { findings: vec![*id], reason: "no".into() };
            match status.state {
                Phase::Passed if self.running.is_empty() && status.head == self.position.baseline.head => return,
                Phase::NeedsAuthor | Phase::Escalated => {
                    for made in status.pending.iter().map(reject).chain([Move::Retry { reason: None }]) {
                        self.gate.apply(Command::Move(self.id.clone(), made, human.clone()), self.now).ok();
                    }
                    self.take(Step::Push(100, 8 + (turn % 200) as u8));
                }
                _ => {}
            }
            for claim in self.claimed.clone() {
                self.receive(ToScheduler::Claim { claim, pool: Default::default() });
            }
            while !self.queue.is_empty() || !self.running.is_empty() || self.read.is_some() {
                [Step::Claim(0), Step::Read, Step::Read, Step::Finish(0, Ending::Clean)]
                    .into_iter()
                    .for_each(|step| self.take(step));
            }
            self.take(Step::Wait(5));
        }
        panic!("stuck: {:#?}", self.status());
    }
}
