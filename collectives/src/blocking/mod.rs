//! Calls for plain threads, on the caller's own slices. They need no executor.
//!
//! They send and receive the same messages as the async calls do, so ranks may mix the two.

mod collectives;
mod messages;
