//! A plan for those that drive the real rules without git.

use std::sync::Arc;

use brake1_common::{ids::AxisId, instrument::Instrument};
use brake1_scheduler::rules::reads::{Audit, Panel, Plan, PlanRequest, Position, Terms, Work};

/// One panel of evaluators, who are all given this prompt.
pub fn plan(position: Position, asked: &PlanRequest, prompt: String, axes: &[&'static str], evaluators: usize) -> Plan {
    let axes: Vec<_> = axes.iter().copied().map(AxisId::built_in).collect();
    let instrument = Instrument { prompt, axes: axes.clone(), ..Instrument::default() };
    let panel = Panel { instrument: instrument.digest(), axes, gates: true };
    let instruments = vec![(panel.instrument.clone(), Arc::new(instrument))];
    let work = Work::Audit(Audit { evaluators, panels: vec![panel], divided: Vec::new(), made_from: None });
    Plan {
        since: asked.past.before(&position.baseline),
        position,
        earlier: asked.earlier.clone(),
        sizing: asked.sizing.clone(),
        fix: Vec::new(),
        intent: None,
        terms: Terms::default(),
        work,
        instruments,
        carries: None,
    }
}
