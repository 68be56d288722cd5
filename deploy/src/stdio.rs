//! Keeps a closed standard input or output from being mistaken for an empty one.
//!
//! Before `main`, Rust's runtime opens `/dev/null` in place of a closed stream, and after that
//! nothing can tell the difference. This module runs earlier. It opens `/dev/null` write-only for
//! input and read-only for output, so that reading or writing fails as it should.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, IntoRawFd};

use rustix::fs::{Mode, OFlags};

// SAFETY: the loader calls each entry of this section as a C function. This one takes no arguments,
// cannot unwind, and only makes system calls, so it needs nothing of Rust's runtime.
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_MAIN: extern "C" fn() = keep_closed;

extern "C" fn keep_closed() {
    for (stream, access) in [(0, OFlags::WRONLY), (1, OFlags::RDONLY)] {
        // A new descriptor gets the lowest number that is free.
        if let Ok(null) = rustix::fs::open(c"/dev/null", access, Mode::empty())
            && null.as_raw_fd() == stream
        {
            let _ = null.into_raw_fd();
        }
    }
}

/// Fails if standard input is closed, or open only for writing as `nohup` leaves it.
pub fn check_input() -> anyhow::Result<()> {
    anyhow::ensure!(
        rustix::fs::fcntl_getfl(io::stdin())? & OFlags::RWMODE != OFlags::WRONLY,
        "standard input is closed. Name a file to read, or redirect one with <"
    );
    Ok(())
}

/// Fails if standard output is closed.
pub fn check_output() -> anyhow::Result<()> {
    anyhow::ensure!(
        rustix::fs::fcntl_getfl(io::stdout())? & OFlags::RWMODE != OFlags::RDONLY,
        "standard output is closed. Redirect it to a file with >"
    );
    Ok(())
}
