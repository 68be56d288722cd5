//! Finds out whether a file is open for writing, as a log is while its daemon runs.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

/// The libc crate lacks this command of `fcntl` on most targets.
const F_SETSIG: libc::c_int = 10;

/// NFS and the two kinds of SMB refuse a lease that their server has not granted, writer or none.
const REMOTE: [u32; 3] = [0x6969, 0xFF53_4D42, 0xFE53_4D42];

/// Whether some process is known to have the file at `path` open for writing. After a rename over
/// the file, what that process wrote would go nowhere.
///
/// Linux refuses a read lease on such a file. A lease that it grants ends here, with the descriptor.
pub fn are_present(path: &Path) -> bool {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let Ok(file) = rustix::fs::open(path, flags, Mode::empty()) else { return false };
    if rustix::fs::fstatfs(&file).is_ok_and(|system| REMOTE.contains(&(system.f_type as u32))) {
        return false;
    }
    // SAFETY: the descriptor is open, and the commands below take an integer.
    let set =
        |command, value: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, value) };
    // A writer that comes during the lease raises a signal. SIGIO would kill, and SIGURG is ignored.
    set(F_SETSIG, libc::SIGURG) == 0
        && set(libc::F_SETLEASE, libc::F_RDLCK) != 0
        && io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock
}
