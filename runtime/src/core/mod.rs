//! Decides what goes where.

pub(crate) mod engine;
pub(crate) mod transfer;
