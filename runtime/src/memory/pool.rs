//! Reuses large blocks, since filling fresh pages is some twenty times slower than a copy.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use memmap2::{Advice, MmapMut, MmapRaw};
use parking_lot::Mutex;

use super::arena::Arena;
use super::bytes::{Bytes, BytesMut};
use super::headroom;
use super::lent::Pieces;
use super::mapping::Process;
use super::stores::Stores;
use super::window::View;
use crate::error::{self, Result};
use crate::steps::step;

/// Blocks of this size and more come from the pool, and pass by reference on one host.
pub const POOLED: usize = 16 << 10;
/// Blocks are multiples of this, so that they can be given back to the kernel one by one.
fn page() -> usize {
    rustix::param::page_size()
}
/// Before the pool grows, it gives back the unused blocks beyond this many bytes.
const SPARE: usize = 64 << 20;
/// A block that stays unused for this long goes back to the kernel.
pub(crate) const IDLE: Duration = Duration::from_secs(2);
/// At most this many blocks go back at a time, so that no call takes long.
const RELEASED_AT_ONCE: usize = 8192;

/// A rank's source of message memory.
#[derive(Clone)]
pub struct Pool(Arc<Inner>);

struct Inner {
    /// How much memory may be shared with the ranks of this host. Beyond it blocks are private.
    shared: usize,
    process: Process,
    arena: OnceLock<Option<Arena>>,
    unused: Mutex<Unused>,
    loans: Mutex<Vec<Loan>>,
    stores: Stores,
}

#[derive(Default)]
struct Unused {
    /// Blocks by size and by whether they are shared, the most recently used last, each with the time at which it came back.
    blocks: BTreeMap<(usize, bool), VecDeque<(Block, Duration)>>,
    bytes: usize,
    now: Duration,
    /// Whether the job is over, so that nothing will age any more.
    is_closed: bool,
}

enum Block {
    Shared { offset: usize, view: View },
    Private(MmapRaw),
}

/// Bytes that a peer reads in place, kept from reuse until it is done with them.
struct Loan {
    bytes: Bytes,
    is_over: Box<dyn Fn() -> bool + Send>,
}

/// The sole right to a block, which returns to the pool when this is dropped.
pub(super) struct Lease {
    pool: Pool,
    block: Option<Block>,
    size: usize,
    forfeit: AtomicBool,
}

impl Pool {
    /// A pool of which up to `shared` bytes can be read by other processes.
    pub fn new(shared: usize) -> Self {
        Self(Arc::new(Inner {
            shared: shared - shared % page(),
            process: Process::current(),
            arena: OnceLock::new(),
            unused: Mutex::default(),
            loans: Mutex::default(),
            stores: Stores::default(),
        }))
    }

    /// Bytes for the caller to overwrite. Until then they may hold an earlier message.
    ///
    /// # Errors
    /// If there is no memory.
    #[inline(always)]
    pub fn allocate(&self, len: usize, align: usize) -> Result<BytesMut> {
        BytesMut::small(len, align)
            .map_or_else(|| self.allocate_large(len, align).map(|(bytes, _)| bytes), Ok)
    }

    /// Bytes that do not fit a cell, and whether they may hold an earlier message.
    fn allocate_large(&self, len: usize, align: usize) -> Result<(BytesMut, bool)> {
        let bytes = if len < POOLED || align > page() {
            BytesMut::zeroed_on_heap(len, align).map(|bytes| (bytes, false))
        } else {
            self.lease(len, true)
                .map(|(lease, is_reused)| (BytesMut::leased(lease, len), is_reused))
        };
        bytes.ok_or_else(|| no_memory(len))
    }

    /// Zeroes.
    ///
    /// # Errors
    /// If there is no memory.
    #[inline(always)]
    pub fn zeroed(&self, len: usize, align: usize) -> Result<BytesMut> {
        let small = BytesMut::small(len, align);
        let (mut bytes, is_reused) =
            small.map_or_else(|| self.allocate_large(len, align), |bytes| Ok((bytes, true)))?;
        if is_reused {
            bytes.fill(0);
        }
        Ok(bytes)
    }

    /// A copy of `bytes`. Panics if there is no memory.
    #[inline(always)]
    pub fn copy(&self, bytes: &[u8], align: usize) -> BytesMut {
        if bytes.len() < POOLED {
            return BytesMut::copy(bytes, align);
        }
        let mut copy = self.allocate(bytes.len(), align).unwrap_or_else(|error| panic!("{error}"));
        copy.copy_from_slice(bytes);
        copy
    }

