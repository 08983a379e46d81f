//! All open reviews and the pools that they share.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use brake1_common::{
    answer::Cause,
    ids::{JobId, PoolName, ReviewId, Sha},
    wire::{Claim, Reply, ToScheduler, ToWorker},
};
use jiff::Timestamp;

use super::{
    Settings,
    admission::{Lane, Outage, Place},
    attempts::Step,
    claims::Hearing,
    job::{Charge, Job},
    looks::{Look, Sight},
    moves::{Actor, Move, Refusal},
    plan::{Position, Subject, Trial},
    review::Review,
};

pub struct Gate {
    pub(super) settings: Settings,
    pub(super) reviews: HashMap<ReviewId, Tracked>,
    pub(super) lanes: BTreeMap<PoolName, Lane>,
    pub(super) hearing: Hearing,
    /// The open pull requests of each GitHub repository, by their heads.
    pub(super) heads: HashMap<u64, BTreeSet<(Sha, ReviewId)>>,
    timers: BTreeSet<(Timestamp, ReviewId)>,
    pub(super) changes: Changes,
}

/// A review, with what is known of it that need not survive a restart.
pub(super) struct Tracked {
    pub review: Review,
    pub sight: Sight,
    /// Claims that wait for a look at the forge, each with the time at which it stops waiting.
    pub claims: Vec<(Claim, Timestamp)>,
    /// Its live jobs, as the lanes have them.
    places: Vec<(JobId, PoolName, Place)>,
    /// As `heads` has it.
    head: Option<Sha>,
    timer: Option<Timestamp>,
}

/// The reviews and outages are to be stored first, and the actions taken only then.
#[derive(Default)]
pub struct Changes {
    pub reviews: BTreeSet<ReviewId>,
    pub pools: BTreeSet<PoolName>,
    pub actions: Vec<Action>,
}

#[derive(Debug)]
pub enum Action {
    Look(Box<Look>),
    Publish { pool: PoolName, job: JobId },
    Reply(ToWorker),
    Charge(Charge),
    CountStop { pool: PoolName, cause: Cause },
}

impl Gate {
    pub fn new(settings: Settings, outages: Vec<(PoolName, Outage)>, stored: Vec<Review>, now: Timestamp) -> Self {
        let mut lanes = BTreeMap::<_, Lane>::new();
        for (pool, outage) in outages {
            lanes.entry(pool).or_default().outage = Some(outage);
        }
        let (reviews, hearing, heads, timers, changes) = Default::default();
        let mut gate = Self { settings, reviews, lanes, hearing, heads, timers, changes };
        stored.into_iter().for_each(|review| gate.restore(review, now));
        gate
    }

    /// Ends the pauses that waiting would not. A restart is how a credential or a program gets mended.
    pub fn assume_pools_mended(&mut self) {
        for (pool, lane) in &mut self.lanes {
            if lane.outage.take_if(|outage| outage.stop.cause.needs_the_operator()).is_some() {
                self.changes.pools.insert(pool.clone());
            }
        }
    }

    pub fn review(&self, id: &ReviewId) -> Option<&Review> {
        self.reviews.get(id).map(|tracked| &tracked.review)
    }

    pub fn outage(&self, pool: &PoolName) -> Option<&Outage> {
        self.lanes.get(pool)?.outage.as_ref()
    }

    /// Takes in a stored review.
    pub fn restore(&mut self, mut review: Review, now: Timestamp) {
        // Instruments are not stored, and the operator may have changed the pools.
        review.replan |= review.jobs.iter().any(Job::is_live);
        let id = review.id.clone();
        let tracked = Tracked {
            review,
            sight: Sight::default(),
            claims: Vec::new(),
            places: Vec::new(),
            head: None,
            timer: None,
        };
        self.reviews.insert(id.clone(), tracked);
        self.settle(&id, now);
    }

