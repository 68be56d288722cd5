//! What a waiter does between two polls of the network.
//!
//! A rank cannot always know that it shares its core, as when several containers each see all cores of a
//! node. The kernel then gives a waiter that polls and yields as much time as a rank that has work. So a waiter
//! whose yields keep passing the core on blocks on the socket instead, for a moment at a time.

use std::os::fd::OwnedFd;
use std::sync::Weak;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

use crate::link::Due;

/// A yield that takes longer has passed the core on.
const LONG_YIELD: Duration = Duration::from_micros(4);
/// The core is contended if so many of the last eight yields were long. The rank's own threads make one now and then.
const LONG_YIELDS: u32 = 3;
/// The waiter then blocks so many times before it tries a yield again.
const BLOCKS: u32 = 256;
/// Only the socket ends a block, so this is how late the waiter may see what another thread has done.
const LONGEST_BLOCK: Duration = Duration::from_millis(1);

pub(super) struct Contention {
    /// Empty if messages can also come by another way, which would not end a block.
    socket: Weak<OwnedFd>,
    /// A bit for each of the last yields, set if it was long.
    yields: AtomicU8,
    blocks_left: AtomicU32,
}

impl Contention {
    pub(super) fn new(socket: Weak<OwnedFd>) -> Self {
        Self { socket, yields: AtomicU8::new(0), blocks_left: AtomicU32::new(0) }
    }

    #[inline]
    pub(super) fn is_contended(&self) -> bool {
        self.yields.load(Relaxed).count_ones() >= LONG_YIELDS
    }

    /// Lets others have the core. `due` gives when the link must be polled at the latest. Returns whether it blocked.
    pub(super) fn pause(&self, yield_core: impl FnOnce(), due: impl FnOnce() -> Due) -> bool {
        let (start, blocks_left) = (Instant::now(), self.blocks_left.load(Relaxed));
        if blocks_left > 0
            && let Some(socket) = self.socket.upgrade()
        {
            self.blocks_left.store(blocks_left - 1, Relaxed);
            let timeout = match due() {
                Due::Now => return false,
                Due::At(due) => LONGEST_BLOCK.min(due.saturating_duration_since(start)),
                Due::Never => LONGEST_BLOCK,
            };
            let mut watched = [PollFd::new(&socket, PollFlags::IN)];
            // An interruption is only an early return.
            let _ = rustix::event::poll(&mut watched, Timespec::try_from(timeout).ok().as_ref());
            true
        } else {
            yield_core();
            self.note_yield(start.elapsed());
            false
        }
    }

    fn note_yield(&self, time: Duration) {
        let is_long = time > LONG_YIELD;
        self.yields.store(self.yields.load(Relaxed) << 1 | u8::from(is_long), Relaxed);
        if is_long && self.is_contended() {
            self.blocks_left.store(BLOCKS, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;
    use std::sync::Arc;

    use super::*;

    /// Whether the next pause is a yield.
    fn yields(contention: &Contention) -> bool {
        let mut has_yielded = false;
        contention.pause(|| has_yielded = true, || Due::At(Instant::now()));
        has_yielded
    }

    #[test]
    fn only_frequent_long_yields_make_a_waiter_block_and_only_for_a_while() {
        let socket = Arc::new(OwnedFd::from(UdpSocket::bind("127.0.0.1:0").unwrap()));
        let contention = Contention::new(Arc::downgrade(&socket));
        for nth in 0..100 {
            contention.note_yield(LONG_YIELD * 2 * u32::from(nth % 5 == 0));
            assert_eq!(contention.blocks_left.load(Relaxed), 0);
        }
        (0..LONG_YIELDS).for_each(|_| contention.note_yield(LONG_YIELD * 2));
        assert!((0..BLOCKS).all(|_| !yields(&contention)) && yields(&contention));

        (0..LONG_YIELDS).for_each(|_| contention.note_yield(LONG_YIELD * 2));
        drop(socket);
        assert!(yields(&contention));
    }
}
