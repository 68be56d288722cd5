//! One sparse shared-memory file per rank, cut into ranges. Peers map it once, read-only.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::ptr::NonNull;

use memmap2::UncheckedAdvice;
use parking_lot::Mutex;

use super::headroom;
use super::mapping::{Contents, Mapping, sealed_memfd};

pub(super) struct Arena {
    map: Mapping,
    file: File,
    read_only: File,
    /// Offset and length of the ranges that hold no pages.
    free: Mutex<BTreeMap<usize, usize>>,
}

impl Arena {
    pub(super) fn new(len: usize) -> io::Result<Self> {
        let file = sealed_memfd("rankwire-pool", len)?;
        Ok(Self {
            map: Mapping::new(&file, len, Contents::OwnPool)?,
            // A write seal would also forbid giving pages back, so readers get a second opening.
            read_only: File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))?,
            file,
            free: Mutex::new(BTreeMap::from([(0, len)])),
        })
    }

    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        self.read_only.as_fd()
    }

    pub(super) fn at(&self, offset: usize) -> NonNull<u8> {
        assert!(offset <= self.map.len());
        NonNull::new(self.map.as_mut_ptr().wrapping_add(offset)).expect("a mapping is never null")
    }

    /// Takes the lowest free range of `len` bytes.
    pub(super) fn take(&self, len: usize) -> Option<usize> {
        let mut free = self.free.lock();
        let (&offset, &room) = free.iter().find(|&(_, &room)| room >= len)?;
        headroom::commit(&self.file, offset, len).ok()?;
        free.remove(&offset);
        if room > len {
            free.insert(offset + len, room - len);
        }
        Some(offset)
    }

    /// Gives a range from [`Self::take`] back, and its pages to the kernel.
    ///
    /// # Safety
    /// Nothing may refer to the range, here or in a peer.
    pub(super) unsafe fn give_back(&self, mut offset: usize, mut len: usize) {
        // SAFETY: nobody sees the range turn to zeroes.
        if unsafe { self.map.unchecked_advise_range(UncheckedAdvice::Remove, offset, len) }.is_err()
        {
            // A free range must hold zeroes, so this one is never used again.
            return;
        }
        let mut free = self.free.lock();
        len += free.remove(&(offset + len)).unwrap_or(0);
        if let Some((&before, &room)) = free.range(..offset).next_back()
            && before + room == offset
        {
            (offset, len) = (before, room + len);
        }
        free.insert(offset, len);
    }
}
