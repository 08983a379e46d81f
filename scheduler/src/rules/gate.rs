//! All reviews in memory. Every change comes in through `apply`, and all that follows goes out through `poll`.

use std::collections::{BTreeMap, BTreeSet};

use brake1_common::{
    answer::{Cause, Stop},
    ids::{PoolName, ReviewId, Sha},
    own_stop::OwnStop,
    wire::{Reply, ToScheduler},
};
use jiff::{SignedDuration, Timestamp};

use super::{
    money::{Account, AccountKey, Budgets},
    pools::{Outage, PauseId, Pools},
    reads::{Position, Seen, Subject, Trial},
    retiming::Retiming,
    review::{Action, Actor, Count, HumanOnly, Job, Move, Notice, Reading, Refusal, Review, Shared, Shown},
};
use crate::config::{Role, Settings, Window};

pub struct Gate {
    reviews: foldhash::HashMap<ReviewId, Box<Tracked>>,
    shared: Shared,
    /// The open pull requests of each GitHub repository, by their heads.
    heads: foldhash::HashMap<u64, BTreeSet<(Sha, ReviewId)>>,
    timers: BTreeSet<(Timestamp, ReviewId)>,
    reworded: BTreeSet<ReviewId>,
}

/// A review, with its entries in `heads` and `timers`.
struct Tracked {
    review: Review,
    head: Option<Sha>,
    timer: Option<Timestamp>,
}

/// What a gate starts from.
#[derive(Default)]
pub struct Stored {
    pub outages: Vec<(PoolName, Outage)>,
    /// The gate needs the accounts from the first open day on.
    pub accounts: Vec<Account>,
    pub reviews: Vec<Review>,
}

pub enum Command {
    /// Opens a review, or continues it.
    Open(Box<Opening>),
    /// Takes in a review that had left memory. It stays at rest until another command changes it.
    Restore(Box<Review>),
    /// Drops a review from memory if it is at rest. It must have been stored.
    Release(ReviewId),
    Read(ReviewId),
    /// Ends the read that was under way.
    TakeReading(ReviewId, Box<Reading>),
    /// The sender has made sure that the forge was read since the move was asked for.
    Move(ReviewId, Move, Actor),
    MoveAsShown(ReviewId, Move, Actor, Shown),
    Order(PoolName, PoolOrder, Actor),
    /// The order holds only while the pool has the operator's pause that was shown, or none if none was.
    OrderAsShown(PoolName, PoolOrder, Actor, Option<PauseId>),
    Receive(ToScheduler),
    NoteCi {
        repo: u64,
        head: Sha,
    },
    // A sweep has listed these open pull requests, and each review that disagrees with the list is read.
    Reconcile {
        repo: u64,
        listed: Vec<Listed>,
    },
    // The workers ran in this very process before it ended, so none of their jobs can be running still.
    InterruptRunningJobs,
    // A restart or a reload is how a credential or a program gets mended, so it ends the pauses that waiting would not.
    AssumePoolsMended,
    // The command that runs this gate has lost its caller.
    Unattend,
    /// The wall clock has been set by this much. The accounts are those of the days that are open by its new time.
    StepClock(SignedDuration, Vec<Account>),
    Reload(Box<Settings>),
}

