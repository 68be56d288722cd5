//! C programs on the real libraries, under the real `mpiexec`. They need the `rankwire` command, so run them
//! with `cargo test --workspace`. Those that need other MPIs' files are ignored, and `.ci/mpi` runs them.

mod abi;
mod legal;
mod prefix;
mod reports;
