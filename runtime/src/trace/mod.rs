//! What a job did, as spans, and where its time went.
//!
//! The library makes ordinary `tracing` spans, which go to whatever subscriber the caller has. In
//! a traced job that includes a [`Recorder`], which turns them into the plain [`record`]s that a
//! launcher or the `otlp` module exports. Apart from that, a profiled or traced rank keeps a ledger
//! of its waits, and gives its launcher an [`account`] of them.

pub mod account;
#[cfg(feature = "opentelemetry")]
mod bridge;
mod caller;
mod context;
pub(crate) mod ledger;
#[cfg(feature = "otlp")]
pub mod otlp;
mod periodic;
pub mod record;
mod recorder;

pub use caller::Caller;
pub use context::{Roaming, context_of};
pub(crate) use context::{adopt, link};
pub use periodic::Periodic;
pub use recorder::Recorder;
use tracing::Level;
use tracing::level_filters::{LevelFilter, STATIC_MAX_LEVEL};

/// The field that marks a span as failed, and says why.
pub const FAILURE: &str = "otel.status_description";

/// The W3C trace flag of a span that is recorded.
const SAMPLED: u8 = 1;

/// The target of the library's log lines. They repeat what its spans say.
pub(crate) const LOG: &str = "rankwire::log";

/// Whether any subscriber could want a span: all that an operation pays when none does.
#[inline]
pub(crate) fn is_on() -> bool {
    Level::INFO <= STATIC_MAX_LEVEL && Level::INFO <= LevelFilter::current() && has_thread_locals()
}

/// Whether this thread can still make spans. An exit handler cannot, as the subscriber's thread-locals are gone.
#[inline(never)]
pub(crate) fn has_thread_locals() -> bool {
    // It has a destructor, so it goes with the others.
    thread_local!(static WITNESS: Vec<u8> = const { Vec::new() });
    WITNESS.try_with(|_| ()).is_ok()
}