    /// Bytes that are to be sent. `read` fills each piece of them, given its offset.
    ///
    /// # Errors
    /// If there is no memory.
    #[inline(always)]
    pub fn outgoing(
        &self,
        len: usize,
        align: usize,
        read: impl Fn(usize, &mut [u8]),
    ) -> Result<Bytes> {
        let mut bytes = self.allocate(len, align)?;
        if len < POOLED {
            read(0, &mut bytes)
        } else {
            self.fill(&mut bytes, &read)
        }
        Ok(bytes.freeze())
    }

    /// A copy that is to be sent.
    ///
    /// # Errors
    /// If there is no memory.
    #[inline(always)]
    pub fn outgoing_copy(&self, bytes: &[u8], align: usize) -> Result<Bytes> {
        if bytes.len() < POOLED {
            return Ok(BytesMut::copy(bytes, align).freeze());
        }
        self.outgoing(bytes.len(), align, |at, piece| {
            piece.copy_from_slice(&bytes[at..][..piece.len()])
        })
    }

    /// Fills some of a block in the way that is fastest if a peer reads it next.
    #[inline(never)]
    pub(crate) fn fill(&self, block: &mut [u8], read: Pieces) {
        // In a forked child the locks may be held for ever.
        if self.0.process.has_forked_into_this() {
            read(0, block)
        } else {
            self.0.stores.fill(block, read)
        }
    }

    /// Whether a copy of these bytes into the pool would let peers read them in place.
    #[inline]
    pub fn would_share(&self, bytes: &Bytes) -> bool {
        (POOLED..=self.0.shared).contains(&bytes.len()) && self.locate(bytes).is_none()
    }

    /// A block that peers can read, if there is room for one.
    pub(crate) fn allocate_shared(&self, len: usize) -> Option<BytesMut> {
        let (lease, _) = self.lease(len, false)?;
        Some(BytesMut::leased(lease, len))
    }

    /// A block, and whether it has been used before. One that has not holds zeroes.
    fn lease(&self, len: usize, may_be_private: bool) -> Option<(Lease, bool)> {
        // Four sizes per doubling: the rest of a block is never touched, so it costs no pages.
        let size =
            len.checked_next_multiple_of((len.checked_next_power_of_two()? / 8).max(page()))?;
        let lease = |block| Lease {
            pool: self.clone(),
            block: Some(block),
            size,
            forfeit: AtomicBool::new(false),
        };
        if self.0.process.has_forked_into_this() {
            // The shared part is the parent's, and the locks may be held for ever.
            return Some((lease(may_be_private.then(|| Block::private(size))??), false));
        }
        let take = |is_shared| self.0.unused.lock().take(size, is_shared);
        let shared = take(true).or_else(|| self.reclaim().then(|| take(true))?);
        let reused = shared.or_else(|| may_be_private.then(|| take(false))?);
        let is_reused = reused.is_some();
        Some((lease(reused.or_else(|| self.grow(len, size, may_be_private))?), is_reused))
    }

    /// A new block of `size` bytes, of which `len` are about to be filled.
    fn grow(&self, len: usize, size: usize, may_be_private: bool) -> Option<Block> {
        self.release(RELEASED_AT_ONCE, |unused, _| unused > SPARE);
        if !headroom::has_room_for(len) {
            self.release(usize::MAX, |_, _| true);
            headroom::has_room_for(len).then_some(())?;
        }
        let shared =
            || self.arena()?.take(size).map(|(offset, view)| Block::Shared { offset, view });
        shared().or_else(|| may_be_private.then(|| Block::private(size))?)
    }

    fn arena(&self) -> Option<&Arena> {
        let make = || (self.0.shared > 0).then(|| Arena::new(self.0.shared).ok()).flatten();
        self.0.arena.get_or_init(make).as_ref()
    }

