//! Workloads built on Rankwire.

pub mod output;