    /// Drops a review from memory if it is at rest. It must have been stored.
    pub fn release(&mut self, id: &ReviewId) -> bool {
        let at_rest =
            self.reviews.get(id).is_some_and(|tracked| tracked.review.is_at_rest() && tracked.sight.is_idle());
        at_rest && self.reviews.remove(id).is_some()
    }

    /// Opens the review of a subject that has just been found at `position`, or continues it.
    pub fn request(&mut self, subject: Subject, position: Position, trial: Trial, now: Timestamp) -> ReviewId {
        let id = subject.review_id();
        if !self.reviews.contains_key(&id) {
            self.restore(Review::new(id.clone(), subject.clone(), position.clone(), now), now);
        }
        self.change(&id, now, |review| review.request(subject, &position.baseline.head, trial));
        self.want_look(&id, now);
        id
    }

    /// The caller has made sure that the forge was read since the move was asked for.
    pub fn make(&mut self, id: &ReviewId, made: Move, actor: &Actor, now: Timestamp) -> Result<(), Refusal> {
        if let Move::Retry { .. } = made
            && let Some(tracked) = self.reviews.get(id)
            && self.describe(tracked, now).pause.is_some()
        {
            let pool = tracked.review.terms.pool.clone();
            // Someone who has raised a limit knows better than the time that the provider named.
            made.check_form(actor.role)?;
            self.lanes.entry(pool.clone()).or_default().reopen(now);
            self.changes.pools.insert(pool);
            self.change(id, now, |review| review.record(made, actor, now));
            return Ok(());
        }
        let result = self.change(id, now, |review| review.make(made, actor, now));
        result.unwrap_or_else(|| Err(Refusal::NotNow(format!("there is no review {id}"))))
    }

    pub fn receive(&mut self, message: ToScheduler, now: Timestamp) {
        match message {
            ToScheduler::Claim(claim) => self.claim(claim, now),
            ToScheduler::Heartbeat(jobs) => jobs.into_iter().for_each(|progress| self.heartbeat(progress, now)),
            ToScheduler::Report(report) => self.report(report, now),
            ToScheduler::Echo { sent_at } => self.echo(sent_at, now),
        }
    }

    /// All that has to happen because of the events so far, or because of the time.
    pub fn poll(&mut self, now: Timestamp) -> Changes {
        let due: Vec<_> = self.timers.iter().take_while(|(at, _)| *at <= now).map(|(_, id)| id.clone()).collect();
        for id in due {
            self.refuse_overdue_claims(&id, now);
            self.settle(&id, now);
        }
        for (name, lane) in &mut self.lanes {
            let concurrency = self.settings.pools.get(name).map_or(0, |pool| pool.concurrency);
            let jobs = lane.admit(concurrency, self.settings.lease, now);
            self.changes.actions.extend(jobs.into_iter().map(|job| Action::Publish { pool: name.clone(), job }));
        }
        for id in self.changes.reviews.clone() {
            self.plan_ahead(&id, now);
        }
        std::mem::take(&mut self.changes)
    }

    /// When `poll` next has something to do without an event.
    pub fn next_deadline(&self, now: Timestamp) -> Option<Timestamp> {
        let pools = self.lanes.values().filter_map(|lane| lane.next_deadline(self.settings.lease, now));
        pools.chain(self.timers.first().map(|(at, _)| *at)).min()
    }

    pub(super) fn reply(&mut self, claim: Claim, reply: Reply) {
        self.changes.actions.push(Action::Reply(ToWorker { claim, reply }));
    }

    /// An event that any look begun before it cannot know of.
    pub(super) fn change<T>(
        &mut self,
        id: &ReviewId,
        now: Timestamp,
        edit: impl FnOnce(&mut Review) -> T,
    ) -> Option<T> {
        let tracked = self.reviews.get_mut(id)?;
        tracked.sight.outdate();
        let result = edit(&mut tracked.review);
        self.settle(id, now);
        Some(result)
    }