    /// Gives at most `most` unused blocks back, oldest first, while `wanted(unused bytes, age)` holds.
    fn release(&self, most: usize, wanted: impl Fn(usize, Duration) -> bool) {
        let (arena, mut has_released) = (self.0.arena.get().and_then(Option::as_ref), false);
        let oldest = std::iter::from_fn(|| self.0.unused.lock().take_oldest(&wanted));
        for (block, size) in oldest.take(most) {
            if let (Block::Shared { offset, view }, Some(arena)) = (block, arena) {
                // SAFETY: a block is unused only when its lease is over, and loans hold leases.
                unsafe { arena.give_back(offset, view, size) };
                has_released = true;
            }
        }
        arena.filter(|_| has_released).inspect(|arena| arena.unmap_unused());
    }

    /// Lets time pass, and gives back what has been idle.
    pub(crate) fn tick(&self, passed: Duration) {
        self.reclaim();
        self.0.unused.lock().now += passed;
        self.release(RELEASED_AT_ONCE, |_, age| age >= IDLE);
    }

    /// A read-only descriptor of the shared part.
    pub(crate) fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.arena().map(Arena::descriptor)
    }

    /// Where `bytes` lie in the shared part, if they do.
    pub(crate) fn locate(&self, bytes: &Bytes) -> Option<usize> {
        let lease = bytes.lease().filter(|lease| Arc::ptr_eq(&lease.pool.0, &self.0))?;
        Some(lease.offset()? + (bytes.as_ptr().addr() - lease.memory().0.addr().get()))
    }

    /// Keeps `bytes` from reuse until `is_over` says that the peer cannot read them any more.
    pub(crate) fn lend(&self, bytes: Bytes, is_over: impl Fn() -> bool + Send + 'static) {
        self.0.loans.lock().push(Loan { bytes, is_over: Box::new(is_over) });
    }

    /// Ends the loans that are over, and returns whether there was one.
    pub(super) fn reclaim(&self) -> bool {
        let mut loans = self.0.loans.lock();
        let before = loans.len();
        loans.retain(|loan| {
            step();
            !(loan.is_over)()
        });
        loans.len() < before
    }

    /// Ends the pool's part in a job. Blocks that are still lent are never used again, and their
    /// pages go when the last process unmaps them.
    pub(crate) fn close(&self) {
        self.reclaim();
        for Loan { bytes, .. } in self.0.loans.lock().drain(..) {
            bytes.lease().expect("only pooled bytes are lent").forfeit();
        }
        self.0.unused.lock().is_closed = true;
        self.release(usize::MAX, |_, _| true);
    }
}

impl Block {
    fn private(size: usize) -> Option<Self> {
        let map = MmapMut::map_anon(size).ok()?;
        // Without huge pages the block is only slower to fill.
        let _ = map.advise(Advice::HugePage);
        map.advise(Advice::DontDump).ok()?;
        Some(Self::Private(map.into()))
    }
}

#[cold]
fn no_memory(len: usize) -> error::Error {
    error::limit(format!("there is no memory for {len} bytes"))
}

impl Unused {
    fn take(&mut self, size: usize, is_shared: bool) -> Option<Block> {
        let (block, _) = self.blocks.get_mut(&(size, is_shared))?.pop_back()?;
        self.bytes -= size;
        Some(block)
    }

    fn take_oldest(&mut self, wanted: impl Fn(usize, Duration) -> bool) -> Option<(Block, usize)> {
        step();
        let firsts = self.blocks.iter_mut().filter(|(_, blocks)| !blocks.is_empty());
        let (&(size, _), blocks) = firsts.min_by_key(|(_, blocks)| blocks[0].1)?;
        wanted(self.bytes, self.now - blocks[0].1).then(|| {
            self.bytes -= size;
            (blocks.pop_front().expect("it is not empty").0, size)
        })
    }
}

impl Lease {
    pub(super) fn pool(&self) -> &Pool {
        &self.pool
    }

    /// Where the block lies in the shared part, if it does.
    fn offset(&self) -> Option<usize> {
        if let Some(Block::Shared { offset, .. }) = self.block { Some(offset) } else { None }
    }

    fn forfeit(&self) {
        self.forfeit.store(true, Ordering::Relaxed);
    }

    /// Whether a peer may read the block for ever. Dropping a handle orders this with its setting.
    pub(super) fn is_forfeit(&self) -> bool {
        self.forfeit.load(Ordering::Relaxed)
    }

