//! Counts the elementary steps of the core and the pool, for the tests of their costs.
//!
//! Every look at an operation, a communicator, a queued item, a pooled block or a link is a step, so a
//! scan shows in the count wherever it is written.

#[cfg(any(test, feature = "sim"))]
thread_local! {
    static STEPS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

#[inline(always)]
pub(crate) fn step() {
    #[cfg(any(test, feature = "sim"))]
    STEPS.set(STEPS.get() + 1);
}

/// How many steps this thread has taken.
#[cfg(any(test, feature = "sim"))]
pub fn taken() -> u64 {
    STEPS.get()
}
