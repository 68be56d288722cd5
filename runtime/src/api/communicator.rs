//! A communicator as the runtime knows it: a group with a space of messages of its own.

use std::panic::Location;
use std::sync::Arc;

use super::request::{Request, ready};
use super::spans::Transfer;
use crate::bootstrap::Roster;
use crate::bootstrap::control::Notice;
use crate::core::engine::{Group, Outcome, Route, Selector, Site};
use crate::core::transfer::matcher::Arrival;
use crate::error::{self, Error, Result};
use crate::memory::Pool;
use crate::payload::{Kind, Parcel, Payload};
use crate::progress::Shared;
use crate::trace;
use crate::wire::Lane;

/// A received message.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Message<P> {
    /// The sender's rank in the communicator.
    pub source: usize,
    /// The tag that it was sent with.
    pub tag: u32,
    /// What it carries.
    pub data: P,
}

/// What a probe tells of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "MPI_Status")]
pub struct Envelope {
    /// The sender's rank in the communicator.
    pub source: usize,
    /// The tag that it was sent with.
    pub tag: u32,
    /// The size of its payload.
    pub bytes: usize,
}

/// An open communicator.
pub struct Communicator {
    pub(super) id: Reservation,
    pub(super) group: Arc<Group>,
}

/// This rank's id of a communicator, which it can tell others before the members are known.
pub struct Reservation {
    pub(super) shared: Arc<Shared>,
    pub(super) context: u64,
}

impl Reservation {
    /// What the other members put in their messages.
    pub fn id(&self) -> u64 {
        self.context
    }

    /// Opens the communicator.
    pub fn open(self, group: Group) -> Communicator {
        let group = Arc::new(group);
        self.shared.lock().engine.open_context(self.context, group.clone());
        Communicator { id: self, group }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shared.lock().engine.drop_context(self.context);
    }
}

/// The parcel that a receive has ended with, and its source and tag.
#[inline(always)]
pub(super) fn unpack(outcome: &mut Outcome) -> Message<Parcel> {
    let Outcome::Message(arrival) = outcome else { unreachable!("a receive ends with a message") };
    Message { source: arrival.label.source, tag: arrival.label.tag as u32, data: parcel(arrival) }
}

#[inline(always)]
pub(super) fn parcel(arrival: &mut Arrival) -> Parcel {
    Parcel {
        kind: Kind::untold(arrival.label.kind),
        bytes: std::mem::take(&mut arrival.body),
        trace: arrival.trace.take(),
    }
}

impl Communicator {
    pub(super) fn open(shared: Arc<Shared>, context: u64, group: Group) -> Self {
        Reservation { shared, context }.open(group)
    }

    /// The members.
    #[inline]
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// The whole job's members.
    pub fn roster(&self) -> &Roster {
        &self.id.shared.roster
    }

    /// The rank's memory.
    #[inline]
    pub fn pool(&self) -> &Pool {
        &self.id.shared.pool
    }