    /// Writable, initialised memory that lasts as long as the lease.
    pub(super) fn memory(&self) -> (NonNull<u8>, usize) {
        let start = match self.block.as_ref().expect("taken only on drop") {
            Block::Shared { view, .. } => view.start(),
            Block::Private(map) => NonNull::new(map.as_mut_ptr()).expect("a mapping is never null"),
        };
        (start, self.size)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let block = self.block.take().expect("taken only here");
        // In a forked child the pool's locks may be held for ever.
        if self.is_forfeit() || self.pool.0.process.has_forked_into_this() {
            return;
        }
        let mut unused = self.pool.0.unused.lock();
        let now = unused.now;
        unused.bytes += self.size;
        unused
            .blocks
            .entry((self.size, matches!(block, Block::Shared { .. })))
            .or_default()
            .push_back((block, now));
        if unused.is_closed {
            drop(unused);
            self.pool.release(usize::MAX, |_, _| true);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn a_dropped_block_is_used_again() {
        let pool = Pool::new(8 * MIB);
        let first = pool.allocate(MIB, 8).unwrap().as_ptr();
        assert_eq!(pool.allocate(MIB - 100, 8).unwrap().as_ptr(), first);
    }

    #[test]
    fn a_full_pool_gives_private_memory() {
        let pool = Pool::new(MIB);
        let (shared, private) =
            (pool.allocate(MIB, 8).unwrap().freeze(), pool.allocate(MIB, 8).unwrap().freeze());
        assert_eq!((pool.locate(&shared), pool.locate(&private)), (Some(0), None));
    }

    #[test]
    fn an_unused_private_block_does_not_stand_in_for_a_shared_one() {
        let pool = Pool::new(MIB);
        let (shared, private) = (pool.allocate(MIB, 8).unwrap(), pool.allocate(MIB, 8).unwrap());
        assert!(pool.allocate_shared(MIB).is_none());
        drop((shared, private));
        assert_eq!(pool.locate(&pool.allocate_shared(MIB).unwrap().freeze()), Some(0));
    }

    #[test]
    fn idle_blocks_go_back_and_their_ranges_merge() {
        let pool = Pool::new(2 * MIB);
        drop([pool.copy(&[7; MIB], 8), pool.copy(&[7; MIB], 8)]);
        pool.tick(IDLE);
        let whole = pool.allocate(2 * MIB, 8).unwrap().freeze();
        assert_eq!(pool.locate(&whole), Some(0));
        assert!(whole.iter().all(|&byte| byte == 0));
    }

    #[test]
    fn ten_times_the_blocks_cost_ten_times_the_steps_however_they_are_scattered() {
        let [few, many] = [1000, 10_000].map(|count| {
            let (pool, before) = (Pool::new(1 << 32), crate::steps::taken());
            let mut blocks = Vec::from_iter((0..count).map(|_| pool.allocate(POOLED, 8).ok()));
            blocks.iter_mut().step_by(2).for_each(|block| *block = None);
            pool.release(usize::MAX, |_, _| true);
            blocks.extend((0..count).map(|_| pool.allocate(2 * POOLED, 8).ok()));
            drop(blocks);
            pool.close();
            crate::steps::taken() - before
        });
        assert!(many < 11 * few, "{few} steps grew to {many}");
    }

    #[test]
    fn a_closed_pool_keeps_no_unused_block() {
        let pool = Pool::new(4 * MIB);
        let kept = pool.allocate(MIB, 8).unwrap();
        drop(pool.allocate(2 * MIB, 8).unwrap());
        pool.close();
        drop(kept);
        assert_eq!(pool.0.unused.lock().bytes, 0);
    }

    #[test]
    fn lent_bytes_are_not_written_until_the_loan_is_over() {
        let (pool, over) = (Pool::new(MIB), Arc::new(AtomicBool::new(false)));
        let (bytes, flag) = (pool.allocate(MIB, 8).unwrap().freeze(), over.clone());
        pool.lend(bytes.clone(), move || flag.load(Ordering::Relaxed));
        let Err(bytes) = bytes.try_mut() else { panic!("lent bytes became writable") };
        over.store(true, Ordering::Relaxed);
        assert!(bytes.try_mut().is_ok());
    }

    #[test]
    fn bytes_still_lent_at_the_end_are_never_written() {
        let pool = Pool::new(MIB);
        let bytes = pool.allocate(MIB, 8).unwrap().freeze();
        pool.lend(bytes.clone(), || false);
        pool.close();
        assert!(bytes.try_mut().is_err());
        assert_eq!(pool.locate(&pool.allocate(MIB, 8).unwrap().freeze()), None);
    }
}
