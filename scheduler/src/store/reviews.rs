//! A review in the store: one small record of where it stands, and one for each item of its history.
//! Only the records that have changed are written, so a closed round or a finished job is written once.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher as _, Hash},
    slice,
};

use anyhow::{Context as _, bail};
use brake1_common::ids::ReviewId;
use futures_util::future::Either;
use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::{
    Month, Store, Summary, Table, Write, format_1,
    records::{self, Record},
    tables::decode,
};
use crate::rules::{
    money::day_of,
    review::{Findings, History, Jobs, Review},
};

/// The lists of a review's history, by the names that they have in its keys.
const LISTS: [&str; 6] = ["terms", "intent", "round", "job", "finding", "move"];
const REVIEWS_AT_ONCE: usize = 200;
const READS_OF_A_CHANGING_REVIEW: usize = 20;

#[derive(Serialize, Deserialize)]
struct Head {
    review: records::Saved,
    lengths: [usize; LISTS.len()],
}

/// A review with the lists of its history.
type Whole = (
    records::Saved,
    records::Terms,
    Option<records::Intent>,
    Vec<records::Round>,
    Vec<records::Job>,
    Vec<records::KeptFinding>,
    Vec<records::RecordedMove>,
);

/// Enough of a closed review to choose it without reading it.
#[derive(Serialize, Deserialize)]
pub struct Closing {
    pub at: Timestamp,
    pub is_watched: bool,
}

#[derive(Debug)]
pub struct StoredReview {
    pub review: Review,
    pub written: Written,
}

/// What the store has of one review, as a hash of each record.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Written {
    head: u64,
    lists: [Vec<u64>; LISTS.len()],
    is_at_rest: bool,
    /// The store lacks these records, as the review is of an earlier format or was forgotten. Any change writes all.
    is_missing: bool,
}

fn hash(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}

fn hashes(items: &[impl Hash]) -> Vec<u64> {
    items.iter().map(hash).collect()
}

fn key(id: &str, list: usize, index: usize) -> String {
    format!("{id}/{}/{}", LISTS[list], index + 1)
}

fn keys(id: &str, lengths: [usize; LISTS.len()]) -> impl Iterator<Item = String> {
    lengths.into_iter().enumerate().flat_map(move |(list, length)| (0..length).map(move |index| key(id, list, index)))
}

impl Written {
    fn of(review: &Review) -> Self {
        let History { terms, intent, rounds, jobs, findings, moves } = review.history();
        let lists = [
            hashes(slice::from_ref(terms)),
            hashes(intent.as_slice()),
            hashes(rounds),
            hashes(jobs),
            hashes(findings),
            hashes(moves),
        ];
        let (lengths, is_at_rest) = (lists.each_ref().map(Vec::len), review.is_at_rest());
        Self { head: hash((review.save(), lengths, is_at_rest)), lists, is_at_rest, is_missing: false }
    }

    /// The writes that bring the store up to date with the review. `summary` is called only for a review at rest.
    pub fn update(&mut self, review: &Review, summary: fn(&Review) -> Summary, now: Timestamp) -> Vec<Write> {
        let (new, id, mut writes) = (Self::of(review), review.id().as_str(), Vec::new());
        if (new.head, &new.lists) == (self.head, &self.lists) {
            return writes;
        }
        let History { terms, intent, rounds, jobs, findings, moves } = review.history();
        for (list, hashes) in new.lists.iter().enumerate() {
            for index in
                (0..hashes.len()).filter(|index| self.is_missing || self.lists[list].get(*index) != hashes.get(*index))
            {
                let (table, key) = (Table::History, &key(id, list, index));
                writes.push(match list {
                    0 => Write::put(table, key, &records::Terms::of(terms)),
                    1 => Write::put(table, key, &Option::<records::Intent>::of(intent)),
                    2 => Write::put(table, key, &records::Round::of(&rounds[index])),
                    3 => Write::put(table, key, &records::Job::of(&jobs[index])),
                    4 => Write::put(table, key, &records::KeptFinding::of(&findings[index])),
                    _ => Write::put(table, key, &records::RecordedMove::of(&moves[index])),
                });
            }
        }
        if new.head != self.head || self.is_missing {
            let table = if new.is_at_rest { Table::ClosedReviews } else { Table::OpenReviews };
            writes.push(Write::put(table, id, &Head { review: Record::of(&review.save()), lengths: new.lengths() }));
        }
        if new.is_at_rest {
            let summary = summary(review);
            writes.push(Write::delete(Table::OpenReviews, id));
            writes.push(Write::put(Table::Closings, id, &Closing { at: now, is_watched: summary.is_watched }));
            writes.push(Write::put(Table::Summaries(Month::of(day_of(summary.active_at))), id, &summary));
        } else if self.is_at_rest {
            writes.extend([Table::ClosedReviews, Table::Closings].map(|table| Write::delete(table, id)));
        }
        *self = new;
        writes
    }

    /// The writes that delete a review at rest. Its summary stays.
    pub fn forget(&mut self, review: &Review) -> Vec<Write> {
        self.is_missing = true;
        let (id, transcripts) = (review.id(), review.own_transcripts().map(|run| Write::transcript(run, None)));
        let history = keys(id.as_str(), self.lengths()).map(|key| Write::delete(Table::History, &key));
        let heads = [Table::ClosedReviews, Table::Closings].map(|table| Write::delete(table, id.as_str()));
        history.chain(heads).chain(transcripts).collect()
    }

