//! The internal message engine of Rankwire.

pub mod control;
