//! What the library does to the process that has loaded it.

use std::ffi::{CStr, CString, OsStr, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;

use findshlibs::{SharedLibrary, TargetSharedLibrary};

use super::Address;

unsafe extern "C" {
    static mut stdout: *mut libc::FILE;
}

/// The file of the loaded object that holds an address.
pub(super) fn object_at(address: *const c_void) -> Option<&'static CStr> {
    let mut info = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: dladdr fills the struct if it succeeds. The name lasts while its object is loaded.
    unsafe {
        (libc::dladdr(address, info.as_mut_ptr()) != 0)
            .then(|| CStr::from_ptr(info.assume_init().dli_fname))
    }
}

pub(super) fn own_file() -> Option<&'static CStr> {
    object_at(own_file as *const c_void)
}

/// Takes the library out of `LD_PRELOAD`. Every MPI exports the same names, so it would capture the calls of a
/// child that is linked to another.
pub extern "C" fn on_load() {
    const VARIABLE: &str = "LD_PRELOAD";
    let (Some(list), Some(own)) = (std::env::var_os(VARIABLE), own_file()) else { return };
    let file = |name| std::fs::canonicalize(OsStr::from_bytes(name)).ok();
    let own = file(own.to_bytes());
    let names = list.as_bytes().split(|byte| b": ".contains(byte)).filter(|name| !name.is_empty());
    let (ours, others): (Vec<_>, Vec<_>) =
        names.partition(|name| own.is_some() && file(name) == own);
    // SAFETY: a preloaded library is initialised before the program can start a thread.
    unsafe {
        match (&ours[..], &others[..]) {
            ([], _) => {}
            (_, []) => std::env::remove_var(VARIABLE),
            _ => std::env::set_var(VARIABLE, OsStr::from_bytes(&others.join(&b':'))),
        }
    }
}

/// The file of another MPI library in this process, if there is one.
pub(crate) fn other_mpi() -> Option<String> {
    let mut candidates = Vec::new();
    TargetSharedLibrary::each(|object| {
        let name = Path::new(object.name()).file_name().unwrap_or_default();
        if name.as_bytes().starts_with(b"libmpi") {
            candidates.extend(CString::new(object.name().as_bytes()));
        }
    });
    // A profiling tool defines MPI_Init too, but only a library defines PMPI_Init.
    let definer = |name: &CString| {
        // SAFETY: the object is loaded already, so no code of its runs, and it stays loaded.
        unsafe {
            let object = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            let init = (!object.is_null()).then(|| libc::dlsym(object, c"PMPI_Init".as_ptr()))?;
            libc::dlclose(object);
            object_at(init)
        }
    };
    let other = candidates.iter().filter_map(definer).find(|&file| Some(file) != own_file());
    other.map(|file| file.to_string_lossy().into_owned())
}

/// Runs `work` with signals blocked, so that the threads which it starts never get one.
pub(crate) fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        // These go to the thread that caused them.
        for signal in super::crash::SIGNALS {
            libc::sigdelset(all.as_mut_ptr(), signal);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), before.as_mut_ptr());
    }
    let result = work();
    // SAFETY: the call above has filled it.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), null_mut()) };
    result
}

/// Has C's standard output written line by line. Under a launcher it is a pipe, so a rank that hangs or
/// is killed would otherwise keep what it has printed.
pub(crate) fn write_whole_lines() {
    unsafe extern "C" {
        fn __fbufsize(stream: *mut libc::FILE) -> usize;
    }
    // SAFETY: the stream is C's own. glibc lets its mode change at any time.
    unsafe {
        // A buffer of one byte means that the program has turned buffering off.
        if __fbufsize(stdout) != 1 {
            libc::fflush(stdout);
            libc::setvbuf(stdout, null_mut(), libc::_IOLBF, 0);
        }
    }
}

/// Writes what the program has printed or written through C's streams.
pub(crate) fn flush_output() {
    // SAFETY: it takes no memory of ours. Flushing all streams would wait for a thread that reads its input.
    unsafe { libc::fflush(stdout) };
}

/// Ends the process without running its exit handlers, which may make MPI calls.
pub(crate) fn exit(status: u8) -> ! {
    // SAFETY: neither takes memory of ours. The alarm ends a flush that waits for another thread's lock.
    unsafe {
        libc::signal(libc::SIGALRM, libc::SIG_DFL);
        libc::alarm(1);
        libc::fflush(null_mut());
        libc::_exit(status.into())
    }
}

/// Memory for the program, aligned to a cache line. It gives `None` if there is not so much.
pub(crate) fn allocate(size: usize) -> Option<usize> {
    let mut memory = null_mut();
    // SAFETY: the alignment is a power of two, and the place is valid.
    (unsafe { libc::posix_memalign(&mut memory, 64, size.max(1)) } == 0)
        .then(|| memory.expose_provenance())
}

/// Frees what the program has from [`allocate`].
pub(crate) fn free(memory: Address) {
    // SAFETY: the standard demands that the program passes such memory, once.
    unsafe { libc::free(memory.pointer().cast()) }
}
