//! One sparse shared-memory file for each rank, cut into ranges. Peers map it read-only.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use memmap2::UncheckedAdvice;
use parking_lot::Mutex;

use super::headroom;
use super::mapping::{Contents, sealed_memfd};
use super::window::{View, Windows};
use crate::steps::step;

pub(super) struct Arena {
    read_only: File,
    state: Mutex<(Windows, Free)>,
}

/// The ranges that hold no pages.
#[derive(Default)]
struct Free {
    by_offset: BTreeMap<usize, usize>,
    by_len: BTreeSet<(usize, usize)>,
}

impl Free {
    fn insert(&mut self, offset: usize, len: usize) {
        self.by_offset.insert(offset, len);
        self.by_len.insert((len, offset));
    }

    fn remove(&mut self, offset: usize) -> Option<usize> {
        self.by_offset.remove(&offset).inspect(|&len| _ = self.by_len.remove(&(len, offset)))
    }
}

impl Arena {
    pub(super) fn new(len: usize) -> io::Result<Self> {
        let (file, mut free) = (sealed_memfd("rankwire-pool", len)?, Free::default());
        free.insert(0, len);
        Ok(Self {
            // A write seal would also forbid giving pages back, so readers get a second opening.
            read_only: File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))?,
            state: Mutex::new((Windows::new(file, Contents::OwnPool), free)),
        })
    }

    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        self.read_only.as_fd()
    }

    /// Takes `len` bytes of zeroes from the smallest free range that has them, and gives their offset.
    pub(super) fn take(&self, len: usize) -> Option<(usize, View)> {
        step();
        let (windows, free) = &mut *self.state.lock();
        let &(room, offset) = free.by_len.range((len, 0)..).next()?;
        let view = windows.view(offset, len).ok()?;
        headroom::commit(windows.file(), offset, len).ok()?;
        free.remove(offset);
        if room > len {
            free.insert(offset + len, room - len);
        }
        Some((offset, view))
    }

    /// Gives a range from [`Self::take`] back, and its pages to the kernel.
    ///
    /// # Safety
    /// Nothing may refer to the range, here or in a peer.
    pub(super) unsafe fn give_back(&self, mut offset: usize, view: View, mut len: usize) {
        step();
        let (window, start) = view.place();
        // SAFETY: nobody sees the range turn to zeroes.
        if unsafe { window.unchecked_advise_range(UncheckedAdvice::Remove, start, len) }.is_err() {
            // A free range must hold zeroes, so this one is never used again.
            return;
        }
        let (_, free) = &mut *self.state.lock();
        len += free.remove(offset + len).unwrap_or(0);
        if let Some((&before, &room)) = free.by_offset.range(..offset).next_back()
            && before + room == offset
        {
            free.remove(before);
            (offset, len) = (before, room + len);
        }
        free.insert(offset, len);
    }

    /// Unmaps the windows in which no range is taken.
    pub(super) fn unmap_unused(&self) {
        self.state.lock().0.unmap_idle(Duration::ZERO, Duration::ZERO);
    }
}
