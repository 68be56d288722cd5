//! The memory that two ranks share, and the view that each has of the other's pool.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use rustix::fs::SealFlags;

use super::ring::{self, Memory};
use super::socket::Socket;
use crate::memory::{
    Bytes, Contents, Foreign, IDLE, Mapping, Pool, View, Windows, commit, sealed_memfd,
};

pub(super) const RING_LINES: usize = 1024;
/// How many blocks one rank can have lent to another at once.
pub(super) const LOANS: usize = 256;

const LOAN_TABLE: usize = 128;
const RING: usize = LOAN_TABLE + 8 * LOANS;
const HALF: usize = (RING + ring::size(RING_LINES)).next_multiple_of(4096);

/// What a rank tells its peer outside the ring, by a word in its own half.
#[derive(Clone, Copy)]
pub(super) enum Flag {
    /// It has mapped the segment.
    Ready,
    PoolMapped,
    PoolRefused,
    /// It has given the peer up.
    Expelled,
    /// It has left the job. Its process may live on, and still read what it borrowed.
    Left,
}

struct Segment {
    map: Mapping,
    /// Whether the peer has closed its socket, which it keeps for as long as it has borrowed anything.
    peer_has_hung_up: AtomicBool,
}

/// One rank's half of a segment: its flags, its loans and the ring that it writes.
#[derive(Clone)]
pub(super) struct Half {
    segment: Arc<Segment>,
    base: NonNull<u8>,
}

// SAFETY: `base` points into the segment, which any thread may use.
unsafe impl Send for Half {}
// SAFETY: as for `Send`.
unsafe impl Sync for Half {}

/// Makes the file for a new segment.
pub(super) fn create() -> io::Result<File> {
    let file = sealed_memfd("rankwire-ring", 2 * HALF)?;
    commit(&file, 0, 2 * HALF).map(|()| file)
}

/// The length of a file, which must be unable to shrink: touching a cut mapping is fatal.
fn sealed_len(file: &File) -> io::Result<usize> {
    if !rustix::fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    Ok(file.metadata()?.len() as usize)
}

