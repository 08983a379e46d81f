//! A plan for those that drive the real rules without git.

use std::sync::Arc;

use brake1_common::{
    ids::AxisId,
    instrument::{Finding, Instrument},
};
use brake1_scheduler::rules::reads::{Audit, Panel, Plan, Position, Sizing, Terms, Work};

/// One panel of evaluators, who are all given this prompt.
pub fn plan(
    position: Position,
    earlier: Vec<Finding>,
    prompt: String,
    axes: &[&'static str],
    evaluators: usize,
) -> Plan {
    let axes: Vec<_> = axes.iter().copied().map(AxisId::built_in).collect();
    let instrument = Instrument { prompt, axes: axes.clone(), ..Instrument::default() };
    let panel = Panel { instrument: instrument.digest(), axes, gates: true };
    let instruments = vec![(panel.instrument.clone(), Arc::new(instrument))];
    let work = Work::Audit(Audit { evaluators, panels: vec![panel], divided: Vec::new() });
    Plan { position, earlier, sizing: Sizing::default(), intent: None, terms: Terms::default(), work, instruments }
}