/// A subject that has just been found at a position.
#[derive(Clone)]
pub struct Opening {
    pub id: ReviewId,
    pub subject: Subject,
    pub position: Position,
    pub trial: Trial,
    /// A new review inherits from this one, so that closing a pull request is no way out of its findings.
    pub predecessor: Option<ReviewId>,
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
#[serde(tag = "order", rename_all = "snake_case")]
pub enum PoolOrder {
    Pause { reason: Option<String> },
    Resume,
}

#[derive(Clone, Debug)]
pub struct Listed {
    pub number: u64,
    pub head: Sha,
    /// The branch that it builds on, as an upper layer of a stack.
    pub below: Option<String>,
    pub updated_at: Timestamp,
}

/// The reviews, outages and accounts are to be stored first, and the actions taken only then.
#[derive(Default)]
pub struct Changes {
    pub reviews: BTreeSet<ReviewId>,
    pub pools: BTreeSet<PoolName>,
    pub accounts: BTreeSet<AccountKey>,
    /// These reviews are as they were, but wait for another reason or until another time.
    pub reworded: BTreeSet<ReviewId>,
    pub actions: Vec<Action>,
}

impl PoolOrder {
    /// What the pool says while this order holds.
    fn stop(self, by: &Actor) -> Option<Stop> {
        let Self::Pause { reason } = self else { return None };
        Some(Stop::from(OwnStop::Paused { by: &by.name, reason }).shortened())
    }
}

impl Changes {
    /// Adds what the other changes would have stored.
    pub fn include(&mut self, other: &Self) {
        self.reviews.extend(other.reviews.iter().cloned());
        self.pools.extend(other.pools.iter().cloned());
        self.accounts.extend(other.accounts.iter().cloned());
    }
}

impl Command {
    /// The reviews that must be in memory for this command, if they exist.
    pub fn reviews(&self) -> Vec<ReviewId> {
        match self {
            Self::Open(opening) => [opening.id.clone()].into_iter().chain(opening.predecessor.clone()).collect(),
            Self::Read(id) | Self::Move(id, ..) | Self::MoveAsShown(id, ..) => vec![id.clone()],
            _ => Vec::new(),
        }
    }
}

impl Gate {
    pub fn new(settings: Settings, Stored { outages, accounts, reviews }: Stored, now: Timestamp) -> Self {
        let (pools, budgets) = (Pools::new(outages), Budgets::new(&settings.budgets, accounts, now));
        let (is_passive, is_unattended, changed, actions, heads, timers, reworded) = Default::default();
        let shared = Shared { settings, pools, budgets, now, is_passive, is_unattended, changed, actions };
        let mut gate = Self { reviews: Default::default(), shared, heads, timers, reworded };
        let ids: Vec<_> = reviews.into_iter().map(|review| gate.insert(review)).collect();
        gate.retime(Retiming::Start(now));
        for step in [Review::wake, Review::yield_if_overdrawn] {
            ids.iter().for_each(|id| _ = gate.with(id, step));
        }
        gate
    }

    /// The gate of a command that has no worker.
    pub fn passive(mut self) -> Self {
        self.shared.is_passive = true;
        self
    }

    pub fn shared(&self) -> &Shared {
        &self.shared
    }

    pub fn review(&self, id: &ReviewId) -> Option<&Review> {
        self.reviews.get(id).map(|tracked| &tracked.review)
    }

    pub fn reviews(&self) -> impl Iterator<Item = &Review> {
        self.reviews.values().map(|tracked| &tracked.review)
    }

    /// The open reviews of one GitHub repository.
    pub fn pulls_in(&self, repo: u64) -> impl Iterator<Item = &Review> {
        self.heads.get(&repo).into_iter().flatten().filter_map(|(_, id)| self.review(id))
    }