    /// Whether both belong to one rank of one job.
    pub fn is_of_same_job(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.id.shared, &other.id.shared)
    }

    /// Makes an id for a new communicator.
    pub fn reserve(&self) -> Reservation {
        let context = self.id.shared.lock().engine.reserve_context();
        Reservation { shared: self.id.shared.clone(), context }
    }

    #[track_caller]
    fn route(&self) -> Route {
        self.route_at(Location::caller())
    }

    #[inline]
    pub(super) fn route_at(&self, site: Site) -> Route {
        Route { context: self.id.context, lane: Lane::Direct, site }
    }

    /// Starts a send.
    #[inline(always)]
    #[track_caller]
    pub fn send(&self, to: usize, tag: u32, parcel: Parcel) -> Request<()> {
        if trace::is_on() {
            return self.send_traced(self.route(), to, tag, parcel);
        }
        self.start_send(self.route(), to, tag, parcel)
    }

    #[cold]
    fn send_traced(&self, route: Route, to: usize, tag: u32, mut parcel: Parcel) -> Request<()> {
        let transfer = Transfer::send(&self.group, to, Some(tag), &mut parcel);
        self.start_send(route, to, tag, parcel).traced(transfer)
    }

    #[inline]
    fn start_send(&self, route: Route, to: usize, tag: u32, parcel: Parcel) -> Request<()> {
        let started = self.id.shared.lock().engine.send(route, to, tag.into(), parcel);
        match started {
            Ok(None) => ready(Ok(())),
            Ok(Some(id)) => Request::operation(&self.id.shared, Ok(id), |_, _| Ok(())),
            Err(error @ Error::Finished { .. }) => {
                let id = self.id.shared.lock().engine.failed_send(route, to, tag.into(), error);
                Request::operation(&self.id.shared, Ok(id), |_, _| Ok(()))
            }
            Err(error) => Request::refused(&self.id.shared, error),
        }
    }

    /// Starts a receive.
    #[inline(always)]
    #[track_caller]
    pub fn recv<P: Payload>(&self, from: Option<usize>, tag: Option<u32>) -> Request<Message<P>> {
        self.recv_at(from, tag, Location::caller())
    }

    /// Starts a receive on behalf of a call made elsewhere.
    #[inline(always)]
    pub fn recv_at<P: Payload>(
        &self,
        from: Option<usize>,
        tag: Option<u32>,
        site: Site,
    ) -> Request<Message<P>> {
        let selector = Selector { from, tag: tag.map(u64::from), kind: P::kind(), probe: false };
        let started = self.id.shared.lock().engine.receive(self.route_at(site), selector);
        let request = Request::operation(&self.id.shared, started, |shared, outcome| {
            let Message { source, tag, data } = unpack(outcome);
            let data = shared.open(data);
            Ok(Message {
                source,
                tag,
                data: data.map_err(|error| {
                    error::during(error, format_args!("recv(from {source}, tag {tag})"))
                })?,
            })
        });
        if trace::is_on() {
            request.traced(Transfer::receive(&self.group, from, tag))
        } else {
            request
        }
    }

    /// Starts a probe.
    #[track_caller]
    pub fn probe(&self, from: Option<usize>, tag: Option<u32>) -> Request<Envelope> {
        let started = self.id.shared.lock().engine.receive(
            self.route(),
            Selector { from, tag: tag.map(u64::from), kind: None, probe: true },
        );
        Request::operation(&self.id.shared, started, |_, outcome| {
            let Outcome::Seen(label) = outcome else { unreachable!("a probe ends with a label") };
            Ok(Envelope { source: label.source, tag: label.tag as u32, bytes: label.len })
        })
    }

    /// Starts a wait for the loss of one of these members.
    #[track_caller]
    pub fn watch(&self, members: Vec<usize>) -> Request<usize> {
        let started: Result<_> = self.id.shared.lock().engine.watch(self.route(), members);
        Request::operation(&self.id.shared, started, |_, outcome| {
            let Outcome::Lost(member) = outcome else { unreachable!("a watch ends with a loss") };
            Ok(*member)
        })
    }

    /// The members that are lost, in order.
    pub fn lost(&self) -> Vec<usize> {
        let losses = self.id.shared.lock().engine.losses();
        let mut lost: Vec<_> =
            losses.into_iter().filter_map(|(rank, _)| self.group.rank_of(rank)).collect();
        lost.sort_unstable();
        lost
    }

    /// Messages to this rank on this communicator may go unreceived.
    pub fn discard_unreceived(&self) {
        self.id.shared.lock().engine.excuse(self.id.context);
    }

    /// Makes every member's later sends to this rank fail. Once a member's earlier ones have been
    /// received, receives from it fail as if it had finished.
    pub fn stop_senders(&self) {
        self.id.shared.lock().engine.stop_senders(self.id.context);
    }

    /// Fails the communicator on all members.
    pub fn revoke(&self) {
        self.id.shared.lock().engine.revoke(self.id.context);
    }

    /// Fails the job on all ranks.
    pub fn abort(&self, status: u8) {
        if let Some(launcher) = &self.id.shared.launcher {
            launcher.tell(&Notice::Abort { status });
        }
        self.id.shared.lock().engine.abort(status);
    }
}
