//! One task of the rank, such as a collective. When it has ended, it can run another future of the same
//! type, so a collective that is called in a loop allocates nothing even if it has to wait.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::task::{Context, Poll, Wake, Waker};

use parking_lot::Mutex;

use super::Shared;
use super::tasks::Run;

/// It has been woken since its last poll began. Unless it is also busy, it is in the queue.
const WOKEN: u8 = 1;
/// It is being polled, or has no future.
const BUSY: u8 = 2;

pub(crate) struct Task<F: Future> {
    shared: Arc<Shared>,
    state: AtomicU8,
    /// Whether only the program's own threads may run it.
    is_tied: AtomicBool,
    /// Only the thread that has made it busy takes this lock.
    future: Mutex<Pin<Box<Option<F>>>>,
    end: Mutex<End<F::Output>>,
}

enum End<T> {
    Awaited(Option<Waker>),
    /// With no output if the task was cancelled.
    Reached(Option<T>),
    /// Nobody will collect the output.
    Detached,
}

/// A task, as its request sees it.
pub(crate) trait Join<T>: Send + Sync {
    fn shared(&self) -> &Arc<Shared>;
    /// Takes the output, or `None` if the task was cancelled. Until then any `waker` is kept.
    fn collect(&self, waker: Option<&Waker>) -> Poll<Option<T>>;
    /// Has the output dropped.
    fn detach(&self);
}

impl<F: Future<Output: Send> + Send + 'static> Task<F> {
    pub(crate) fn new(shared: Arc<Shared>) -> Arc<Self> {
        Arc::new(Self {
            shared,
            state: AtomicU8::new(BUSY),
            is_tied: AtomicBool::new(false),
            future: Mutex::new(Box::pin(None)),
            end: Mutex::new(End::Detached),
        })
    }

    /// Whether it can be started: no request, waker or queue refers to it.
    #[inline]
    pub(crate) fn is_free(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) == 1
    }

    /// Says whether a free task's next future is [tied](super::tied).
    #[inline]
    pub(crate) fn tie(&self, is_tied: bool) {
        self.is_tied.store(is_tied, Relaxed);
    }

    /// Gives a free task a future. If it `starts_here`, this thread polls it at once, and gets the
    /// output if that was enough.
    #[inline(always)]
    pub(crate) fn start(
        self: &Arc<Self>,
        starts_here: bool,
        make: impl FnOnce() -> F,
    ) -> Poll<F::Output> {
        let mut future = self.future.lock();
        future.set(Some(make()));
        self.state.store(if starts_here { BUSY } else { BUSY | WOKEN }, Relaxed);
        if starts_here
            && let Poll::Ready(output) = Self::poll(future.as_mut(), &self.clone().into())
        {
            return Poll::Ready(output);
        }
        drop(future);
        *self.end.lock() = End::Awaited(None);
        self.rest();
        Poll::Pending
    }

    #[inline(always)]
    fn poll(mut future: Pin<&mut Option<F>>, waker: &Waker) -> Poll<F::Output> {
        let Some(running) = future.as_mut().as_pin_mut() else { return Poll::Pending };
        let output = std::task::ready!(running.poll(&mut Context::from_waker(waker)));
        future.set(None);
        Poll::Ready(output)
    }

    /// A poll has left it pending.
    fn rest(self: &Arc<Self>) {
        if self.state.fetch_and(!BUSY, AcqRel) & WOKEN != 0 {
            self.shared.schedule(self.clone(), self.is_tied.load(Relaxed));
        }
    }

    fn finish(&self, output: Option<F::Output>) {
        let mut end = self.end.lock();
        let End::Awaited(waker) = &mut *end else { return drop((end, output)) };
        let waker = waker.take();
        *end = End::Reached(output);
        drop(end);
        if let Some(waker) = waker {
            self.shared.note_ending();
            waker.wake();
        }
    }
}

impl<F: Future<Output: Send> + Send + 'static> Wake for Task<F> {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.fetch_or(WOKEN, AcqRel) == 0 {
            self.shared.schedule(self.clone(), self.is_tied.load(Relaxed));
        }
    }
}

impl<F: Future<Output: Send> + Send + 'static> Run for Task<F> {
    fn run(self: Arc<Self>) {
        self.state.swap(BUSY, Acquire);
        let poll = Self::poll(self.future.lock().as_mut(), &self.clone().into());
        match poll {
            Poll::Ready(output) => self.finish(Some(output)),
            Poll::Pending => self.rest(),
        }
    }

    fn cancel(&self) {
        self.future.lock().set(None);
        self.finish(None);
    }
}

impl<F: Future<Output: Send> + Send + 'static> Join<F::Output> for Task<F> {
    fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    fn collect(&self, waker: Option<&Waker>) -> Poll<Option<F::Output>> {
        let mut end = self.end.lock();
        let earlier = match &mut *end {
            End::Awaited(known) => {
                let is_new =
                    |waker: &&Waker| !known.as_ref().is_some_and(|known| known.will_wake(waker));
                waker.filter(is_new).and_then(|waker| known.replace(waker.clone()))
            }
            End::Reached(output) => return Poll::Ready(output.take()),
            End::Detached => return Poll::Ready(None),
        };
        // Dropping a waker may run an executor's code, which must not find the lock held.
        drop((end, earlier));
        Poll::Pending
    }

    fn detach(&self) {
        let earlier = std::mem::replace(&mut *self.end.lock(), End::Detached);
        drop(earlier);
    }
}
