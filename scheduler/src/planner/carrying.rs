//! Finds out whether the evaluators of a round that has passed would have seen exactly the same at a later position.

use std::time::Duration;

use brake1_common::{git::Git, ids::ClaimId, tools, transcript::Transcript};

use super::{
    Stores,
    instrument::{Assembled, Assembly, Failure},
};
use crate::rules::reads::{Carriable, Position};

/// A search that was cut short, and that the target has touched, is made again in full. Past this, a round is cheaper.
const REPLAY_DEADLINE: Duration = Duration::from_mins(1);

/// The round's instruments are built again here with its own fix, and then its evaluators' calls are replayed.
pub async fn saw_the_same(
    round: &Carriable,
    position: &Position,
    assembly: &Assembly<'_>,
    git: &Git,
    stores: Stores<'_>,
) -> anyhow::Result<bool> {
    let Carriable { baseline: then, made_from, .. } = round;
    let has_same_files = round.tree == position.tree && then.base == position.baseline.base;
    if !has_same_files && (round.transcripts.is_none() || !git.has_commits(&[&then.head]).await?) {
        return Ok(false);
    }
    let mut objects = git.objects()?;
    let fix = assembly.fix(git, made_from.since.as_ref(), then, &mut objects).await?;
    let Assembled { panels, instruments, unshown, .. } =
        match assembly.instruments(fix.as_ref(), &made_from.sizing, &mut objects).await {
            Ok(made) => made,
            Err(Failure::Unshowable(_)) => return Ok(false),
            Err(Failure::Repository(error)) => return Err(error),
        };
    if unshown != made_from.unshown || !panels.iter().filter(|panel| panel.gates).eq(&round.panels) {
        return Ok(false);
    }
    if has_same_files {
        return Ok(true);
    }

    let mut jobs = Vec::new();
    for (digest, runs) in round.transcripts.iter().flatten() {
        let instrument = instruments.iter().find(|(own, _)| own == digest).map(|(_, instrument)| &**instrument);
        let Some(job) = instrument.zip(transcript(runs, stores).await?) else { return Ok(false) };
        jobs.push(job);
    }
    let replay = tools::would_see_the_same(git, &then.head, &position.baseline, &jobs);
    tokio::time::timeout(REPLAY_DEADLINE, replay).await.unwrap_or(Ok(false))
}

async fn transcript(runs: &[ClaimId], stores: Stores<'_>) -> anyhow::Result<Option<Transcript>> {
    for store in stores {
        if let Some(found) = store.joined_transcript(runs).await? {
            return Ok(Some(found));
        }
    }
    Ok(None)
}
