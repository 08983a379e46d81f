//! Tells whether the calls that evaluators made at one baseline have the same results at another.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    mem::discriminant,
    sync::Arc,
};

use super::{
    Request, Room, Tools,
    page::List,
    search::{Scope, Search},
};
use crate::{
    git::{ChangedFile, Entry, Git},
    ids::Sha,
    instrument::{Baseline, Instrument},
    transcript::{Call, Transcript},
};

/// A search by its pattern and its path.
type Wording = (String, Option<String>);

/// Each transcript was made with the head at `earlier_head`, and comes with the instrument that it would have now.
pub async fn would_see_the_same(
    git: &Git,
    earlier_head: &Sha,
    baseline: &Baseline,
    jobs: &[(&Instrument, Transcript)],
) -> anyhow::Result<bool> {
    let own_tools = Some(super::digest());
    if jobs.iter().any(|(_, transcript)| transcript.tools != own_tools) {
        return Ok(false);
    }
    let turns = || jobs.iter().flat_map(|(instrument, job)| job.turns.iter().map(move |turn| (*instrument, turn)));
    let searches = HashSet::from_iter(turns().flat_map(|(_, turn)| &turn.calls).filter_map(search_with_a_result));
    let (mut tools, mut unaffected) = (Tools::new(git, baseline), HashSet::new());
    if !searches.is_empty() {
        let heads = Baseline { base: earlier_head.clone(), head: baseline.head.clone() };
        let (tree, differing) = tokio::try_join!(tools.tree(&baseline.head), git.changed_files(&heads))?;
        unaffected = unaffected_by(git, &differing, tree, searches).await?;
    }

    for (instrument, turn) in Vec::from_iter(turns()) {
        let mut room = Room { free_bytes: turn.free_bytes, used_bytes: 0 };
        for call in &turn.calls {
            let Some(seen) = &call.result else { return Ok(false) };
            if search_with_a_result(call).is_some_and(|search| unaffected.contains(&search)) {
                room.used_bytes += seen.bytes;
            } else if tools.run_one(call, instrument, &mut room).await?.returned() != *seen {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

fn search_with_a_result(call: &Call) -> Option<Wording> {
    call.result.as_ref().filter(|result| !result.is_error)?;
    if let Ok(Request::Search { pattern, path }) = Request::of(call) { Some((pattern, path)) } else { None }
}

/// The searches that find the same lines in both versions of each differing file. Those need not read the whole
/// repository again.
async fn unaffected_by(
    git: &Git,
    differing: &[ChangedFile],
    tree: &[Entry],
    wordings: HashSet<Wording>,
) -> anyhow::Result<HashSet<Wording>> {
    let (gone, new) = (
        Vec::from_iter(differing.iter().filter_map(|file| file.before.as_ref())),
        Vec::from_iter(differing.iter().filter_map(|file| file.after.as_ref())),
    );
    let new_paths: HashSet<_> = new.iter().map(|entry| &entry.path).collect();
    let earlier_tree = gone.iter().copied().chain(tree.iter().filter(|entry| !new_paths.contains(&entry.path)));
    // A path that was a glob means something else once a file has that very name.
    let with_the_same_scope = |wording: Wording| {
        let search = Search::new(&wording.0, wording.1.as_deref(), tree).ok()?;
        let earlier_scope = Scope::of(wording.1.as_deref(), earlier_tree.clone()).ok()?;
        (discriminant(&earlier_scope) == discriminant(&search.scope)).then_some((wording, (search, Default::default())))
    };
    let mut searches: HashMap<_, (_, [BTreeMap<_, Vec<_>>; 2])> =
        wordings.into_iter().filter_map(with_the_same_scope).collect();

    let mut objects = git.objects()?;
    for (side, files) in [gone, new].into_iter().enumerate() {
        for file in files {
            let mut content = None;
            for (search, found) in searches.values_mut().filter(|(search, _)| search.scope.contains(file)) {
                let content = match &mut content {
                    Some(known) => known,
                    None => content.insert(Arc::new(objects.content(file).await?)),
                };
                if let Some(lines) = search.add_matches(List::default(), file, content).await?.digest() {
                    found[side].entry(&file.path).or_default().push(lines);
                }
            }
        }
    }
    Ok(searches.into_iter().filter(|(_, (_, [before, now]))| before == now).map(|(wording, _)| wording).collect())
}
