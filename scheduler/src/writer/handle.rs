//! Every command and query that reaches the writer.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use brake1_common::ids::{PoolName, ReviewId, Sha};
use futures_util::{StreamExt as _, stream};
use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot, watch};

use super::{
    archiving::Archiving,
    commit::Health,
    pages::CodeCache,
    requests::{Answer, Error, Refresh, Request, RequestKind, Watch},
};
use crate::{
    planner::{DryRun, Found, Named, Planner, PolicyInForce, Stores, Wanted},
    report::{self, Query, Report},
    rules::{
        Command, Gate, PoolOrder, Stored,
        reads::{Position, Subject},
        review::{Actor, Move, MoveKind, Refusal, Review},
    },
    store::{Store, StoredReview, Write},
    view::{Overview, Phase, Posting, Reach, Status, Transcripts, WantedJobs},
};

/// Some requests wait for a read of the forge, which may have to fetch.
const DEADLINE: Duration = Duration::from_mins(5);
const LISTED_AT_ONCE: usize = 500;
const READ_AT_ONCE: usize = 8;
/// A watch ends before the idle timeout of common proxies.
const LONGEST_WATCH: Duration = Duration::from_secs(25);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    Open,
    /// The open reviews, and the latest closed ones.
    All,
    /// The reviews that were merged after a pass with reduced confidence.
    Watched,
}

/// Reviews of pull requests whose check or comments may be out of date.
#[derive(Default)]
pub struct ChangedPulls {
    pub changed: BTreeSet<ReviewId>,
    /// These only wait for another reason, or until another time.
    pub reworded: BTreeSet<ReviewId>,
}

/// The pull requests of one repository that have an open review.
pub struct ReviewedPulls {
    pub numbers: BTreeSet<u64>,
    pub may_be_queued: bool,
}

#[derive(Clone)]
pub struct Handle {
    pub(super) requests: mpsc::Sender<Request>,
    pub(super) health: watch::Receiver<Health>,
    pub(super) planners: watch::Receiver<Arc<Planner>>,
    pub(crate) store: Arc<dyn Store>,
    pub(super) changed_pulls: watch::Sender<ChangedPulls>,
    /// To this handle's callers, a review outside the reach does not exist.
    pub(super) reach: Arc<Reach>,
    pub(super) archiving: Arc<Archiving>,
    pub(super) code: Arc<CodeCache>,
}

pub(super) fn unavailable(error: anyhow::Error) -> Error {
    Error::Unavailable(format!("{error:#}"))
}

pub(super) fn no_such_review(id: &ReviewId) -> Error {
    Error::Refused(Refusal::NoSuchReview(id.clone()))
}

impl ChangedPulls {
    pub(super) fn is_empty(&self) -> bool {
        self.changed.is_empty() && self.reworded.is_empty()
    }
}

impl Listing {
    const MOST_CLOSED: usize = 1_000;

    pub fn of(all: bool, watch: bool) -> Self {
        match (all, watch) {
            (_, true) => Self::Watched,
            (true, _) => Self::All,
            _ => Self::Open,
        }
    }

    pub async fn closed(self, store: &(dyn Store + 'static)) -> anyhow::Result<Vec<StoredReview>> {
        match self {
            Self::Open => Ok(Vec::new()),
            Self::All => store.closed_reviews(|_| true, Self::MOST_CLOSED).await,
            Self::Watched => store.closed_reviews(|closing| closing.is_watched, Self::MOST_CLOSED).await,
        }
    }

    fn includes(self, status: &Status) -> bool {
        match self {
            Self::Open => status.state != Phase::Closed,
            Self::All => true,
            Self::Watched => status.watch,
        }
    }
}

impl Handle {
    pub fn within(&self, reach: Arc<Reach>) -> Self {
        Self { reach, ..self.clone() }
    }

    pub fn reach(&self) -> &Reach {
        &self.reach
    }

    /// Opens a review or continues it, and answers once its policy has been read.
    pub async fn open(&self, wanted: &Wanted) -> Result<Status, Error> {
        let found = self.planner().find(&self.name(wanted).await?, self.stores()).await.map_err(Error::Invalid)?;
        let Found { opening, note } = found;
        self.refresh(opening.id.clone(), Command::Open(Box::new(opening)), note, None).await
    }

    /// Opens the review of a pull request that has none.
    pub(crate) async fn open_pull_request(&self, subject: Subject, position: Position) -> Result<(), Error> {
        let Found { opening, note } =
            self.planner().first_of_pull(subject, position, self.stores()).await.map_err(Error::Invalid)?;
        let command = Command::Open(Box::new(opening));
        self.ask(|answer| Request {
            reviews: command.reviews(),
            kind: RequestKind::Command(command, note.map(Box::new), answer),
        })
        .await
    }

