//! The collectives, and other tasks of the rank, that can take a step.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

pub(super) trait Run: Send + Sync {
    /// Polls the task once.
    fn run(self: Arc<Self>);
    /// Ends it without a result.
    fn cancel(&self);
}

pub(super) type Runnable = Arc<dyn Run>;

pub(super) struct Tasks {
    /// `None` once no thread is left to run them.
    ready: Mutex<Option<VecDeque<Runnable>>>,
    /// Changed only under the lock.
    has_ready: AtomicBool,
}

impl Tasks {
    pub(super) fn new() -> Self {
        Self { ready: Mutex::new(Some(VecDeque::new())), has_ready: AtomicBool::new(false) }
    }

    pub(super) fn push(&self, task: Runnable) {
        let mut ready = self.ready.lock();
        let Some(queue) = &mut *ready else {
            drop(ready);
            return task.cancel();
        };
        queue.push_back(task);
        self.has_ready.store(true, Relaxed);
    }

    #[inline]
    pub(super) fn has_ready(&self) -> bool {
        self.has_ready.load(Relaxed)
    }

    pub(super) fn has_ready_under_lock(&self) -> bool {
        self.ready.lock().as_ref().is_some_and(|queue| !queue.is_empty())
    }

    /// Polls one task, and returns whether there was one. No lock may be held.
    #[inline]
    pub(super) fn run_one(&self) -> bool {
        self.has_ready() && self.pop().map(Run::run).is_some()
    }

    fn pop(&self) -> Option<Runnable> {
        let mut ready = self.ready.lock();
        let queue = ready.as_mut()?;
        self.has_ready.store(queue.len() > 1, Relaxed);
        queue.pop_front()
    }

    /// Runs the tasks that are ready. Any that becomes ready later fails instead.
    pub(super) fn end(&self) {
        while self.run_one() {}
        let late = self.ready.lock().take();
        late.into_iter().flatten().for_each(|task| task.cancel());
    }
}
