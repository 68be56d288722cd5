//! Which sockets of an epoll set have news.

#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, OwnedFd};

const AT_ONCE: usize = 64;

/// The data of the sockets that are ready now.
///
/// rustix's `epoll::wait` leaves an unused argument of the system call unset, which valgrind would
/// report in every user's program.
pub(super) fn ready(epoll: &OwnedFd) -> impl ExactSizeIterator<Item = u64> + use<> {
    let mut events = [libc::epoll_event { events: 0, u64: 0 }; AT_ONCE];
    // SAFETY: the kernel writes at most `AT_ONCE` events, and `events` has room for them.
    let count =
        unsafe { libc::epoll_wait(epoll.as_raw_fd(), events.as_mut_ptr(), AT_ONCE as i32, 0) };
    events.into_iter().take(count.try_into().unwrap_or(0)).map(|event| event.u64)
}
