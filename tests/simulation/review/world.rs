//! A forge, a queue, workers and people around one gate.

use std::{collections::VecDeque, path::PathBuf, sync::Arc, time::Duration};

use brake1_common::{
    answer::{Answer, Cause, Stop},
    ids::{JobId, PoolName, ReviewId},
    wire::{Claim, Grant, Reply, Report, ToScheduler},
};
use brake1_scheduler::{
    config::{Config, Role, Settings},
    rules::{
        Command, Gate, Opening, Stored,
        money::day_of,
        reads::{Read, Seen, Trial},
        review::{Action, CiState, MoveKind, Reading, Refusal},
    },
    view::{Phase, Status},
};
use jiff::Timestamp;

use super::{
    forge::{Commenter, Forge, Origin},
    oracle::{Oracle, Planned},
};
use crate::{sha, store::SimulatedStore};

const START: Timestamp = Timestamp::constant(1_800_000_000, 0);
const CONFIG: &str = "retry_delay = '1s'\n[pools.default]\nkind = 'command'\ncommand = ['x']\n\
                      [pools.second]\nkind = 'command'\ncommand = ['x']\nmodel = 'second-sonnet'\nfallback = 'spare'\n\
                      [pools.spare]\nkind = 'command'\ncommand = ['x']\nmodel = 'spare-sonnet'\n\
                      [github]\nsettle = '0s'\nci_timeout = '40s'";

/// A number picks one of whatever there is to pick from.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// Reads the forge for the oldest read that is under way, or, the next time, delivers what was read.
    Read,
    Claim(usize),
    Finish(usize, Ending),
    /// Everything that is due happens, and each job ends in this way.
    WorkOff(Ending),
    Move(usize, usize),
    Comment(Commenter, usize, usize),
    Wait(u64),
    /// Delivers an earlier message again.
    Repeat(usize),
    Push(u8, u8),
    EditPolicy(usize),
    Ci(CiState),
    /// A webhook or a sweep has the review read.
    Hint,
    CloseOrReopen,
    Draft(bool),
    /// Someone runs `review`, which ends a `stop`.
    Review,
    /// The pull request is closed, and another is opened from its branch.
    Replace,
    /// Every running job goes unheard for a lease, and may still report afterwards.
    Silence,
    Restart,
}

#[derive(Clone, Copy, Debug)]
pub enum Ending {
    Clean,
    Finding,
    MinorFinding,
    MissingAxis,
    Crash,
    SpendLimit,
    /// A spend limit after a whole turn.
    Resumable,
    TurnedAway,
    TooLong,
    Refusal,
}

pub struct World {
    pub oracle: Oracle,
    pub forge: Forge,
    pub now: Timestamp,
    pub gate: Gate,
    store: SimulatedStore,
    settings: Settings,
    reads: VecDeque<Box<Read>>,
    reading: Option<Reading>,
    pub queue: Vec<(JobId, PoolName)>,
    pub claimed: Vec<(Claim, PoolName)>,
    pub running: Vec<(Claim, Arc<Grant>)>,
    pub sent: Vec<ToScheduler>,
}

pub fn take<T>(from: &mut Vec<T>, pick: usize) -> Option<T> {
    (!from.is_empty()).then(|| from.remove(pick % from.len()))
}

impl World {
    pub fn new(origin: Origin, policy: usize) -> Self {
        let settings = Config::parse("", CONFIG.as_bytes(), PathBuf::new()).unwrap().settings;
        let (gate, store) = (Gate::new(settings.clone(), Stored::default(), START), SimulatedStore::new());
        let (forge, (reads, reading, queue, claimed, running, sent)) = (Forge::new(origin, policy), Default::default());
        let oracle = Oracle::new(&forge);
        let mut world =
            Self { oracle, forge, now: START, gate, store, settings, reads, reading, queue, claimed, running, sent };
        world.open(None);
        world.take(Step::Wait(0));
        world
    }

    pub fn id(&self) -> ReviewId {
        self.forge.subject().review_id()
    }

    pub fn status(&mut self) -> Status {
        crate::status(&self.gate, &self.id(), self.now).unwrap_or_else(|| self.stored_status())
    }

    fn stored_status(&mut self) -> Status {
        Status::of(&self.store.recall(&self.id()).unwrap(), self.gate.shared(), self.now)
    }