    /// Takes the steps that need no look at the forge, and brings the lanes and the account up to date.
    pub(super) fn settle(&mut self, id: &ReviewId, now: Timestamp) {
        let Some(Tracked { review, sight, places, head, .. }) = self.reviews.get_mut(id) else { return };
        review.advance_check(&self.settings, now);
        let is_paused = |pool: &PoolName| self.lanes.get(pool).is_some_and(|lane| lane.pause(now).is_some());
        review.stop_waiting_at_floor(self.settings.floor, is_paused, now);

        let charges = review.jobs.iter_mut().filter_map(|job| job.take_charge(&review.subject.repo));
        self.changes.actions.extend(charges.map(Action::Charge));

        // While its repository cannot be read, an evaluator's job could not be granted and would only hold a place.
        let can_start =
            |job: &Job| job.is_running() || job.seat().is_none() || (sight.problem().is_none() && !sight.is_slow);
        let live = review.numbered_jobs().filter(|(_, job)| can_start(job));
        let current: Vec<_> = live.filter_map(|(id, job)| Some((id, job.pool.clone(), Place::of(job)?))).collect();
        for (job, pool, place) in places.iter().filter(|place| !current.contains(place)) {
            self.lanes.entry(pool.clone()).or_default().leave(job.clone(), *place);
            self.hearing.forget(job);
            if let Some(run) = review.job(job).filter(|job| job.is_cancelled()).and_then(Job::run) {
                self.changes.actions.push(Action::Reply(ToWorker { claim: run.claim.clone(), reply: Reply::Cancel }));
            }
        }
        for (job, pool, place) in current.iter().filter(|place| !places.contains(place)) {
            self.lanes.entry(pool.clone()).or_default().enter(job.clone(), *place);
            if let Place::Running(_) = place {
                self.hearing.hear(job.clone(), now);
            }
        }
        *places = current;

        let current = Some(&review.position.baseline.head).filter(|_| !review.closed);
        if let Some(pull) = review.subject.pull.filter(|_| head.as_ref() != current) {
            let heads = self.heads.entry(pull.repo).or_default();
            if let Some(left) = std::mem::replace(head, current.cloned()) {
                heads.remove(&(left.clone(), id.clone()));
                // The check there no longer depends on this review.
                self.changes
                    .reviews
                    .extend(heads.iter().filter(|(own, _)| *own == left).map(|(_, other)| other.clone()));
            }
            heads.extend(current.map(|head| (head.clone(), id.clone())));
        }
        self.changes.reviews.insert(id.clone());
    }

    /// Asks for a look if one is due, and sets the timer for whatever comes next.
    fn plan_ahead(&mut self, id: &ReviewId, now: Timestamp) {
        let Some(tracked) = self.reviews.get_mut(id) else { return };
        if tracked.look_due(&self.settings).is_some_and(|due| due <= now) {
            self.changes.actions.push(Action::Look(Box::new(tracked.begin_look(&self.settings, now))));
        }
        let is_admitted = |(job, pool, place): &(JobId, PoolName, Place)| {
            matches!(place, Place::Running(_)) || self.lanes.get(pool).is_some_and(|lane| lane.is_queued(job))
        };
        if !tracked.places.iter().any(is_admitted) {
            // A long outage would otherwise keep the diff and context of every waiting review in memory.
            tracked.sight.plan = None;
        }
        let check_due = match tracked.review.check_step(&self.settings) {
            Some(Step::RetryAt(at)) => Some(at),
            _ => None,
        };
        let timer = tracked
            .look_due(&self.settings)
            .into_iter()
            .chain(check_due)
            .chain(tracked.claims.first().map(|(_, until)| *until))
            .min();
        if let Some(old) = std::mem::replace(&mut tracked.timer, timer) {
            self.timers.remove(&(old, id.clone()));
        }
        self.timers.extend(timer.map(|at| (at, id.clone())));
    }
}
