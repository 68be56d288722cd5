//! The table of operations that have been started and not yet collected.

use std::task::{Poll, Waker};
use std::time::Duration;

use super::{Engine, OpId, Site, place};
use crate::core::transfer::matcher::{Arrival, Label};
use crate::error::{self, Error, Result};
use crate::payload::Kind;
use crate::wire::Lane;

/// The serial of a slot that holds no operation.
const STALE: u64 = u64::MAX;

/// Where an operation belongs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Route {
    pub context: u64,
    pub lane: Lane,
    pub site: Site,
}

/// Which messages a receive is for.
#[derive(Clone, Debug)]
pub(crate) struct Selector {
    pub from: Option<usize>,
    pub tag: Option<u64>,
    pub kind: Option<Kind>,
    pub probe: bool,
}

/// Ranks here are those of the communicator.
#[derive(Clone, Debug)]
pub(super) enum Purpose {
    Send { to: usize, tag: u64 },
    Receive(Selector),
    Watch(Vec<usize>),
    Finish,
}

#[derive(Debug)]
pub(crate) enum Outcome {
    Done,
    Message(Arrival),
    Seen(Label),
    Lost(usize),
}

pub(super) struct Op {
    serial: u64,
    pub route: Route,
    pub purpose: Purpose,
    /// For how long it has waited without telling its sender, in whole ticks.
    pub age: Duration,
    pub has_asked: bool,
    waker: Option<Waker>,
    outcome: Option<Result<Outcome>>,
    abandoned: bool,
}

#[derive(Default)]
pub(super) struct Ops {
    /// Operations are large, so one that is removed only leaves its slot stale.
    slots: Vec<Op>,
    stale: Vec<usize>,
    serial: u64,
}

impl Purpose {
    /// The tag, or the number of the collective.
    pub(super) fn tag(&self) -> Option<u64> {
        match self {
            Self::Send { tag, .. } => Some(*tag),
            Self::Receive(selector) => selector.tag,
            Self::Watch(_) | Self::Finish => None,
        }
    }

    /// The one member that the operation cannot do without.
    pub(super) fn partner(&self) -> Option<usize> {
        match self {
            Self::Send { to, .. } => Some(*to),
            Self::Receive(selector) => selector.from,
            Self::Watch(_) | Self::Finish => None,
        }
    }
}

impl Ops {
    /// The id that the next operation will get.
    pub(super) fn next_id(&self) -> OpId {
        OpId { serial: self.serial, slot: self.stale.last().copied().unwrap_or(self.slots.len()) }
    }

    #[inline]
    pub(super) fn get(&self, id: OpId) -> Option<&Op> {
        self.slots.get(id.slot).filter(|op| op.serial == id.serial)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, id: OpId) -> Option<&mut Op> {
        self.slots.get_mut(id.slot).filter(|op| op.serial == id.serial)
    }

    /// The operations that have not ended and that are `wanted`, oldest first.
    pub(super) fn pending(&self, wanted: impl Fn(&Op) -> bool) -> Vec<OpId> {
        let pending = self
            .slots
            .iter()
            .enumerate()
            .filter(|(_, op)| op.serial != STALE && op.outcome.is_none() && wanted(op));
        let mut ids: Vec<_> = pending.map(|(slot, op)| OpId { serial: op.serial, slot }).collect();
        ids.sort_unstable();
        ids
    }
}

impl Engine {
    #[inline(always)]
    pub(super) fn start(&mut self, route: Route, purpose: Purpose) -> OpId {
        let id = self.ops.next_id();
        self.ops.serial += 1;
        self.moves += 1;
        self.contexts.hold(route.context);
        let age = Duration::ZERO;
        if let Some(slot) = self.ops.stale.pop() {
            let op = &mut self.ops.slots[slot];
            op.has_asked = false;
            (op.serial, op.route, op.purpose, op.age, op.abandoned) =
                (id.serial, route, purpose, age, false);
        } else {
            let (waker, outcome) = (None, None);
            self.ops.slots.push(Op {
                serial: id.serial,
                route,
                purpose,
                age,
                waker,
                outcome,
                abandoned: false,
                has_asked: false,
            });
        }
        id
    }

