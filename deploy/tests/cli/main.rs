//! The `rankwire` command, run as real processes.

mod embedding;
mod chaos;
mod examples;
mod failure;
mod hosts;
mod lab;
mod launch;
mod numeric;
mod remote;
mod resources;
mod scene;
mod sort;
mod trace;