/// The halves of the lower and the higher rank.
pub(super) fn map(file: &File) -> io::Result<[Half; 2]> {
    if sealed_len(file)? != 2 * HALF {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let segment = Arc::new(Segment {
        map: Mapping::new(file, 0, 2 * HALF, Contents::Rings)?,
        peer_has_hung_up: AtomicBool::new(false),
    });
    let base = |start| {
        NonNull::new(segment.map.as_mut_ptr().wrapping_add(start)).expect("a mapping is never null")
    };
    Ok([0, HALF].map(|start| Half { segment: segment.clone(), base: base(start) }))
}

impl Half {
    #[inline]
    fn pointer(&self, at: usize, len: usize) -> *mut u8 {
        assert!(at + len <= HALF);
        self.base.as_ptr().wrapping_add(at)
    }

    #[inline]
    fn word(&self, at: usize) -> &AtomicU64 {
        assert!(at.is_multiple_of(8));
        // SAFETY: the word is aligned and inside a mapping that lives as long as `self`. The ring
        // orders every plain access to it with the atomic ones.
        unsafe { AtomicU64::from_ptr(self.pointer(at, 8).cast()) }
    }

    pub(super) fn set(&self, flag: Flag) {
        self.word(8 * flag as usize).store(1, Release);
    }

    pub(super) fn has(&self, flag: Flag) -> bool {
        self.word(8 * flag as usize).load(Acquire) != 0
    }

    pub(super) fn note_hang_up(&self) {
        self.segment.peer_has_hung_up.store(true, Relaxed);
    }

    fn loan(&self, slot: usize) -> &AtomicU64 {
        self.word(LOAN_TABLE + 8 * (slot % LOANS))
    }

    pub(super) fn is_free(&self, slot: usize) -> bool {
        self.loan(slot).load(Acquire) == 0
    }

    /// Fills a free slot with a `serial` that is new and not 0, and returns a test for whether the
    /// borrower has given the loan back.
    pub(super) fn open_loan(&self, slot: usize, serial: u64) -> impl Fn() -> bool + Send + use<> {
        self.loan(slot).store(serial, Relaxed);
        let half = self.clone();
        move || {
            half.loan(slot).load(Acquire) != serial || half.segment.peer_has_hung_up.load(Relaxed)
        }
    }

    /// Ends a loan. The borrower does this, or the lender if it could not announce the loan.
    pub(super) fn close_loan(&self, slot: usize) {
        self.loan(slot).store(0, Release);
    }
}

impl Memory for Half {
    const LINES: usize = RING_LINES;

    #[inline]
    fn load(&self, at: usize, order: Ordering) -> u64 {
        self.word(RING + at).load(order)
    }

    #[inline]
    fn store(&self, at: usize, word: u64, order: Ordering) {
        self.word(RING + at).store(word, order);
    }

    fn swap(&self, at: usize, word: u64) -> u64 {
        self.word(RING + at).swap(word, Relaxed)
    }

    #[inline]
    fn fence(&self) {
        std::sync::atomic::fence(Ordering::SeqCst);
    }

    #[inline(always)]
    fn address(&self, at: usize) -> usize {
        self.base.as_ptr().addr() + RING + at
    }

    #[inline(always)]
    fn write(&self, at: usize, len: usize, with: impl FnOnce(&mut [u8])) {
        // SAFETY: the range is inside the mapping, and the ring writes only lines that the reader is
        // done with. Meanwhile the reader looks only at the word before the range.
        with(unsafe { std::slice::from_raw_parts_mut(self.pointer(RING + at, len), len) });
    }

    #[inline]
    fn read<R>(&self, at: usize, len: usize, with: impl FnOnce(&[u8]) -> R) -> R {
        // SAFETY: the range is inside the mapping, and the writer, a member of the job, leaves a
        // published record alone until the tail has passed it.
        with(unsafe { std::slice::from_raw_parts(self.pointer(RING + at, len), len) })
    }
}

/// A peer's pool, of which the parts in use are mapped read-only.
pub(super) struct Lender {
    windows: Windows,
    len: usize,
    loans: Arc<Loans>,
}

/// What all the loans from one peer share.
struct Loans {
    /// The lender's.
    half: Half,
    own_pool: Pool,
    /// While it is open, the lender knows that its blocks may still be read.
    _socket: Arc<Socket>,
}

struct Borrowed {
    loans: Arc<Loans>,
    slot: usize,
    view: View,
    len: usize,
}

impl Lender {
    /// `half` is the lender's.
    pub(super) fn new(
        file: File,
        half: Half,
        own_pool: Pool,
        socket: Arc<Socket>,
    ) -> io::Result<Self> {
        let (len, loans) =
            (sealed_len(&file)?, Arc::new(Loans { half, own_pool, _socket: socket }));
        Ok(Self { windows: Windows::new(file, Contents::PeersPool), len, loans })
    }

    /// The bytes of a loan, or `None` if they are not in the pool. They are empty if there is no
    /// address space for them.
    pub(super) fn borrow(&mut self, slot: usize, offset: usize, len: usize) -> Option<Bytes> {
        (len > 0 && offset.checked_add(len)? <= self.len).then_some(())?;
        let Ok(view) = self.windows.view(offset, len) else {
            self.loans.half.close_loan(slot);
            return Some(Bytes::EMPTY);
        };
        Some(Bytes::foreign(Box::new(Borrowed { loans: self.loans.clone(), slot, view, len })))
    }

    /// Lets time pass, and unmaps what has been idle.
    pub(super) fn tick(&mut self, passed: Duration) {
        self.windows.unmap_idle(passed, IDLE);
    }
}

// SAFETY: see `bytes`.
unsafe impl Foreign for Borrowed {
    fn bytes(&self) -> &[u8] {
        // SAFETY: `borrow` checked the range, the view keeps it mapped, and the lender does not
        // write the block until the loan or the socket is closed.
        unsafe { std::slice::from_raw_parts(self.view.start().as_ptr(), self.len) }
    }

    fn pool(&self) -> &Pool {
        &self.loans.own_pool
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        self.loans.half.close_loan(self.slot);
    }
}
