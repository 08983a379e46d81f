//! Ends a child together with whatever it has started.

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::process::Child;

/// Every process that is left in the child's group is killed when this value is dropped.
pub struct ProcessGroup(Option<Pid>);

impl ProcessGroup {
    pub fn of(leader: &Child) -> Self {
        Self(leader.id().and_then(|id| i32::try_from(id).ok()).map(Pid::from_raw))
    }

    pub fn leader(&self) -> Option<Pid> {
        self.0
    }

    /// A released group lives on, since a child that ended by itself may have left a daemon on purpose.
    pub fn release(mut self) {
        self.0 = None;
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            killpg(leader, Signal::SIGKILL).ok();
        }
    }
}
