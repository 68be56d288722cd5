//! The loop of a thread that runs one future for a rank: the body of `run`, or a blocking call.
//!
//! When that future is pending, the whole thread has nothing to do. So the loop polls the links until
//! the future is woken, and only after a while hands over to the driver and lets the thread sleep.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use parking_lot::Mutex;

use super::Shared;
use super::poller::Poller;
use super::user_threads::set_body_busy;
use super::waiter::{Spun, THREAD, Thread};

/// The loop returns to its executor after this many polls, since that may have more to run.
const POLLS: usize = 64;

const RUNNING: u8 = 0;
const WOKEN: u8 = 1;
const PARKED: u8 = 2;

/// The future's waker. It sets a flag, and wakes the thread only if that sleeps.
#[derive(Default)]
struct Flag {
    state: AtomicU8,
    sleeper: Mutex<Option<(Waker, Arc<Poller>)>>,
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.swap(WOKEN, AcqRel) == PARKED {
            let sleeper = self.sleeper.lock().take();
            if let Some((waker, poller)) = sleeper {
                poller.expect_waiter();
                waker.wake();
            }
        }
    }
}

struct Loop {
    flag: Arc<Flag>,
    waker: Waker,
}

thread_local! {
    /// The loop of the last blocking call, so that the next allocates none.
    static SPARE: Cell<Option<Loop>> = const { Cell::new(None) };
}

/// Makes the thread's state that of a loop, until this is dropped.
struct Entered<'a> {
    inner: &'a mut Thread,
    outer: Thread,
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        *self.inner = THREAD.replace(self.outer);
    }
}

impl Loop {
    fn new() -> Self {
        let flag = Arc::new(Flag::default());
        Self { waker: flag.clone().into(), flag }
    }

    #[inline]
    fn poll<F: Future>(
        &self,
        shared: &Shared,
        thread: &mut Thread,
        mut future: Pin<&mut F>,
        cx: &mut Context<'_>,
    ) -> Poll<F::Output> {
        let state = &self.flag.state;
        for _ in 0..POLLS {
            state.swap(RUNNING, Acquire);
            shared.ledger.iter().for_each(|ledger| ledger.set_paused(false));
            let entered = Entered { outer: THREAD.replace(*thread), inner: thread };
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&self.waker))
            {
                return Poll::Ready(output);
            }
            drop(entered);
            thread.regain_control();
            let is_woken = || state.load(Relaxed) == WOKEN;
            let spun = if is_woken() {
                Spun::Done
            } else {
                shared.ledger.iter().for_each(|ledger| ledger.set_paused(true));
                shared.spin_in_loop(thread, is_woken)
            };
            if spun == Spun::Idle {
                let earlier =
                    self.flag.sleeper.lock().replace((cx.waker().clone(), shared.poller.clone()));
                drop(earlier);
                shared.poller.hand_over();
                if state.compare_exchange(RUNNING, PARKED, AcqRel, Relaxed).is_ok() {
                    return Poll::Pending;
                }
            } else if spun == Spun::Busy || !tokio::task::coop::has_budget_remaining() {
                break;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

impl Shared {
    /// Runs the one future of the thread that awaits this.
    pub(crate) async fn run_alone<F: Future>(&self, future: F) -> F::Output {
        let own = Loop::new();
        let (mut future, mut thread) = (pin!(future), Thread::of_loop(self, &own.waker));
        poll_fn(|cx| {
            set_body_busy(true);
            let poll = own.poll(self, &mut thread, future.as_mut(), cx);
            set_body_busy(poll.is_ready());
            poll
        })
        .await
    }

    /// Makes one poll under `waker` as the loop would.
    #[cfg(feature = "sim")]
    pub(crate) fn as_own_loop<T>(&self, waker: &Waker, poll: impl FnOnce() -> T) -> T {
        let mut thread = Thread::of_loop(self, waker);
        let _entered = Entered { outer: THREAD.replace(thread), inner: &mut thread };
        poll()
    }

    /// Blocks the calling thread until `future` has ended.
    #[inline]
    pub(crate) fn block_on<F: Future>(&self, future: F) -> F::Output {
        let (own, mut blocked) = (SPARE.take().unwrap_or_else(Loop::new), None);
        let (mut future, mut thread) = (pin!(future), Thread::of_loop(self, &own.waker));
        let output = futures_lite::future::block_on(poll_fn(|cx| {
            let poll = own.poll(self, &mut thread, future.as_mut(), cx);
            if poll.is_pending() && blocked.is_none() {
                blocked = Some(self.block_thread());
            }
            poll
        }));
        SPARE.set(Some(own));
        self.stop_polling();
        output
    }
}
