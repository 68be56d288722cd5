//! Lends the program's buffers to the runtime, whose threads may copy at any time until the loan ends.

use std::sync::Arc;

use parking_lot::Mutex;
use rankwire_runtime::memory::{Pieces, Sink, Source};

use super::Buffer;

/// Dropping it ends the loan, and waits for a copy that is under way.
pub(crate) struct Loan<T = Buffer>(Option<Arc<Lent<T>>>);

/// `None` once the loan is over.
pub(crate) struct Lent<T>(Mutex<Option<T>>);

impl<T> Loan<T> {
    pub(crate) fn new(buffers: T) -> Self {
        Self(Some(Arc::new(Lent(Mutex::new(Some(buffers))))))
    }

    pub(crate) fn share(&self) -> Arc<Lent<T>> {
        self.0.clone().expect("only `abandon` takes it")
    }

    /// Lets the loan last for as long as the runtime needs it.
    pub(crate) fn abandon(mut self) {
        self.0 = None;
    }
}

impl<T> Drop for Loan<T> {
    #[inline]
    fn drop(&mut self) {
        drop(self.0.as_ref().map(|lent| lent.0.lock().take()));
    }
}

impl<T> Lent<T> {
    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.0.lock().as_mut().map(work)
    }
}

impl Source for Lent<Buffer> {
    fn open(&self, reader: &mut dyn FnMut(Pieces)) -> bool {
        self.with(|buffer| reader(&|offset, piece| buffer.pack(offset, piece))).is_some()
    }
}

impl Sink for Lent<Buffer> {
    fn write(&self, offset: usize, piece: &[u8]) {
        self.with(|buffer| buffer.unpack(offset, piece));
    }
}