    fn lengths(&self) -> [usize; LISTS.len()] {
        self.lists.each_ref().map(Vec::len)
    }
}

impl StoredReview {
    fn new((saved, terms, intent, rounds, jobs, findings, moves): Whole, is_missing: bool) -> Self {
        let (jobs, findings, moves) = (Jobs(jobs.value()), Findings(findings.value()), moves.value());
        let history =
            History { terms: terms.value(), intent: intent.value(), rounds: rounds.value(), jobs, findings, moves };
        let review = Review::restore(&saved.value(), history);
        Self { written: Written { is_missing, ..Written::of(&review) }, review }
    }

    /// Takes as many of `items` as the head says that its history has.
    fn assemble(
        Head { review, lengths }: Head,
        items: &mut impl Iterator<Item = (String, Option<Vec<u8>>)>,
    ) -> anyhow::Result<Self> {
        fn list<R: Record>(items: &[(String, Option<Vec<u8>>)]) -> anyhow::Result<Vec<R>> {
            let read = |(key, bytes): &(String, Option<Vec<u8>>)| {
                decode(key, bytes.as_ref().with_context(|| format!("the stored record {key} is missing"))?)
            };
            items.iter().map(read).collect()
        }
        let [terms, intent, rounds, jobs, findings, moves] = lengths.map(|length| Vec::from_iter(items.take(length)));
        let terms = list(&terms)?.pop().with_context(|| format!("the stored record {} is damaged", review.id))?;
        Ok(Self::new(
            (review, terms, list(&intent)?.pop(), list(&rounds)?, list(&jobs)?, list(&findings)?, list(&moves)?),
            false,
        ))
    }
}

impl dyn Store {
    /// One answer for each id, so that a review which cannot be read spoils no other.
    pub(crate) async fn reviews(
        &self,
        table: Table,
        ids: &[&str],
    ) -> anyhow::Result<Vec<Option<anyhow::Result<StoredReview>>>> {
        let mut found = if ids.is_empty() { Vec::new() } else { self.get(table, ids).await? };
        for _ in 0..READS_OF_A_CHANGING_REVIEW {
            let (mut wanted, mut heads) = (Vec::new(), Vec::new());
            for (id, bytes) in ids.iter().zip(&found) {
                heads.push(bytes.as_ref().map(|bytes| {
                    match format_1::migrated(id, bytes, format_1::review) {
                        Some(whole) => whole.map(|whole| Either::Right(StoredReview::new(whole, true))),
                        None => decode::<Head>(id, bytes)
                            .inspect(|head| wanted.extend(keys(id, head.lengths)))
                            .map(Either::Left),
                    }
                }));
            }
            let mut items = Vec::new();
            if !wanted.is_empty() {
                items = self.get(Table::History, &Vec::from_iter(wanted.iter().map(String::as_str))).await?;
                // A reader without the lock can meet a commit between a head and its history.
                if std::mem::replace(&mut found, self.get(table, ids).await?) != found {
                    continue;
                }
            }
            let mut items = wanted.into_iter().zip(items);
            let mut assemble = |head| match head {
                Either::Left(head) => StoredReview::assemble(head, &mut items),
                Either::Right(whole) => Ok(whole),
            };
            return Ok(heads.into_iter().map(|head| Some(head?.and_then(&mut assemble))).collect());
        }
        bail!("the reviews keep changing while they are read; try again")
    }

    async fn all_of(&self, table: Table, ids: &[String]) -> anyhow::Result<Vec<StoredReview>> {
        let mut all = Vec::with_capacity(ids.len());
        for some in ids.chunks(REVIEWS_AT_ONCE) {
            for review in
                self.reviews(table, &Vec::from_iter(some.iter().map(String::as_str))).await?.into_iter().flatten()
            {
                all.push(review?);
            }
        }
        Ok(all)
    }

    pub async fn review(&self, id: &ReviewId) -> anyhow::Result<Option<StoredReview>> {
        Ok(self.reviews_among(slice::from_ref(id)).await?.pop())
    }

    /// Those of these reviews that exist, open or closed.
    pub async fn reviews_among(&self, ids: &[ReviewId]) -> anyhow::Result<Vec<StoredReview>> {
        let mut ids = Vec::from_iter(BTreeSet::from_iter(ids).into_iter().map(ReviewId::to_string));
        let mut found = self.all_of(Table::OpenReviews, &ids).await?;
        ids.retain(|id| found.iter().all(|open| open.review.id().as_str() != id));
        found.extend(self.all_of(Table::ClosedReviews, &ids).await?);
        Ok(found)
    }

    pub async fn open_reviews(&self) -> anyhow::Result<Vec<StoredReview>> {
        self.all_of(Table::OpenReviews, &self.select(Table::OpenReviews, |id, _: IgnoredAny| Some(id)).await?).await
    }

    /// The latest `most` of the closed reviews that are wanted.
    pub async fn closed_reviews(
        &self,
        is_wanted: fn(&Closing) -> bool,
        most: usize,
    ) -> anyhow::Result<Vec<StoredReview>> {
        let pick = |id, closing: Closing| is_wanted(&closing).then_some((std::cmp::Reverse(closing.at), id));
        let mut closings = self.select(Table::Closings, pick).await?;
        closings.sort_unstable();
        self.all_of(Table::ClosedReviews, &Vec::from_iter(closings.into_iter().take(most).map(|(_, id)| id))).await
    }
}
