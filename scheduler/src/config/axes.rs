//! The questions that evaluators answer: the built-in ones, and a policy's own.

use brake1_common::{git::ChangedFile, ids::AxisId};
use serde::{Deserialize, Serialize};

use super::glob::PathGlobs;

const MAX_AXES: usize = 20;
pub const REQUIREMENT: &str = "requirement";
const IMPRESSION: &str = "impression";

/// Each axis asks for one operation, so that two evaluators who disagree have at least done the same thing.
const BUILT_IN: [(&str, &str); 4] = [
    (
        "defects",
        "Trace what each changed line does, for the inputs and callers that can reach it, and report behaviour that \
         the change breaks. A finding names an input or a sequence of events, and the wrong result that follows from \
         it: a wrong value, a crash, a hang, lost or corrupted data, a leak, or access that should have been denied. \
         Where the changed text is documentation or an instruction, the behaviour is what a reader who follows it \
         would do. A fault that was there before counts only if the change makes it reachable or worse.",
    ),
    (
        REQUIREMENT,
        "Compare the change with its stated intent, one claim at a time, and report where the two disagree: something \
         promised and not done, something done otherwise than promised, or a change in behaviour that the intent gives \
         no hint of. A finding names the claim. For something that is missing, quote the line nearest to where it \
         belongs. Whether the intent is a good idea is not the question, and a terse intent is not a finding.",
    ),
    (
        "rules",
        "Hold the changed lines against the repository's standing instructions, and report each that breaks one. A \
         finding names the file that gives the instruction and repeats its words in the reason. An instruction that \
         you would have to infer, or that is about how to work rather than what is committed, does not count. Where \
         the repository has no standing instructions, this axis is clean and the basis says so.",
    ),
    (
        IMPRESSION,
        "Take each phrase that the change adds to an instruction file, and imagine it deleted. Report the phrase if an \
         agent who follows the file would then act the same in every situation: praise, emphasis, reassurance, or a \
         restatement of what the text beside it already requires. Quote only the phrase that can go. If you can name \
         a situation in which deleting it changes an action, it is not a finding.",
    ),
];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "WrittenAxis")]
pub struct Axis {
    pub id: AxisId,
    pub question: String,
    /// If there are any paths, the axis is asked only when one of them has changed.
    #[serde(skip_serializing_if = "is_empty")]
    paths: PathGlobs,
}

fn is_empty(paths: &PathGlobs) -> bool {
    paths.is_empty()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenAxis {
    id: AxisId,
    question: Option<String>,
    #[serde(default)]
    paths: PathGlobs,
}

fn built_in_question(id: &str) -> Option<&'static str> {
    BUILT_IN.iter().find(|(own, _)| *own == id).map(|(_, question)| *question)
}

impl TryFrom<WrittenAxis> for Axis {
    type Error = String;

    fn try_from(WrittenAxis { id, question, paths }: WrittenAxis) -> Result<Self, String> {
        // A question over several lines is the same question whichever line endings the file was saved with.
        let written = question.map(|question| question.trim().replace("\r\n", "\n"));
        match written.or_else(|| built_in_question(id.as_str()).map(str::to_owned)) {
            Some(question) if !question.is_empty() => Ok(Self { id, question, paths }),
            _ => Err(format!(
                "the axis `{id}` needs a `question`; only {} are built in",
                BUILT_IN.map(|(id, _)| id).join(", ")
            )),
        }
    }
}

impl Axis {
    fn applies(&self, files: &[ChangedFile], instructions_changed: bool) -> bool {
        if self.paths.is_empty() {
            instructions_changed || built_in_question(IMPRESSION) != Some(&self.question)
        } else {
            files.iter().flat_map(ChangedFile::paths).any(|path| self.paths.matches(path))
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Vec<Axis>")]
pub struct Axes(Vec<Axis>);

impl Default for Axes {
    fn default() -> Self {
        let axis = |(id, question): (_, &str)| Axis {
            id: AxisId::built_in(id),
            question: question.to_owned(),
            paths: PathGlobs::default(),
        };
        Self(BUILT_IN.map(axis).into())
    }
}

impl TryFrom<Vec<Axis>> for Axes {
    type Error = String;

    fn try_from(axes: Vec<Axis>) -> Result<Self, String> {
        if !(1..=MAX_AXES).contains(&axes.len()) {
            return Err(format!("a policy has 1 to {MAX_AXES} axes; leave `axes` out to get the built-in ones"));
        }
        for (index, axis) in axes.iter().enumerate() {
            if axes[..index].iter().any(|earlier| earlier.id.as_str().eq_ignore_ascii_case(axis.id.as_str())) {
                return Err(format!("two axes have the id `{}`; rename one", axis.id));
            }
        }
        Ok(Self(axes))
    }
}

impl Axes {
    /// A change that none of the policy's axes covers is not exempt, so it gets the built-in ones.
    pub fn asked_of(&self, files: &[ChangedFile], instructions_changed: bool) -> Vec<Axis> {
        let asked: Vec<_> = self.0.iter().filter(|axis| axis.applies(files, instructions_changed)).cloned().collect();
        if asked.is_empty() { Self::default().asked_of(files, instructions_changed) } else { asked }
    }
}