    /// The status by the last read, for a caller that cannot wait for another.
    pub async fn last_status(&self, id: &ReviewId) -> Result<Status, Error> {
        Ok(self.last_seen(id).await?.status)
    }

    /// Reads the head afresh, so it never says "passed" of a commit that has been replaced.
    pub async fn status(&self, id: &ReviewId) -> Result<Status, Error> {
        self.check_reach(id).await?;
        self.refresh(id.clone(), Command::Read(id.clone()), None, None).await
    }

    pub async fn make(&self, id: &ReviewId, made: Move, actor: Actor) -> Result<Status, Error> {
        self.send_move(id, made.kind(), Command::Move(id.clone(), made, actor)).await
    }

    pub(super) async fn send_move(&self, id: &ReviewId, kind: MoveKind, command: Command) -> Result<Status, Error> {
        self.check_reach(id).await?;
        if kind == MoveKind::Stop {
            // The spending must end even while the forge cannot be read.
            self.apply(command).await?;
            return self.last_status(id).await;
        }
        self.refresh(id.clone(), Command::Read(id.clone()), None, Some(command)).await
    }

    pub async fn order(&self, pool: PoolName, order: PoolOrder, actor: Actor) -> Result<Overview, Error> {
        self.check_fleet()?;
        self.apply(Command::Order(pool, order, actor)).await?;
        self.overview().await
    }

    /// The transcripts are read beside the writer, which only tells which are meant.
    pub async fn transcripts(&self, id: &ReviewId, wanted: WantedJobs) -> Result<Transcripts, Error> {
        let reach = self.reach.clone();
        let jobs = move |review: &Review, _: &Gate, _| match reach.sees_details(review.subject()) {
            true => Transcripts::without_turns(review, &wanted).map_err(Error::Invalid),
            false => Err(Error::Forbidden("transcripts take write access to the repository")),
        };
        let mut shown = self.query_review(id, jobs).await?.ok_or_else(|| no_such_review(id))??;
        for job in &mut shown.jobs {
            let Some(run) = job.run else { continue };
            job.fill_in(self.store.transcript(run).await.map_err(unavailable)?);
        }
        tokio::task::spawn_blocking(|| shown.masked()).await.map_err(|error| unavailable(error.into()))
    }

    /// The command that runs this writer has lost its caller, so no further round opens.
    pub async fn unattend(&self) -> Result<(), Error> {
        self.apply(Command::Unattend).await
    }

    /// Has a passive writer store all that has changed. The caller must have the store's lock.
    pub async fn save(&self) -> Result<(), Error> {
        self.ask(|answer| Request { reviews: Vec::new(), kind: RequestKind::Save(answer) }).await
    }

    /// Reads the head of every review in memory. One that cannot be read says so in its status.
    pub async fn read_all(&self) -> Result<(), Error> {
        let read = async |id| drop(self.status(&id).await);
        stream::iter(self.ids().await?).for_each_concurrent(READ_AT_ONCE, read).await;
        Ok(())
    }

    /// The status as soon as it differs from `revision`, or with none, as soon as the review is no longer under
    /// way. After a while it is returned as it is.
    pub async fn watch(&self, id: &ReviewId, revision: Option<&str>) -> Result<Status, Error> {
        self.check_reach(id).await?;
        let watch =
            |answer| RequestKind::Watch(Watch { id: id.clone(), revision: revision.map(str::to_owned), answer });
        let change = self.ask(|answer| Request { reviews: vec![id.clone()], kind: watch(answer) });
        match tokio::time::timeout(LONGEST_WATCH, change).await {
            Ok(Ok(status)) if !status.state.lets_merge() => self.within_reach(status).await,
            Ok(Err(error)) => Err(error),
            Ok(Ok(_)) | Err(_) => self.status(id).await,
        }
    }

    /// Lists a few at a time, so that a long list neither stalls the writer nor is ever in memory whole.
    pub async fn list(&self, listing: Listing, mut take: impl FnMut(Status)) -> Result<(), Error> {
        let mut take = |all: Vec<Status>| all.into_iter().filter(|status| listing.includes(status)).for_each(&mut take);
        let statuses = |reach: &Reach, gate: &Gate, ids: &[ReviewId], now| {
            let seen = ids.iter().filter_map(|id| gate.review(id)).filter(|review| reach.sees(review.subject()));
            seen.map(|review| Status::within(reach, review, gate.shared(), now)).collect()
        };
        let ids = self.ids().await?;
        for some in ids.chunks(LISTED_AT_ONCE).map(<[_]>::to_vec) {
            let reach = self.reach.clone();
            take(self.query(None, move |gate, now| statuses(&reach, gate, &some, now)).await?);
        }
        let closed = listing.closed(&*self.store).await.map_err(unavailable)?.into_iter().map(|stored| stored.review);
        let reviews: Vec<_> = closed.filter(|review| ids.binary_search(review.id()).is_err()).collect();
        let ids = Vec::from_iter(reviews.iter().map(|review| review.id().clone()));
        take(statuses(&self.reach, &self.gate_of(reviews), &ids, Timestamp::now()));
        Ok(())
    }

