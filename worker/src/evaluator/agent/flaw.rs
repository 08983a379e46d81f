//! Why a model's final message is no answer, and how it is asked to mend that.

use brake1_common::{
    answer::{Answer, Cause, Stop},
    text,
    wire::Task,
};

use crate::evaluator::answer;

pub enum Flaw {
    Shape(String),
    /// An axis is left out if it has neither a finding nor a basis.
    LeftOut(String),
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
        }
    }

    pub fn into_stop(self) -> Stop {
        match self {
            Self::Shape(why) => Stop::new(Cause::InvalidAnswer, why),
            Self::LeftOut(axes) => Stop::new(Cause::InvalidAnswer, format!("it left out {axes}")),
        }
    }
}

pub fn read_answer(task: &Task, text: &str) -> Result<Answer, Flaw> {
    let written = serde_json::from_str(answer::unfenced(text));
    let written = written.map_err(|error| Flaw::Shape(format!("not one JSON object: {error}")))?;
    match (answer::read_whole(task, &written, text), task) {
        (Answer::Stopped(stop), _) => Err(Flaw::Shape(stop.message)),
        (Answer::Axes(answers), Task::Evaluate { instrument, .. }) => {
            let left_out = instrument.axes.iter().filter(|axis| !answers.iter().any(|answer| answer.answers(axis)));
            let left_out = text::join(left_out.map(|axis| format!("`{axis}`")), ", ");
            if left_out.is_empty() { Ok(Answer::Axes(answers)) } else { Err(Flaw::LeftOut(left_out)) }
        }
        (answer, _) => Ok(answer),
    }
}
