//! The sender's handle, and its form in a message.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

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

/// Where to send messages of type `M`, which get replies of type `R`. It is cheap to clone, and
/// any number of tasks can use it at once.
///
/// Each call starts at once, and the calls of one rank reach the actor in the order that they were
/// made, through whichever clone. Dropping a request does not take its message back. While the
/// mailbox is full, messages wait at the sender: at most 65,536. When its rank finishes, they are
/// all sent, whatever the mailbox's capacity.
///
/// A call fails with [`Finished`](crate::Error::Finished) if the actor has stopped,
/// [`Failed`](crate::Error::Failed) if it has panicked, [`Lost`](crate::Error::Lost) if its
/// rank has died, and [`Closed`](crate::Error::Closed) if its job or generation has ended. A handler's
/// call that closes a cycle of waiting handlers fails with [`Stalled`](crate::Error::Stalled).
///
/// It can be a field of a message or of any [`Value`]. The receiver makes it an address again with
/// [`Comm::resolve`] or [`Context::resolve`](super::Context::resolve).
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
#[rkyv(attr(doc = "An [`Address`] in a message. [`Comm::resolve`] makes it usable."))]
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
    /// The actor's rank: in the communicator for a [`Comm::mailbox`], and in the world for a
    /// [`Comm::local_mailbox`].
    pub fn rank(&self) -> usize {
        self.member
    }

    /// Sends a message that needs no reply. The request ends when the mailbox has accepted it. The
    /// actor then handles it before it stops, or else its rank's [finish](crate::Job::finish) fails.
    /// If the request is dropped and the actor refuses it, this rank's finish fails.
    #[track_caller]
    pub fn tell(&self, message: &M) -> Request<()> {
        self.call("tell", self.outgoing(Op::Tell, Some(message)), |_, _| Ok(()))
    }

    /// A [`tell`](Self::tell) that never waits. If the actor turns out to refuse it, because it had
    /// stopped before this rank's first message, this rank's finish fails.
    ///
    /// # Errors
    /// [`Limit`](crate::Error::Limit) if the mailbox is full, and as for `tell`.
    #[track_caller]
    pub fn try_tell(&self, message: &M) -> Result<()> {
        let tell = self.outgoing(Op::Tell, Some(message));
        let tell = tell.map(|tell| Outgoing { may_wait: false, ..tell });
        self.try_call("tell", tell, |_, _| Ok(())).map(drop)
    }

    /// Sends a message and gives the reply, to be read in place. The reply is this rank's own memory
    /// from its arrival until it or the request is dropped.
    #[track_caller]
    pub fn ask(&self, message: &M) -> Request<Value<R>> {
        self.call("ask", self.outgoing(Op::Ask, Some(message)), open_reply)
    }

    /// An [`ask`](Self::ask) that fails with [`TimedOut`](crate::Error::TimedOut) after `limit`. The
    /// actor's rank counts that time from the message's arrival, and then drops it unless the handler has begun.
    #[track_caller]
    pub fn ask_within(&self, limit: Duration, message: &M) -> Request<Value<R>> {
        let ask = self.outgoing(Op::Ask, Some(message));
        self.call("ask", ask.map(|ask| Outgoing { timeout: Some(limit), ..ask }), open_reply)
    }

    /// Ends when the actor has handled all that this rank has sent it so far. It fails if one of this
    /// rank's tells since its last flush was accepted and not handled.
    #[track_caller]
    pub fn flush(&self) -> Request<()> {
        self.call("flush", self.outgoing(Op::Flush, None), |_, _| Ok(()))
    }

    /// How many messages of all senders wait in the mailbox. The actor's rank answers, however busy
    /// the actor is.
    #[track_caller]
    pub fn queued(&self) -> Request<usize> {
        self.call("queued", self.outgoing(Op::Count, None), |_, answer| Ok(answer.number as usize))
    }

    /// Tells the actor to stop after this rank's earlier messages, and after those that it has
    /// accepted from others. The request ends when that is on its way.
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
            ..Outgoing::new(op, self.id()?, self.capacity, Location::caller())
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
    /// Makes an address that has come in a message usable on this rank. It sends nothing.
    ///
    /// # Errors
    /// [`Closed`](crate::Error::Closed) if the address is of a generation that has ended, and
    /// [`Invalid`](crate::Error::Invalid) if it is of a later one or of another job.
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

/// Addresses are equal if they are of one actor.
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
