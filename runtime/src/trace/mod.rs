//! What a job did, as spans.
//!
//! The library makes ordinary `tracing` spans, which go to whatever subscriber the caller has. In
//! a traced job that includes a [`Recorder`], which turns them into the plain [`record`]s that a
//! launcher or the `otlp` module exports.

#[cfg(feature = "opentelemetry")]
mod bridge;
mod context;
#[cfg(feature = "otlp")]
pub mod otlp;
pub mod record;
mod recorder;

pub(crate) use context::link;
pub use context::{Roaming, adopt, context_of};
pub use recorder::Recorder;
use tracing::Level;
use tracing::level_filters::{LevelFilter, STATIC_MAX_LEVEL};

/// The field that marks a span as failed, and says why.
pub const FAILURE: &str = "otel.status_description";

/// The target of the library's log lines. They repeat what its spans say.
pub(crate) const LOG: &str = "rankwire::log";

/// Whether any subscriber could want a span: all that an operation pays when none does.
#[inline]
pub(crate) fn is_on() -> bool {
    Level::INFO <= STATIC_MAX_LEVEL && Level::INFO <= LevelFilter::current()
}
