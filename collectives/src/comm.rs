//! The communicator, and messages from one rank to another. Each collective adds its own method.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use rankwire_runtime::payload::{self, Carried};
use rankwire_runtime::{Call, Communicator, Lane, Runs, SendMode};

use crate::hosts::Hosts;
use crate::network::{Network, View};
use crate::team::Collective;
use crate::{
    Algorithm, Archivable, BufferMut, Element, Envelope, FromPayload, IntoPayload, Message,
    Payload, Request, Result, Stride, Value,
};

/// A group of ranks with messages of its own.
///
/// Every operation starts at the call and returns a [`Request`]. Collectives take `&mut self`
/// because all members must call them in the same order; for collectives from two tasks, give
/// each a [`dup`](Self::dup). A collective that fails on one member fails the communicator on
/// all; [`shrink`](Self::shrink) makes a new one.
///
/// Dropping a communicator is local and never blocks. What was started on it goes on.
#[doc(alias = "MPI_Comm")]
pub struct Comm {
    pub(crate) inner: Communicator,
    pub(crate) hosts: Arc<Hosts>,
    pub(crate) network: Network,
    algorithm: Algorithm,
    pub(crate) key: Option<u64>,
}

/// Any source, or any tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "MPI_ANY_SOURCE", alias = "MPI_ANY_TAG")]
pub struct Any;

/// Whom to receive from: made from a `usize` or from [`Any`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source(pub(crate) Option<usize>);

/// Which tag to receive: made from a `u32` or from [`Any`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TagMatch(pub(crate) Option<u32>);

impl From<usize> for Source {
    fn from(rank: usize) -> Self {
        Self(Some(rank))
    }
}

impl From<Any> for Source {
    fn from(_: Any) -> Self {
        Self(None)
    }
}

impl From<u32> for TagMatch {
    fn from(tag: u32) -> Self {
        Self(Some(tag))
    }
}

impl From<Any> for TagMatch {
    fn from(_: Any) -> Self {
        Self(None)
    }
}

impl Comm {
    pub(crate) fn new(inner: Communicator) -> Self {
        let group = inner.group();
        let hosts = Hosts::new(
            group.rank,
            group.members.iter().map(|&member| inner.roster().machine(member)),
        );
        Self {
            inner,
            hosts: Arc::new(hosts),
            network: Network::default(),
            algorithm: Algorithm::Auto,
            key: None,
        }
    }

    /// This rank's place in the communicator, from 0.
    #[inline]
    #[doc(alias = "MPI_Comm_rank")]
    pub fn rank(&self) -> usize {
        self.inner.group().rank
    }

    /// The number of members.
    #[inline]
    #[doc(alias = "MPI_Comm_size")]
    pub fn size(&self) -> usize {
        self.world_ranks().len()
    }

    /// Each member's rank in the world.
    #[inline]
    pub fn world_ranks(&self) -> &[usize] {
        &self.inner.group().members
    }

    /// The rank that a member of this communicator has in `other`, if it is in both.
    #[doc(alias = "MPI_Group_translate_ranks")]
    pub fn translate(&self, rank: usize, other: &Self) -> Option<usize> {
        other
            .inner
            .group()
            .rank_of(*self.world_ranks().get(rank)?)
            .filter(|_| self.inner.is_of_same_job(&other.inner))
    }

    /// The name of this rank's host.
    #[doc(alias = "MPI_Get_processor_name")]
    pub fn host(&self) -> &str {
        self.inner.roster().host(self.world_ranks()[self.rank()])
    }

    /// A pooled buffer of `len` zeroes.
    ///
    /// From 16 KiB on, ranks of the same host read it where it is, with no copy.
    ///
    /// # Panics
    /// If there is no memory for it.
    #[inline]
    #[doc(alias = "MPI_Alloc_mem")]
    pub fn buffer<T: Element>(&self, len: usize) -> BufferMut<T> {
        payload::zeroed(self.inner.pool(), len)
    }

    /// A pooled [buffer](Self::buffer) whose element `i` is `element(i)`. It is written in one pass.
    ///
    /// ```
    /// # rankwire::Local::new(1).run(async |world| {
    /// assert_eq!(world.buffer_from_fn(4, |i| i * i), [0, 1, 4, 9]);
    /// # Ok(()) }).unwrap();
    /// ```
    ///
    /// # Panics
    /// If there is no memory for it.
    #[inline]
    pub fn buffer_from_fn<T: Element>(
        &self,
        len: usize,
        mut element: impl FnMut(usize) -> T,
    ) -> BufferMut<T> {
        let mut buffer = self.buffer_for_overwrite(len);
        buffer.iter_mut().enumerate().for_each(|(index, place)| *place = element(index));
        buffer
    }

