//! Which answers count as a verdict.

use brake1_common::{
    answer::{Answer, Stop},
    models::Class,
    own_stop::OwnStop,
};

use super::job::{Run, Task};

/// Returns a verdict, or else a stop.
pub fn judge(task: &Task, answer: Answer, run: &Run, answered: &[String]) -> Answer {
    let asked = &run.model;
    let wanted = Class::of(asked).or(run.declared_class).unwrap_or(Class::LOWEST_ALLOWED);
    let lower = answered.iter().find(|model| Class::of(model).is_some_and(|class| class < wanted));
    let stopped = |why: OwnStop| Answer::Stopped(Stop::from(why));
    match (task, answer, lower) {
        (_, answer @ Answer::Stopped(_), _) => answer,
        (_, _, Some(answered)) => stopped(OwnStop::LowerModel { answered, asked }),
        // Findings on an axis that was not asked are kept, since dropping one could pass a change.
        (Task::Evaluate { panel, .. }, Answer::Axes(mut answers), None) => {
            for axis in &panel.axes {
                answers.iter_mut().filter(|answer| answer.is_on(axis)).for_each(|answer| answer.id = axis.to_string());
            }
            let unanswered = panel.axes.iter().find(|axis| !answers.iter().any(|answer| answer.answers(axis)));
            unanswered.map_or(Answer::Axes(answers), |axis| stopped(OwnStop::UnansweredAxis(axis)))
        }
        (Task::Recurrence { findings, settled }, Answer::Recurrences(found), None) => {
            let mut pairs = found.recurrences.iter();
            let unknown = pairs.find(|pair| !findings.contains(&pair.finding) || !settled.contains(&pair.repeats));
            match (unknown, found.same.iter().flatten().find(|id| !findings.contains(id))) {
                (Some(pair), _) => stopped(OwnStop::UnknownPair(pair)),
                (_, Some(id)) => stopped(OwnStop::NotNew(*id)),
                (None, None) => Answer::Recurrences(found),
            }
        }
        _ => stopped(OwnStop::OtherTask),
    }
}
