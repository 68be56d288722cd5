//! What ranks say to each other, on every link. It holds data and formats, and no state of a rank.

mod frame;
mod head;
mod kind;
mod signal;
mod trace;

pub(crate) use frame::{Arrived, Body, Command, Dialing, Event, Frame, OpId, Target};
pub use head::Lane;
pub(crate) use head::{
    Class, Head, MAX_BODY, MAX_HEAD, Malformed, Permit, Signature, SignatureCache,
};
pub use kind::{Kind, LONGEST_PACK};
pub(crate) use kind::{SCHEMA_ADVICE, is_standard};
pub use signal::{Busy, Calls, Unreceived, Wait, Waits};
pub(crate) use signal::{Digest, Pattern, Reason, Signal, Want};
pub use trace::TraceContext;

/// The version of everything that ranks say to each other. Ranks that differ refuse to join.
pub const VERSION: u32 = 6;
