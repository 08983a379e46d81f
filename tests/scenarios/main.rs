//! Scenarios that run the real binary. Those that need a service are built only with the feature `services`.
#![cfg(test)]

/// Runs each scenario embedded, under `serve`, and on a fleet.
macro_rules! in_every_mode {
    ($($scenario:ident),* $(,)?) => {
        in_every_mode!(@ embedded, Embedded, $($scenario)*);
        on_servers!($($scenario),*);
    };
    ($($scenario:ident),* ; on servers: $($of_servers:ident),* $(,)?) => {
        in_every_mode!(@ embedded, Embedded, $($scenario)*);
        on_servers!($($scenario,)* $($of_servers),*);
    };
    (@ $module:ident, $mode:ident, $($scenario:ident)*) => {
        mod $module {
            $(#[test]
            fn $scenario() {
                super::$scenario(brake1_testing::Mode::$mode);
            })*
        }
    };
}

macro_rules! on_servers {
    ($($scenario:ident),* $(,)?) => {
        in_every_mode!(@ serve, Serve, $($scenario)*);
        #[cfg(feature = "services")]
        in_every_mode!(@ fleet, Fleet, $($scenario)*);
    };
}

mod agent;
mod background;
mod bad_input;
#[cfg(feature = "services")]
mod benching;
#[cfg(feature = "services")]
mod browser;
mod budgets;
mod carrying;
mod changes;
#[cfg(feature = "services")]
mod claude_code;
mod commands;
mod context;
#[cfg(feature = "services")]
mod deploy;
mod doctor;
#[cfg(feature = "services")]
mod faults;
mod findings;
#[cfg(feature = "services")]
mod fleet;
#[cfg(feature = "services")]
mod github;
mod holds;
mod isolation;
mod layers;
mod limits;
mod long_loops;
mod lost_verdicts;
mod mixed_rounds;
#[cfg(feature = "services")]
mod monitoring;
mod naming;
mod openapi;
mod operational_copy;
mod outages;
mod pages;
mod parts;
mod policy;
mod pre_push;
mod recurrence;
mod reloading;
mod remotes;
mod report;
mod retention;
mod rounds;
mod rulings;
mod server;
mod sign_in;
mod stopping;
mod stores;
#[cfg(feature = "services")]
mod tls;
mod too_long;
mod transcripts;
mod upgrade;
