//! The change as evaluators are sent it: every changed line of text, unless the policy calls its file generated.

use anyhow::ensure;
use brake1_common::{
    git::{ChangedFile, Git, Objects, Patch},
    ids::Digest,
    instrument::{AttachedContent, Attachment, Baseline},
    text,
    window::Window,
};

use super::pieces::Piece;
use crate::config::Globs;

const MAX_FILES: usize = 10_000;
const MAX_DIFF_BYTES: usize = 256 << 20;
const MAX_GENERATED_BYTES: usize = 64 << 10;
/// Generated files take at most one in so many of a prompt's bytes, so that none is too long for a part.
const SHARE_OF_GENERATED: usize = 3;
const MAX_INTENT_BYTES: usize = 100_000;

#[derive(Default)]
pub struct Diff<'a> {
    /// There is one piece for each changed file.
    pub pieces: Vec<Piece<'a>>,
    /// The paths of the generated files that are only listed.
    pub unsent: Vec<String>,
    pub attachments: Vec<Attachment>,
    /// The paths of the other files that were too big to compare.
    pub too_big: Vec<String>,
}

pub fn check_size(files: &[ChangedFile]) -> anyhow::Result<()> {
    let count = files.len();
    ensure!(
        count <= MAX_FILES,
        "the change touches {count} files, over the limit of {MAX_FILES}; split it, or check --base"
    );
    Ok(())
}

/// Both names of a renamed file count, or code could be moved to where it is not shown.
pub fn is_generated(file: &ChangedFile, generated: &Globs) -> bool {
    file.paths().all(|path| generated.matches(path))
}

impl<'a> Diff<'a> {
    pub async fn read(
        files: &'a [ChangedFile],
        generated: &Globs,
        window: Window,
        objects: &mut Objects,
    ) -> anyhow::Result<Self> {
        let room_for_generated = MAX_GENERATED_BYTES.min(window.prompt_bytes() / SHARE_OF_GENERATED);
        let (mut diff, mut bytes, mut generated_by_size) = (Self::default(), 0, Vec::new());
        for (index, file) in files.iter().enumerate() {
            let Patch { title, mut hunks, too_big } = Patch::read(objects, file).await?;
            if is_generated(file, generated) {
                generated_by_size.push((if too_big { MAX_DIFF_BYTES } else { hunks.len() }, index, too_big));
                if hunks.len() > room_for_generated {
                    hunks = String::new();
                }
            } else if too_big {
                diff.too_big.push(file.path().to_owned());
            }
            bytes += hunks.len();
            ensure!(
                bytes <= MAX_DIFF_BYTES,
                "the diff is over the limit of 256 MiB; split the change, or check --base"
            );
            diff.pieces.push(Piece::of(file, title, hunks));
        }

        generated_by_size.sort_unstable();
        let mut generated_bytes = 0;
        for (size, index, too_big) in generated_by_size {
            generated_bytes += size;
            if generated_bytes > room_for_generated {
                diff.leave_unsent(index, too_big);
            }
        }
        diff.unsent.sort();
        Ok(diff)
    }

    /// A digest of both versions of each file of which no line is shown.
    pub fn unshown(&self) -> Digest {
        let files = self.pieces.iter().filter(|piece| piece.hunks.is_empty()).map(|piece| piece.file);
        Digest::of(files.map(|file| serde_json::json!(file).to_string()))
    }

    fn leave_unsent(&mut self, index: usize, too_big: bool) {
        let (piece, name) = (&mut self.pieces[index], format!("patch-{}.diff", self.attachments.len() + 1));
        self.unsent.push(piece.file.path().to_owned());
        if too_big {
            piece.replace_hunks("NOT SHOWN: it is generated, and too big to read.".into());
        } else {
            piece.replace_hunks(format!("NOT SHOWN: read the attachment {name}."));
            self.attachments.push(Attachment { name, content: AttachedContent::Patch(piece.file.clone()) });
        }
    }
}

/// The messages come newest first. For a branch of a plain git repository they are all that tells what it is meant to do.
/// Merges and empty commits are left out, and no commit is named, so that the text outlasts a rebase.
pub async fn commit_messages(git: &Git, baseline: &Baseline) -> anyhow::Result<String> {
    let range = format!("{}..{}", baseline.base, baseline.head);
    let which = ["--max-count=2500", "--topo-order", "--no-merges", "--full-history", &range, "--", ":/"];
    let listed = git.text(&[&["rev-list", "--encoding=UTF-8", "--format=%x00%B%x00"], &which[..]].concat()).await?;
    let messages = text::join(listed.split('\0').skip(1).step_by(2).map(str::trim_end), "\n\n");
    let note =
        if messages.len() > MAX_INTENT_BYTES { "\n(Older commit messages are left out for length.)" } else { "" };
    Ok(text::shorten(&messages, MAX_INTENT_BYTES) + note)
}