    /// A gate of its own for closed reviews, so that they can be shown without the writer.
    pub(super) fn gate_of(&self, reviews: Vec<Review>) -> Gate {
        Gate::new(self.planner().settings().clone(), Stored { reviews, ..Stored::default() }, Timestamp::now())
    }

    pub async fn overview(&self) -> Result<Overview, Error> {
        self.check_fleet()?;
        self.query(None, Overview::of).await
    }

    pub async fn report(&self, query: &Query) -> Result<Report, Error> {
        self.check_fleet()?;
        let period = query.period().map_err(Error::Invalid)?;
        report::report(&*self.store, &*self.archive().await?, period, &self.reach).await.map_err(unavailable)
    }

    pub async fn dry_run(&self, wanted: &Wanted) -> Result<DryRun, Error> {
        self.planner().dry_run(&self.name(wanted).await?, self.stores()).await.map_err(Error::Invalid)
    }

    pub async fn policy(&self, wanted: &Wanted) -> Result<PolicyInForce, Error> {
        // A policy is the target's, so no branch needs to be named.
        let wanted = Wanted {
            head: wanted.head.clone().filter(|_| wanted.base.is_none()).or_else(|| Some("HEAD".into())),
            ..wanted.clone()
        };
        self.planner().policy_in_force(&self.name(&wanted).await?).await.map_err(Error::Invalid)
    }

    pub async fn id(&self, wanted: &Wanted) -> Result<ReviewId, Error> {
        let named = self.name(wanted).await?;
        Ok(named.last_pull.map_or(named.id, |pull| pull.review_id()))
    }

    /// The open reviews of a review's head, with the one that decides the check first. There are none if it is closed.
    pub(crate) async fn postings(&self, id: &ReviewId) -> Result<Vec<Posting>, Error> {
        let postings = |review: &Review, gate: &Gate, now| {
            let repo = review.subject().pull.filter(|_| !review.is_closed())?.repo;
            let sharing = gate.sharing_head(repo, &review.position().baseline.head, now);
            sharing.into_iter().map(|review| Posting::of(review, gate, now)).collect()
        };
        Ok(self.query_review(id, postings).await?.flatten().unwrap_or_default())
    }

    /// The review of a pull request, open or closed.
    pub(crate) async fn posting(&self, id: &ReviewId) -> Result<Option<Posting>, Error> {
        Ok(self.query_review(id, Posting::of).await?.flatten())
    }

    pub(crate) async fn sharing_head(&self, repo: u64, head: Sha) -> Result<Vec<ReviewId>, Error> {
        self.query(None, move |gate, now| {
            gate.sharing_head(repo, &head, now).iter().map(|own| own.id().clone()).collect()
        })
        .await
    }

    pub(crate) async fn pulls_in(&self, repo: u64) -> Result<ReviewedPulls, Error> {
        let pulls = move |gate: &Gate, _| ReviewedPulls {
            numbers: gate.pulls_in(repo).filter_map(|review| Some(review.subject().pull?.number)).collect(),
            may_be_queued: gate.pulls_in(repo).any(Review::may_be_queued),
        };
        self.query(None, pulls).await
    }

    /// Waits until there are any since the last call. Only one caller may use this.
    pub(crate) async fn changed_pulls(&self) -> ChangedPulls {
        self.changed_pulls.subscribe().wait_for(|pulls| !pulls.is_empty()).await.map(drop).ok();
        self.changed_pulls.send_replace(ChangedPulls::default())
    }

    /// Whether the store takes writes and the queue delivers.
    pub fn ready(&self) -> Result<(), Error> {
        self.store_works()?;
        if self.hears_its_queue() {
            Ok(())
        } else {
            Err(Error::Unavailable("the scheduler cannot reach its queue".into()))
        }
    }

    pub fn hears_its_queue(&self) -> bool {
        self.health.borrow().last_echo.is_some_and(|echo| echo.elapsed() < self.planner().settings().lease)
    }

    pub(super) fn planner(&self) -> Arc<Planner> {
        self.planners.borrow().clone()
    }

