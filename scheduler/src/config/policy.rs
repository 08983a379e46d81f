//! `brake1.toml`: what a repository asks of its reviews, over the operator's defaults.

use std::num::NonZeroUsize;

use brake1_common::ids::PoolName;
use serde::{Deserialize, Serialize};
use toml::Spanned;

pub use super::axes::{Axis, REQUIREMENT};
use super::{
    axes::Axes,
    glob::{Globs, PathGlobs},
    pool_list::PoolList,
    settings::Settings,
    toml_file::TomlFile,
};

pub const FILE_NAME: &str = "brake1.toml";
pub const MAX_EVALUATORS: usize = 25;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Enforce,
    Advisory,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EvaluatorKind {
    Judge,
    /// A probe may invoke skills.
    Probe,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnApplyRefused {
    Wait,
    ReducedConfidence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnStandingRejections {
    Pass,
    Hold,
}

/// A GitHub user or team, as `@name` or `@org/team`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Mention(pub String);

impl TryFrom<String> for Mention {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        let name = written.trim().trim_start_matches('@');
        let is_name = (1..=140).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_/".contains(&byte));
        if is_name {
            Ok(Self(format!("@{name}")))
        } else {
            Err(format!("{written:?} is not \"@user\" or \"@org/team\""))
        }
    }
}

/// Declares each key once: as it is written, as it is in force, and how a layer sets it.
macro_rules! keys {
    ($($key:ident: $type:ty = $default:expr,)*) => {
        #[derive(Clone, Debug, Serialize)]
        pub struct Policy {
            $(pub $key: $type,)*
            pub context: ContextGlobs,
        }

        /// One layer: the operator's `[policy]` table, or a repository's file.
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct WrittenPolicy {
            $($key: Option<Spanned<$type>>,)*
            #[serde(default)]
            context: WrittenContext,
            locked: Option<Spanned<Vec<String>>>,
        }

        const KEYS: &[&str] =
            &[$(stringify!($key),)* "context", "context.rules", "context.folder_rules", "context.skills", "context.exclude"];

        impl Default for Policy {
            fn default() -> Self {
                Self { $($key: $default,)* context: ContextGlobs::default() }
            }
        }

        impl Policy {
            /// Sets what the layer names, and returns the keys that were left as they are for being locked.
            fn overlay(&mut self, layer: &WrittenPolicy, locked: &[String]) -> Vec<&'static str> {
                let mut ignored = Vec::new();
                let is_locked = |key: &str| locked.iter().any(|lock| lock == key || key.split('.').next() == Some(lock));
                let mut allows = |key: &'static str| {
                    ignored.extend(is_locked(key).then_some(key));
                    !is_locked(key)
                };
                $(if let Some(value) = layer.$key.as_ref().filter(|_| allows(stringify!($key))) {
                    self.$key = Clone::clone(value.get_ref());
                })*
                let (own, written) = (&mut self.context, &layer.context);
                // A layer's own `rules` replace all the names that came before, also those that are looked for in folders.
                if written.rules.is_some() && !is_locked("context.rules") && !is_locked("context.folder_rules") {
                    own.folder_rules = PathGlobs::default();
                }
                for (key, own, written) in [
                    ("context.rules", &mut own.rules, &written.rules),
                    ("context.folder_rules", &mut own.folder_rules, &written.folder_rules),
                    ("context.skills", &mut own.skills, &written.skills),
                    ("context.exclude", &mut own.exclude, &written.exclude),
                ] {
                    if let Some(globs) = written.as_ref().filter(|_| allows(key)) {
                        *own = globs.clone();
                    }
                }
                ignored
            }
        }
    };
}

keys! {
    mode: Mode = Mode::Enforce,
    evaluators: usize = 3,
    max_rounds: Option<NonZeroUsize> = None,
    strict_rounds: Option<usize> = None,
    escalate_after: Option<NonZeroUsize> = None,
    carry: bool = true,
    evaluator: EvaluatorKind = EvaluatorKind::Judge,
    split_axes: bool = false,
    compare_base: bool = false,
    on_apply_refused: OnApplyRefused = OnApplyRefused::Wait,
    on_standing_rejections: OnStandingRejections = OnStandingRejections::Pass,
    pool: PoolList = PoolList::default(),
    language: String = "en".to_owned(),
    exempt: PathGlobs = PathGlobs::default(),
    generated: PathGlobs = lock_files(),
    authors: Vec<String> = Vec::new(),
    labels: Vec<String> = Vec::new(),
    escalate_to: Vec<Mention> = Vec::new(),
    required_checks: Vec<String> = Vec::new(),
    ignored_checks: Vec<String> = ["policy-bot*", "tide"].map(String::from).into(),
    axes: Axes = Axes::default(),
}

/// The lock files of the common package managers.
fn lock_files() -> PathGlobs {
    PathGlobs(Globs::built_in(&[
        "**/{package-lock.json,npm-shrinkwrap.json,yarn.lock,pnpm-lock.yaml,bun.lock,deno.lock}",
        "**/{poetry.lock,uv.lock,Pipfile.lock,pdm.lock,pixi.lock}",
        "**/{Cargo.lock,go.sum,go.work.sum,Gemfile.lock,composer.lock,mix.lock,pubspec.lock}",
        "**/{Podfile.lock,Package.resolved,packages.lock.json,gradle.lockfile,flake.lock,.terraform.lock.hcl}",
    ]))
}