    /// A pooled [buffer](Self::buffer) that is not zeroed first, for code that fills a whole slice,
    /// such as `read_exact`. What that code does not overwrite may hold an earlier message's data.
    ///
    /// # Panics
    /// If there is no memory for it.
    #[inline]
    pub fn buffer_for_overwrite<T: Element>(&self, len: usize) -> BufferMut<T> {
        payload::for_overwrite(self.inner.pool(), len)
    }

    /// Archives a value into pooled memory, ready to be sent any number of times.
    ///
    /// # Errors
    /// If there is no memory for the archive, or the value refuses to be serialised.
    pub fn value<V: Archivable>(&self, value: &V) -> Result<Value<V>> {
        payload::archive(self.inner.pool(), value)
    }

    /// Writes a value with serde, ready to be sent any number of times. It needs the feature `serde`.
    ///
    /// # Errors
    /// If the value refuses to be serialised. Also if it holds a `Some(None)` or a `Some(())`, which would
    /// arrive as `None`.
    #[cfg(feature = "serde")]
    pub fn serialize<V: serde::Serialize>(&self, value: &V) -> Result<crate::Serialized<V>> {
        payload::serialize(value)
    }

    /// Sends `data` to rank `to`.
    ///
    /// The request ends when the message is on its way. It waits for room at the receiver, never
    /// for a matching receive, and there is always room for one message of any size. Dropping the
    /// request lets the send finish.
    ///
    /// It fails if the receiver is lost or has finished, the communicator has failed, or a
    /// [limit](crate::Limits) is passed.
    #[inline(always)]
    #[track_caller]
    #[doc(alias = "MPI_Send", alias = "MPI_Isend")]
    pub fn send(&self, to: usize, tag: u32, data: impl IntoPayload) -> Request<()> {
        self.inner.send(to, tag, self.payload(data).into_parcel(), SendMode::Standard)
    }

    /// A [`send`](Self::send) that ends only once a receive has matched the message. It also fails if
    /// the receiver finishes or drops the communicator first.
    ///
    /// A receive that is dropped after its match puts the message back, but the send has ended by then.
    ///
    /// ```
    /// # rankwire::Local::new(2).run(async |world| {
    /// if world.rank() == 0 {
    ///     world.send_synchronous(1, 0, [7_u8]).await?;
    ///     // Rank 1 has got as far as its receive.
    /// } else {
    ///     world.recv::<rankwire::Buffer<u8>>(0, 0).await?;
    /// }
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    #[doc(alias = "MPI_Issend")]
    pub fn send_synchronous(&self, to: usize, tag: u32, data: impl IntoPayload) -> Request<()> {
        self.inner.send(to, tag, self.payload(data).into_parcel(), SendMode::Synchronous)
    }

