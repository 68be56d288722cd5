//! The tasks that only the program's own threads may run, while they wait in the library or test a request.
//!
//! An MPI program's operator need not be safe for threads, and Python's takes the interpreter's lock.

use std::task::Waker;

use parking_lot::Mutex;

use super::tasks::{Runnable, Tasks};

pub(super) struct TiedTasks {
    pub tasks: Tasks,
    /// The blocking calls that sleep. The driver cannot run a task for them, so they must be woken.
    sleepers: Mutex<Vec<Waker>>,
}

impl TiedTasks {
    pub(super) fn new() -> Self {
        Self { tasks: Tasks::new(), sleepers: Mutex::default() }
    }

    pub(super) fn push(&self, task: Runnable) {
        self.tasks.push(task);
        let sleepers = std::mem::take(&mut *self.sleepers.lock());
        sleepers.into_iter().for_each(Waker::wake);
    }

    /// Has a caller woken for the next task. Returns `false` if it has run one instead, and must not sleep.
    pub(super) fn may_sleep(&self, caller: &Waker) -> bool {
        self.forget(caller);
        self.sleepers.lock().push(caller.clone());
        // A task that was pushed before the lock was taken is seen here, and a later one wakes the caller.
        !self.tasks.run_one()
    }

    pub(super) fn forget(&self, caller: &Waker) {
        self.sleepers.lock().retain(|sleeper| !sleeper.will_wake(caller));
    }
}
