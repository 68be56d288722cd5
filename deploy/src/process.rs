//! Starts child processes with the settings that `std` does not offer, and runs the thread that
//! starts them.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{self, Resource, Signal};
use rustix::thread::CpuSet;

/// Runs `work` on this thread, which must outlive the children that are [tethered](tether) to it.
pub fn block_on<T>(work: impl Future<Output = T>) -> io::Result<T> {
    allow_many_files();
    // tokio panics if it has no descriptors left for its signals.
    drop([io::pipe()?, io::pipe()?, io::pipe()?]);
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work))
}

/// Makes the child lead a session of its own, where the terminal's signals do not reach it.
pub fn detach(command: &mut Command) {
    // SAFETY: the hook only makes a system call; it neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(process::setsid().map(drop)?)) };
}

/// Makes the kernel send `signal` to the child if this thread ends first.
pub fn tether(command: &mut Command, signal: Signal) {
    let parent = process::getpid();
    let hook = move || {
        process::set_parent_process_death_signal(Some(signal))?;
        if process::getppid() == Some(parent) { Ok(()) } else { Err(Errno::SRCH.into()) }
    };
    // SAFETY: the hook only makes system calls; it neither allocates nor locks.
    unsafe { command.pre_exec(hook) };
}

/// Lets a debugger that this process starts attach to the child. Yama would otherwise allow only
/// the child's ancestors to attach.
pub fn allow_debugger(command: &mut Command) {
    let tracer = process::PTracer::ProcessID(process::getpid());
    // SAFETY: the hook only makes a system call; it neither allocates nor locks. Without Yama it fails.
    unsafe { command.pre_exec(move || process::set_ptracer(tracer).or(Ok(()))) };
}

/// Lets the child inherit `descriptor` under its present number. It closes with `command`.
pub fn lend(command: &mut Command, descriptor: OwnedFd) {
    // SAFETY: the hook only makes a system call; it neither allocates nor locks.
    unsafe { command.pre_exec(move || Ok(fcntl_setfd(&descriptor, FdFlags::empty())?)) };
}

/// Confines the child to `cpus`.
pub fn pin(command: &mut Command, cpus: CpuSet) {
    // SAFETY: the hook only makes a system call; it neither allocates nor locks.
    unsafe { command.pre_exec(move || Ok(rustix::thread::sched_setaffinity(None, &cpus)?)) };
}

/// Takes a descriptor that the parent lent, and keeps it from this process's own children. Only
/// a process that has one thread may call it.
pub fn adopt(number: RawFd) -> io::Result<OwnedFd> {
    if number <= 2 || std::fs::symlink_metadata(format!("/proc/self/fd/{number}")).is_err() {
        return Err(Errno::BADF.into());
    }
    // SAFETY: the descriptor is open, and no other thread could close it during the borrow.
    let borrowed = unsafe { BorrowedFd::borrow_raw(number) };
    if rustix::io::fcntl_getfd(borrowed)?.contains(FdFlags::CLOEXEC) {
        return Err(Errno::BADF.into());
    }
    fcntl_setfd(borrowed, FdFlags::CLOEXEC)?;
    // SAFETY: all that this process opens is close-on-exec, so this descriptor was inherited and
    // has no owner. It is now marked, so it cannot be adopted twice.
    Ok(unsafe { OwnedFd::from_raw_fd(number) })
}

/// Raises the limit on open files as far as is allowed, but to at most 65,536. A higher limit would
/// slow down a child that closes every possible descriptor.
fn allow_many_files() {
    let mut limit = process::getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(1 << 16);
    limit.current = limit.current.map(|current| current.max(wanted));
    // The old limit is enough for most jobs, and a larger one gets a clear error.
    let _ = process::setrlimit(Resource::Nofile, limit);
}

#[cfg(test)]
mod tests {
    use std::os::fd::{AsRawFd, IntoRawFd};

    use super::*;

    #[test]
    fn only_an_inherited_descriptor_is_adopted_and_only_once() {
        let own = std::fs::File::open("/dev/null").unwrap();
        for number in [-1, 0, own.as_raw_fd(), RawFd::MAX] {
            assert!(adopt(number).is_err(), "{number}");
        }
        let inherited = rustix::io::dup(&own).unwrap().into_raw_fd();
        let adopted = adopt(inherited).unwrap();
        assert!(adopt(adopted.as_raw_fd()).is_err());
    }
}
