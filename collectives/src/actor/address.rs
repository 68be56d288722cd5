//! The sender's handle, and its form in a message.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use rankwire_runtime::Site;
use rankwire_runtime::payload::{self, Bundle};
use rankwire_runtime::trace::{Roaming, context_of};
use rankwire_runtime::{Channel, IfDropped, error, ready};
use rkyv::rancor::Fallible;
use rkyv::{Archive, Place, Serialize};
use tokio::sync::watch;
use tracing::field::Empty;

use super::frame::{Op, check_size};
use super::inbox::Profile;
use super::router::{Router, State};
use super::sender::{ActorId, Answer, Outgoing};
use crate::{Archivable, Comm, Request, Result, Value};

/// A handle for sending messages of type `M` to an actor, which answers with replies of type `R`.
/// An address is cheap to clone, and any number of tasks can use it at once.
///
/// Each operation starts when it is called. The messages of one rank reach the actor in the order
/// of the calls, even if they go through different clones of the address. Dropping a request does
/// not withdraw its message.
///
/// While the mailbox is full, up to 65,536 further messages wait at the sender. When the sending
/// rank finishes, it sends all of its waiting messages, regardless of the mailbox's capacity.
///
/// An address can be a field of a message or of any [`Value`]. The receiver turns the field back
/// into an address with [`Comm::resolve`] or [`Context::resolve`](super::Context::resolve).
///
/// # Errors
///
/// | A call fails with | When |
/// | --- | --- |
/// | [`Finished`](crate::Error::Finished) | The actor has stopped. |
/// | [`Failed`](crate::Error::Failed) | The actor has panicked, or its reply could not be sent. |
/// | [`Lost`](crate::Error::Lost) | The actor's rank has died. |
/// | [`Closed`](crate::Error::Closed) | The address's job or generation has ended. |
/// | [`Limit`](crate::Error::Limit) | The message is too large, or 65,536 messages are already waiting. |
/// | [`Stalled`](crate::Error::Stalled) | A handler made the call, and it completes a cycle of handlers that wait for each other. |
pub struct Address<M, R> {
    pub(super) home: Home,
    /// An error says that there is no such member.
    pub(super) id: Result<ActorId>,
    pub(super) member: usize,
    pub(super) capacity: usize,
    /// This rank's mailbox that gave it, which says whether a refused tell matters.
    pub(super) origin: Option<Arc<Profile>>,
    /// It keeps that mailbox from ending for lack of senders.
    pub(super) presence: Option<watch::Receiver<()>>,
    pub(super) types: PhantomData<fn(M) -> R>,
}

/// The job of an address. One that is kept after the job has ended must not keep its descriptors open.
#[derive(Clone)]
pub(super) struct Home {
    router: Weak<Router>,
    job: u64,
    generation: u64,
}

impl Home {
    pub(super) fn of(router: &Arc<Router>) -> Self {
        let (job, generation) = (router.channel.job(), router.channel.roster().generation);
        Self { router: Arc::downgrade(router), job, generation }
    }

    pub(super) fn router(&self) -> Result<Arc<Router>> {
        self.router.upgrade().ok_or_else(|| ended(self.generation))
    }
}

/// The error for a call after the finish.
pub(super) fn ended(generation: u64) -> crate::Error {
    error::closed(format!(
        "the address is of generation {generation}, which has ended: this rank has left the job"
    ))
}

/// An address as plain data.
#[derive(Archive)]
#[rkyv(archived = ArchivedAddress, resolver = PlainResolver)]
#[rkyv(attr(doc = "An archived [`Address`]. [`Comm::resolve`] turns it back into an address."))]
pub struct Plain<M, R> {
    job: u64,
    generation: u64,
    rank: u64,
    number: u64,
    member: u64,
    capacity: u64,
    types: PhantomData<fn(M) -> R>,
}

impl<M: Archivable, R: Archivable> Address<M, R> {
    /// Returns the actor's rank. For a [`Comm::mailbox`] this is its rank in that communicator, and
    /// for a [`Comm::local_mailbox`] it is its rank in the world.
    pub fn rank(&self) -> usize {
        self.member
    }

    /// Sends a message that needs no reply. The request completes when the mailbox has accepted the
    /// message.
    ///
    /// A tell is never lost silently. If the actor stops without handling an accepted message,
    /// [`Job::finish`](crate::Job::finish) fails on the actor's rank. If you drop the request and
    /// the actor refuses the message, `finish` fails on this rank.
    ///
    /// The request fails in the cases [listed for `Address`](Address#errors).
    #[track_caller]
    pub fn tell(&self, message: &M) -> Request<()> {
        self.call("tell", self.outgoing(Op::Tell, Some(message)), |_, _| Ok(()))
    }

