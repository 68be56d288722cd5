//! Receives that the program does not complete. A short message reaches its buffer only when its request
//! is polled, so the library must poll these by itself.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::{Progress, REQUESTS, Request, State, idle};
use crate::point_to_point::Receive;

/// Requests that the program has freed while they still needed its buffers.
static FREED: Mutex<Vec<Request>> = Mutex::new(Vec::new());
static HAS_FREED: AtomicBool = AtomicBool::new(false);

/// A barrier looks at this many requests, so that its cost does not grow with their number.
const FORGOTTEN: usize = 64;

pub(super) fn keep(request: Request) {
    let mut freed = FREED.lock();
    freed.push(request);
    HAS_FREED.store(true, Relaxed);
}

/// Completes the freed requests that have ended. The program can learn of that only through a later message
/// or collective, so each call that gives it one ends with this.
#[inline(always)]
pub fn tend_freed() {
    #[cold]
    fn tend() {
        let mut freed = FREED.lock();
        freed.retain_mut(|request| request.poll(&mut idle()) == Progress::Pending);
        HAS_FREED.store(!freed.is_empty(), Relaxed);
    }
    if HAS_FREED.load(Relaxed) {
        tend();
    }
}

/// Delivers the messages of receives that nobody waits for. Some programs use a barrier in the place of a
/// wait, which is wrong, but works on other MPIs.
#[inline]
pub(crate) fn deliver_forgotten() {
    REQUESTS.for_each(FORGOTTEN, |request| {
        if let State::Receiving(_) = request.state {
            request.poll(&mut idle());
        }
    });
}

/// The receives that the program has never completed. Their buffers may be gone by now, so they still match
/// messages but deliver none.
pub(crate) fn take_forgotten() -> Vec<Receive> {
    let mut receives = Vec::new();
    REQUESTS.for_each(usize::MAX, |request| {
        match std::mem::replace(&mut request.state, State::Inactive) {
            State::Receiving(receive) => receives.push(receive.without_buffer()),
            other => request.state = other,
        }
    });
    receives
}
