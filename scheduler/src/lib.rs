//! The scheduler: the rules of the gate, and all that connects them to repositories, the store and people.
//!
//! Imports run one way: http, forge, writer, planner, report, view, store, rules, config.

pub mod config;
pub mod forge;
pub mod http;
pub mod planner;
pub mod report;
pub mod rules;
pub mod store;
pub mod view;
pub mod writer;
