//! What a handle asks of the writer. Nothing is answered before all that it rests on has been stored.

use anyhow::anyhow;
use brake1_common::ids::ReviewId;
use jiff::Timestamp;
use tokio::sync::oneshot;

use super::{
    commit::Batch,
    memory::{Memory, Recalled},
};
use crate::{
    rules::{
        Changes, Command, Gate,
        reads::Problem,
        review::{Refusal, Review},
    },
    store::Write,
    view::{self, Status},
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", view::refusal(.0))]
    Refused(Refusal),
    /// The repository, a ref or the policy is at fault.
    #[error("{0:#}")]
    Invalid(anyhow::Error),
    #[error("{0}")]
    Unavailable(String),
    /// This is outside the caller's reach.
    #[error("{0}")]
    Forbidden(&'static str),
}

pub(super) type Answer<T> = oneshot::Sender<Result<T, Error>>;

type Query = Box<dyn FnOnce(&Gate, Timestamp) + Send>;

pub(super) struct Request {
    /// These are brought into memory first, if they exist.
    pub reviews: Vec<ReviewId>,
    pub kind: RequestKind,
}

pub(super) enum RequestKind {
    /// The note is stored in the same commit as what the command changes, so that neither is without the other.
    Command(Command, Option<Box<Write>>, Answer<()>),
    Query(Query, Answer<()>),
    /// Applies a command that has the review read, waits for that read, and then applies the move if there is one.
    Refresh(Command, Option<Box<Write>>, Box<Refresh>),
    Watch(Watch),
    /// Deletes those of the request's reviews that are at rest and have not been active since then, and counts them.
    Forget(Timestamp, Answer<usize>),
    Save(Answer<()>),
}

pub(super) struct Refresh {
    pub id: ReviewId,
    pub then: Option<Command>,
    pub answer: Answer<Status>,
}

pub(super) struct Watch {
    pub id: ReviewId,
    /// Without a revision, the watch lasts until the review needs someone or is decided.
    pub revision: Option<String>,
    pub answer: Answer<Status>,
}

/// The requests that are not answered in the step that takes them.
#[derive(Default)]
pub(super) struct Waiting {
    /// Each of these waits for the read of that number.
    for_read: Vec<(u64, Box<Refresh>)>,
    for_status: Vec<(ReviewId, Answer<Status>)>,
    /// A watch is marked until it has been compared with the review once.
    for_change: Vec<(bool, Watch)>,
    to_forget: Vec<(Vec<ReviewId>, Timestamp, Answer<usize>)>,
    pub must_save: bool,
}

impl Waiting {
    pub fn take(&mut self, request: Request, recalled: &Recalled, gate: &mut Gate, batch: &mut Batch, now: Timestamp) {
        let unreadable = request.reviews.iter().find_map(|id| recalled.get(id)?.clone());
        let ready = unreadable.map_or(Ok(()), |why| Err(Error::Unavailable(why)));
        let mut apply = |command, note: Option<Box<Write>>, batch: &mut Batch| {
            gate.apply(command, now).map(|()| batch.writes.extend(note.map(|note| *note))).map_err(Error::Refused)
        };
        match request.kind {
            RequestKind::Command(command, note, answer) => {
                let applied = ready.and_then(|()| apply(command, note, batch));
                batch.answer(answer, applied);
            }
            RequestKind::Query(query, answer) => batch.answer(answer, ready.map(|()| query(gate, now))),
            RequestKind::Refresh(command, note, refresh) => match ready.and_then(|()| apply(command, note, batch)) {
                Ok(()) => {
                    self.for_read.push((gate.review(&refresh.id).map_or(0, |own| own.reads().awaited()), refresh))
                }
                Err(error) => batch.answer(refresh.answer, Err(error)),
            },
            RequestKind::Watch(watch) => match ready {
                Ok(()) => self.for_change.push((true, watch)),
                Err(error) => batch.answer(watch.answer, Err(error)),
            },
            RequestKind::Forget(before, answer) => {
                for why in request.reviews.iter().filter_map(|id| recalled.get(id)?.as_ref()) {
                    tracing::warn!("keeping an old review, since it cannot be read: {why}");
                }
                self.to_forget.push((request.reviews, before, answer));
            }
            RequestKind::Save(answer) => {
                self.must_save = true;
                batch.answer(answer, Ok(()));
            }
        }
    }

    pub fn make_moves(&mut self, gate: &mut Gate, batch: &mut Batch, now: Timestamp) {
        let reads = |id: &ReviewId| gate.review(id).map(Review::reads);
        let read =
            self.for_read.extract_if(.., |(number, own)| reads(&own.id).is_none_or(|reads| reads.has_ended(*number)));
        // Whoever has given up has been told that nothing happened, so it must not happen now.
        for Refresh { id, then, answer } in
            Vec::from_iter(read.map(|(_, own)| *own).filter(|own| !own.answer.is_closed()))
        {
            let result = match gate.review(&id).and_then(|review| review.reads().problem()) {
                Some(Problem::Unreadable(problem)) => Err(Error::Invalid(anyhow!("{problem}"))),
                _ => then.map_or(Ok(()), |command| gate.apply(command, now).map_err(Error::Refused)),
            };
            match result {
                Ok(()) => self.for_status.push((id, answer)),
                Err(error) => batch.answer(answer, Err(error)),
            }
        }
    }

    pub fn forget(&mut self, gate: &Gate, memory: &mut Memory, number: u64, batch: &mut Batch) {
        for (ids, before, answer) in self.to_forget.drain(..) {
            let old =
                ids.iter().filter_map(|id| gate.review(id)).filter(|own| own.is_at_rest() && own.active_at() < before);
            let deletions: Vec<_> = old.filter_map(|review| memory.forget(review, number)).collect();
            batch.answer(answer, Ok(deletions.len()));
            batch.writes.extend(deletions.into_iter().flatten());
        }
    }

    pub fn answer(&mut self, gate: &Gate, changes: &Changes, batch: &mut Batch, now: Timestamp) {
        let status = |id: &ReviewId| {
            let review = gate.review(id).ok_or_else(|| Error::Refused(Refusal::NoSuchReview(id.clone())))?;
            Ok(Status::of(review, gate.shared(), now))
        };
        self.for_status.drain(..).for_each(|(id, answer)| batch.answer(answer, status(&id)));
        for (is_new, watch) in std::mem::take(&mut self.for_change) {
            let may_differ = is_new
                || changes.reviews.contains(&watch.id)
                || !changes.pools.is_empty()
                || changes.reworded.contains(&watch.id);
            let state = || gate.review(&watch.id).map(|review| review.state(gate.shared(), now));
            let is_under_way = || state().is_some_and(|state| state.goes_on_by_itself());
            let is_due = may_differ && (watch.revision.is_some() || !is_under_way());
            let is_known = |status: &Status| watch.revision.as_ref() == Some(&status.revision);
            match is_due.then(|| status(&watch.id)).filter(|current| !current.as_ref().is_ok_and(is_known)) {
                Some(changed) => batch.answer(watch.answer, changed),
                None if watch.answer.is_closed() => {}
                None => self.for_change.push((false, watch)),
            }
        }
    }
}
