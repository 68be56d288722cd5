//! The communicator, and messages from one rank to another. Each collective adds its own method.

use std::fmt;
use std::sync::Arc;

use rankwire_runtime::Site;
use rankwire_runtime::payload::{self, Carried};
use rankwire_runtime::{Call, Communicator, Lane, Runs, SendMode};

use crate::hosts::Hosts;
use crate::network::{Network, View};
use crate::team::Collective;
use crate::{
    Algorithm, Archivable, BufferMut, Element, Envelope, FromPayload, IntoPayload, Message,
    Payload, Request, Result, Stride, Value,
};

/// A communicator: a group of ranks, called its members, with a separate space of messages.
///
/// A message can be received only on the communicator on which it was sent. Ranks in arguments and
/// results are ranks in this communicator, from 0 to `size() - 1`.
///
/// A method that returns a [`Request`] starts its operation when it is called, not when the request
/// is first polled.
///
/// # Collectives
///
/// A collective is an operation that every member must call, such as [`bcast`](Self::bcast) or
/// [`allreduce`](Self::allreduce). All members must call their collectives in the same order, which
/// is why these methods take `&mut self`. To call collectives from two tasks, give each task its
/// own [`dup`](Self::dup).
///
/// A collective fails in these cases:
///
/// - A member that it needs is lost or has finished.
/// - The members disagree about its *signature*: which collective it is, and its root, payload
///   type, built-in operator, reduction length, [forced algorithm](Self::set_algorithm) and
///   [key](Self::keyed).
/// - An argument is invalid, such as a root that is not a member, or a [limit](crate::Limits) is
///   exceeded.
/// - The communicator has already failed.
///
/// When a collective fails on one member, the communicator fails on all members.
/// [`shrink`](Self::shrink) then creates a working communicator. A member that has done its part
/// may still see that collective succeed, so use [`agree`](Self::agree) if all members need the
/// same outcome.
///
/// Dropping the request of a collective does not cancel it. The collective runs to completion, and
/// its result is discarded.
///
/// # Dropping
///
/// Dropping a communicator is a local operation and never blocks. Operations that were started on
/// it continue.
#[doc(alias = "MPI_Comm")]
pub struct Comm {
    pub(crate) inner: Communicator,
    pub(crate) hosts: Arc<Hosts>,
    pub(crate) network: Network,
    algorithm: Algorithm,
    pub(crate) key: Option<u64>,
}

/// The wildcard for a receive or a probe: it matches any source, or any tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "MPI_ANY_SOURCE", alias = "MPI_ANY_TAG")]
pub struct Any;

/// The sender that a receive accepts. Pass a rank as a `usize`, or pass [`Any`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source(pub(crate) Option<usize>);

