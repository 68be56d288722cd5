//! The engine behind its lock, and the threads that move it.

pub(crate) mod body;
pub(crate) mod driver;
mod shared;
mod spin;
mod stall_collector;
pub(crate) mod timer;
mod waiter;

pub(crate) use shared::Shared;
