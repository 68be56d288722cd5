//! Memory that processes share, and what a forked child gets in its place.
//!
//! A child would share these pages with its parent, and each would see the other's later writes. So
//! a child does not inherit them. A fork handler fills the gaps, which the child's own allocations
//! could otherwise take.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::fs::{MemfdFlags, SealFlags};
use rustix::mm::{MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

/// What a mapping is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Contents {
    /// This rank's pool. A child that touches it gets SIGSEGV.
    OwnPool,
    /// A peer's pool, which is read-only. A child that touches it gets SIGSEGV.
    PeersPool,
    /// Rings and flags. A child gets private zeroes, so that it can drop what it has inherited.
    Rings,
}

/// The length and the contents of every mapping, by address.
type Mappings = BTreeMap<usize, (usize, Contents)>;

/// It is std's lock because a forked child can release that whatever other threads were doing.
static MAPPINGS: Mutex<Mappings> = Mutex::new(BTreeMap::new());
/// How many forks lie between this process and the one that first made a [`Process`].
static FORKS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The forking thread holds the lock from before the fork until after it.
    static HELD: Cell<Option<ManuallyDrop<MutexGuard<'static, Mappings>>>> = const { Cell::new(None) };
}

fn mappings() -> MutexGuard<'static, Mappings> {
    MAPPINGS.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before_fork() {
    HELD.set(Some(ManuallyDrop::new(mappings())));
}

extern "C" fn in_parent() {
    drop(HELD.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Relaxed);
    let Some(mappings) = HELD.take().map(ManuallyDrop::into_inner) else { return };
    for (&start, &(len, contents)) in mappings.iter() {
        let access = match contents {
            Contents::Rings => ProtFlags::READ | ProtFlags::WRITE,
            Contents::OwnPool | Contents::PeersPool => ProtFlags::empty(),
        };
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::FIXED_NOREPLACE;
        // SAFETY: it replaces nothing. It fails if the gap was filled at an earlier fork.
        let _ = unsafe { rustix::mm::mmap_anonymous(start as *mut _, len, access, flags) };
    }
}

/// Tells a process from its forked children, with no system call.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Process(u64);

impl Process {
    pub(crate) fn current() -> Self {
        static HANDLERS: Once = Once::new();
        HANDLERS.call_once(|| {
            // SAFETY: the child's handler only makes system calls, and releases a lock that it holds.
            unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
        });
        Self(FORKS.load(Relaxed))
    }

    #[inline(always)]
    pub(crate) fn has_forked_into_this(self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }
}

/// A shared mapping of a file, which forks and core dumps leave out.
pub(crate) struct Mapping(ManuallyDrop<MmapRaw>);

impl Mapping {
    pub(crate) fn new(
        file: &File,
        offset: usize,
        len: usize,
        contents: Contents,
    ) -> io::Result<Self> {
        Process::current();
        let (mut options, mut mappings) = (MmapOptions::new(), mappings());
        options.offset(offset as u64).len(len);
        let map = match contents {
            Contents::PeersPool => options.map_raw_read_only(file)?,
            Contents::OwnPool | Contents::Rings => options.map_raw(file)?,
        };
        map.advise(Advice::DontFork)?;
        map.advise(Advice::DontDump)?;
        mappings.insert(map.as_ptr().addr(), (len, contents));
        Ok(Self(ManuallyDrop::new(map)))
    }
}

impl std::ops::Deref for Mapping {
    type Target = MmapRaw;

    #[inline(always)]
    fn deref(&self) -> &MmapRaw {
        &self.0
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let mut mappings = mappings();
        mappings.remove(&self.as_ptr().addr());
        // SAFETY: it is not used again. It goes under the lock, so that no fork sees half of this.
        unsafe { ManuallyDrop::drop(&mut self.0) };
    }
}

/// Makes a nameless file whose size nobody can change, so that no mapping of it can fault.
pub(crate) fn sealed_memfd(name: &str, len: usize) -> io::Result<File> {
    // Passing `ulimit -f` would raise SIGXFSZ rather than fail.
    if getrlimit(Resource::Fsize).current.is_some_and(|most| most < len as u64) {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let file = rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    rustix::fs::ftruncate(&file, len as u64)?;
    rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file.into())
}
