//! Which version of the standing instructions an evaluator gets when the change edits them.
//!
//! A changed file is applied exactly when it reaches the evaluator by injection: an old copy there would
//! shadow the new one. That is a rule always, and a skill only for a probe, who may invoke it.

use brake1_common::text::join;

use super::context::{Context, differing};
use crate::{
    config::policy::{EvaluatorKind, OnApplyRefused, Policy},
    rules::reads::Confidence,
};

pub enum OperationalCopy {
    Ready {
        context: Context,
        deviations: Vec<String>,
        confidence: Confidence,
    },
    /// Reading a rule directly is no substitute for having it injected.
    MustWait {
        rules: Vec<String>,
    },
}

impl OperationalCopy {
    pub fn choose(base: &Context, changed: Context, policy: &Policy, refused_by: Option<&str>) -> Self {
        let mut applied = changed;
        if policy.evaluator == EvaluatorKind::Judge {
            applied.skills.clone_from(&base.skills);
        }
        let Some(refused_by) = refused_by else {
            return Self::Ready { context: applied, deviations: Vec::new(), confidence: Confidence::Full };
        };
        let (rules, skills) = (differing(&base.rules, &applied.rules), differing(&base.skills, &applied.skills));
        if !rules.is_empty() && policy.on_apply_refused == OnApplyRefused::Wait {
            return Self::MustWait { rules };
        }
        let deviation = |paths: &[String], instead: &str| {
            (!paths.is_empty())
                .then(|| format!("{refused_by} kept {} from being applied; {instead}", join(paths, ", ")))
        };
        let deviations = [
            deviation(&rules, "evaluators were given the target branch's rules"),
            deviation(&skills, "evaluators read the changed file from the checkout"),
        ];
        let confidence = if rules.is_empty() { Confidence::Full } else { Confidence::Reduced };
        Self::Ready { context: base.clone(), deviations: deviations.into_iter().flatten().collect(), confidence }
    }
}
