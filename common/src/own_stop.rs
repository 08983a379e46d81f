//! The stops that the scheduler declares itself, where no evaluator has told of one.

use crate::{
    answer::{Cause, Recurrence, Stop},
    ids::{AxisId, FindingId},
};

#[derive(Clone)]
pub enum OwnStop<'a> {
    WorkerSilent,
    ProcessEnded,
    NoCredential,
    SingledOut(&'a Stop),
    LowerModel { answered: &'a str, asked: &'a str },
    UnansweredAxis(&'a AxisId),
    UnknownPair(&'a Recurrence),
    NotNew(FindingId),
    OtherTask,
    Paused { by: &'a str, reason: Option<String> },
}

impl From<OwnStop<'_>> for Stop {
    fn from(own: OwnStop) -> Self {
        let invalid = |why: String| Self::new(Cause::InvalidAnswer, why);
        match own {
            OwnStop::WorkerSilent => Self::new(Cause::WorkerLost, "its worker has been silent for a whole lease"),
            OwnStop::ProcessEnded => Self::new(Cause::Interrupted, "brake1 ended while it ran"),
            OwnStop::NoCredential => Self::new(Cause::Interrupted, "it never started, as GitHub gave no token for it"),
            OwnStop::SingledOut(last) => {
                let message = format!("turned away again and again while other jobs got through: {}", last.message);
                Self { message, ..last.clone() }
            }
            OwnStop::LowerModel { answered, asked } => {
                Self::new(Cause::LowerModel, format!("{answered} answered in place of {asked}"))
            }
            OwnStop::UnansweredAxis(axis) => {
                invalid(format!("the axis `{axis}` has neither a finding nor a basis for calling it clean"))
            }
            OwnStop::UnknownPair(Recurrence { finding, repeats }) => {
                invalid(format!("{finding} and {repeats} are not a new and a settled finding"))
            }
            OwnStop::NotNew(id) => invalid(format!("{id} is in a group, and is no new finding")),
            OwnStop::OtherTask => invalid("it answers another task".into()),
            OwnStop::Paused { by, reason: None } => Self::new(Cause::OperatorsPause, format!("by {by}")),
            OwnStop::Paused { by, reason: Some(why) } => Self::new(Cause::OperatorsPause, format!("by {by}, {why}")),
        }
    }
}
