//! brake1's own agent, against scripted providers.

/// Runs each scenario through every protocol.
macro_rules! with_each_provider {
    ($($scenario:ident),* $(,)?) => {
        with_each_provider!(@ anthropic, "anthropic", $($scenario)*);
        with_each_provider!(@ openai, "openai", $($scenario)*);
        with_each_provider!(@ responses, "openai-responses", $($scenario)*);
    };
    (@ $module:ident, $kind:literal, $($scenario:ident)*) => {
        mod $module {
            $(#[test]
            fn $scenario() {
                super::$scenario($kind);
            })*
        }
    };
}

mod answers;
mod caching;
mod endpoints;
mod errors;
mod refusals;
mod resuming;
mod set_up;
mod tools;

use std::sync::Mutex;

use brake1_testing::{Job, Mode, Reply, Setup, World};
use serde_json::{Value, json};

/// One evaluator, and no second attempt while a test looks on.
fn lone(kind: &'static str) -> Setup {
    Setup { config: "floor = 1\n[policy]\nevaluators = 1".into(), retry_delay: "1h", ..Mode::Embedded.with_kind(kind) }
}

fn read(path: &str) -> Reply {
    Reply::Tool("read", json!({ "path": path }))
}

fn clean() -> Value {
    let axes = ["defects", "requirement", "rules"].map(str::to_owned).into();
    Job { axes, ..Job::default() }.verdict(&[])
}

/// The model gives these replies in turn, and after them answers clean.
fn in_turn(world: &World, replies: impl IntoIterator<Item = Reply>) {
    let replies = Mutex::new(Vec::from_iter(replies).into_iter());
    world.model.script(move |job| replies.lock().unwrap().next().unwrap_or_else(|| job.clean()));
}

/// The status once the first job has ended without a verdict, or has been turned away.
#[track_caller]
fn first_stop(world: &World) -> Value {
    let _review = world.spawn(&["review"]);
    world
        .status_when("the job has stopped", |status| !status["jobs"][0]["stop"].is_null() || !status["pause"].is_null())
}

/// The last message of the last request, as JSON text.
fn last_said(world: &World) -> String {
    world.model.jobs().pop().unwrap().request["messages"].as_array().unwrap().last().unwrap().to_string()
}
