//! Budgets, what reviews have reserved of them, and the ledger of what was spent.

mod budgets;
mod estimate;
mod ledger;
mod reservation;

pub use self::{
    budgets::*,
    estimate::{cost_of_a_request, cost_of_sending, estimate_of_round, estimates},
    ledger::*,
    reservation::*,
};
