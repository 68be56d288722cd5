//! Asks for cache lines before they are needed. It does nothing but on x86-64.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The size of a cache line.
pub const LINE: usize = 64;

/// Asks for the line that holds an address, which need not be valid.
#[inline(always)]
pub fn for_reading(_address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it is only a hint, which faults on no address.
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) _address, options(nostack, readonly, preserves_flags));
    }
}

#[inline(always)]
pub(crate) fn for_writing(_address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it is only a hint, which faults on no address and which older processors ignore.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _address, options(nostack, readonly, preserves_flags));
    }
}

/// The address at which the next frame to each peer will probably be written, or 0.
///
/// A peer that waits keeps reading that line, and taking it back is half of a message's latency. So a
/// sender asks for it first, with no lock, and does its checks while the line is on its way.
#[derive(Clone, Default)]
pub(crate) struct NextLines(Arc<[AtomicUsize]>);

impl NextLines {
    pub(crate) fn new(peers: usize) -> Self {
        Self((0..peers).map(|_| AtomicUsize::new(0)).collect())
    }

    #[inline(always)]
    pub(crate) fn set(&self, peer: usize, address: usize) {
        self.0[peer].store(address, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn prefetch(&self, peer: usize) {
        if let Some(address @ 1..) = self.0.get(peer).map(|address| address.load(Relaxed)) {
            for_writing(address);
        }
    }
}
