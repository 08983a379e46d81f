//! What the scheduler and the workers both speak.

pub mod amqp;
pub mod answer;
pub mod clock;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
pub mod git;
pub mod ids;
pub mod instrument;
pub mod link;
pub mod models;
pub mod own_stop;
pub mod pool;
pub mod process_group;
pub mod quote;
pub mod telemetry;
pub mod text;
pub mod tools;
pub mod transcript;
pub mod usage;
pub mod versioned;
pub mod window;
pub mod wire;
