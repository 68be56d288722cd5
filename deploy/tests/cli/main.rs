//! The `rankwire` command, run as real processes.

mod builds;
mod chaos;
mod embedding;
mod endings;
mod examples;
mod failure;
mod files;
mod hangs;
mod hosts;
mod lab;
mod launch;
mod limits;
mod manual;
mod memory;
mod numeric;
mod remote;
mod resources;
mod respawn;
mod restarts;
mod scene;
mod service;
mod signals;
mod sort;
mod sort_options;
mod trace;
mod valgrind;
