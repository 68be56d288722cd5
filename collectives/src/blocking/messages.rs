//! Blocking sends and receives. A long slice is lent to the runtime, which moves it chunk by chunk.

use rankwire_runtime::{Runs, SendMode, memory};

use crate::{Comm, Element, Envelope, Result, Source, Stride, TagMatch};

const ALL: memory::Stride = memory::Stride::DENSE;

impl Comm {
    /// Sends a slice to rank `to`, as [`send`](Self::send) does, and blocks the thread until the slice
    /// may be changed again. A long one is not copied as a whole first.
    ///
    /// Like all `blocking_` calls it needs no executor, and holds up the one that it is called in.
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
    /// As for [`send`](Self::send).
    #[inline]
    #[track_caller]
    #[doc(alias = "MPI_Send")]
    pub fn blocking_send<T: Element>(&self, to: usize, tag: u32, data: &[T]) -> Result<()> {
        self.inner.blocking_send((to, tag), Runs::of(data, ALL), SendMode::Standard)
    }

    /// A [`blocking_send`](Self::blocking_send) that also waits until a receive has matched the message.
    ///
    /// # Errors
    /// As for [`send_synchronous`](Self::send_synchronous).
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

    /// A [`blocking_send`](Self::blocking_send) of the elements that `stride` selects. They travel as
    /// one array, which any receive can take.
    ///
    /// # Errors
    /// As for [`send`](Self::send).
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

    /// Receives the earliest message that matches into the start of a slice, and blocks the thread until
    /// it is there. The rest of the slice stays as it was. [`Envelope::count`] tells how many elements came.
    ///
    /// # Errors
    /// As for [`recv`](Self::recv) of a `Buffer<T>`. It also fails if the message is longer than the
    /// slice, and then leaves it in place. If the sender is lost halfway through the message, the call
    /// fails with a part of the slice written, even if it was for [`Any`](crate::Any) sender.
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

    /// A [`blocking_recv`](Self::blocking_recv) into the elements that `stride` selects.
    ///
    /// # Errors
    /// As for [`blocking_recv`](Self::blocking_recv).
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

    /// A [`blocking_send`](Self::blocking_send) and a [`blocking_recv`](Self::blocking_recv) at once,
    /// with one tag. When neighbours trade long slices, this saves each a copy.
    ///
    /// `to` and `from` are each a rank, or `None` at the edge of a grid, which leaves that half out. It
    /// gives `None` if `from` is.
    ///
    /// # Errors
    /// If either fails. If the send does, a message that had begun to arrive in the slice is lost.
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
