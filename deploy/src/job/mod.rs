//! What the user asked for.

mod flags;

pub use flags::Flags;
