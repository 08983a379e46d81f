//! Fits a change to the model's window. A change that does not fit is divided into parts, each with its own evaluators.

use std::collections::HashSet;

use brake1_common::{
    git::{ChangedFile, Objects},
    instrument::{Finding, Instrument},
    text::shorten,
    window::Window,
};

use super::{
    fix::Fix,
    pieces::{self, LinesTooLong, Piece},
    prompt::{Material, Rest, Shown},
    settled, whole_files,
};
use crate::{
    config::Globs,
    rules::reads::{Division, MAX_PARTS, Unshowable},
};

/// However large the window, a model attends less well to each line of a longer diff.
const MAX_PART_BYTES: usize = 500_000;
/// With less room than this, a part would show too little to be judged.
const MIN_PART_BYTES: usize = 2_000;
const MAX_LIST_BYTES: usize = 8_000;
const MAX_SETTLED_BYTES: usize = 20_000;
const MAX_FIX_BYTES: usize = 40_000;
/// Each of these takes at most one in so many of a prompt's bytes.
const SHARE_OF_INTENT: usize = 4;
const SHARE_OF_LIST: usize = 16;
const SHARE_OF_SETTLED: usize = 10;
const SHARE_OF_FIX: usize = 10;

pub struct Divider<'a> {
    pub material: Material<'a>,
    pub intent: &'a str,
    pub earlier: &'a [Finding],
    pub fix: Option<&'a Fix>,
    /// The whole change, with one piece for each file.
    pub pieces: &'a [Piece<'a>],
    pub generated: &'a Globs,
    /// The new text of these paths is in the context already.
    pub injected: &'a [String],
}

#[derive(Default)]
pub struct Parts {
    pub instruments: Vec<Instrument>,
    /// These parts proved too long, and others have taken their place.
    pub divided: Vec<Instrument>,
}

pub enum Failure {
    Unshowable(Unshowable),
    Repository(anyhow::Error),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Only,
    First,
    Later,
}

struct Part<'a> {
    pieces: Vec<Piece<'a>>,
    place: Place,
    instrument: Instrument,
}

impl<'a> Divider<'a> {
    /// A part's prompt says nothing of how the rest is divided, so its verdicts stand when other parts are divided again.
    pub async fn parts(
        &self,
        mut window: Window,
        divisions: &[Division],
        objects: &mut Objects,
    ) -> Result<Parts, Failure> {
        let (mut parts, mut divided) =
            (self.fit(self.pieces.to_vec(), Place::Only, window, objects).await?, Vec::new());
        for division in divisions {
            window = window.min(division.window);
            for part in std::mem::take(&mut parts) {
                if part.instrument.bytes() <= window.prompt_bytes() || division.kept.contains(&part.instrument.digest())
                {
                    parts.push(part);
                } else {
                    parts.extend(self.fit(part.pieces, part.place, window, objects).await?);
                    check_count(parts.len(), window)?;
                    divided.push(part.instrument);
                }
            }
        }
        Ok(Parts { instruments: parts.into_iter().map(|part| part.instrument).collect(), divided })
    }

    /// Makes one part of these pieces if they fit, and otherwise several.
    async fn fit(
        &self,
        pieces: Vec<Piece<'a>>,
        place: Place,
        window: Window,
        objects: &mut Objects,
    ) -> Result<Vec<Part<'a>>, Failure> {
        let intent = &shorten(self.intent, window.prompt_bytes() / SHARE_OF_INTENT);
        let [list_bytes, settled_bytes, fix_bytes] =
            [(MAX_LIST_BYTES, SHARE_OF_LIST), (MAX_SETTLED_BYTES, SHARE_OF_SETTLED), (MAX_FIX_BYTES, SHARE_OF_FIX)]
                .map(|(most, share)| most.min(window.prompt_bytes() / share));
        let (declined, accepted): (Vec<_>, Vec<_>) = self.earlier.iter().partition(|finding| finding.is_declined());
        let declined = &settled::in_short(&declined, settled_bytes);
        let bytes_without_diff = |rest| {
            let (accepted, fix) = (&settled::in_short(&accepted, settled_bytes), self.fix.map(|_| "…"));
            let shown = Shown { intent, declined, accepted, diff: "", fix, rest };
            self.material.instrument(&shown).bytes() + self.fix.map_or(0, |fix| fix.most_bytes(fix_bytes))
        };
        let room_beside = |bytes| window.prompt_bytes().saturating_sub(bytes).min(MAX_PART_BYTES);