    pub fn apply(&mut self, command: Command, now: Timestamp) -> Result<(), Refusal> {
        self.set_time(now);
        match command {
            Command::Open(opening) => self.open(*opening, now),
            Command::Restore(review) => drop(self.insert(*review)),
            Command::Release(id) => self.release(&id),
            Command::Read(id) => self.change(&id, Review::want_read)?,
            Command::TakeReading(id, reading) => {
                if matches!(reading.seen, Seen::At(_) | Seen::Planned(_) | Seen::Failed(Some(_), _)) {
                    self.rejoin_branch(&id);
                }
                self.with(&id, |review, shared| review.take_reading(*reading, shared));
                if self.index_head(&id) {
                    // What a layer builds on may have changed with the head below it.
                    self.layers_above([&id]).iter().try_for_each(|above| self.change(above, Review::want_read))?;
                }
            }
            Command::Move(id, made, actor) => {
                self.with(&id, |review, shared| review.make(made, &actor, now).map(|()| review.update(shared)))
                    .ok_or(Refusal::NoSuchReview(id))??;
            }
            Command::MoveAsShown(id, made, actor, shown) => {
                self.with(&id, |review, shared| {
                    review.make_as_shown(made, &actor, shown, now).map(|()| review.update(shared))
                })
                .ok_or(Refusal::NoSuchReview(id))??;
            }
            Command::OrderAsShown(pool, order, actor, shown) => {
                self.order_as_shown(&pool, order, &actor, shown, now)?
            }
            Command::Order(pool, order, actor) => self.order(&pool, order, &actor, now)?,
            Command::Receive(message) => self.receive(message, now),
            Command::NoteCi { repo, head } => {
                for id in ids(self.sharing_head(repo, &head, now)) {
                    self.with(&id, |review, shared| review.note_ci(shared));
                }
            }
            Command::Reconcile { repo, listed } => self.reconcile(repo, &listed)?,
            Command::InterruptRunningJobs => {
                for id in ids(self.reviews().filter(|review| review.history().jobs.any_unaccounted())) {
                    self.with(&id, Review::bury_jobs);
                }
            }
            Command::StepClock(step, accounts) => {
                self.shared.budgets.take_in(accounts, now);
                self.retime(Retiming::Step(step));
                self.with_each(Review::update);
            }
            Command::Reload(settings) => {
                let has_new_policy = settings.policy_digest != self.shared.settings.policy_digest;
                self.shared.pools.withdraw_from_all_but(&settings);
                self.shared.budgets = std::mem::take(&mut self.shared.budgets).reloaded(&settings.budgets, now);
                self.shared.settings = *settings;
                self.with_each(|review, shared| review.reload(has_new_policy, shared));
                self.with_each(Review::yield_if_overdrawn);
            }
            Command::Unattend => self.shared.is_unattended = true,
            Command::AssumePoolsMended => {
                let Shared { settings, pools, .. } = &mut self.shared;
                settings.pools.keys().for_each(|pool| pools.resume(pool, Cause::needs_the_operator, now));
            }
        }
        for job in self.shared.pools.newly_stalled(&self.shared.settings, now) {
            let keeps_money_from_others =
                |review: &Review| !self.shared.settings.budgets.is_empty() && review.reserves_money();
            if job.starts_afresh && !self.review(&job.id.review).is_some_and(keeps_money_from_others) {
                self.reworded.insert(job.id.review);
            } else {
                // The job's round may have its floor, and then it stops waiting.
                self.with(&job.id.review, |review, shared| review.update(shared));
            }
        }
        for id in self.shared.pools.workers.take_awaiting() {
            self.with(&id, Review::update);
        }
        Ok(())
    }

    /// All that has to happen because of the commands so far, or because of the time.
    pub fn poll(&mut self, now: Timestamp) -> Changes {
        self.set_time(now);
        let due: Vec<_> = self.timers.iter().take_while(|(at, _)| *at <= now).map(|(_, id)| id.clone()).collect();
        for id in due {
            self.with(&id, |review, shared| {
                review.refuse_overdue_claims(shared);
                review.update(shared);
            });
        }
        if !self.shared.is_passive {
            self.hand_out_money();
            let admitted = self.shared.pools.admit(&self.shared.settings, now);
            self.shared.actions.extend(admitted.into_iter().map(|(pool, job)| Action::Publish { pool, job }));
        }
        let reviews = std::mem::take(&mut self.shared.changed);
        for id in &reviews {
            let Some(tracked) = self.reviews.get_mut(id) else { continue };
            let timer = tracked.review.plan_ahead(&mut self.shared);
            if timer != tracked.timer {
                std::mem::replace(&mut tracked.timer, timer).map(|old| self.timers.remove(&(old, id.clone())));
                self.timers.extend(timer.map(|at| (at, id.clone())));
            }
        }
        Changes {
            reviews,
            pools: std::mem::take(&mut self.shared.pools.changed),
            accounts: std::mem::take(&mut self.shared.budgets.changed),
            reworded: std::mem::take(&mut self.reworded),
            actions: std::mem::take(&mut self.shared.actions),
        }
    }

    /// When `poll` next has something to do without a command.
    pub fn next_deadline(&self, now: Timestamp) -> Option<Timestamp> {
        let Shared { pools, budgets, .. } = &self.shared;
        let midnight = budgets.waiters().next().map(|_| Window::Day.end(budgets.today()));
        let timer = self.timers.first().map(|(at, _)| *at);
        [pools.next_deadline(now), midnight, timer].into_iter().flatten().min()
    }

