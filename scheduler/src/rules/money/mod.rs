//! Budgets, what reviews have reserved of them, and the ledger of what was spent.

mod budgets;
mod ledger;
mod reservation;

pub use self::{budgets::*, ledger::*, reservation::*};