    fn store_works(&self) -> Result<(), Error> {
        self.health.borrow().store_failure.clone().map_or(Ok(()), |failure| Err(self.store_error(failure)))
    }

    fn store_error(&self, failure: String) -> Error {
        Error::Unavailable(if self.reach.sees_fleet() {
            failure
        } else {
            "the scheduler's store is not available".into()
        })
    }

    /// The writer answers with all that it knows, which may be more than this caller may see.
    async fn within_reach(&self, status: Status) -> Result<Status, Error> {
        if let Reach::Everything = *self.reach { Ok(status) } else { self.last_status(&status.id).await }
    }

    /// The ids of the reviews in memory, sorted.
    pub(super) async fn ids(&self) -> Result<Vec<ReviewId>, Error> {
        let mut ids: Vec<_> = self.query(None, |gate, _| gate.reviews().map(|own| own.id().clone()).collect()).await?;
        ids.sort_unstable();
        Ok(ids)
    }

    fn stores(&self) -> Stores<'_> {
        std::slice::from_ref(&self.store)
    }

    async fn name<'a>(&self, wanted: &'a Wanted) -> Result<Named<'a>, Error> {
        self.store_works()?;
        let (planner, outside) =
            (self.planner(), || Error::Forbidden("that repository is not among this token's `repos`"));
        self.reach.covers(&planner.url_of(wanted)).then_some(()).ok_or_else(outside)?;
        let named = planner.name(wanted, self.stores()).await.map_err(Error::Invalid)?;
        // A repository's old name leads to its new one.
        Some(named).filter(|named| self.reach.sees(&named.subject)).ok_or_else(outside)
    }

    async fn check_reach(&self, id: &ReviewId) -> Result<(), Error> {
        if let Reach::Everything = *self.reach {
            return Ok(());
        }
        self.query_review(id, |_, _, _| ()).await?.ok_or_else(|| no_such_review(id))
    }

    pub(super) fn check_fleet(&self) -> Result<(), Error> {
        let refusal = "the spend and the pools are for operators, and for tokens that are not limited to repositories";
        self.reach.sees_fleet().then_some(()).ok_or(Error::Forbidden(refusal))
    }

    /// Answers once what the command changed has been stored.
    pub(crate) async fn apply(&self, command: Command) -> Result<(), Error> {
        self.ask(|answer| Request { reviews: command.reviews(), kind: RequestKind::Command(command, None, answer) })
            .await
    }

    async fn refresh(
        &self,
        id: ReviewId,
        first: Command,
        note: Option<Write>,
        then: Option<Command>,
    ) -> Result<Status, Error> {
        let refresh = |answer| Request {
            reviews: first.reviews(),
            kind: RequestKind::Refresh(first, note.map(Box::new), Box::new(Refresh { id, then, answer })),
        };
        self.within_reach(self.ask(refresh).await?).await
    }

    pub(super) async fn query_review<T: Send + 'static>(
        &self,
        id: &ReviewId,
        query: impl FnOnce(&Review, &Gate, Timestamp) -> T + Send + 'static,
    ) -> Result<Option<T>, Error> {
        let (id, reach) = (id.clone(), self.reach.clone());
        let is_seen = move |review: &&Review| reach.sees(review.subject());
        self.query(Some(id.clone()), move |gate, now| Some(query(gate.review(&id).filter(is_seen)?, gate, now))).await
    }

    pub(super) async fn query<T: Send + 'static>(
        &self,
        review: Option<ReviewId>,
        query: impl FnOnce(&Gate, Timestamp) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (result, received) = oneshot::channel();
        let query = Box::new(move |gate: &Gate, now| drop(result.send(query(gate, now))));
        self.ask(|answer| Request { reviews: Vec::from_iter(review), kind: RequestKind::Query(query, answer) }).await?;
        received.await.map_err(|error| unavailable(error.into()))
    }

    pub(super) async fn ask<T>(&self, request: impl FnOnce(Answer<T>) -> Request) -> Result<T, Error> {
        self.store_works()?;
        let (answer, answered) = oneshot::channel();
        let exchange = async {
            self.requests.send(request(answer)).await.ok()?;
            answered.await.ok()
        };
        let mut health = self.health.clone();
        let store_fails =
            async { health.wait_for(|health| health.store_failure.is_some()).await.ok()?.store_failure.clone() };
        tokio::select! {
            biased;
            result = tokio::time::timeout(DEADLINE, exchange) => match result {
                Ok(Some(result)) => result,
                Ok(None) => Err(Error::Unavailable("the scheduler is shutting down".into())),
                Err(_) => Err(Error::Unavailable("the scheduler did not answer in 5 minutes".into())),
            },
            Some(failure) = store_fails => Err(self.store_error(failure)),
        }
    }
}
