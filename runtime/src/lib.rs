//! The internal message engine of Rankwire. **Depend on `rankwire` instead**: nothing here is
//! stable, except what that crate re-exports.
//!
//! It moves tagged messages between ranks and knows no collective. Each module imports only those
//! that are listed before it:
//!
//! | Module | Its job |
//! | --- | --- |
//! | [`memory`] | The pool, bytes, sources and sinks |
//! | `wire` | Heads, signals and frames |
//! | [`trace`] | Spans, and their export |
//! | [`bootstrap`] | The roster, the rendezvous, keys and the launcher's protocol |
//! | `link` | Carries frames: shared memory within a host, QUIC between hosts |
//! | `core` | Decides what goes where, with no I/O and no clock |
//! | `progress` | The locks, who polls, and the rank's two threads |
//! | `api` | The job, communicators, requests and payloads |

mod api;
mod bell;
pub mod bootstrap;
mod core;
pub mod error;
mod link;
pub mod memory;
mod progress;
mod random;
pub mod settings;
#[cfg(feature = "sim")]
pub mod sim;
mod site;
mod steps;
pub mod trace;
mod wire;

pub use api::{
    Backlog, Begun, Channel, Communicator, Delivery, Endpoint, Envelope, IfDropped, Message,
    Pending, Promise, Receive, Request, Reservation, Round, Runs, SendMode, Sockets, WorkerHooks,
    join, join_with, payload, ready,
};
pub use bootstrap::{Launcher, Roster, control, list_ranks, random_secret, runs, stall};
pub use random::number as random_number;
pub use site::{Locator, Site};
pub use wire::{Lane, TraceContext, Unreceived};

pub use self::core::{Call, Group};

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
