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

use parking::Parker;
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

/// The loop of a blocking call, with what its thread sleeps on and the waker that ends that sleep.
struct Blocking(Loop, Parker, Waker);

thread_local! {
    /// The loop of the last blocking call, so that the next allocates none.
    static SPARE: Cell<Option<Box<Blocking>>> = const { Cell::new(None) };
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
                if shared.settings.ties_operators && !shared.tied.may_sleep(&self.waker) {
                    continue;
                }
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

    /// Runs the start of a blocking call, which may linger for messages as it would in the loop. That is
    /// often all it needs, and costs less. It must not poll a request.
    #[inline(always)]
    pub(crate) fn lingering<T>(&self, start: impl FnOnce() -> T) -> T {
        let mut thread = Thread::of_loop(self, Waker::noop());
        let entered = Entered { outer: THREAD.replace(thread), inner: &mut thread };
        let output = start();
        drop(entered);
        self.stop_polling();
        output
    }

    /// Blocks the calling thread until `future` has ended.
    #[inline]
    pub(crate) fn block_on<F: Future>(&self, future: F) -> F::Output {
        // A C program may call from an exit handler, which runs after its thread's own variables have been dropped.
        let blocking = SPARE.try_with(Cell::take).ok().flatten().unwrap_or_else(|| {
            let (parker, unparker) = parking::pair();
            Box::new(Blocking(Loop::new(), parker, unparker.into()))
        });
        let Blocking(own, parker, unparker) = &*blocking;
        let (mut future, mut thread) = (pin!(future), Thread::of_loop(self, &own.waker));
        let (mut cx, mut blocked) = (Context::from_waker(unparker), None);
        let output = loop {
            if let Poll::Ready(output) = own.poll(self, &mut thread, future.as_mut(), &mut cx) {
                break output;
            }
            blocked.get_or_insert_with(|| self.block_thread());
            parker.park();
        };
        if blocked.is_some() && self.settings.ties_operators {
            self.tied.forget(&own.waker);
        }
        let _ = SPARE.try_with(|spare| spare.set(Some(blocking)));
        self.stop_polling();
        output
    }
}
