//! The writer's loop around the real gate: take an event, commit, act. It can crash between any two of those.

use std::time::Duration;

use brake1_common::{
    ids::ReviewId,
    wire::{Reply, ToScheduler},
};
use brake1_scheduler::{
    config::Settings,
    rules::{
        Command, Gate, Stored,
        money::{day_of, open_days},
        reads::Read,
        review::{Action, Reading},
    },
    view::{self, Phase, Status},
};
use jiff::{SignedDuration, Timestamp};

use super::{Event, Fleet, SECOND, START, YEAR, forge::index_of};
use crate::store::SimulatedStore;

pub struct Scheduler {
    pub gate: Option<Gate>,
    /// This counts restarts, since a read belongs to the process that asked for it.
    life: u32,
    /// The store is away until this time, so the scheduler takes nothing in.
    pub stalled_until: Timestamp,
    wakes_at: Option<Timestamp>,
    /// How far the wall clock is ahead of the true time.
    clock_error: SignedDuration,
    store: SimulatedStore,
}

impl Scheduler {
    pub fn new(settings: &Settings) -> Self {
        let gate = Some(Gate::new(settings.clone(), Stored::default(), START));
        Self {
            gate,
            life: 0,
            stalled_until: START,
            wakes_at: None,
            clock_error: SignedDuration::ZERO,
            store: SimulatedStore::new(),
        }
    }
}

impl Fleet {
    pub fn wall(&self) -> Timestamp {
        self.now + self.scheduler.clock_error
    }

    /// A scheduler that is down does not see the step, and finds records from another time when it starts.
    pub fn step_clock(&mut self, step: SignedDuration) {
        self.scheduler.clock_error += step;
        self.scheduler.stalled_until = self.now;
        let days = open_days(day_of(self.wall()));
        let accounts = self.scheduler.store.accounts(*days.start(), *days.end());
        self.on_gate(None, |gate, now| gate.apply(Command::StepClock(step, accounts), now).unwrap());
    }

    fn is_away(&self) -> bool {
        self.scheduler.gate.is_none() || self.now < self.scheduler.stalled_until
    }

    pub fn crash(&mut self, down_for: Duration) {
        if self.scheduler.gate.take().is_some() {
            self.after(down_for, Event::Restart);
        }
    }

    pub fn restart(&mut self) {
        let (wall, scheduler) = (self.wall(), &mut self.scheduler);
        let stored = scheduler.store.load(wall);
        (scheduler.gate, scheduler.life) = (Some(Gate::new(self.settings.clone(), stored, wall)), scheduler.life + 1);
        (scheduler.wakes_at, scheduler.stalled_until) = (None, self.now);
        self.on_gate(None, |_, _| ());
    }

    pub fn wake(&mut self) {
        if self.scheduler.wakes_at.take_if(|at| *at <= self.now).is_some() && !self.on_gate(None, |_, _| ()) {
            self.wake_at(self.now + SECOND);
        }
    }

    fn wake_at(&mut self, at: Timestamp) {
        let at = at.max(self.now + Duration::from_micros(1));
        if self.scheduler.wakes_at.is_none_or(|planned| at < planned) {
            self.scheduler.wakes_at = Some(at);
            self.after(self.now.duration_until(at).unsigned_abs(), Event::Wake);
        }
    }

    pub fn take_reading(&mut self, life: u32, (read, reading): (Read, Reading)) {
        if life == self.scheduler.life && self.is_away() {
            // A read that was kept waiting reads again, as its result would otherwise be older than any can be.
            self.after(SECOND, Event::Read(life, Box::new(read)));
        } else if life == self.scheduler.life {
            self.on_gate(None, |gate, now| {
                gate.apply(Command::TakeReading(read.review, Box::new(reading)), now).unwrap()
            });
        }
    }