    pub(super) fn complete(&mut self, id: OpId, outcome: Result<Outcome>) {
        self.complete_with(id, || outcome);
    }

    /// An outcome is large, so it is made in its place.
    #[inline(always)]
    pub(super) fn complete_with(&mut self, id: OpId, outcome: impl FnOnce() -> Result<Outcome>) {
        let Some(op) = self.ops.get_mut(id).filter(|op| op.outcome.is_none()) else { return };
        self.moves += 1;
        op.outcome.get_or_insert_with(outcome);
        if let Some(waker) = op.waker.take() {
            self.users_woken += u64::from(op.route.lane == Lane::Direct);
            self.wakers.push(waker);
        }
        if op.abandoned {
            self.abandon(id);
        }
    }

    /// Ends an operation with an error, taking it out of the mailbox or the queue that it is in.
    pub(super) fn fail(&mut self, id: OpId, error: Error) {
        let Some(op) = self.ops.get(id).filter(|op| op.outcome.is_none()) else { return };
        let (route, purpose) = (op.route, op.purpose.clone());
        self.complete(id, Err(self.explain(error, route, &purpose)));
        match purpose {
            Purpose::Send { to, .. } => self.withdraw(route.context, to, id),
            Purpose::Receive(selector) => self.unpost(route, selector.from, id),
            Purpose::Watch(_) | Purpose::Finish => {}
        }
    }

    /// Names the user's call in an error. A collective does so itself, when it ends.
    #[cold]
    pub(super) fn explain(&self, error: Error, route: Route, purpose: &Purpose) -> Error {
        match route.lane {
            Lane::Direct => error::during(
                error,
                format_args!("{} at {}", self.describe(route, purpose), place(route.site)),
            ),
            Lane::Collective | Lane::Recovery => error,
        }
    }

    /// Removes an operation that has no waker, and gives its outcome.
    #[inline(always)]
    fn remove(&mut self, id: OpId) -> Option<Result<Outcome>> {
        self.ops.stale.push(id.slot);
        let op = &mut self.ops.slots[id.slot];
        op.serial = STALE;
        self.contexts.release(op.route.context);
        op.outcome.take()
    }

    #[inline]
    pub(crate) fn has_ended(&self, id: OpId) -> bool {
        self.ops.get(id).is_some_and(|op| op.outcome.is_some())
    }

    /// Takes an operation's outcome, or arranges for `waker` to hear of it.
    #[inline(always)]
    pub(crate) fn collect(&mut self, id: OpId, waker: &Waker) -> Poll<Result<Outcome>> {
        let op = self.ops.get_mut(id).expect("an operation is collected once");
        if op.outcome.is_none() {
            if !op.waker.as_ref().is_some_and(|known| known.will_wake(waker)) {
                // Dropping a waker may run an executor's code, which must not find the lock held.
                self.wakers.extend(op.waker.replace(waker.clone()));
            }
            return Poll::Pending;
        }
        self.remove(id).map_or(Poll::Pending, Poll::Ready)
    }

    /// Nobody will collect the operation: a send goes on, and a receive gives its message back.
    pub(crate) fn abandon(&mut self, id: OpId) {
        let Some(op) = self.ops.get_mut(id) else { return };
        self.wakers.extend(op.waker.take());
        if op.outcome.is_none() && matches!(op.purpose, Purpose::Send { .. }) {
            op.abandoned = true;
            return;
        }
        let (route, purpose) = (op.route, op.purpose.clone());
        match (self.remove(id), purpose) {
            (Some(Ok(Outcome::Message(arrival))), _) => self.put_back(route, arrival),
            (Some(Err(Error::Finished { .. })), Purpose::Send { to, tag }) => {
                self.note_unsent(route, to, tag)
            }
            (None, Purpose::Receive(selector)) => self.unpost(route, selector.from, id),
            _ => {}
        }
    }
}
