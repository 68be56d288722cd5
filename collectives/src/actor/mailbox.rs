//! The receiver's handle.

use std::fmt;
use std::marker::PhantomData;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_core::Stream;
use rankwire_runtime::payload::Carried;
use rankwire_runtime::{Call, Group, Pending, Site, error};
use tokio::sync::watch;

use super::address::Home;
use super::frame::{NEVER, Op};
use super::inbox::{Next, Profile, Reader};
use super::router::{Router, State};
use super::sender::{ActorId, Outgoing};
use super::{Address, Letter, clock};
use crate::groups::tell_all;
use crate::{Archivable, Comm, Error, Request, Result, Value};

/// A reader that has found letters ready for this long gives its thread to other tasks.
const SLICE: Duration = Duration::from_micros(500);

/// The receiving end of an actor: a queue on one rank for messages of type `M`, which get replies
/// of type `R`.
///
/// [`spawn`](Self::spawn) and [`serve`](Self::serve) pass the messages to an
/// [`Actor`](super::Actor). You can also read the mailbox yourself, as a [`Stream`] of [`Letter`]s.
/// Dropping a future that waits for the next letter loses no message.
///
/// # Stopping
///
/// A mailbox that has stopped refuses new messages. Its stream yields the messages that were
/// already accepted, and then ends. A mailbox stops in these cases:
///
/// - A sender calls [`Address::stop`], or the rank calls [`Comm::stop_actors`].
/// - The rank [finishes](crate::Job::finish). The finish fails if an accepted tell is never
///   handled.
/// - The mailbox came from [`Comm::mailbox`], and no sender is left: all other members have
///   finished or are lost, and this rank has dropped every copy of the mailbox's own address that
///   it got from the mailbox. If a member was lost, and nothing else has stopped the mailbox, the
///   stream's last item is an error that says so.
///
/// Dropping the mailbox also stops it, and fails the asks that are queued in it.
pub struct Mailbox<M, R> {
    pub(super) router: Arc<Router>,
    pub(super) profile: Arc<Profile>,
    /// Each member's number of its own mailbox. `None` for a local one.
    numbers: Option<Vec<u64>>,
    /// Its receivers are in this rank's addresses of this mailbox.
    presence: watch::Sender<()>,
    desertion: Desertion,
    /// It ends when there may be something to take.
    sleep: Option<Request<()>>,
    /// Whether the rank counts as waiting while the mailbox is empty.
    pub(super) is_awaited: bool,
    is_served: bool,
    /// Whether its actor has had the last message.
    pub(super) has_ended: bool,
    /// When the reader was first given a letter since it last waited.
    busy_since: Option<Instant>,
    types: PhantomData<fn(R) -> M>,
}

/// The wait until no sender is left.
enum Desertion {
    NotBegun,
    Waiting(Pending<()>),
    /// With the loss of a member, to be told at the end.
    Over(Option<Error>),
}

impl Comm {
    /// Opens a mailbox on every member, for messages of type `M` and replies of type `R`. Each
    /// mailbox knows the [addresses](Mailbox::address) of all the others, and accepts messages only
    /// from members.
    ///
    /// A mailbox holds at most `capacity` messages from each sender, and further messages wait at
    /// the sender. All members must pass the same types and the same capacity, which must be at
    /// least 1.
    ///
    /// Mailboxes do not use this communicator for their messages, so they keep working after it
    /// fails or is dropped.
    ///
    /// See [Collectives](Comm#collectives) for how the request fails and what dropping it does.
    #[track_caller]
    pub fn mailbox<M: Archivable, R: Archivable>(
        &mut self,
        capacity: usize,
    ) -> Request<Mailbox<M, R>> {
        let call =
            Call { kind: Value::<(M, R)>::kind(), count: Some(capacity), ..Call::new("mailbox") };
        let (group, site) = (self.inner.shared_group(), call.site);
        let mailbox =
            Router::of(&self.inner).and_then(|it| Mailbox::open(it, capacity, group, site));
        self.start(call, move |collective| async move {
            let mut mailbox = mailbox?;
            let told = tell_all(&collective, vec![mailbox.profile.number]).await?;
            mailbox.numbers = Some(told.iter().map(|told| told[0]).collect());
            Ok(mailbox)
        })
    }

