//! Catches the errors that a file system reports only at `close`, which `std` discards.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::IntoRawFd;

/// Checks that the writes to `file` have succeeded. Call this after the last write. A network file
/// system sends its writes when any descriptor of the file is closed, and only then reports that
/// the disk is full.
pub fn confirm_writes(file: &File) -> io::Result<()> {
    let duplicate = file.try_clone()?.into_raw_fd();
    // SAFETY: nothing else owns the duplicate, and it is not used again.
    match unsafe { libc::close(duplicate) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
