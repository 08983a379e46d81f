//! Why a model's final message is no answer, and how it is asked to mend that.

use brake1_common::{
    answer::{Answer, Cause, Stop},
    text,
    wire::Task,
};

use super::prose::{self, Written};
use crate::evaluator::answer;

pub enum Flaw {
    Shape(String),
    /// An axis is left out if it has neither a finding nor a basis.
    LeftOut(String),
    /// The prose around a clean answer may take it back, or tell of a defect.
    AmidProse,
}

impl Flaw {
    pub fn request_to_mend(&self) -> String {
        match self {
            Self::Shape(why) => format!(
                "Your answer could not be read ({why}). Give it again as the one JSON object that was asked for, with \
                 nothing around it. Change nothing in its substance: drop no finding, and claim no work that you have \
                 not done."
            ),
            Self::LeftOut(axes) => format!(
                "Your answer has neither a finding nor a basis for: {axes}. Carry that out now if you can, and give the \
                 whole answer again, with every finding. What you cannot carry out, leave out."
            ),
            Self::AmidProse => "Your answer has other text around it. Give it again as the one JSON object that was asked \
                 for, with nothing around it. If that text tells of a defect, make it a finding. If it tells of work that \
                 you have not done, leave that axis out."
                .into(),
        }
    }

    pub fn into_stop(self) -> Stop {
        match self {
            Self::Shape(why) => Stop::new(Cause::InvalidAnswer, why),
            Self::LeftOut(axes) => Stop::new(Cause::InvalidAnswer, format!("it left out {axes}")),
            Self::AmidProse => Stop::new(Cause::InvalidAnswer, "its clean answer stands amid other text"),
        }
    }
}

/// `said` is a message without its thoughts.
pub fn read_answer(task: &Task, said: &str) -> Result<Answer, Flaw> {
    let key = if let Task::Evaluate { .. } = task { "axes" } else { "recurrences" };
    let Written { object, is_amid_prose } = prose::object_with(key, said).map_err(Flaw::Shape)?;
    let answer = answer::read_whole(task, &object, said);
    let is_clean = match (&answer, task) {
        (Answer::Stopped(stop), _) => return Err(Flaw::Shape(stop.message.clone())),
        (Answer::Axes(answers), Task::Evaluate { instrument, .. }) => {
            let left_out = instrument.axes.iter().filter(|axis| !answers.iter().any(|answer| answer.answers(axis)));
            let left_out = text::join(left_out.map(|axis| format!("`{axis}`")), ", ");
            if !left_out.is_empty() {
                return Err(Flaw::LeftOut(left_out));
            }
            answer.findings() == 0
        }
        (Answer::Recurrences(found), _) => found.recurrences.is_empty(),
        (Answer::Axes(_), _) => false,
    };
    if is_clean && is_amid_prose { Err(Flaw::AmidProse) } else { Ok(answer) }
}