    fn set_time(&mut self, now: Timestamp) {
        self.shared.now = now;
        self.shared.budgets.turn_day(now);
    }

    fn with<T>(&mut self, id: &ReviewId, act: impl FnOnce(&mut Review, &mut Shared) -> T) -> Option<T> {
        Some(act(&mut self.reviews.get_mut(id)?.review, &mut self.shared))
    }

    /// Takes the reviews in the order of their ids, so that the rules stay a function of their input.
    fn with_each(&mut self, act: impl Fn(&mut Review, &mut Shared)) {
        BTreeSet::from_iter(ids(self.reviews())).iter().for_each(|id| _ = self.with(id, &act));
    }

    fn retime(&mut self, retiming: Retiming) {
        self.shared.pools.retime(retiming);
        self.reviews.values_mut().for_each(|tracked| tracked.review.retime(retiming, &self.shared));
    }

    fn change(&mut self, id: &ReviewId, edit: impl FnOnce(&mut Review)) -> Result<(), Refusal> {
        let review = &mut self.reviews.get_mut(id).ok_or_else(|| Refusal::NoSuchReview(id.clone()))?.review;
        edit(review);
        review.update(&mut self.shared);
        Ok(())
    }

    fn open(&mut self, Opening { id, subject, position, trial, predecessor }: Opening, now: Timestamp) {
        if self.review(&id).is_none() {
            let new = Review::new(id.clone(), subject.clone(), position.clone(), now);
            match predecessor.and_then(|predecessor| self.reviews.get_mut(&predecessor)) {
                Some(predecessor) => {
                    let heir = predecessor.review.hand_down(new, &mut self.shared);
                    self.insert(heir)
                }
                None => self.insert(new),
            };
        }
        self.change(&id, |review| review.request(subject, &position, trial)).ok();
    }

    /// A pull request that is reopened takes over from its branch's review, or it would be a way out of that.
    fn rejoin_branch(&mut self, id: &ReviewId) {
        if !self.review(id).is_some_and(|review| {
            review.subject().pull.is_some() && review.is_closed() && !review.history().jobs.iter().any(Job::is_live)
        }) {
            return;
        }
        let is_of_branch =
            |own: &&Review| own.inherits() == Some(id) && own.subject().pull.is_none() && own.heir().is_none();
        let Some(of_branch) = self.reviews().find(is_of_branch).map(|review| review.id().clone()) else { return };
        if let [Some(pull), Some(of_branch)] = self.reviews.get_disjoint_mut([id, &of_branch]) {
            pull.review.take_back(&mut of_branch.review, &mut self.shared);
        }
    }

    fn insert(&mut self, review: Review) -> ReviewId {
        let id = review.id().clone();
        self.reviews.insert(id.clone(), Box::new(Tracked { review, head: None, timer: None }));
        self.index_head(&id);
        id
    }

    fn release(&mut self, id: &ReviewId) {
        if self.review(id).is_some_and(Review::may_leave_memory)
            && let Some(timer) = self.reviews.remove(id).and_then(|tracked| tracked.timer)
        {
            self.timers.remove(&(timer, id.clone()));
        }
    }

    /// Returns whether the review is of a pull request whose head has changed.
    fn index_head(&mut self, id: &ReviewId) -> bool {
        let Some(Tracked { review, head, .. }) = self.reviews.get_mut(id).map(AsMut::as_mut) else { return false };
        let current = (!review.is_closed()).then_some(&review.position().baseline.head);
        let Some(pull) = review.subject().pull.filter(|_| head.as_ref() != current) else { return false };
        let heads = self.heads.entry(pull.repo).or_default();
        if let Some(left) = std::mem::replace(head, current.cloned()) {
            heads.remove(&(left.clone(), id.clone()));
            // The check on the head that was left no longer depends on this review.
            self.shared.changed.extend(heads.iter().filter(|(own, _)| *own == left).map(|(_, other)| other.clone()));
        }
        heads.extend(current.map(|head| (head.clone(), id.clone())));
        true
    }

