//! The wakers of operations that have ended.

use std::task::Waker;

/// To be woken once no lock is held.
#[derive(Default)]
pub(crate) struct Wakers {
    /// One is the usual case, and needs no memory.
    last: Option<Waker>,
    earlier: Vec<Waker>,
}

impl Wakers {
    /// Dropping a waker may run an executor's code, which must not find a lock held. So one that is
    /// not needed any more is woken too, unless the last here keeps its task alive.
    #[inline(always)]
    pub(super) fn push(&mut self, waker: Waker) {
        match &self.last {
            None => self.last = Some(waker),
            Some(_) => self.push_another(waker),
        }
    }

    #[inline(never)]
    pub(super) fn push_another(&mut self, waker: Waker) {
        if !self.last.as_ref().is_some_and(|last| last.will_wake(&waker)) {
            self.earlier.extend(self.last.replace(waker));
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.last.is_none()
    }

    /// Moves all to the end of `list`.
    #[inline]
    pub(super) fn move_to(&mut self, list: &mut Self) {
        if !self.earlier.is_empty() {
            self.earlier.drain(..).for_each(|waker| list.push_another(waker));
        }
        self.last.take().into_iter().for_each(|waker| list.push(waker));
    }

    #[inline(always)]
    pub(crate) fn wake_all(&mut self) {
        if !self.earlier.is_empty() {
            std::mem::take(&mut self.earlier).into_iter().for_each(Waker::wake);
        }
        self.last.take().into_iter().for_each(Waker::wake);
    }
}
