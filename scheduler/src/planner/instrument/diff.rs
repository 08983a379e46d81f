//! The change as evaluators are sent it. What does not fit is listed, never cut in silence.

use std::{collections::BinaryHeap, fmt::Write as _};

use anyhow::ensure;
use brake1_common::{
    git::{ChangedFile, Git, Objects, Patch},
    instrument::{AttachedContent, Attachment, Baseline},
    text,
};

use super::whole_files;

const MAX_SENT_BYTES: usize = 500_000;
const MAX_FILES: usize = 10_000;
const MAX_DIFF_BYTES: usize = 256 << 20;
const MAX_INTENT_BYTES: usize = 100_000;

#[derive(Default)]
pub struct Diff {
    pub text: String,
    /// The paths of the files whose edits are not in `text`.
    pub unsent: Vec<String>,
    pub attachments: Vec<Attachment>,
}

pub fn check_size(files: &[ChangedFile]) -> anyhow::Result<()> {
    let count = files.len();
    ensure!(
        count <= MAX_FILES,
        "the change touches {count} files, over the limit of {MAX_FILES}; split it, or check --base"
    );
    Ok(())
}

impl Diff {
    /// `injected` are the paths whose new text is in the context already.
    pub async fn read(files: &[ChangedFile], injected: &[String], objects: &mut Objects) -> anyhow::Result<Self> {
        let mut patches: Vec<(Patch, bool)> = Vec::with_capacity(files.len());
        let (mut largest_first, mut sent_bytes, mut all_bytes) = (BinaryHeap::new(), 0, 0);
        for file in files {
            let patch = Patch::read(objects, file).await?;
            let size = patch.hunks.len();
            (sent_bytes, all_bytes) = (sent_bytes + size, all_bytes + size);
            ensure!(
                all_bytes <= MAX_DIFF_BYTES,
                "the diff is over the limit of 256 MiB; split the change, or check --base"
            );
            largest_first.push((size, patches.len()));
            patches.push((patch, true));
            // The largest patches give way, so a lock file cannot crowd out a small edit.
            while sent_bytes > MAX_SENT_BYTES
                && let Some((size, index)) = largest_first.pop()
            {
                let (patch, is_sent) = &mut patches[index];
                (patch.hunks, *is_sent, sent_bytes) = (String::new(), false, sent_bytes - size);
            }
        }

        let sent = files.iter().zip(&mut patches).filter(|(_, (_, is_sent))| *is_sent);
        let sent = sent.map(|(file, (patch, _))| (file, patch)).collect();
        whole_files::fill_in(sent, injected, MAX_SENT_BYTES - sent_bytes, objects).await?;

        let mut diff = Self::default();
        for (file, (patch, is_sent)) in files.iter().zip(patches) {
            write!(diff.text, "=== {}\n{}", patch.title, patch.hunks)?;
            if patch.too_big {
                diff.text += "NOT SHOWN: read the file in the repository.\n";
            } else if !is_sent {
                let name = format!("patch-{}.diff", diff.attachments.len() + 1);
                writeln!(diff.text, "NOT SHOWN: read the attachment {name}.")?;
                diff.attachments.push(Attachment { name, content: AttachedContent::Patch(file.clone()) });
            }
            diff.unsent.extend((patch.too_big || !is_sent).then(|| file.path().to_owned()));
        }
        Ok(diff)
    }
}

/// The messages come newest first. For a branch of a plain git repository they are all that tells what it is meant to do.
pub async fn commit_messages(git: &Git, baseline: &Baseline) -> anyhow::Result<String> {
    let range = format!("{}..{}", baseline.base, baseline.head);
    let messages = git.text(&["rev-list", "--max-count=2500", "--encoding=UTF-8", "--format=%B", &range, "--"]).await?;
    let note =
        if messages.len() > MAX_INTENT_BYTES { "\n(Older commit messages are left out for length.)" } else { "" };
    Ok(text::shorten(&messages, MAX_INTENT_BYTES) + note)
}