    fn reconcile(&mut self, repo: u64, listed: &[Listed]) -> Result<(), Refusal> {
        let listed: BTreeMap<_, _> = listed.iter().map(|pull| (pull.number, pull)).collect();
        let disagrees = |review: &&Review| {
            let known = (&review.position().baseline.head, review.conversation().bookmark.activity);
            let listed = review.subject().pull.and_then(|pull| listed.get(&pull.number));
            let below = review.position().below().map(|below| &below.branch);
            listed
                .is_none_or(|listed| known != (&listed.head, Some(listed.updated_at)) || below != listed.below.as_ref())
        };
        ids(self.pulls_in(repo).filter(disagrees)).iter().try_for_each(|id| self.change(id, Review::want_read))
    }

    fn order(&mut self, pool: &PoolName, order: PoolOrder, by: &Actor, now: Timestamp) -> Result<(), Refusal> {
        let Shared { settings, pools, .. } = &mut self.shared;
        let pause = match order {
            PoolOrder::Pause { .. } if by.role < Role::Human => return Err(Refusal::NeedsHuman(HumanOnly::Pause)),
            PoolOrder::Resume if by.role < Role::Human => return Err(Refusal::NeedsHuman(HumanOnly::Resume)),
            _ if !settings.pools.contains_key(pool) => {
                return Err(Refusal::NoSuchPool {
                    pool: pool.clone(),
                    known: settings.pools.keys().cloned().collect(),
                });
            }
            order => order.stop(by),
        };
        match &pause {
            Some(stop) => pools.pause(pool, stop.clone(), now),
            None => {
                pools.resume(pool, |_| true, now);
                pools.workers.end_waits(|_| true, now);
            }
        }
        self.shared.count(Count::Order { pool: pool.clone(), by: by.name.clone(), pause });
        Ok(())
    }

    /// An order that is in force already, as after a double click, changes nothing.
    fn order_as_shown(
        &mut self,
        pool: &PoolName,
        order: PoolOrder,
        by: &Actor,
        shown: Option<PauseId>,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let pause = self.shared.pools.outage(pool).filter(|outage| outage.pause_id().is_some());
        if pause.and_then(Outage::pause_id) == shown {
            return self.order(pool, order, by, now);
        }
        let is_in_force = pause.map(|outage| outage.stop.clone()) == order.stop(by);
        is_in_force.then_some(()).ok_or(Refusal::PauseHasChanged)
    }

    fn receive(&mut self, message: ToScheduler, now: Timestamp) {
        match message {
            ToScheduler::Claim { claim, pool } => match self.reviews.get_mut(&claim.job.review) {
                Some(tracked) => tracked.review.claim(claim, pool, &mut self.shared),
                None => self.shared.reply(claim, Reply::Refuse),
            },
            ToScheduler::Heartbeat(heartbeat) => {
                self.shared.pools.workers.hear(&heartbeat, now);
                for job in heartbeat.jobs {
                    if self.with(&job.claim.job.review, |review, shared| review.progress(&job, shared)) != Some(true) {
                        self.shared.reply(job.claim, Reply::Cancel);
                    }
                }
            }
            ToScheduler::Report(report) => {
                self.shared.reply(report.claim.clone(), Reply::Stored);
                self.with(&report.claim.job.review.clone(), |review, shared| review.report(report, shared));
            }
            ToScheduler::Echo { sent_at } => {
                for job in self.shared.pools.workers.echo(sent_at, self.shared.settings.lease, now) {
                    self.with(&job.review, |review, shared| review.stop(&job, OwnStop::WorkerSilent.into(), shared));
                }
            }
        }
    }

    fn hand_out_money(&mut self) {
        while let Some(waiter) = self.shared.budgets.next_turn() {
            let amount = self.shared.budgets.amount_for(&waiter.repo, waiter.need);
            self.change(&waiter.review, |review| review.set_aside(amount)).ok();
        }
        for balance in std::mem::take(&mut self.shared.budgets.newly_spent) {
            self.reworded.extend(self.shared.budgets.waiters().map(|waiter| waiter.review.clone()));
            self.shared.tell(Notice::SpentBudget { renewed_at: self.shared.budgets.renewed_at(&balance), balance });
        }
    }
}

fn ids<'a>(reviews: impl IntoIterator<Item = &'a Review>) -> Vec<ReviewId> {
    reviews.into_iter().map(|review| review.id().clone()).collect()
}