/// Which files are standing instructions, and of what kind.
#[derive(Clone, Debug, Serialize)]
pub struct ContextGlobs {
    rules: PathGlobs,
    /// A file with one of these names is a rule for the changes in its folder and below.
    folder_rules: PathGlobs,
    skills: PathGlobs,
    exclude: PathGlobs,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenContext {
    rules: Option<PathGlobs>,
    folder_rules: Option<PathGlobs>,
    skills: Option<PathGlobs>,
    exclude: Option<PathGlobs>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InstructionKind {
    Rule,
    Skill,
}

impl Default for ContextGlobs {
    fn default() -> Self {
        let rules = [
            "CLAUDE.md",
            "AGENTS.md",
            "REVIEW.md",
            ".claude/CLAUDE.md",
            ".claude/rules/**/*.md",
            "rules/**/*.md",
            ".cursor/rules",
            ".cursor/rules/**/*.{md,mdc}",
            ".github/copilot-instructions.md",
        ];
        Self {
            rules: PathGlobs(Globs::built_in(&rules)),
            folder_rules: PathGlobs(Globs::built_in(&["CLAUDE.md", "AGENTS.md"])),
            skills: PathGlobs(Globs::built_in(&[".claude/skills/*/SKILL.md", "skills/*/SKILL.md"])),
            exclude: PathGlobs::default(),
        }
    }
}

impl ContextGlobs {
    pub fn kind_of(&self, path: &str) -> Option<InstructionKind> {
        let kinds = [(&self.rules, InstructionKind::Rule), (&self.skills, InstructionKind::Skill)];
        let (_, kind) = kinds.into_iter().find(|(globs, _)| globs.matches(path))?;
        (!self.excludes(path)).then_some(kind)
    }

    /// The folder that this file is a rule for, if it is named as one.
    pub fn folder_ruled_by<'a>(&self, path: &'a str) -> Option<&'a str> {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        self.folder_rules.matches(name).then_some(folder)
    }

    pub fn excludes(&self, path: &str) -> bool {
        self.exclude.matches(path)
    }
}

impl WrittenPolicy {
    /// Finds the faults that only the operator's settings can show.
    fn check(&self, file: &TomlFile, settings: &Settings, skip: &[&str]) -> anyhow::Result<()> {
        if let Some(evaluators) = self.evaluators.as_ref().filter(|_| !skip.contains(&"evaluators")) {
            let (number, floor) = (*evaluators.get_ref(), settings.floor);
            let fault = if number < floor {
                Some(format!("is below the floor of {floor}; raise it, or have the operator lower `floor`"))
            } else {
                (number > MAX_EVALUATORS).then(|| format!("is over the limit of {MAX_EVALUATORS}; lower it"))
            };
            if let Some(fault) = fault {
                return Err(file.error_at(evaluators.span().start, &format!("`evaluators = {number}` {fault}")));
            }
        }
        match self.pool.as_ref().filter(|_| !skip.contains(&"pool")) {
            Some(pool) if let Some(fault) = fault_of(pool.get_ref(), settings) => {
                Err(file.error_at(pool.span().start, &fault))
            }
            _ => Ok(()),
        }
    }
}

pub fn no_such_pool<'a>(pool: &PoolName, known: impl IntoIterator<Item = &'a PoolName>) -> String {
    let pools = brake1_common::text::join(known, ", ");
    format!("the configuration has no pool `{pool}`; set the policy's `pool` to one of: {pools}")
}

/// What to say if the list names a pool that the configuration lacks.
pub fn fault_of(list: &PoolList, Settings { pools, .. }: &Settings) -> Option<String> {
    list.iter().find(|pool| !pools.contains_key(*pool)).map(|pool| no_such_pool(pool, pools.keys()))
}

/// The organisation's policy, and the keys that a repository cannot change.
#[derive(Clone, Debug)]
pub struct Defaults {
    policy: Policy,
    locked: Vec<String>,
}

pub struct InForce {
    pub policy: Policy,
    /// Keys that the file sets in vain, since they are locked.
    pub ignored: Vec<&'static str>,
}

impl Defaults {
    pub(crate) fn new(written: &WrittenPolicy, file: &TomlFile, settings: &Settings) -> anyhow::Result<Self> {
        written.check(file, settings, &[])?;
        if let Some(locked) = &written.locked
            && let Some(unknown) = locked.get_ref().iter().find(|key| !KEYS.contains(&key.as_str()))
        {
            let message = format!("cannot lock `{unknown}`; the policy's keys are {}", KEYS.join(", "));
            return Err(file.error_at(locked.span().start, &message));
        }
        let mut policy = Policy::default();
        policy.evaluators = policy.evaluators.max(settings.floor);
        policy.overlay(written, &[]);
        Ok(Self { policy, locked: written.locked.clone().map(Spanned::into_inner).unwrap_or_default() })
    }

    pub fn without_a_file(&self) -> &Policy {
        &self.policy
    }

    /// The policy of a repository whose file, called `name` in errors, holds `bytes`.
    pub fn under(&self, name: &str, bytes: &[u8], settings: &Settings) -> anyhow::Result<InForce> {
        let file = TomlFile::new(name, bytes)?;
        let written: WrittenPolicy = file.parse()?;
        if let Some(locked) = &written.locked {
            return Err(file.error_at(locked.span().start, "`locked` belongs in the operator's configuration"));
        }
        let mut policy = self.policy.clone();
        let ignored = policy.overlay(&written, &self.locked);
        written.check(&file, settings, &ignored)?;
        Ok(InForce { policy, ignored })
    }
}
