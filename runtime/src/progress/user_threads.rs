//! What the program's threads tell of themselves as they wait in the library. The [sampler](super::sampler)
//! makes up its mind from that.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use super::Shared;
use super::waiter::THREAD;

#[derive(Default)]
pub(crate) struct UserThreads {
    /// Requests that were polled and found unfinished.
    waiting: AtomicUsize,
    /// Those of them that are [`Awaited::Elsewhere`].
    waiting_elsewhere: AtomicUsize,
    body: OnceLock<Arc<Body>>,
    /// Tasks of tokio's that sleep in a blocking call.
    blocked_tasks: AtomicUsize,
    /// Given that number, it tells whether another task is running.
    has_running_task: OnceLock<Box<dyn Fn(usize) -> bool + Send + Sync>>,
}

/// A thread that runs the body of one rank or more.
pub(super) struct Body {
    /// Its folder in `/proc`, if there is one.
    pub folder: Option<PathBuf>,
    /// It is clear only while the thread sleeps in a rank's own loop, so a wait that polling ends costs nothing.
    is_busy: AtomicBool,
}

thread_local! {
    static BODY: OnceCell<Arc<Body>> = const { OnceCell::new() };
}

/// Who awaits a request.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Awaited {
    No,
    /// The body's own loop or a worker, which say so when they sleep.
    Here,
    /// Another executor, or a blocking call on another thread.
    Elsewhere,
}

/// Counts a thread as asleep in a blocking call until it is dropped. A task has a counter.
pub(super) struct Blocked<'a>(Option<&'a AtomicUsize>);

impl Drop for Blocked<'_> {
    fn drop(&mut self) {
        match self.0 {
            Some(count) => _ = count.fetch_sub(1, Relaxed),
            None => set_body_busy(true),
        }
    }
}

impl Body {
    pub(super) fn is_busy(&self) -> bool {
        self.is_busy.load(Relaxed)
    }
}

/// Does nothing unless the calling thread runs a body.
pub(super) fn set_body_busy(is_busy: bool) {
    let _ = BODY.try_with(|body| body.get().map(|body| body.is_busy.store(is_busy, Relaxed)));
}

impl Shared {
    /// Counts a request among those that wait under a `waker`, or stops doing so. `counted` is the request's own.
    #[inline(always)]
    pub(crate) fn set_waiting(&self, counted: &mut Awaited, waker: Option<&Waker>) {
        let is_body = || BODY.try_with(|body| body.get().is_some()) == Ok(true);
        let awaited = match waker {
            None => Awaited::No,
            Some(_) if THREAD.get().is_worker_of(self) => Awaited::Here,
            Some(waker) if THREAD.get().is_loops_waker(waker) && is_body() => Awaited::Here,
            Some(_) => Awaited::Elsewhere,
        };
        let before = std::mem::replace(counted, awaited);
        let count = |count: &AtomicUsize, was, is| match (was, is) {
            (false, true) => _ = count.fetch_add(1, Relaxed),
            (true, false) => _ = count.fetch_sub(1, Relaxed),
            _ => {}
        };
        let UserThreads { waiting, waiting_elsewhere, .. } = &self.user_threads;
        count(waiting, before != Awaited::No, awaited != Awaited::No);
        count(waiting_elsewhere, before == Awaited::Elsewhere, awaited == Awaited::Elsewhere);
    }

    /// The calling thread goes to sleep in a blocking call.
    pub(super) fn block_thread(&self) -> Blocked<'_> {
        let count = THREAD.get().is_worker_of(self).then_some(&self.user_threads.blocked_tasks);
        match count {
            Some(count) => _ = count.fetch_add(1, Relaxed),
            None => set_body_busy(false),
        }
        Blocked(count)
    }
}

impl UserThreads {
    /// The calling thread runs the rank's body.
    pub(crate) fn adopt_body(&self) {
        let new = || {
            let folder = Path::new("/proc/thread-self").canonicalize().ok();
            Arc::new(Body { folder, is_busy: AtomicBool::new(true) })
        };
        self.body.get_or_init(|| BODY.with(|body| body.get_or_init(new).clone()));
    }

    pub(crate) fn watch_tasks(&self, has_running_task: Box<dyn Fn(usize) -> bool + Send + Sync>) {
        self.has_running_task.get_or_init(|| has_running_task);
    }

    #[inline]
    pub(super) fn has_waiting_request(&self) -> bool {
        self.waiting.load(Relaxed) > 0
    }

    pub(super) fn waits_elsewhere(&self) -> bool {
        self.waiting_elsewhere.load(Relaxed) > 0
    }

    /// A service has none.
    pub(super) fn body(&self) -> Option<&Body> {
        self.body.get().map(Arc::as_ref)
    }

    pub(super) fn has_running_task(&self) -> bool {
        self.has_running_task.get().is_some_and(|has| has(self.blocked_tasks.load(Relaxed)))
    }
}