    /// A [`send`](Self::send) of the elements of `data` that `stride` selects, which are copied at the
    /// call. The receiver gets them as one [`Buffer`](crate::Buffer).
    ///
    /// ```
    /// # use rankwire::{Buffer, Stride};
    /// # rankwire::Local::new(1).run(async |world| {
    /// let matrix = [1, 2, 3, 4, 5, 6];
    /// world.send_strided(0, 0, &matrix[1..], Stride::every(3)).await?;
    /// assert_eq!(world.recv::<Buffer<i32>>(0, 0).await?.data, [2, 5]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn send_strided<T: Element>(
        &self,
        to: usize,
        tag: u32,
        data: &[T],
        stride: Stride,
    ) -> Request<()> {
        self.inner.send_copy(
            (to, tag),
            Runs::of(data, stride.in_bytes::<T>()),
            SendMode::Standard,
            Location::caller(),
        )
    }

    /// Receives the earliest message that matches. `from` and `tag` are each a number or [`Any`].
    ///
    /// Dropping the request cancels it, and a message that it had matched goes back in its place.
    ///
    /// It fails if no sender is left or the communicator has failed. It also fails if the message
    /// is not a `P`, and then leaves it in place; [`Raw`](crate::Raw) takes any. A buffer that has the wrong
    /// length for a number or an array is an error too, but is used up.
    #[inline(always)]
    #[track_caller]
    #[doc(alias = "MPI_Recv", alias = "MPI_Irecv")]
    pub fn recv<P: FromPayload>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<TagMatch>,
    ) -> Request<Message<P>> {
        self.inner.recv(from.into().0, tag.into().0)
    }

    /// Waits for a matching message and describes it, without taking it. It fails as
    /// [`recv`](Self::recv) does, and dropping it does nothing.
    #[track_caller]
    #[doc(alias = "MPI_Probe")]
    pub fn probe(&self, from: impl Into<Source>, tag: impl Into<TagMatch>) -> Request<Envelope> {
        self.inner.probe(from.into().0, tag.into().0)
    }

    /// A [`probe`](Self::probe) that does not wait: it gives `None` if no matching message has come.
    /// Calling it in a loop sees every message in the end.
    ///
    /// # Errors
    /// As for [`recv`](Self::recv).
    #[track_caller]
    #[doc(alias = "MPI_Iprobe")]
    pub fn try_probe(
        &self,
        from: impl Into<Source>,
        tag: impl Into<TagMatch>,
    ) -> Result<Option<Envelope>> {
        self.inner.try_probe(from.into().0, tag.into().0)
    }

    /// Lets messages to this rank on this communicator go unreceived. Those that are left when it is
    /// dropped, and those that come later, are discarded. Without this call they make
    /// [`finish`](crate::Job::finish) fail. Receives work as before.
    ///
    /// ```
    /// # rankwire::Local::new(3).run(async |world| {
    /// if world.rank() == 0 {
    ///     world.discard_unreceived();
    ///     let first = world.recv::<rankwire::Buffer<usize>>(rankwire::Any, 0).await?;
    ///     println!("rank {} answered first", first.source);
    /// } else {
    ///     // Awaiting it could fail, since rank 0 may have finished by now.
    ///     drop(world.send(0, 0, [world.rank()]));
    /// }
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn discard_unreceived(&self) {
        self.inner.discard_unreceived();
    }

    /// Forces an algorithm on the later collectives of this communicator that
    /// [have it](Algorithm). The others choose as before. All members must force the
    /// same one; it is part of each collective's signature. Communicators made from this one start
    /// with [`Algorithm::Auto`].
    pub fn set_algorithm(&mut self, algorithm: Algorithm) {
        self.algorithm = algorithm;
    }

    /// Adds a key, such as a request's id, to the signature of the next collective. Members that
    /// give different keys get an error rather than a mix of unrelated data.
    ///
    /// ```
    /// # rankwire::Local::new(2).run(async |mut world| {
    /// let total = world.keyed(17).allreduce_one(1_u64, rankwire::op::Sum).await?;
    /// # assert_eq!(total, 2); Ok(()) }).unwrap();
    /// ```
    pub fn keyed(&mut self, key: u64) -> &mut Self {
        self.key = Some(key);
        self
    }

    #[inline]
    pub(crate) fn payload<D: IntoPayload>(&self, data: D) -> D::Payload {
        data.into_payload(self.inner.pool())
    }

    #[inline]
    pub(crate) fn payloads<D: IntoPayload>(&self, parts: Vec<D>) -> Vec<D::Payload> {
        parts.into_iter().map(|part| self.payload(part)).collect()
    }

    /// Gives a call its key and any forced algorithm, and returns that or `Auto`.
    #[inline(always)]
    pub(crate) fn choose(&mut self, call: &mut Call) -> Algorithm {
        call.key = self.key.take();
        if self.algorithm == Algorithm::Auto || !self.algorithm.applies_to(call.name) {
            return Algorithm::Auto;
        }
        call.algorithm = self.algorithm.name();
        self.algorithm
    }

    /// Starts a collective as a task.
    #[inline(always)]
    pub(crate) fn start<T, F>(
        &mut self,
        mut call: Call,
        body: impl FnOnce(Collective) -> F + Send + 'static,
    ) -> Request<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let forced = self.choose(&mut call);
        self.start_chosen(&call, forced, body)
    }

    /// The same for a call that [`Self::choose`] has seen.
    #[inline(never)]
    pub(crate) fn start_chosen<T, F>(
        &mut self,
        call: &Call,
        forced: Algorithm,
        body: impl FnOnce(Collective) -> F + Send + 'static,
    ) -> Request<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let hosts = self.hosts.clone();
        // Between two hosts there is little to choose.
        let network =
            if hosts.count() > 2 { self.network.view(call, forced) } else { View::default() };
        self.inner.collective(Lane::Collective, *call, move |round| {
            body(Collective { round, hosts, forced, network })
        })
    }

    /// Whether all members are on one host, and can read `data` with no copy of it being made first.
    #[inline(always)]
    pub(crate) fn shares_as_is(&self, data: Option<&impl Payload>) -> bool {
        self.hosts.count() == 1
            && !data.is_some_and(|data| self.inner.pool().would_share(&data.parts().1))
    }
}

impl fmt::Debug for Comm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Comm")
            .field("name", &self.inner.group().name)
            .field("rank", &self.rank())
            .field("size", &self.size())
            .finish()
    }
}
