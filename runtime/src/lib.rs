//! The internal message engine of Rankwire. **Depend on `rankwire` instead**: nothing here is
//! stable, except what that crate re-exports.
//!
//! It moves tagged messages between ranks and knows no collective. From the outside in:
//!
//! - [`join`] forms a job, and gives an [`Endpoint`] and the world's [`Channel`].
//! - `endpoint` holds the engine behind a lock, and decides which thread drives it.
//! - `engine` is the actor: operations, communicators, liveness, failure and the goodbye.
//! - `matching`, `flow` and `wire` are its state machines.
//! - `link` carries frames: shared memory within a host, QUIC between hosts.
//! - [`payload`] and [`memory`] are what messages are made of.
//! - [`trace`] tells what was done.

pub mod control;
mod cores;
mod endpoint;
mod engine;
pub mod error;
mod executable;
mod flow;
pub mod join;
mod keys;
mod launcher;
mod link;
mod matching;
pub mod memory;
mod op_id;
pub mod payload;
mod roster;
pub mod settings;
#[cfg(feature = "sim")]
pub mod sim;
pub mod stall;
mod steps;
pub mod trace;
mod wire;

pub use endpoint::{
    Backlog, Channel, Endpoint, Envelope, IfDropped, Message, Receive, Request, Reservation, Round,
    ready,
};
pub use engine::{Call, Group, Site, Unreceived};
pub use keys::random_secret;
pub use launcher::Launcher;
pub use roster::{Roster, list_ranks, runs};
pub use wire::{Lane, TraceContext};

/// This release of Rankwire.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// What a caught panic said.
pub fn panic_message(panic: &(dyn std::any::Any + Send)) -> &str {
    panic
        .downcast_ref::<&str>()
        .copied()
        .or_else(|| panic.downcast_ref::<String>().map(String::as_str))
        .unwrap_or("no message")
}
