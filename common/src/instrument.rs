//! All that an evaluator is asked. Every slot that shares a digest gets the same bytes.

use serde::{Deserialize, Serialize};

use crate::{
    answer::Severity,
    git::{ChangedFile, Git, Objects, Patch},
    ids::{AxisId, Digest, FindingId, Sha},
};

/// The head with its merge base.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Baseline {
    pub head: Sha,
    pub base: Sha,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instrument {
    /// The repository's standing instructions.
    pub context: String,
    pub prompt: String,
    pub axes: Vec<AxisId>,
    /// Files that the prompt names and that the evaluator reads when it needs them.
    pub attachments: Vec<Attachment>,
    /// The prompt shows one part of the change, so the worker also attaches every file's patch and a list of them.
    #[serde(default)]
    pub is_part: bool,
    pub stable: StableBytes,
}

/// How much of each text, from its start, the review's next round is likely to repeat. It changes only what is cached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StableBytes {
    pub context: usize,
    pub prompt: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    /// A plain file name, chosen by brake1.
    pub name: String,
    pub content: AttachedContent,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AttachedContent {
    Text(String),
    /// Too big for a message, so the worker draws it up from its own git cache.
    Patch(ChangedFile),
}

impl Attachment {
    /// What each part of a change has attached besides its own: every file's patch, and a list of them.
    pub async fn for_parts(git: &Git, baseline: &Baseline) -> anyhow::Result<Vec<Self>> {
        let files = git.changed_files(baseline).await?;
        let list = AttachedContent::Text(files.iter().map(ChangedFile::listing).collect());
        let patch = |file: ChangedFile| Self { name: file.patch_name(), content: AttachedContent::Patch(file) };
        Ok(files.into_iter().map(patch).chain([Self { name: "changed-files.txt".into(), content: list }]).collect())
    }

    pub async fn text(&self, objects: &mut Objects) -> anyhow::Result<String> {
        Ok(match &self.content {
            AttachedContent::Text(text) => text.clone(),
            AttachedContent::Patch(file) => {
                let Patch { title, hunks, .. } = Patch::read(objects, file).await?;
                format!("=== {title}\n{hunks}")
            }
        })
    }
}

impl Instrument {
    /// An evaluator adds about this much to a request, for its tools and the shape of its answer.
    const BYTES_OF_TOOLS: usize = 3_000;

    /// The size of an evaluator's first request.
    pub fn bytes(&self) -> usize {
        self.context.len() + self.prompt.len() + Self::BYTES_OF_TOOLS
    }

    /// An instrument names no commit, so its digest outlasts a rebase that changes nothing in it.
    pub fn digest(&self) -> Digest {
        let axes = self.axes.iter().map(AxisId::as_str);
        let attachments = self.attachments.iter().flat_map(|attachment| match &attachment.content {
            AttachedContent::Text(text) => [attachment.name.as_str(), text],
            // The prompt names the file, and the round's baseline fixes its patch.
            AttachedContent::Patch(_) => [attachment.name.as_str(), ""],
        });
        Digest::of([self.context.as_str(), &self.prompt].into_iter().chain(axes).chain(attachments))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Accept,
    Reject,
    /// The finding is true, and not for this change.
    Defer,
}

impl Decision {
    /// A deferral counts as a rejection in every rule.
    pub fn declines(self) -> bool {
        self != Self::Accept
    }
}

/// A further place of a finding.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Place {
    pub path: String,
    pub line: u32,
    pub quote: String,
    pub verified: bool,
    pub removed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Ruling {
    pub decision: Decision,
    pub reason: Option<String>,
    pub by: String,
}

/// A finding as people, `status --json` and evaluators see it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Finding {
    pub id: FindingId,
    pub round: u32,
    /// The title is one line. It is null if no evaluator gave one.
    pub title: Option<String>,
    #[serde(default)]
    #[schema(required)]
    pub severity: Severity,
    pub axis: String,
    pub path: String,
    pub line: u32,
    pub quote: String,
    #[serde(default)]
    #[schema(required)]
    pub also: Vec<Place>,
    /// The first reason goes with the title.
    pub reasons: Vec<String>,
    pub raised_by: usize,
    /// The models of those evaluators. Only a status names them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub models: Vec<String>,
    pub verified: bool,
    /// The quote is text that the change removes, and `line` counts in the base version.
    pub removed: bool,
    pub repeats: Option<FindingId>,
    pub ruling: Option<Ruling>,
    /// This finding was declined until a human accepted that repeat of it. `ruling` is then the human's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overturned_by: Option<FindingId>,
    /// The finding is minor and came after the policy's `strict_rounds`, so it blocks nothing and takes no ruling.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub passed_as_minor: bool,
}

impl Finding {
    /// The finding's own place, and then the further ones.
    pub fn places(&self) -> Vec<Place> {
        let (path, quote) = (self.path.clone(), self.quote.clone());
        let own = Place { path, line: self.line, quote, verified: self.verified, removed: self.removed };
        [own].into_iter().chain(self.also.iter().cloned()).collect()
    }

    pub fn is_declined(&self) -> bool {
        self.decision().is_some_and(Decision::declines)
    }

    pub fn decision(&self) -> Option<Decision> {
        self.ruling.as_ref().map(|ruling| ruling.decision)
    }
}
