//! Workloads built on Rankwire.

pub mod bench;
mod host;
pub mod matrix;
pub mod output;
pub mod sort;
pub mod stencil;
pub mod table;