    fn recall(&mut self, id: &ReviewId) {
        if self.gate.review(id).is_none()
            && let Some(review) = self.store.recall(id)
        {
            self.gate.apply(Command::Restore(Box::new(review)), self.now).unwrap();
        }
    }

    pub fn apply(&mut self, command: Command) -> Result<(), Refusal> {
        command.reviews().iter().for_each(|id| self.recall(id));
        self.gate.apply(command, self.now)
    }

    pub fn receive(&mut self, message: ToScheduler) {
        message.reported_review().into_iter().for_each(|id| self.recall(id));
        self.apply(Command::Receive(message)).unwrap();
    }

    pub fn hint(&mut self) {
        self.apply(Command::Read(self.id())).unwrap();
    }

    fn open(&mut self, predecessor: Option<ReviewId>) {
        let (subject, position) = (self.forge.subject(), self.forge.position());
        self.apply(Command::Open(Box::new(Opening {
            id: subject.review_id(),
            subject,
            position,
            trial: Trial::default(),
            predecessor,
        })))
        .unwrap();
    }

    pub fn take(&mut self, step: Step) {
        self.now += Duration::from_millis(1);
        let mut planned = None;
        match step {
            Step::Read => planned = self.read(),
            Step::Claim(pick) => self.claim(pick),
            Step::Finish(pick, ending) => self.finish(pick, ending),
            Step::WorkOff(ending) => self.work_off(ending),
            Step::Move(kind, finding) => self.make_a_move(kind, finding),
            Step::Comment(by, kind, finding) => self.comment(by, kind, finding),
            Step::Wait(seconds) => self.now += Duration::from_secs(seconds),
            Step::Repeat(pick) => {
                self.sent.iter().rev().nth(pick % 8).cloned().into_iter().for_each(|again| self.receive(again))
            }
            Step::Push(head, tree) => {
                (self.forge.head, self.forge.tree) = (sha(usize::from(head) * 8 + usize::from(tree)), sha(tree.into()));
                self.oracle.pushed(&self.forge.head);
            }
            Step::EditPolicy(policy) => {
                self.forge.policy = policy;
                self.oracle.edited_policy(self.forge.position().tip);
            }
            Step::Ci(state) => self.forge.ci = state,
            Step::Hint => self.hint(),
            Step::Review => self.open(None),
            Step::Draft(is_draft) => {
                self.forge.is_draft = is_draft;
                self.hint();
            }
            Step::CloseOrReopen => {
                self.forge.is_open ^= true;
                self.hint();
            }
            Step::Replace if self.forge.origin != Origin::Branch => self.replace(),
            Step::Replace => {}
            Step::Silence => {
                self.oracle.given_up.extend(self.running.iter().map(|(claim, _)| claim.job.clone()));
                for _ in 0..8 {
                    self.now += self.settings.lease / 5;
                    self.receive(ToScheduler::Echo { sent_at: self.now });
                    self.act();
                }
            }
            Step::Restart => self.restart(),
        }
        self.act();
        let status = self.status();
        self.oracle.check(status, planned);
    }

    fn act(&mut self) {
        let (changes, mut unwanted) = (self.gate.poll(self.now), Vec::new());
        self.store.commit(&self.gate, &changes, self.now);
        changes.reviews.into_iter().for_each(|id| self.gate.apply(Command::Release(id), self.now).unwrap());
        assert!(self.gate.next_deadline(self.now).is_none_or(|at| at > self.now), "a timer would spin");
        for action in changes.actions {
            match action {
                Action::Read(read) => {
                    assert!(self.reads.iter().all(|other| other.review != read.review), "two reads at once");
                    self.reads.push_back(read);
                }
                Action::Publish { job, pool } => self.queue.push((job, pool)),
                Action::Reply(message) => {
                    let was_claimed = self.claimed.extract_if(.., |(claim, _)| *claim == message.claim).count() > 0;
                    match message.reply {
                        Reply::Grant(grant) if was_claimed => {
                            let resumed = self
                                .gate
                                .review(&message.claim.job.review)
                                .unwrap()
                                .resumed_transcripts(&message.claim.job);
                            self.oracle.granted(&message.claim, &grant, &resumed);
                            self.running.push((message.claim, grant));
                        }
                        Reply::Grant(_) if self.running.iter().all(|(claim, _)| *claim != message.claim) => {
                            unwanted.push(message.claim)
                        }
                        // A cancellation is ignored, as by a worker that it reaches too late.
                        _ => {}
                    }
                }
                Action::Count(_) | Action::Tell(_) | Action::KeepTranscript(..) => {}
            }
        }
        for claim in unwanted {
            let answer = Answer::Stopped(Stop::new(Cause::Interrupted, "not started"));
            self.receive(ToScheduler::Report(Report::new(claim, answer, None)));
            self.act();
        }
    }

