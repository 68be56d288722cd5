//! Requests that the layer above ends, with no operation or task of their own.

use std::cell::RefCell;
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use super::rank::Rank;
use super::unseen::{IfDropped, Unseen};
use super::{Communicator, Request};
use crate::error::{self, Error, Result};
use crate::progress::{Join, Shared};

/// The means to end a request. Dropping it fails the request.
pub struct Promise<U>(Option<Arc<dyn Resolve<U>>>);

trait Resolve<U>: Send + Sync {
    fn resolve(&self, result: Result<U>);
    fn is_wanted(&self) -> bool;
}

struct Slot<U, F> {
    rank: Arc<Rank>,
    label: Option<u64>,
    if_dropped: IfDropped,
    state: Mutex<State<U, F>>,
}

struct State<U, F> {
    result: Option<Result<U>>,
    finish: Option<F>,
    waker: Option<Waker>,
    is_wanted: bool,
}

thread_local! {
    /// The address of the rank whose waits are being noted, if any, and their labels.
    static WAITS: RefCell<(usize, Vec<u64>)> = const { RefCell::new((0, Vec::new())) };
}

impl Communicator {
    /// A request, and the means to end it. `finish` makes its result, on the thread that collects that.
    pub fn promise<U: Send + 'static, T>(
        &self,
        label: Option<u64>,
        if_dropped: IfDropped,
        finish: impl FnOnce(Result<U>) -> Result<T> + Send + 'static,
    ) -> (Promise<U>, Request<T>) {
        let state = State { result: None, finish: Some(finish), waker: None, is_wanted: true };
        let (rank, state) = (self.id.rank.clone(), Mutex::new(state));
        let slot = Arc::new(Slot { rank, label, if_dropped, state });
        (Promise(Some(slot.clone())), Request::joining(slot))
    }

    /// A request that has failed at once, and whose error is not lost if it is dropped.
    pub fn failed<T>(&self, if_dropped: IfDropped, error: Error) -> Request<T> {
        Request::unseen(Unseen::new(&self.id.rank, error, if_dropped))
    }

    /// Runs `poll`, and gives the labels of this rank's promises that it has waited for.
    pub fn note_waits<T>(&self, poll: impl FnOnce() -> T) -> (T, Vec<u64>) {
        struct Restore((usize, Vec<u64>));
        impl Drop for Restore {
            fn drop(&mut self) {
                WAITS.set(std::mem::take(&mut self.0));
            }
        }
        let _outer = Restore(WAITS.replace((Arc::as_ptr(&self.id.rank).addr(), Vec::new())));
        (poll(), WAITS.take().1)
    }
}

impl<U> Promise<U> {
    /// Ends the request.
    pub fn resolve(mut self, result: Result<U>) {
        self.0.take().expect("it is resolved once").resolve(result);
    }

    /// Whether the request is still there.
    pub fn is_wanted(&self) -> bool {
        self.0.as_ref().is_some_and(|slot| slot.is_wanted())
    }
}

impl<U> Drop for Promise<U> {
    fn drop(&mut self) {
        if let Some(slot) = self.0.take() {
            slot.resolve(Err(error::closed("this rank's job or its executor has ended")));
        }
    }
}

impl<U, T, F: FnOnce(Result<U>) -> Result<T>> Slot<U, F> {
    fn finish(&self, finish: F, result: Result<U>) -> Result<T, Unseen> {
        finish(result).map_err(|error| Unseen::new(&self.rank, error, self.if_dropped))
    }

    /// Changes the state, and disposes of a result that nobody will collect.
    fn change(&self, change: impl FnOnce(&mut State<U, F>)) -> Option<Waker> {
        let mut state = self.state.lock();
        change(&mut state);
        let unwanted = if state.is_wanted { None } else { state.result.take() };
        let (finish, waker) = (state.finish.take_if(|_| unwanted.is_some()), state.waker.take());
        drop(state);
        if let (Some(finish), Some(Err(error))) = (finish, unwanted) {
            drop(self.finish(finish, Err(error)));
        }
        waker
    }
}

impl<U: Send, T, F: FnOnce(Result<U>) -> Result<T> + Send> Resolve<U> for Slot<U, F> {
    fn resolve(&self, result: Result<U>) {
        if let Some(waker) = self.change(|state| state.result = Some(result)) {
            self.rank.note_ending();
            waker.wake();
        }
    }

    fn is_wanted(&self) -> bool {
        self.state.lock().is_wanted
    }
}

impl<U: Send, T, F: FnOnce(Result<U>) -> Result<T> + Send> Join<Result<T, Unseen>> for Slot<U, F> {
    fn shared(&self) -> &Arc<Shared> {
        &self.rank.shared
    }

    fn collect(&self, waker: Option<&Waker>) -> Poll<Option<Result<T, Unseen>>> {
        let mut state = self.state.lock();
        if let Some(result) = state.result.take() {
            let finish = state.finish.take();
            drop(state);
            return Poll::Ready(finish.map(|finish| self.finish(finish, result)));
        }
        let Some(waker) = waker else { return Poll::Pending };
        let is_known = state.waker.as_ref().is_some_and(|known| known.will_wake(waker));
        let earlier = if is_known { None } else { state.waker.replace(waker.clone()) };
        // Dropping a waker may run an executor's code, which must not find the lock held.
        drop((state, earlier));
        WAITS.with_borrow_mut(|(rank, labels)| {
            labels.extend(self.label.filter(|_| *rank == Arc::as_ptr(&self.rank).addr()));
        });
        Poll::Pending
    }

    fn detach(&self) {
        self.change(|state| state.is_wanted = false);
    }
}
