//! The open pull requests that have no review, as a first start finds them. Fresh ones are opened at once, older ones
//! with the requests that are left over, and dormant ones not at all.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Mutex,
    time::Duration,
};

use jiff::Timestamp;

use super::{Intake, Repo, lock, models::ListedPull};

const FRESH_FOR: Duration = Duration::from_mins(15);
const DORMANT_AFTER: Duration = Duration::from_hours(14 * 24);
/// A review takes two writes, a second apart, so at this pace no fresh event finds a queue of them before it.
const BETWEEN_OPENINGS: Duration = Duration::from_secs(3);
/// An installation that never has requests to spare still gets through its backlog, at one a minute.
const TURNS_TO_ONE_WITHOUT_ROOM: u32 = 20;

/// The pull requests to open that are fresh, and the older ones. A dormant one counts as fresh only if the check of one
/// that is awake depends on it: it has the same head, or is below that one in a stack.
pub fn to_open<'a>(
    pulls: &'a [ListedPull],
    reviewed: &BTreeSet<u64>,
    now: Timestamp,
) -> (Vec<&'a ListedPull>, Vec<&'a ListedPull>) {
    let is_awake = |pull: &&ListedPull| reviewed.contains(&pull.number) || now < pull.updated_at + DORMANT_AFTER;
    let (mut awake, mut dormant): (Vec<_>, Vec<_>) = pulls.iter().partition(is_awake);
    let mut checked = 0;
    while checked < awake.len() {
        let heads: HashSet<_> = awake[checked..].iter().map(|pull| &pull.head.sha).collect();
        let bases: HashSet<_> =
            awake[checked..].iter().filter(|pull| pull.stack.is_some()).map(|pull| &pull.base.name).collect();
        checked = awake.len();
        awake.extend(dormant.extract_if(.., |pull| heads.contains(&pull.head.sha) || bases.contains(&pull.head.name)));
    }
    awake
        .into_iter()
        .filter(|pull| !reviewed.contains(&pull.number))
        .partition(|pull| now < pull.updated_at + FRESH_FOR || !is_awake(pull))
}

/// Each repository's older pull requests, by when they last changed. A sweep lists them anew.
#[derive(Default)]
pub struct Backlog(Mutex<BTreeMap<u64, (Repo, ByTime)>>);

type ByTime = BTreeSet<(Timestamp, u64)>;

impl Backlog {
    pub fn replace(&self, repo: &Repo, pulls: &[&ListedPull]) {
        lock(&self.0)
            .insert(repo.id, (repo.clone(), pulls.iter().map(|pull| (pull.updated_at, pull.number)).collect()));
    }

    /// Takes the pull request that changed last, of the repositories that have room for it.
    fn take(&self, has_room: impl Fn(&Repo) -> bool) -> Option<(Repo, u64)> {
        let mut repos = lock(&self.0);
        repos.retain(|_, (_, pulls)| !pulls.is_empty());
        let (repo, pulls) =
            repos.values_mut().filter(|(repo, _)| has_room(repo)).max_by_key(|(_, pulls)| pulls.last().copied())?;
        Some((repo.clone(), pulls.pop_last()?.1))
    }
}

impl Intake {
    pub(super) async fn work_off_backlog(&self) {
        let has_room = |repo: &Repo| self.github.api(repo.installation).is_ok_and(|api| api.has_requests_to_spare());
        for turn in (0..TURNS_TO_ONE_WITHOUT_ROOM).rev().cycle() {
            tokio::time::sleep(BETWEEN_OPENINGS).await;
            if let Some((repo, number)) = self.backlog.take(|repo| turn == 0 || has_room(repo)) {
                self.open_listed(&repo, number).await.ok();
            }
        }
    }
}
