//! Puts the context, the diff and the fix together: one instrument for each context, set of axes and part.

use std::sync::Arc;

use brake1_common::{
    git::{ChangedFile, Git, Objects},
    ids::Digest,
    instrument::{Baseline, Finding, Instrument},
};

use super::{
    context::Context,
    diff::Diff,
    fix::Fix,
    parts::{Divider, Failure, Parts},
    prompt::Material,
};
use crate::{
    config::{
        Settings,
        policy::{Axis, Policy},
    },
    rules::reads::{Panel, Sizing, Unshowable},
};

/// What a change at one baseline gives, whichever round it is shown in.
pub struct Assembly<'a> {
    pub settings: &'a Settings,
    pub policy: &'a Policy,
    pub files: &'a [ChangedFile],
    /// The context of the target branch, and the one that gates.
    pub base: &'a Context,
    pub applied: &'a Context,
    pub axes: &'a [Axis],
    pub intent: &'a str,
    pub earlier: &'a [Finding],
}

pub struct Assembled {
    pub panels: Vec<Panel>,
    pub divided: Vec<Panel>,
    pub instruments: Vec<(Digest, Arc<Instrument>)>,
    pub unsent: Vec<String>,
    pub unshown: Digest,
}

impl Assembly<'_> {
    /// What the author has edited between two baselines.
    pub async fn fix(
        &self,
        git: &Git,
        since: Option<&Baseline>,
        now: &Baseline,
        objects: &mut Objects,
    ) -> anyhow::Result<Option<Fix>> {
        let Some(since) = since else { return Ok(None) };
        Fix::read(git, [since, now], &self.policy.generated, objects).await
    }

    pub async fn instruments(
        &self,
        fix: Option<&Fix>,
        sizing: &Sizing,
        objects: &mut Objects,
    ) -> Result<Assembled, Failure> {
        let Self { policy, base, applied, axes, intent, earlier, .. } = *self;
        let window = sizing.learned.into_iter().fold(self.settings.window(&policy.pool), Ord::min);
        let diff = Diff::read(self.files, &policy.generated, window, objects).await.map_err(Failure::Repository)?;
        if !diff.too_big.is_empty() {
            return Err(Failure::Unshowable(Unshowable::Files { paths: diff.too_big }));
        }
        let (injected, (panels, divided, instruments)) = (&applied.edited_rules(base), Default::default());
        let mut made = Assembled { panels, divided, instruments, unshown: diff.unshown(), unsent: diff.unsent };
        for (context, gates) in [(applied, true)].into_iter().chain(policy.compare_base.then_some((base, false))) {
            let context = &context.render(base, policy.evaluator).map_err(Failure::Repository)?;
            for axes in axes.chunks(if policy.split_axes { 1 } else { axes.len() }) {
                let material = Material { context, axes, language: &policy.language, attachments: &diff.attachments };
                let (pieces, generated) = (&diff.pieces, &policy.generated);
                let divider = Divider { material, intent, earlier, fix, pieces, generated, injected };
                let Parts { instruments, divided } = divider.parts(window, &sizing.divisions, objects).await?;
                let panel = |own: &Instrument| Panel { instrument: own.digest(), axes: own.axes.clone(), gates };
                made.divided.extend(divided.iter().map(panel));
                for instrument in instruments {
                    let panel = panel(&instrument);
                    made.instruments.push((panel.instrument.clone(), Arc::new(instrument)));
                    made.panels.push(panel);
                }
            }
        }
        Ok(made)
    }
}
