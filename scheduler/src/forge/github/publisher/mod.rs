//! Brings GitHub into line with the reviews: one check on each head, and each comment once.
//!
//! What should stand there is derived from a review as it is now, so states that passed meanwhile cost no write.

mod checks;
mod comments;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Mutex},
    time::Duration,
};

use brake1_common::{
    clock::steady,
    ids::{ReviewId, Sha},
};
use jiff::Timestamp;
use tokio::sync::Notify;

use super::{
    GitHub, Repo,
    api::{Api, Limited},
    lock,
};
use crate::{
    rules::review::Clearance,
    view::Posting,
    writer::{ChangedPulls, Handle},
};

/// Changes that follow each other closely then cost one edit.
const GATHERING: Duration = Duration::from_secs(3);
const NO_ROOM_RETRY: Duration = Duration::from_mins(1);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_mins(5);

pub struct Publisher {
    github: Arc<GitHub>,
    handle: Handle,
    needed: Queue,
    /// These reviews' comments, or the reason or time in their checks, may be out of date.
    spare: Queue,
    woken: Notify,
    /// The commits that a merge queue has built for each review.
    merge_groups: Mutex<HashMap<ReviewId, BTreeSet<Sha>>>,
}

type Queue = Mutex<BTreeMap<ReviewId, Due>>;

#[derive(Clone, Copy)]
struct Due {
    at: Timestamp,
    failures: u32,
}

/// Whether a write must be made, or is only made because GitHub's limits leave it over.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Writes {
    Needed,
    Spare,
}

fn mark(queue: &Queue, ids: impl IntoIterator<Item = ReviewId>, after: Duration) {
    let mut queue = lock(queue);
    for id in ids {
        queue.entry(id).or_insert(Due { at: steady() + after, failures: 0 });
    }
}

impl Publisher {
    pub fn new(github: Arc<GitHub>, handle: Handle) -> Arc<Self> {
        let (needed, spare, woken, merge_groups) = Default::default();
        Arc::new(Self { github, handle, needed, spare, woken, merge_groups })
    }

    /// This never ends.
    pub async fn run(&self) -> anyhow::Result<()> {
        let collect = async {
            loop {
                let ChangedPulls { changed, reworded } = self.handle.changed_pulls().await;
                mark(&self.spare, changed.iter().cloned().chain(reworded), GATHERING);
                self.post_soon(changed);
            }
        };
        tokio::join!(collect, self.work());
        Ok(())
    }

    fn post_soon(&self, ids: impl IntoIterator<Item = ReviewId>) {
        mark(&self.needed, ids, Duration::ZERO);
        self.woken.notify_one();
    }

    /// One review at a time is taken, so that whatever has become needed meanwhile goes before the next spare write.
    async fn work(&self) {
        loop {
            let (now, first) =
                (steady(), |queue: &Queue| lock(queue).iter().map(|(id, due)| (due.at, id.clone())).min());
            let next = [(first(&self.needed), Writes::Needed), (first(&self.spare), Writes::Spare)];
            let next = next.into_iter().filter_map(|(first, writes)| Some((first?, writes)));
            match next.min_by_key(|((at, _), _)| now.max(*at)) {
                Some(((at, id), writes)) if at <= now => self.take_turn(id, writes).await,
                later => {
                    let wait = later.map_or(LONGEST_RETRY, |((at, _), _)| now.duration_until(at).unsigned_abs());
                    tokio::time::timeout(wait, self.woken.notified()).await.ok();
                }
            }
        }
    }

    async fn take_turn(&self, id: ReviewId, writes: Writes) {
        let queue = if writes == Writes::Needed { &self.needed } else { &self.spare };
        let failures = lock(queue).remove(&id).map_or(0, |due| due.failures);
        let posted = match writes {
            Writes::Needed => self.try_again_or_post(&id, failures).await,
            Writes::Spare => self.touch_up(&id).await,
        };
        if let Err(error) = posted {
            let growing = steady() + (FIRST_RETRY * (1 << failures.min(16))).min(LONGEST_RETRY);
            let at = error.downcast_ref::<Limited>().map_or(growing, |limited| limited.0);
            tracing::warn_span!("review", review = %id).in_scope(|| tracing::warn!("cannot post yet: {error:#}"));
            lock(queue).insert(id, Due { at, failures: failures + 1 });
        }
    }

    async fn repo_of(&self, posting: &Posting) -> anyhow::Result<(Arc<Api>, Repo)> {
        let name = posting.position.pull.as_ref().map_or("", |pull| &pull.repo_name);
        let repo = self.github.repo(posting.pull.repo, name).await?;
        Ok((self.github.api(repo.installation)?, repo))
    }

    /// Makes one write that can wait: a check's new wording, or an edit to a comment.
    async fn touch_up(&self, id: &ReviewId) -> anyhow::Result<()> {
        let Some(posting) = self.handle.posting(id).await? else { return Ok(()) };
        let (api, repo) = self.repo_of(&posting).await?;
        if !api.has_requests_to_spare() {
            mark(&self.spare, [id.clone()], NO_ROOM_RETRY);
        } else if self.edit_a_comment(&api, &repo, &posting).await? {
            mark(&self.spare, [id.clone()], Duration::ZERO);
        } else if !lock(&self.needed).contains_key(id) {
            self.post(id, Writes::Spare).await?;
        }
        Ok(())
    }

    /// A pass that had to wait for GitHub is not posted on what was known before the wait.
    async fn try_again_or_post(&self, id: &ReviewId, failures: u32) -> anyhow::Result<()> {
        let has_passed = |posting: &Posting| posting.status.id == *id && posting.clearance == Clearance::Cleared;
        if failures > 0 && self.handle.postings(id).await?.iter().any(has_passed) {
            self.handle.status(id).await?;
        }
        self.post(id, Writes::Needed).await
    }

    /// Brings all of one review up to date, for a command that is about to end.
    pub async fn publish(&self, id: &ReviewId) -> anyhow::Result<()> {
        self.post(id, Writes::Needed).await?;
        if let Some(posting) = self.handle.posting(id).await? {
            let (api, repo) = self.repo_of(&posting).await?;
            while self.edit_a_comment(&api, &repo, &posting).await? {}
        }
        Ok(())
    }

    async fn post(&self, id: &ReviewId, writes: Writes) -> anyhow::Result<()> {
        let sharing = self.handle.postings(id).await?;
        let Some(own) = sharing.iter().find(|posting| posting.status.id == *id) else {
            // The review has closed, so no merge queue waits for it.
            lock(&self.merge_groups).remove(id);
            return Ok(());
        };
        let (api, repo) = self.repo_of(own).await?;
        // The check goes first, since it is what keeps a change out. Its failure does not stop the comments.
        let checked = self.post_checks(&api, &repo, own, &sharing, writes).await;
        self.post_comments(&api, &repo, own).await.and(checked)
    }
}