    pub fn receive(&mut self, message: ToScheduler) {
        let recalled = message.reported_review().cloned();
        let delivered = message.clone();
        let mut changes = None;
        if !self.is_away() {
            changes = self.commit(recalled.as_ref(), |gate, now| gate.apply(Command::Receive(delivered), now).unwrap());
        }
        match changes {
            Some(changes) => {
                self.oracle.stored(&message, self.now);
                self.act(changes);
            }
            // Reports are durable. The rest expires.
            None if recalled.is_some() && self.rng.bool() => self.after(SECOND * 10, Event::Inbox(message)),
            None => {}
        }
    }

    /// False if the event was lost on a scheduler that is away.
    pub fn on_gate(&mut self, recalled: Option<&ReviewId>, event: impl FnOnce(&mut Gate, Timestamp)) -> bool {
        let changes = if self.is_away() { None } else { self.commit(recalled, event) };
        changes.map(|changes| self.act(changes)).is_some()
    }

    fn commit(
        &mut self,
        recalled: Option<&ReviewId>,
        event: impl FnOnce(&mut Gate, Timestamp),
    ) -> Option<(Vec<ReviewId>, Vec<Action>)> {
        if self.mishap(0.0005) {
            self.crash(SECOND * 30);
        }
        let wall = self.wall();
        let Scheduler { gate: Some(gate), store, .. } = &mut self.scheduler else { return None };
        if let Some(review) = recalled.filter(|id| gate.review(id).is_none()).and_then(|id| store.recall(id)) {
            gate.apply(Command::Restore(Box::new(review)), wall).unwrap();
        }
        event(gate, wall);
        let changes = gate.poll(wall);
        store.commit(gate, &changes, wall);
        Some((changes.reviews.into_iter().collect(), changes.actions))
    }

    fn act(&mut self, (changed, actions): (Vec<ReviewId>, Vec<Action>)) {
        let wall = self.wall();
        let Some(gate) = &mut self.scheduler.gate else { return };
        let notices =
            actions.iter().filter_map(|action| if let Action::Tell(notice) = action { Some(notice) } else { None });
        self.oracle.notices.extend(notices.map(|notice| view::notice(notice, gate).unwrap()));
        let mut attend = Vec::new();
        for id in &changed {
            let Some((review, status)) = gate.review(id).zip(crate::status(gate, id, wall)) else { continue };
            let needs_someone = matches!(status.state, Phase::NeedsAuthor | Phase::Escalated);
            let pull = index_of(review.subject());
            attend.extend((needs_someone && self.oracle.attended.insert(id.clone())).then_some(pull));
            self.oracle.check(pull, &status, self.now);
            gate.apply(Command::Release(id.clone()), wall).unwrap();
        }
        let deadline = gate.next_deadline(wall).map(|at| at - self.scheduler.clock_error);
        attend.into_iter().for_each(|pull| self.after(SECOND * 60, Event::Attend(pull)));
        for action in &actions {
            if let Action::Reply(message) = action
                && let Reply::Grant(grant) = &message.reply
            {
                self.oracle.granted(&message.claim, grant, self.now, day_of(wall));
            }
        }
        if self.mishap(0.0005) {
            return self.crash(SECOND * 30);
        }
        deadline.into_iter().for_each(|at| self.wake_at(at));
        for action in actions {
            match action {
                Action::Read(read) => self.after(Duration::from_millis(5), Event::Read(self.scheduler.life, read)),
                Action::Publish { pool, job } => self.through_broker(|_| Event::Queue(pool.clone(), job.clone())),
                Action::Reply(message) => self.through_broker(|_| Event::Reply(message.clone())),
                Action::Tell(_) | Action::Count(_) | Action::KeepTranscript(..) => {}
            }
        }
    }

    /// What the store holds in the end.
    pub fn audit(&mut self) {
        let store = &mut self.scheduler.store;
        let reviews = self.pulls.iter().filter_map(|pull| store.recall(&pull.id)).collect();
        let gate = Gate::new(self.settings.clone(), Stored { reviews, ..Stored::default() }, self.now);
        let statuses: Vec<_> = gate.reviews().map(|review| Status::of(review, gate.shared(), self.now)).collect();
        self.oracle.audit(&statuses, &store.accounts(day_of(START - YEAR), day_of(self.now + 2 * YEAR)));
    }
}
