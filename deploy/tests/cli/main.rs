//! The `rankwire` command, run as real processes.

mod hosts;
mod lab;
mod launch;
mod numeric;
mod remote;
mod scene;