    /// Sends a message like [`tell`](Self::tell), but fails instead of waiting for room in the
    /// mailbox.
    ///
    /// The actor may still refuse the message after this call has returned, if it had stopped
    /// before this rank's first message to it. [`Job::finish`](crate::Job::finish) then fails on
    /// this rank.
    ///
    /// # Errors
    /// Fails with [`Limit`](crate::Error::Limit) if the mailbox is full, and otherwise in the same
    /// cases as `tell`.
    #[track_caller]
    pub fn try_tell(&self, message: &M) -> Result<()> {
        let tell = self.outgoing(Op::Tell, Some(message));
        let tell = tell.map(|tell| Outgoing { may_wait: false, ..tell });
        self.try_call("tell", tell, |_, _| Ok(())).map(drop)
    }

    /// Sends a message and returns the actor's reply, which is read in place.
    ///
    /// Dropping the request discards the reply, but the actor still handles the message. A reply
    /// occupies this rank's memory from its arrival until you drop the reply or the request.
    ///
    /// The request fails in the cases [listed for `Address`](Address#errors).
    #[track_caller]
    pub fn ask(&self, message: &M) -> Request<Value<R>> {
        self.call("ask", self.outgoing(Op::Ask, Some(message)), open_reply)
    }

    /// Sends a message like [`ask`](Self::ask), but fails with [`TimedOut`](crate::Error::TimedOut)
    /// if no reply has arrived after `limit`.
    ///
    /// The actor's rank also applies the limit, counted from the message's arrival. When the time
    /// is up, it discards the message unless the handler has already started on it.
    #[track_caller]
    pub fn ask_within(&self, limit: Duration, message: &M) -> Request<Value<R>> {
        let ask = self.outgoing(Op::Ask, Some(message));
        self.call("ask", ask.map(|ask| Outgoing { timeout: Some(limit), ..ask }), open_reply)
    }

    /// Waits until the actor has handled every message that this rank has sent to it so far.
    /// Dropping the request only stops the wait.
    ///
    /// # Errors
    /// The request fails if the mailbox accepted a tell from this rank since the previous flush,
    /// and the actor failed to handle that tell.
    #[track_caller]
    pub fn flush(&self) -> Request<()> {
        self.call("flush", self.outgoing(Op::Flush, None), |_, _| Ok(()))
    }

    /// Returns the number of messages that are waiting in the mailbox, from all senders.
    ///
    /// The actor's rank answers without involving the actor, so a busy actor does not delay the
    /// answer. Dropping the request discards the answer.
    #[track_caller]
    pub fn queued(&self) -> Request<usize> {
        self.call("queued", self.outgoing(Op::Count, None), |_, answer| Ok(answer.number as usize))
    }

    /// Asks the actor to stop. The actor first handles this rank's earlier messages, and the
    /// messages that it has already accepted from other ranks.
    ///
    /// The request completes when the stop message is on its way, not when the actor has stopped.
    /// Dropping the request does not withdraw the stop message.
    #[track_caller]
    pub fn stop(&self) -> Request<()> {
        self.call("stop", self.outgoing(Op::Stop, None), |_, _| Ok(()))
    }

    pub(super) fn id(&self) -> Result<ActorId> {
        self.id.clone()
    }

    pub(super) fn archive(&self, message: &M) -> Result<Bundle> {
        let (router, to) = (self.home.router()?, self.id()?);
        let channel = &router.channel;
        let bundle = payload::bundle(channel.pool(), message)?;
        check_size(channel, to.rank, &bundle).map(|()| bundle)
    }

    #[track_caller]
    fn outgoing(&self, op: Op, message: Option<&M>) -> Result<Outgoing> {
        Ok(Outgoing {
            body: message.map(|message| self.archive(message)).transpose()?,
            message_type: type_name::<M>(),
            ..Outgoing::new(op, self.id()?, self.capacity, Site::caller())
        })
    }

    fn if_dropped(&self, name: &str) -> IfDropped {
        let discards = || self.origin.as_ref().is_some_and(|origin| origin.discards.load(Relaxed));
        if name == "tell" && !discards() { IfDropped::KeepRefusal } else { IfDropped::KeepMistake }
    }

