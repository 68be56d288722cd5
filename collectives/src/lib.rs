//! MPI-style message passing for async Rust.
