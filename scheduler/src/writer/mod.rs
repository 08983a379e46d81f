//! The one task that changes anything. It drains its inboxes into the rules, and while one batch of their changes is
//! being stored, works out the next.

mod archiving;
mod commit;
mod counters;
mod handle;
mod memory;
mod notifier;
mod pages;
mod reading;
mod requests;
mod retention;

use std::{sync::Arc, time::Instant};

use brake1_common::{
    clock::Clock,
    ids::ReviewId,
    link::{Inbound, SchedulerLink, beat_interval},
    wire::{Claim, Grant, Reply, Task, ToScheduler, ToWorker},
};
use jiff::{SignedDuration, Timestamp};
use tokio::{
    sync::{mpsc, watch},
    time::MissedTickBehavior,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

pub use self::{
    archiving::keep_archive, handle::*, notifier::Notifier, reading::Reader, requests::Error, retention::forget_after,
};
use self::{
    commit::{Batch, Committer, Health, PartialGrant},
    counters::Counters,
    memory::{Event, Memory, Recalled},
    reading::Reads,
    requests::{Request, Waiting},
};
use crate::{
    planner::{Found, Planner, recurrence_prompt},
    rules::{
        Changes, Command, Gate,
        review::{Action, Notice},
    },
    store::{Store, StoredReview, Write},
    view,
};

const BATCH: usize = 512;
/// The log target of what the operator is told.
pub const NOTICES: &str = "brake1_notices";

/// Which reviews a writer has, and what it knows of the workers that ran them before.
pub enum Scope {
    /// It has all reviews. Workers are other processes, and may still be running its jobs.
    Fleet,
    /// It has all reviews. The worker is in this process, so the jobs of the last one died with it.
    Server,
    /// It has the review that a command has asked for, with the worker in this process.
    Review(Box<Found>),
    /// It has these reviews, and starts no job. It stores nothing until `Handle::save`.
    Passive { reviews: Vec<StoredReview>, has_lock: bool },
}

pub struct Writer {
    gate: Gate,
    handle: Handle,
    clock: Clock,
    /// The gate has the settings of this planner.
    planner: Arc<Planner>,
    other_reader: Option<Arc<dyn Reader>>,
    link: SchedulerLink,
    requests: mpsc::Receiver<Request>,
    health: watch::Sender<Health>,
    notifier: Option<Arc<Notifier>>,
    is_server: bool,
    /// A passive writer collects its changes here.
    unsaved: Changes,
    reads: Reads,
    waiting: Waiting,
    memory: Memory,
    counters: Counters,
    /// This batch is being put together, while the last is being stored.
    batch: Batch,
}

impl Writer {
    /// A planner that is sent through `planners` later brings its configuration into force.
    pub async fn load(
        planners: watch::Receiver<Arc<Planner>>,
        store: Arc<dyn Store>,
        link: SchedulerLink,
        scope: Scope,
        notifier: Option<Arc<Notifier>>,
    ) -> anyhow::Result<(Self, Handle)> {
        use Command::{AssumePoolsMended, InterruptRunningJobs, Open};
        let (is_passive, is_server) =
            (matches!(scope, Scope::Passive { .. }), matches!(scope, Scope::Fleet | Scope::Server));
        let mut batch = Batch::default();
        let (reviews, first_commands) = match scope {
            Scope::Fleet => (store.open_reviews().await?, vec![AssumePoolsMended]),
            Scope::Server => (store.open_reviews().await?, vec![AssumePoolsMended, InterruptRunningJobs]),
            Scope::Review(found) => {
                batch.writes.extend(found.note);
                let open = Open(Box::new(found.opening));
                (store.reviews_among(&open.reviews()).await?, vec![AssumePoolsMended, InterruptRunningJobs, open])
            }
            Scope::Passive { reviews, has_lock } => (reviews, Vec::from_iter(has_lock.then_some(InterruptRunningJobs))),
        };
        let (mut clock, mut memory, planner) = (Clock::default(), Memory::default(), planners.borrow().clone());
        clock.take(clock.step().unwrap_or_default());
        let now = clock.now();
        let stored = store.around(reviews.into_iter().map(|review| memory.take_in(review)).collect(), now).await?;
        let gate = Gate::new(planner.settings().clone(), stored, now);
        counters::start(planner.settings());

        let ((to_requests, requests), health) = (mpsc::channel(BATCH), watch::Sender::default());
        let (changed_pulls, unsaved, waiting, counters) = Default::default();
        let handle = Handle {
            requests: to_requests,
            health: health.subscribe(),
            planners,
            store,
            changed_pulls,
            reach: Arc::default(),
            archiving: Arc::default(),
            code: Arc::default(),
        };
        let mut writer = Self {
            gate: if is_passive { gate.passive() } else { gate },
            handle: handle.clone(),
            clock,
            planner,
            other_reader: None,
            link,
            requests,
            health,
            notifier,
            is_server,
            unsaved,
            reads: Reads::new(),
            waiting,
            memory,
            counters,
            batch,
        };
        first_commands.into_iter().for_each(|command| writer.apply(command, now));
        Ok((writer, handle))
    }

    /// A benchmark uses this to measure the machinery without git.
    pub fn reading_through(self, reader: Arc<dyn Reader>) -> Self {
        Self { other_reader: Some(reader), ..self }
    }

    /// Ends at `shutdown`, or when another scheduler has taken over. Nothing is lost either way,
    /// since nothing is sent, acknowledged or answered before it is stored.
    pub async fn run(mut self, shutdown: CancellationToken) -> anyhow::Result<()> {
        let ((to_commit, batches), (committed, count)) = (mpsc::channel(1), watch::channel(0));
        let (handle, outbox) = (self.handle.clone(), self.link.outbox.clone());
        let (health, is_server) = (self.health.clone(), self.is_server);
        let committer = Committer { handle, outbox, health, committed, is_server };
        tokio::select! {
            ended = AbortOnDropHandle::new(tokio::spawn(committer.run(batches))) => ended?,
            Err(failure) = self.serve(to_commit, count) => Err(failure),
            () = shutdown.cancelled() => Ok(()),
        }
    }

    /// Ends without an error only once the committer has.
    async fn serve(
        &mut self,
        to_commit: mpsc::Sender<Batch>,
        mut committed: watch::Receiver<u64>,
    ) -> anyhow::Result<()> {
        let (lease, mut planners) = (self.planner.settings().lease, self.handle.planners.clone());
        let mut echoes = tokio::time::interval(beat_interval(lease));
        echoes.set_missed_tick_behavior(MissedTickBehavior::Delay);
        for number in 1.. {
            let Ok(turn) = to_commit.reserve().await else { break };
            let now = self.clock.now();
            let deadline = self.gate.next_deadline(now).unwrap_or(now + lease).max(now);
            let (mut events, mut recall) = (Vec::new(), None);
            tokio::select! {
                Some(inbound) = self.link.inbox.recv() => events.push(Event::Inbound(inbound)),
                Some(request) = self.requests.recv() => events.push(Event::Request(request)),
                Some(reading) = self.reads.next() => self.apply(reading?, self.clock.now()),
                Some(done) = self.memory.recall.join_next() => recall = Some(done),
                Ok(()) = planners.changed() => self.reload(planners.borrow_and_update().clone()),
                _ = echoes.tick() => self.batch.outbound.echo = Some(self.clock.now()),
                () = tokio::time::sleep(now.duration_until(deadline).unsigned_abs()) => {}
            }
            if let Some(step) = self.clock.step()
                && committed.wait_for(|count| *count + 1 >= number).await.is_ok()
            {
                self.follow_the_clock(step).await;
            }
            let recall = recall.or_else(|| self.memory.recall.try_join_next()).transpose()?;
            let recalled = self.memory.restore(&mut self.gate, recall.unwrap_or_default(), self.clock.now());
            events.extend(std::iter::from_fn(|| self.link.inbox.try_recv().ok()).take(BATCH).map(Event::Inbound));
            events.extend(std::iter::from_fn(|| self.requests.try_recv().ok()).take(BATCH).map(Event::Request));
            for event in self.memory.ready(events, &self.gate, &recalled, &self.handle.store) {
                match event {
                    Event::Inbound(inbound) => self.receive(inbound, &recalled),
                    Event::Request(request) => {
                        self.waiting.take(request, &recalled, &mut self.gate, &mut self.batch, self.clock.now())
                    }
                }
            }
            while let Some(reading) = self.reads.try_next() {
                self.apply(reading?, self.clock.now());
            }
            self.finish_batch(number, *committed.borrow(), self.clock.now());
            turn.send(std::mem::take(&mut self.batch));
        }
        Ok(())
    }

    /// The writer's own clock does not step until the gate's timers can move with it. All that is changed must be stored.
    async fn follow_the_clock(&mut self, step: SignedDuration) {
        match self.handle.store.open_accounts(self.clock.now() + step).await {
            Ok(accounts) => {
                tracing::warn!("the clock has been set by {step:#}; budgets follow it, and timers do not");
                self.clock.take(step);
                self.apply(Command::StepClock(step, accounts), self.clock.now());
            }
            Err(error) => tracing::debug!("cannot follow the clock yet: {error:#}"),
        }
    }

    fn reload(&mut self, planner: Arc<Planner>) {
        let settings = Box::new(planner.settings().clone());
        counters::start(&settings);
        self.planner = planner;
        self.apply(Command::Reload(settings), self.clock.now());
        self.apply(Command::AssumePoolsMended, self.clock.now());
    }

    /// Only a request's command can be refused, and those go through `waiting`.
    fn apply(&mut self, command: Command, now: Timestamp) {
        self.gate.apply(command, now).ok();
    }

    fn receive(&mut self, Inbound { messages, receipt }: Inbound, recalled: &Recalled) {
        self.batch.receipts.push(receipt);
        for message in messages {
            if let Some(Some(why)) = message.reported_review().and_then(|id| recalled.get(id)) {
                tracing::warn!("cannot take a report now, so its worker will repeat it: {why}");
                continue;
            }
            if let ToScheduler::Echo { .. } = message {
                self.health.send_modify(|health| health.last_echo = Some(Instant::now()));
            }
            self.apply(Command::Receive(message), self.clock.now());
        }
    }

    fn finish_batch(&mut self, number: u64, committed: u64, now: Timestamp) {
        self.waiting.make_moves(&mut self.gate, &mut self.batch, now);
        let mut changes = self.gate.poll(now);
        if self.gate.shared().is_passive {
            self.unsaved.include(&changes);
            if std::mem::take(&mut self.waiting.must_save) {
                let unsaved = std::mem::take(&mut self.unsaved);
                self.store(&unsaved, number, now);
            }
        } else {
            self.store(&changes, number, now);
        }
        let is_awaited = |id: &&ReviewId| self.gate.review(id).is_some_and(|review| review.reads().is_awaited());
        changes.reviews.iter().filter(is_awaited).for_each(|id| self.reads.hurry(id));
        changes.actions.drain(..).for_each(|action| self.act(action));
        self.waiting.answer(&self.gate, &changes, &mut self.batch, now);
        self.memory.release(&mut self.gate, committed, now);
    }

    fn store(&mut self, changes: &Changes, number: u64, now: Timestamp) {
        self.batch.writes.extend(Write::shared(self.gate.shared(), changes));
        for review in changes.reviews.iter().filter_map(|id| self.gate.review(id)) {
            let writes = self.memory.store(review, number, now);
            self.handle.archiving.note((!writes.is_empty()).then(|| review.id().clone()));
            self.batch.writes.extend(writes);
        }
        self.waiting.forget(&self.gate, &mut self.memory, number, &mut self.batch);
        let is_pull = |id: &&ReviewId| self.gate.review(id).is_some_and(|review| review.subject().pull.is_some());
        self.handle.changed_pulls.send_if_modified(|pulls| {
            pulls.changed.extend(changes.reviews.iter().filter(is_pull).cloned());
            pulls.changed.extend(self.gate.layers_above(&changes.reviews));
            pulls.reworded.extend(changes.reworded.iter().filter(is_pull).cloned());
            !pulls.is_empty()
        });
    }

    /// A read changes nothing, so it need not wait for the commit. All that leaves this process does.
    fn act(&mut self, action: Action) {
        match action {
            Action::Read(read) => {
                let reader = self.other_reader.clone().unwrap_or_else(|| self.planner.clone());
                self.reads.start(*read, reader, self.handle.store.clone());
            }
            Action::Publish { pool, job } => self.batch.outbound.jobs.push((pool, job)),
            Action::Reply(ToWorker { claim, reply: Reply::Grant(grant) }) => self.grant(claim, grant),
            Action::Reply(message) => self.batch.outbound.replies.push(message),
            Action::KeepTranscript(run, transcript) => {
                self.batch.writes.push(Write::transcript(run, Some(&transcript)))
            }
            Action::Count(count) => self.counters.count(count),
            Action::Tell(notice) => {
                let Some(text) = view::notice(&notice, &self.gate) else { return };
                tracing::warn!(target: NOTICES, "{}", brake1_common::text::visible(&text));
                let review = if let Notice::Escalation(id, _) | Notice::Long(id) = *notice { Some(id) } else { None };
                self.batch.writes.extend(self.notifier.as_ref().map(|_| Notifier::record(text, review)));
                self.batch.notifier.clone_from(&self.notifier);
            }
        }
    }

    fn grant(&mut self, claim: Claim, mut grant: Arc<Grant>) {
        self.counters.start_at_zero(&grant);
        if let Task::Recurrence { prompt, findings, settled } = &mut Arc::make_mut(&mut grant).task {
            *prompt = recurrence_prompt(findings, settled);
        }
        let Some(review) = self.gate.review(&claim.job.review) else { return };
        let pull = Some(review.subject()).filter(|subject| subject.pull.is_some()).cloned();
        let earlier_runs = review.resumed_transcripts(&claim.job);
        if pull.is_none() && earlier_runs.is_empty() {
            self.batch.outbound.replies.push(ToWorker { claim, reply: Reply::Grant(grant) });
        } else {
            self.batch.partial_grants.push(PartialGrant { claim, grant, pull, earlier_runs });
        }
    }
}
