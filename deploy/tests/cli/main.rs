//! The `rankwire` command, run as real processes.

mod chaos;
mod embedding;
mod examples;
mod failure;
mod files;
mod hosts;
mod lab;
mod launch;
mod manual;
mod numeric;
mod remote;
mod resources;
mod scene;
mod sort;
mod trace;
