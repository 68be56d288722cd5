//! Workloads built on Rankwire.
