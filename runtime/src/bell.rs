//! Wakes a thread that may also be waiting for descriptors.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};

/// What has ended a wait.
#[derive(PartialEq)]
pub(crate) enum Woken {
    Readable,
    Rung,
    TimedOut,
}

/// A ring stays until it is heard.
#[derive(Default)]
pub(crate) struct Bell(OnceLock<Arc<OwnedFd>>);

impl Bell {
    /// Until this is called, ringing does nothing.
    pub(crate) fn install(&self) -> io::Result<()> {
        let bell = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        self.0.get_or_init(|| Arc::new(bell));
        Ok(())
    }

    /// It is readable from a ring until a [wait](Self::wait) has heard that.
    pub(crate) fn descriptor(&self) -> Option<Arc<OwnedFd>> {
        self.0.get().cloned()
    }

    pub(crate) fn ring(&self) {
        if let Some(bell) = self.0.get() {
            // It fails only if it has been rung very often already.
            let _ = rustix::io::write(bell, &1_u64.to_ne_bytes());
        }
    }

    /// Sleeps until the bell rings, one of `others` is readable, or `timeout` is over.
    pub(crate) fn wait<'a>(
        &'a self,
        others: impl IntoIterator<Item = BorrowedFd<'a>>,
        timeout: Option<Duration>,
    ) -> Woken {
        let bell = self.0.get().expect("installed before its thread starts").as_fd();
        let mut watched: Vec<_> = [bell]
            .into_iter()
            .chain(others)
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        // An interruption is only an early return.
        let _ = rustix::event::poll(
            &mut watched,
            timeout.and_then(|timeout| Timespec::try_from(timeout).ok()).as_ref(),
        );
        let is_rung =
            !watched[0].revents().is_empty() && rustix::io::read(bell, &mut [0; 8]).is_ok();
        match watched[1..].iter().any(|other| !other.revents().is_empty()) {
            true => Woken::Readable,
            false if is_rung => Woken::Rung,
            false => Woken::TimedOut,
        }
    }
}