/// The tag that a receive accepts. Pass a `u32`, or pass [`Any`].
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

    /// Returns the caller's rank in this communicator, counted from 0.
    #[inline]
    #[doc(alias = "MPI_Comm_rank")]
    pub fn rank(&self) -> usize {
        self.inner.group().rank
    }

    /// Returns the number of members.
    #[inline]
    #[doc(alias = "MPI_Comm_size")]
    pub fn size(&self) -> usize {
        self.world_ranks().len()
    }

    /// Returns each member's rank in the world, indexed by its rank in this communicator.
    #[inline]
    pub fn world_ranks(&self) -> &[usize] {
        &self.inner.group().members
    }

    /// Converts `rank` in this communicator to the same member's rank in `other`.
    ///
    /// Returns `None` if there is no such member, if it is not in `other`, or if `other` belongs to
    /// another job.
    #[doc(alias = "MPI_Group_translate_ranks")]
    pub fn translate(&self, rank: usize, other: &Self) -> Option<usize> {
        other
            .inner
            .group()
            .rank_of(*self.world_ranks().get(rank)?)
            .filter(|_| self.inner.is_of_same_job(&other.inner))
    }

    /// Returns the name of this rank's host.
    #[doc(alias = "MPI_Get_processor_name")]
    pub fn host(&self) -> &str {
        self.inner.roster().host(self.world_ranks()[self.rank()])
    }

    /// Allocates a buffer of `len` zeroes in this rank's pool.
    ///
    /// The pool is memory that the other ranks on the same host can read. When you send them a
    /// pooled buffer of 16 KiB or more, they read it in place, with no copy.
    ///
    /// # Panics
    /// Panics if there is not enough memory.
    #[inline]
    #[doc(alias = "MPI_Alloc_mem")]
    pub fn buffer<T: Element>(&self, len: usize) -> BufferMut<T> {
        payload::zeroed(self.inner.pool(), len)
    }

    /// Allocates a pooled [buffer](Self::buffer) whose element `i` is `element(i)`. The buffer is
    /// written in one pass, without being zeroed first.
    ///
    /// ```
    /// # rankwire::Local::new(1).run(async |world| {
    /// assert_eq!(world.buffer_from_fn(4, |i| i * i), [0, 1, 4, 9]);
    /// # Ok(()) }).unwrap();
    /// ```
    ///
    /// # Panics
    /// Panics if there is not enough memory.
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

    /// Allocates a pooled [buffer](Self::buffer) without zeroing it, for code that fills a whole
    /// slice, such as `read_exact`. Elements that you do not overwrite may hold data from an
    /// earlier message.
    ///
    /// # Panics
    /// Panics if there is not enough memory.
    #[inline]
    pub fn buffer_for_overwrite<T: Element>(&self, len: usize) -> BufferMut<T> {
        payload::for_overwrite(self.inner.pool(), len)
    }

    /// Serialises `value` with rkyv into pooled memory. The result can be sent any number of times.
    ///
    /// # Errors
    /// Fails if there is not enough memory for the archive, if the archive is too large for rkyv,
    /// or if the type's own serialisation fails.
    pub fn value<V: Archivable>(&self, value: &V) -> Result<Value<V>> {
        payload::archive(self.inner.pool(), value)
    }

    /// Serialises `value` with serde. The result can be sent any number of times. This method needs
    /// the cargo feature `serde`.
    ///
    /// The receiver must name the same `V`, so pass a slice as `&slice.to_vec()` and a `&str` as
    /// `&text.to_owned()`.
    ///
    /// # Errors
    /// Fails if the type's own serialisation fails. It also fails if the value contains a
    /// `Some(None)` or a `Some(())`, because the receiver would read those as `None`.
    #[cfg(feature = "serde")]
    pub fn serialize<V: serde::Serialize>(&self, value: &V) -> Result<crate::Serialized<V>> {
        payload::serialize(value)
    }

    /// Sends `data` to rank `to`, with a `tag` by which the receiver can select the message.
    ///
    /// The request completes when the message is on its way. It never waits for a matching receive.
    /// It may wait for room in the receiver's budget for unreceived messages, but there is always
    /// room for one message of any size.
    ///
    /// Dropping the request does not cancel the send.
    ///
    /// # Errors
    /// The request fails if `to` is not a member, the receiver is lost or has finished, the
    /// communicator has failed, or a [limit](crate::Limits) is exceeded.
    #[inline(always)]
    #[track_caller]
    #[doc(alias = "MPI_Send", alias = "MPI_Isend")]
    pub fn send(&self, to: usize, tag: u32, data: impl IntoPayload) -> Request<()> {
        self.inner.send(to, tag, self.payload(data).into_parcel(), SendMode::Standard)
    }

    /// Sends `data` like [`send`](Self::send), but completes only when a receive has matched the
    /// message.
    ///
    /// If the receiver drops its receive after the match, the message is queued again, but this
    /// send has already completed. Dropping this request does not cancel the send.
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
    ///
    /// # Errors
    /// The request fails in the same cases as [`send`](Self::send). It also fails if the receiver
    /// finishes or drops the communicator before it has matched the message.
    #[track_caller]
    #[doc(alias = "MPI_Issend")]
    pub fn send_synchronous(&self, to: usize, tag: u32, data: impl IntoPayload) -> Request<()> {
        self.inner.send(to, tag, self.payload(data).into_parcel(), SendMode::Synchronous)
    }

    /// Sends the elements of `data` that `stride` selects. They are copied during the call, and the
    /// receiver gets them as one contiguous [`Buffer`](crate::Buffer).
    ///
    /// The request completes, fails and can be dropped like the request of [`send`](Self::send).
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
            Site::caller(),
        )
    }

    /// Receives the earliest message that matches `from` and `tag`. Each of the two is a number or
    /// [`Any`].
    ///
    /// Dropping the request cancels the receive. If it had already matched a message, that message
    /// returns to its place in the queue, so it is safe to use a receive in `select!`.
    ///
    /// # Errors
    /// The request fails in these cases:
    ///
    /// - Every rank that could send the message is lost or has finished, or `from` is not a member.
    /// - The communicator has failed.
    /// - The message was not sent as a `P`. The message then stays queued, and a receive of
    ///   [`Raw`](crate::Raw) can take it whatever its type.
    /// - `P` is a number or a fixed-size array, and the message has another number of elements. The
    ///   message is consumed in this case.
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

    /// Waits for a message that matches `from` and `tag`, and returns its sender, tag and size. The
    /// message stays queued for a later receive.
    ///
    /// Dropping the request only stops the wait.
    ///
    /// # Errors
    /// Like [`recv`](Self::recv), the request fails if no sender is left or the communicator has
    /// failed.
    #[track_caller]
    #[doc(alias = "MPI_Probe")]
    pub fn probe(&self, from: impl Into<Source>, tag: impl Into<TagMatch>) -> Request<Envelope> {
        self.inner.probe(from.into().0, tag.into().0)
    }

    /// Checks for a matching message without waiting, and returns `None` if none has arrived. The
    /// call also makes progress, so a loop of `try_probe` calls eventually sees every message.
    ///
    /// # Errors
    /// Fails in the same cases as [`probe`](Self::probe).
    #[track_caller]
    #[doc(alias = "MPI_Iprobe")]
    pub fn try_probe(
        &self,
        from: impl Into<Source>,
        tag: impl Into<TagMatch>,
    ) -> Result<Option<Envelope>> {
        self.inner.try_probe(from.into().0, tag.into().0)
    }

    /// Allows this rank to leave messages on this communicator unreceived.
    ///
    /// By default, a message that is never received makes [`Job::finish`](crate::Job::finish) fail.
    /// After this call, messages that are still queued when the communicator is dropped are
    /// discarded, as are messages that arrive later. Receives work as before.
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

    /// Forces later collectives on this communicator to use `algorithm`.
    ///
    /// [`Algorithm`] lists the collectives that implement each algorithm. The other collectives
    /// still choose automatically. All members must force the same algorithm, because it is part of
    /// each collective's [signature](Comm#collectives). Communicators that are created from this
    /// communicator start with [`Algorithm::Auto`].
    pub fn set_algorithm(&mut self, algorithm: Algorithm) {
        self.algorithm = algorithm;
    }

    /// Adds a key, such as the id of a client's request, to the [signature](Comm#collectives) of
    /// the next collective. If the members pass different keys, the collective fails instead of
    /// mixing unrelated data.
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