    /// Opens a mailbox on this rank alone, without involving any other rank.
    ///
    /// Any rank of the job can send to the mailbox once you have given it the address. Senders are
    /// identified by their rank in the world. The mailbox holds at most `capacity` messages from
    /// each sender.
    ///
    /// # Errors
    /// Fails if `capacity` is 0, or if the job has ended.
    #[track_caller]
    pub fn local_mailbox<M: Archivable, R: Archivable>(
        &self,
        capacity: usize,
    ) -> Result<Mailbox<M, R>> {
        let router = Router::of(&self.inner)?;
        let world = router.channel.shared_group();
        Mailbox::open(router, capacity, world, Site::caller())
    }
}

impl<M: Archivable, R: Archivable> Mailbox<M, R> {
    fn open(router: Arc<Router>, capacity: usize, group: Arc<Group>, site: Site) -> Result<Self> {
        if capacity == 0 {
            return Err(error::invalid("a mailbox needs a capacity of at least 1"));
        }
        Ok(Self {
            profile: router.open_inbox(capacity, group, site),
            router,
            numbers: None,
            presence: watch::Sender::new(()),
            desertion: Desertion::NotBegun,
            sleep: None,
            is_awaited: true,
            is_served: false,
            has_ended: false,
            busy_since: None,
            types: PhantomData,
        })
    }

    /// Allows tells to go unhandled without making this rank's [`Job::finish`](crate::Job::finish)
    /// fail.
    ///
    /// This covers two kinds of tell:
    ///
    /// - Tells that this mailbox has accepted, but that are never handled.
    /// - Tells that this rank sends through addresses that it got from this mailbox, if they are
    ///   refused and nobody awaits their requests.
    pub fn discard_unhandled(&self) {
        self.profile.discards.store(true, Relaxed);
    }

    /// Returns the address of member `rank`'s mailbox, which may be this mailbox.
    ///
    /// The address stays usable after this mailbox is dropped. If there is no such member, every
    /// call on the address fails.
    pub fn address(&self, rank: usize) -> Address<M, R> {
        let group = &self.profile.group;
        if rank == group.rank {
            return self.own_address();
        }
        let id = group.check(rank).and_then(|()| match &self.numbers {
            Some(numbers) => Ok(ActorId { rank: group.members[rank], number: numbers[rank] }),
            None => Err(error::invalid(format!("a local mailbox has no address on rank {rank}"))),
        });
        Address { id, member: rank, ..own_address(&self.router, &self.profile) }
    }

    /// Returns the address of this mailbox.
    pub fn own_address(&self) -> Address<M, R> {
        let presence = Some(self.presence.subscribe());
        Address { presence, ..own_address(&self.router, &self.profile) }
    }

    /// Returns the addresses of all members' mailboxes, indexed by rank. For a local mailbox, the
    /// result holds only its own address.
    pub fn addresses(&self) -> Vec<Address<M, R>> {
        match &self.numbers {
            Some(numbers) => (0..numbers.len()).map(|rank| self.address(rank)).collect(),
            None => vec![self.own_address()],
        }
    }

    /// From now on an actor of this type reads it.
    pub(super) fn adopt(&mut self, actor: &'static str) {
        self.is_served = true;
        self.router.with_inbox(self.profile.number, |inbox, _| {
            (inbox.reader != Reader::Gone).then(|| inbox.reader = Reader::Actor(actor));
        });
    }

