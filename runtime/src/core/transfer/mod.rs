//! Matching and credit.

pub(crate) mod credit;
pub(crate) mod matcher;