        let room = room_beside(bytes_without_diff(None));
        let (groups, room, mut place) = if place == Place::Only && pieces::bytes(&pieces) <= room {
            (vec![pieces], room, place)
        } else {
            let bytes = bytes_without_diff(Some(Rest { is_first_part: true, files: "" })) + list_bytes;
            let room = room_beside(bytes);
            if room < MIN_PART_BYTES {
                return Err(Failure::Unshowable(Unshowable::Context { bytes, window }));
            }
            check_count(pieces::bytes(&pieces) / room, window)?;
            let too_long = |LinesTooLong(paths)| Failure::Unshowable(Unshowable::Lines { paths, window });
            (
                pieces::divide(pieces, room).map_err(too_long)?,
                room,
                if place == Place::Only { Place::First } else { place },
            )
        };
        check_count(groups.len(), window)?;

        let mut parts = Vec::new();
        for pieces in groups {
            let filled =
                whole_files::fill_in(&pieces, self.generated, self.injected, room - pieces::bytes(&pieces), objects);
            let diff = &String::from_iter(filled.await.map_err(Failure::Repository)?.iter().map(Piece::to_string));
            let files = &self.other_files(&pieces, list_bytes);
            let rest = (place != Place::Only).then_some(Rest { is_first_part: place == Place::First, files });
            let answers_for = self.answers_for(&pieces, place);
            let is_own = |finding: &&Finding| finding.places().iter().any(|place| answers_for(&place.path));
            let accepted = &settled::in_short(&Vec::from_iter(accepted.iter().copied().filter(is_own)), settled_bytes);
            let fix = self.fix.map(|fix| fix.text(|file| file.paths().any(&answers_for), fix_bytes));
            let instrument =
                self.material.instrument(&Shown { intent, declined, accepted, diff, fix: fix.as_deref(), rest });
            parts.push(Part { pieces, place: std::mem::replace(&mut place, Place::Later), instrument });
        }
        Ok(parts)
    }

    /// A part answers for its own files, and the first also for those that are no longer in the change.
    fn answers_for(&self, own: &[Piece<'a>], place: Place) -> impl Fn(&str) -> bool + use<'a> {
        let paths =
            |pieces: &[Piece<'a>]| HashSet::<&str>::from_iter(pieces.iter().flat_map(|piece| piece.file.paths()));
        let (own, all) = (paths(own), (place != Place::Later).then(|| paths(self.pieces)));
        move |path| own.contains(path) || all.as_ref().is_some_and(|all| !all.contains(path))
    }

    /// Lists the files with edits outside this part, from its own place in the change onwards.
    fn other_files(&self, own: &[Piece], mut room: usize) -> String {
        let whole: HashSet<_> = own.iter().filter(|piece| !piece.is_cut).map(|piece| piece.file.path()).collect();
        let is_first_own = |piece: &Piece| own.first().is_some_and(|first| first.file == piece.file);
        let (before, after) = self.pieces.split_at(self.pieces.iter().position(is_first_own).unwrap_or_default());
        let others = after.iter().chain(before.iter().rev()).map(|piece| piece.file);
        let lines = others.filter(|file| !whole.contains(file.path())).map(ChangedFile::listing);
        lines.map_while(|line| room.checked_sub(line.len()).map(|left| room = left).and(Some(line))).collect()
    }
}

fn check_count(parts: usize, window: Window) -> Result<(), Failure> {
    if parts > MAX_PARTS { Err(Failure::Unshowable(Unshowable::Parts { window })) } else { Ok(()) }
}