    pub(super) fn poll_letter(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Letter<M, R>>>> {
        if self.busy_since.take_if(|since| clock::now() - *since >= SLICE).is_some() {
            // Unlike waking oneself, this lets tokio look at its timers and sockets first.
            let _ = pin!(tokio::task::yield_now()).poll(cx);
            return Poll::Pending;
        }
        loop {
            if let Some(sleep) = &mut self.sleep {
                let poll =
                    if self.is_awaited { Pin::new(sleep).poll(cx) } else { sleep.poll_idle(cx) };
                if poll.is_pending() {
                    self.busy_since = None;
                    self.stop_if_deserted(cx);
                    return Poll::Pending;
                }
                self.sleep = None;
            }
            match self.take() {
                Next::Message(queued) => {
                    self.busy_since.get_or_insert_with(clock::now);
                    let letter = Letter::open(&self.router, &self.profile, queued, self.is_served);
                    if letter.is_some() {
                        return Poll::Ready(letter);
                    }
                }
                Next::Empty => {}
                Next::End(error) => {
                    let loss = match std::mem::replace(&mut self.desertion, Desertion::Over(None)) {
                        Desertion::Over(loss) => loss,
                        _ => None,
                    };
                    return Poll::Ready(error.or(loss).map(Err));
                }
            }
        }
    }

    /// Takes the next message, or else begins to sleep.
    fn take(&mut self) -> Next {
        let (router, mut sleep) = (&self.router, None);
        let next = router.change(|State { io, inboxes, .. }| {
            let next = inboxes.with(io, self.profile.number, |inbox, io| {
                let next =
                    if inbox.reader == Reader::Gone { Next::End(None) } else { inbox.take(io) };
                if let Next::Empty = next {
                    let (sleeper, request) = router.wake_up();
                    inbox.sleep(sleeper);
                    sleep = Some(request);
                }
                next
            });
            if let Some(Next::Message(queued)) = &next {
                inboxes.progress += 1;
                inboxes.unanswered += usize::from(queued.frame.op == Op::Ask);
            }
            next
        });
        let call = ("mailbox", self.profile.site);
        self.sleep = sleep.map(|sleep| match self.is_awaited {
            true => router.channel.account_for(sleep, call, (None, 0)),
            false => sleep,
        });
        next.unwrap_or(Next::End(None))
    }

    fn stop_if_deserted(&mut self, cx: &mut Context<'_>) {
        if self.numbers.is_some() && matches!(self.desertion, Desertion::NotBegun) {
            let (router, profile) = (self.router.clone(), self.profile.clone());
            self.desertion =
                Desertion::Waiting(Box::pin(deserted(router, profile, self.presence.clone())));
        }
        if let Desertion::Waiting(wait) = &mut self.desertion
            && let Poll::Ready(result) = wait.as_mut().poll(cx)
        {
            let Profile { number, capacity, site, .. } = *self.profile;
            // A mailbox that was told to stop has missed nothing, even if it has not ended yet.
            let is_open = self.router.with_inbox(number, |inbox, _| inbox.is_open()) == Some(true);
            self.desertion = Desertion::Over(result.err().filter(|_| is_open));
            let to = ActorId { rank: self.router.channel.group().rank, number };
            // It follows this rank's last messages, and fails only if the mailbox has stopped already.
            let stop = Outgoing::new(Op::Stop, to, capacity, site);
            let _ = self.router.change(|State { io, sender, .. }| sender.start(io, stop, |_| None));
        }
    }
}

/// An address of a mailbox on this rank that does not keep it from ending.
pub(super) fn own_address<M, R>(router: &Arc<Router>, profile: &Arc<Profile>) -> Address<M, R> {
    Address {
        home: Home::of(router),
        id: Ok(ActorId { rank: router.channel.group().rank, number: profile.number }),
        member: profile.group.rank,
        capacity: profile.capacity,
        origin: Some(profile.clone()),
        presence: None,
        types: PhantomData,
    }
}

/// Waits until this rank holds no address of a mailbox and the other members are gone. It fails if one
/// was lost.
async fn deserted(
    router: Arc<Router>,
    profile: Arc<Profile>,
    presence: watch::Sender<()>,
) -> Result<()> {
    let (channel, Profile { group, site, .. }) = (&router.channel, &*profile);
    presence.closed().await;
    let mut others = group.members.clone();
    others.remove(group.rank);
    others.sort_unstable();
    let mut first_lost = None;
    while !others.is_empty() {
        match channel.loss_of(others.clone(), *site).await {
            Ok(lost) => {
                first_lost.get_or_insert(lost);
                others.retain(|&rank| rank != lost);
            }
            Err(Error::Finished { .. }) => break,
            // The job has ended, which the router tells the mailbox.
            Err(_) => std::future::pending().await,
        }
    }
    if first_lost.is_some() {
        // The core knows that a member has gone before the router has read that member's last
        // frames. A stop among them decides whether the loss is an error.
        for &member in group.members.iter().filter(|&&member| member != channel.group().rank) {
            router.change(|state| state.io.peers.need(member, *site));
            let is_read =
                |State { io, .. }: &mut State| io.peers.is_gone(member) || io.check_open().is_err();
            router.until(is_read).await;
            router.change(|state| state.io.peers.release(member));
        }
    }
    // The reader of a stream may have made a new address meanwhile.
    presence.closed().await;
    let Some(lost) = first_lost else { return Ok(()) };
    let loss = channel.receive(Some(lost), NEVER, *site).await;
    loss.map(drop).map_err(|error| error::during(error, "no sender is left"))
}

impl<M: Archivable, R: Archivable> Stream for Mailbox<M, R> {
    type Item = Result<Letter<M, R>>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().poll_letter(cx)
    }
}

impl<M, R> Drop for Mailbox<M, R> {
    fn drop(&mut self) {
        self.router.with_inbox(self.profile.number, |inbox, io| inbox.abandon(io, "was dropped"));
    }
}

impl<M, R> fmt::Debug for Mailbox<M, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mailbox").field("rank", &self.profile.group.rank).finish_non_exhaustive()
    }
}