    fn read(&mut self) -> Option<Planned> {
        let Some(reading) = self.reading.take() else {
            self.reading = Some(self.forge.read(self.reads.front()?));
            return None;
        };
        let id = self.reads.pop_front()?.review;
        let planned = Planned::of(&reading).filter(|_| id == self.id());
        match &reading.seen {
            Seen::At(position) => self.oracle.read(&id, &position.baseline.head),
            Seen::Planned(plan) => self.oracle.read(&id, &plan.position.baseline.head),
            Seen::Gone { .. } | Seen::Missing(_) | Seen::Failed(..) => {}
        }
        self.apply(Command::TakeReading(id, Box::new(reading))).unwrap();
        planned
    }

    fn replace(&mut self) {
        let before = self.status();
        self.hint();
        (self.forge.number, self.forge.is_open, self.forge.comments) = (self.forge.number + 1, true, Vec::new());
        self.open(Some(before.id.clone()));
        let heir = self.status();
        self.oracle.inherited(&before, &heir);
    }

    fn restart(&mut self) {
        let (live, stored) = (self.status(), self.stored_status());
        let lasting = |Status { rounds, findings, jobs, moves, head, escalation, pending, usage, .. }| {
            serde_json::json!((rounds, findings, jobs, moves, head, escalation, pending, usage))
        };
        assert_eq!(lasting(stored), lasting(live), "the store has all of a review");
        self.gate = Gate::new(self.settings.clone(), self.store.load(self.now), self.now);
        (self.reads, self.reading) = Default::default();
    }

    /// The review has passed, and a job that was given up or cancelled reports a finding after all.
    pub fn report_late(&mut self) {
        self.take(Step::Push(101, 7));
        for step in [Step::Hint, Step::Wait(60), Step::Read, Step::Read, Step::Read, Step::Read, Step::Claim(0)] {
            self.take(step);
        }
        let late = take(&mut self.running, 0);
        self.take(Step::Silence);
        self.recover();
        self.running.extend(late);
        self.take(Step::Finish(0, Ending::Finding));
        self.take(Step::Repeat(0));
    }

    pub fn work_off(&mut self, ending: Ending) {
        while !self.queue.is_empty() || !self.running.is_empty() || !self.reads.is_empty() {
            [Step::Claim(0), Step::Read, Step::Read, Step::Finish(0, ending)]
                .into_iter()
                .for_each(|step| self.take(step));
        }
    }

    /// The faults stop and people make the moves that are asked of them. That must lead to a pass, with no override.
    pub fn recover(&mut self) {
        (self.forge.is_open, self.forge.is_draft, self.forge.ci) = (true, false, CiState::Passed);
        for turn in 0..400_u32 {
            let status = self.status();
            if status.state == Phase::Passed && self.running.is_empty() && status.head == self.forge.head {
                let accounts = self.store.accounts(day_of(START), day_of(self.now));
                return self.oracle.audit(&accounts);
            }
            let is_plain = |kind| [MoveKind::Reject, MoveKind::Retry, MoveKind::Approve].contains(&kind);
            match status.asked().find(|choice| is_plain(choice.kind)) {
                Some(choice) => {
                    let made = choice.kind.with(choice.findings.clone(), Some("no".into()), None).unwrap();
                    assert!(self.make(made, Role::Human), "a move that was asked for is refused: {status:#?}");
                }
                None if status.stopped => self.take(Step::Review),
                None if status.state == Phase::NeedsAuthor => self.take(Step::Push(100, 8 + (turn % 200) as u8)),
                None => {}
            }
            for (claim, pool) in self.claimed.clone() {
                self.receive(ToScheduler::Claim { claim, pool });
            }
            self.take(Step::Hint);
            self.work_off(Ending::Clean);
            self.take(Step::Wait(5));
        }
        panic!("stuck: {:#?}", self.status());
    }
}
