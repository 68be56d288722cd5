//! Blocking sends and receives. A long slice is lent to the runtime, which moves it chunk by chunk.

use rankwire_runtime::{Runs, SendMode, memory};

use crate::{Comm, Element, Envelope, Result, Source, Stride, TagMatch};

const ALL: memory::Stride = memory::Stride::DENSE;

impl Comm {
    /// Sends a slice to rank `to`, and blocks the thread until the slice may be changed again. This
    /// is the blocking form of [`send`](Self::send). A long slice is sent in chunks, without first
    /// being copied as a whole.
    ///
    /// The `blocking_` methods need no executor. If you call them from an async task, they block
    /// that task's executor thread.
    ///
    /// ```
    /// # rankwire::Local::new(2).run(async |world| {
    /// let mut numbers = [0.0_f64; 100];
    /// if world.rank() == 0 {
    ///     world.blocking_send(1, 7, &numbers[..60])?;
    /// } else {
    ///     let envelope = world.blocking_recv(0, 7, &mut numbers)?;
    ///     assert_eq!(envelope.count::<f64>(), 60);
    /// }
    /// # Ok(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    /// Fails in the same cases as [`send`](Self::send).
    #[inline]
    #[track_caller]
    #[doc(alias = "MPI_Send")]
    pub fn blocking_send<T: Element>(&self, to: usize, tag: u32, data: &[T]) -> Result<()> {
        self.inner.blocking_send((to, tag), Runs::of(data, ALL), SendMode::Standard)
    }

    /// Sends a slice like [`blocking_send`](Self::blocking_send), and also blocks until a receive
    /// has matched the message.
    ///
    /// # Errors
    /// Fails in the same cases as [`send_synchronous`](Self::send_synchronous).
    #[track_caller]
    #[doc(alias = "MPI_Ssend")]
    pub fn blocking_send_synchronous<T: Element>(
        &self,
        to: usize,
        tag: u32,
        data: &[T],
    ) -> Result<()> {
        self.inner.blocking_send((to, tag), Runs::of(data, ALL), SendMode::Synchronous)
    }

    /// Sends the elements of `data` that `stride` selects, and blocks like
    /// [`blocking_send`](Self::blocking_send). The elements travel as one contiguous array, so the
    /// receiver may use another stride or none.
    ///
    /// # Errors
    /// Fails in the same cases as [`send`](Self::send).
    #[track_caller]
    pub fn blocking_send_strided<T: Element>(
        &self,
        to: usize,
        tag: u32,
        data: &[T],
        stride: Stride,
    ) -> Result<()> {
        self.inner.blocking_send(
            (to, tag),
            Runs::of(data, stride.in_bytes::<T>()),
            SendMode::Standard,
        )
    }

    /// Blocks the thread until the earliest matching message has been received into the start of
    /// `into`.
    ///
    /// The rest of the slice is left unchanged. [`Envelope::count`] tells how many elements
    /// arrived.
    ///
    /// # Errors
    /// Fails in the same cases as a [`recv`](Self::recv) of a `Buffer<T>`. It also fails if the
    /// message is longer than the slice, and the message then stays queued.
    ///
    /// If the sender is lost partway through the message, the call fails and leaves the slice
    /// partly overwritten. This also applies to a receive from [`Any`](crate::Any) sender.
    #[inline]
    #[track_caller]
    #[doc(alias = "MPI_Recv")]
    pub fn blocking_recv<T: Element>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<TagMatch>,
        into: &mut [T],
    ) -> Result<Envelope> {
        self.inner.blocking_recv((from.into().0, tag.into().0), Runs::of_mut(into, ALL))
    }

    /// Receives a message like [`blocking_recv`](Self::blocking_recv), but writes it to the
    /// elements of `into` that `stride` selects.
    ///
    /// # Errors
    /// Fails in the same cases as [`blocking_recv`](Self::blocking_recv).
    #[track_caller]
    pub fn blocking_recv_strided<T: Element>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<TagMatch>,
        into: &mut [T],
        stride: Stride,
    ) -> Result<Envelope> {
        self.inner.blocking_recv(
            (from.into().0, tag.into().0),
            Runs::of_mut(into, stride.in_bytes::<T>()),
        )
    }

    /// Sends `data` to rank `to` and receives from rank `from` into `into` at the same time, with
    /// the same tag.
    ///
    /// When neighbours exchange long slices, this saves each of them one copy compared with a
    /// [`blocking_send`](Self::blocking_send) followed by a [`blocking_recv`](Self::blocking_recv).
    ///
    /// Pass `None` as `to` to skip the send, or as `from` to skip the receive, for example at the
    /// edge of a grid. Returns the envelope of the received message, or `None` if the receive was
    /// skipped.
    ///
    /// # Errors
    /// Fails if the send or the receive fails. If the send fails, a message that had begun to
    /// arrive in `into` is lost.
    #[track_caller]
    #[doc(alias = "MPI_Sendrecv", alias = "MPI_PROC_NULL")]
    pub fn blocking_sendrecv<T: Element, U: Element>(
        &self,
        to: impl Into<Option<usize>>,
        from: impl Into<Option<usize>>,
        tag: u32,
        data: &[T],
        into: &mut [U],
    ) -> Result<Option<Envelope>> {
        match (to.into(), from.into()) {
            (Some(to), from @ Some(_)) => self
                .inner
                .blocking_sendrecv(
                    (to, tag),
                    Runs::of(data, ALL),
                    (from, Some(tag)),
                    Runs::of_mut(into, ALL),
                )
                .map(Some),
            (Some(to), None) => self.blocking_send(to, tag, data).map(|()| None),
            (None, Some(from)) => self.blocking_recv(from, tag, into).map(Some),
            (None, None) => Ok(None),
        }
    }
}
