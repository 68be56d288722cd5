//! Counts the elementary steps of the pool, for the tests of its costs.

#[cfg(test)]
thread_local! {
    static STEPS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

#[inline(always)]
pub(crate) fn step() {
    #[cfg(test)]
    STEPS.set(STEPS.get() + 1);
}

/// How many steps this thread has taken.
#[cfg(test)]
pub(crate) fn taken() -> u64 {
    STEPS.get()
}
