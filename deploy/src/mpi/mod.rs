//! The launcher's side of the MPI library: finding its files, and deciding which a program gets.
//!
//! The command is not linked to the library, and knows it only as files.

pub mod elf;
mod faces;
mod supply;

pub use faces::UNSUPPORTED;
pub use supply::{Request, Supply, supply};
