//! The rules of the gate. Nothing here does IO, reads a clock or words a sentence: commands and the time go in, and
//! what must happen outside is derived from the state and safe to repeat.

mod fair_queue;
mod gate;
mod heads;
pub mod money;
pub mod pools;
pub mod reads;
mod retiming;
pub mod review;

pub use self::gate::{Changes, Command, Gate, Listed, Opening, PoolOrder, Stored};
pub use self::heads::StackWait;