    fn call<T: 'static>(
        &self,
        name: &'static str,
        call: Result<Outgoing>,
        open: Open<T>,
    ) -> Request<T> {
        self.try_call(name, call, open).unwrap_or_else(|error| match self.home.router() {
            Ok(router) => router.channel.failed(self.if_dropped(name), error),
            Err(_) => ready(Err(error)),
        })
    }

    fn try_call<T: 'static>(
        &self,
        name: &'static str,
        call: Result<Outgoing>,
        open: Open<T>,
    ) -> Result<Request<T>> {
        let router = self.home.router().map_err(|error| error::during(error, name))?;
        let channel = &router.channel;
        let span = Roaming::new(tracing::info_span!(
            target: "rankwire",
            "actor",
            otel.name = name,
            message_type = type_name::<M>(),
            to = self.id.as_ref().ok().map(|to| to.rank as i64),
            otel.status_description = Empty,
        ));
        let fail = move |span: &Roaming, error| {
            let error = error::during(error, name);
            span.fail(&error);
            error
        };
        let mut call = call.map_err(|error| fail(&span, error))?;
        call.trace = context_of(&span).map(Box::new);
        let (site, to) = (call.site, call.to.rank);
        let len = call.body.as_ref().map_or(0, |body| body.bytes.len());
        let (mut span, mut request) = (Some(span), None);
        let started = router.change(|State { io, sender, .. }| {
            sender.start(io, call, |number| {
                let (span, opener) = (span.take()?, channel.clone());
                let finish = move |answer: Result<Answer>| {
                    answer.and_then(|it| open(&opener, it)).map_err(|error| fail(&span, error))
                };
                let (promise, pending) =
                    channel.promise(Some(number), self.if_dropped(name), finish);
                request = Some(pending);
                Some(promise)
            })
        });
        started.map_err(|error| {
            fail(span.as_ref().expect("a call that fails has no caller"), error)
        })?;
        let request = request.unwrap_or_else(|| ready(open(channel, Answer::default())));
        Ok(channel.account_for(request, (name, site), (Some(to), len)))
    }

    pub(super) fn from_plain(router: &Arc<Router>, plain: &ArchivedAddress<M, R>) -> Result<Self> {
        let (channel, generation) = (&router.channel, plain.generation.to_native());
        let own = channel.roster().generation;
        if generation < own {
            return Err(error::closed(format!(
                "resolve: the address is of generation {generation}, which has ended; this is generation {own}"
            )));
        } else if generation > own {
            return Err(error::invalid(format!(
                "resolve: the address is of generation {generation}, and this is generation {own}"
            )));
        } else if plain.job != channel.job() {
            return Err(error::invalid("resolve: the address is of another job"));
        }
        let [rank, member, capacity] = [plain.rank, plain.member, plain.capacity]
            .map(|number| usize::try_from(number.to_native()).unwrap_or(usize::MAX));
        if rank >= channel.roster().size() || capacity == 0 {
            return Err(error::invalid(format!(
                "resolve: the address is of no member, but of rank {member}"
            )));
        }
        Ok(Self {
            home: Home::of(router),
            id: Ok(ActorId { rank, number: plain.number.to_native() }),
            member,
            capacity,
            origin: None,
            presence: None,
            types: PhantomData,
        })
    }
}

/// Makes a request's result of its answer.
type Open<T> = fn(&Channel, Answer) -> Result<T>;

fn open_reply<R: Archivable>(channel: &Channel, answer: Answer) -> Result<Value<R>> {
    channel.open(answer.reply.ok_or_else(|| error::invalid("the answer holds no reply"))?)
}

impl Comm {
    /// Turns an address that arrived in a message into an [`Address`] that this rank can use. This
    /// call does not communicate.
    ///
    /// # Errors
    /// Fails with [`Closed`](crate::Error::Closed) if the address belongs to a generation that has
    /// ended. Fails with [`Invalid`](crate::Error::Invalid) if it belongs to a later generation or
    /// to another job.
    #[track_caller]
    pub fn resolve<M: Archivable, R: Archivable>(
        &self,
        address: &ArchivedAddress<M, R>,
    ) -> Result<Address<M, R>> {
        Address::from_plain(&Router::of(&self.inner)?, address)
    }
}

impl<M, R> Archive for Address<M, R> {
    type Archived = ArchivedAddress<M, R>;
    type Resolver = ();

    fn resolve(&self, (): (), out: Place<Self::Archived>) {
        let (rank, number) =
            self.id.as_ref().map_or((u64::MAX, 0), |id| (id.rank as u64, id.number));
        let plain = Plain {
            job: self.home.job,
            generation: self.home.generation,
            rank,
            number,
            member: self.member as u64,
            capacity: self.capacity as u64,
            types: PhantomData,
        };
        let resolver = PlainResolver {
            job: (),
            generation: (),
            rank: (),
            number: (),
            member: (),
            capacity: (),
            types: (),
        };
        plain.resolve(resolver, out);
    }
}

impl<M, R, S: Fallible + ?Sized> Serialize<S> for Address<M, R> {
    fn serialize(&self, _: &mut S) -> Result<(), S::Error> {
        Ok(())
    }
}

impl<M, R> Clone for Address<M, R> {
    fn clone(&self) -> Self {
        Self {
            home: self.home.clone(),
            id: self.id.clone(),
            origin: self.origin.clone(),
            presence: self.presence.clone(),
            ..*self
        }
    }
}

/// Two addresses are equal if they refer to the same actor.
impl<M, R> PartialEq for Address<M, R> {
    fn eq(&self, other: &Self) -> bool {
        let key = |it: &Self| (it.home.job, it.member, it.id.as_ref().ok().copied());
        key(self) == key(other)
    }
}

impl<M, R> Eq for Address<M, R> {}

impl<M, R> fmt::Debug for Address<M, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Address").field("generation", &self.home.generation))
            .field("rank", &self.member)
            .finish_non_exhaustive()
    }
}

impl<M, R> fmt::Debug for ArchivedAddress<M, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("ArchivedAddress").field("generation", &self.generation))
            .field("rank", &self.member)
            .finish_non_exhaustive()
    }
}
