//! The operations that have been started and not yet collected.
//!
//! One that has not ended is listed by the peer that it waits for and by its communicator, so that
//! bad news finds those that it concerns without looking at the others.

mod purpose;

use std::collections::VecDeque;
use std::task::Waker;
use std::time::Duration;

pub(super) use purpose::Purpose;
pub(crate) use purpose::{Route, Selector};

use super::peers::Peers;
use super::table::slot;
use super::transfer::{Arrival, Label};
use super::wakers::Wakers;
use crate::error::Result;
use crate::steps::step;
use crate::wire::{Lane, OpId, Pattern};

/// The serial of a slot that holds no operation.
const STALE: u64 = u64::MAX;

/// How far an operation has got.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    Started,
    /// A synchronous send, with its place in the order. It is halfway once the link has taken it or
    /// it has been matched, and ends with the other.
    Synchronous {
        seq: u64,
        is_halfway: bool,
    },
    /// A receive that waits in the matcher.
    Posted,
    /// A receive that waits for the transfer with this number.
    Matched(u64),
}

#[derive(Debug)]
pub(crate) enum Outcome {
    Done,
    Message(Arrival),
    Seen(Label),
    Lost(usize),
}

/// The lists that each peer has.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum List {
    Sends,
    /// The user's own receives.
    Receives,
    /// The receives of collectives.
    Collectives,
    /// Watches and the finish.
    Others,
}

pub(super) struct Op {
    pub route: Route,
    pub purpose: Purpose,
    pub stage: Stage,
    /// When it was started, or last told its sender that it waits.
    pub since: Duration,
    pub has_asked: bool,
    /// Whether nobody will collect it.
    pub is_abandoned: bool,
    serial: u64,
    /// The one rank of the world that it waits for.
    peer: Option<usize>,
    /// Its places in the list of its peer and in that of its communicator.
    places: [usize; 2],
    waker: Option<Waker>,
    /// Once it has ended, whether it ended well. `outcome` is then how.
    result: Option<Result<()>>,
    outcome: Outcome,
}

pub(super) struct Operations {
    /// Operations are large, so one that is removed only leaves its slot stale.
    slots: Vec<Op>,
    stale: Vec<usize>,
    serial: u64,
    /// The slots of those that have not ended. A peer's place is its rank plus 1, and 0 is for those that have no one peer.
    by_peer: Peers<[Vec<usize>; 4]>,
    by_comm: Vec<Vec<usize>>,
    pending: usize,
    pending_sends: usize,
    /// How many probes have been started, and how many of those have not ended.
    probes: (u64, usize),
    /// Those that some news may have made hopeless.
    doubtful: VecDeque<OpId>,
    wakers: Wakers,
    /// Whether one of those is for a request of the user's.
    wakes_user: bool,
}

/// Writes over a value that owns nothing. With no drop in between, the new one is made in its place.
#[inline(always)]
fn fill<T>(place: &mut T, value: T) {
    std::mem::forget(std::mem::replace(place, value));
}

#[inline(always)]
fn place(peer: Option<usize>) -> usize {
    peer.map_or(0, |peer| peer + 1)
}

impl Op {
    #[inline(always)]
    fn end(&mut self, outcome: Result<Outcome>) {
        let result = outcome.map(|outcome| fill(&mut self.outcome, outcome));
        fill(&mut self.result, Some(result));
    }

    #[inline]
    pub(super) fn peer(&self) -> Option<usize> {
        self.peer
    }

    #[inline]
    pub(super) fn has_waker(&self) -> bool {
        self.waker.is_some()
    }

    /// Panics unless it is a receive.
    #[inline]
    pub(super) fn selector(&self) -> &Selector {
        let Purpose::Receive(selector) = &self.purpose else { unreachable!("it is a receive") };
        selector
    }

    /// What a receive's senders are told of it, and whether it is from any member.
    pub(super) fn want(&self) -> (Pattern, bool) {
        let Selector { from, tag, .. } = *self.selector();
        (Pattern { comm: self.route.comm, lane: self.route.lane, tag }, from.is_none())
    }

    #[inline]
    fn is_probe(&self) -> bool {
        matches!(self.purpose, Purpose::Receive(Selector { is_probe: true, .. }))
    }

    #[inline]
    fn list(&self) -> List {
        match (&self.purpose, self.route.lane) {
            (Purpose::Send { .. }, _) => List::Sends,
            (Purpose::Receive(_), Lane::Direct) => List::Receives,
            (Purpose::Receive(_), _) => List::Collectives,
            _ => List::Others,
        }
    }
}

impl Operations {
    pub(super) fn new() -> Self {
        Self {
            slots: Vec::new(),
            stale: Vec::new(),
            serial: 0,
            by_peer: Peers::default(),
            by_comm: Vec::new(),
            pending: 0,
            pending_sends: 0,
            probes: (0, 0),
            doubtful: VecDeque::new(),
            wakers: Wakers::default(),
            wakes_user: false,
        }
    }

    #[inline(always)]
    pub(super) fn start(
        &mut self,
        route: Route,
        purpose: Purpose,
        peer: Option<usize>,
        now: Duration,
    ) -> OpId {
        let (id, op) = self.occupy(route, purpose);
        (op.peer, op.since, op.stage, op.has_asked, op.is_abandoned) =
            (peer, now, Stage::Started, false, false);
        if slot(route.comm) >= self.by_comm.len() {
            self.by_comm.resize(slot(route.comm) + 1, Vec::new());
        }
        self.list(id.slot);
        id
    }

    /// Keeps the outcome of something that needs no waiting, until it is collected.
    #[inline(always)]
    pub(super) fn start_ended(&mut self, route: Route, outcome: Outcome) -> OpId {
        let (id, op) = self.occupy(route, Purpose::Nothing);
        op.end(Ok(outcome));
        id
    }

    #[inline(always)]
    fn occupy(&mut self, route: Route, purpose: Purpose) -> (OpId, &mut Op) {
        let id = OpId {
            serial: self.serial,
            slot: self.stale.pop().unwrap_or_else(|| self.add_slot(route)),
        };
        self.serial += 1;
        let op = &mut self.slots[id.slot];
        (op.serial, op.route) = (id.serial, route);
        fill(&mut op.purpose, purpose);
        (id, op)
    }

    #[cold]
    fn add_slot(&mut self, route: Route) -> usize {
        self.slots.push(Op {
            route,
            purpose: Purpose::Nothing,
            stage: Stage::Started,
            since: Duration::ZERO,
            has_asked: false,
            is_abandoned: false,
            serial: STALE,
            peer: None,
            places: [0; 2],
            waker: None,
            result: None,
            outcome: Outcome::Done,
        });
        self.slots.len() - 1
    }

    #[inline(always)]
    fn list(&mut self, index: usize) {
        let op = &mut self.slots[index];
        let [of_peer, of_comm] = [
            &mut self.by_peer[place(op.peer)][op.list() as usize],
            &mut self.by_comm[slot(op.route.comm)],
        ];
        self.pending += 1;
        self.pending_sends += usize::from(op.list() == List::Sends);
        if op.is_probe() {
            self.probes = (self.probes.0 + 1, self.probes.1 + 1);
        }
        op.places = [of_peer.len(), of_comm.len()];
        of_peer.push(index);
        of_comm.push(index);
    }

    #[inline(always)]
    fn unlist(&mut self, index: usize) {
        let op = &self.slots[index];
        let [of_peer, of_comm] = [
            &mut self.by_peer[place(op.peer)][op.list() as usize],
            &mut self.by_comm[slot(op.route.comm)],
        ];
        self.pending -= 1;
        self.pending_sends -= usize::from(op.list() == List::Sends);
        self.probes.1 -= usize::from(op.is_probe());
        let places = op.places;
        for (nth, list) in [of_peer, of_comm].into_iter().enumerate() {
            if let Some(last) = list.pop().filter(|&last| last != index) {
                (list[places[nth]], self.slots[last].places[nth]) = (last, places[nth]);
            }
        }
    }

    /// How many have not ended.
    #[inline]
    pub(super) fn pending_count(&self) -> usize {
        self.pending
    }

    /// How many have been started, and how many have not ended. Probes do not count, since a loop of them gets
    /// nothing done.
    pub(super) fn activity(&self) -> [u64; 2] {
        [self.serial - self.probes.0, (self.pending - self.probes.1) as u64]
    }

    /// Where the operation that was collected last belonged, and what it was for, unless its slot is in use again.
    pub(super) fn last_collected(&self) -> Option<(Route, &Purpose)> {
        self.stale.last().map(|&slot| (self.slots[slot].route, &self.slots[slot].purpose))
    }

    /// Changes whom an operation that has not ended waits for.
    pub(super) fn set_peer(&mut self, id: OpId, peer: Option<usize>) {
        self.unlist(id.slot);
        self.slots[id.slot].peer = peer;
        self.list(id.slot);
    }

    #[inline]
    pub(super) fn get(&self, id: OpId) -> Option<&Op> {
        step();
        self.slots.get(id.slot).filter(|op| op.serial == id.serial)
    }

    /// The operation, if it has not ended.
    #[inline]
    pub(super) fn pending(&self, id: OpId) -> Option<&Op> {
        self.get(id).filter(|op| op.result.is_none())
    }

    #[inline]
    pub(super) fn pending_mut(&mut self, id: OpId) -> Option<&mut Op> {
        step();
        self.slots.get_mut(id.slot).filter(|op| op.serial == id.serial && op.result.is_none())
    }

    /// Ends an operation unless it has ended. Returns whether nobody will collect it.
    #[inline(always)]
    pub(super) fn complete(&mut self, id: OpId, outcome: Result<Outcome>) -> bool {
        let Some(op) = self.pending_mut(id) else { return false };
        op.end(outcome);
        let (waker, lane, is_abandoned) = (op.waker.take(), op.route.lane, op.is_abandoned);
        if let Some(waker) = waker {
            self.wakes_user |= lane == Lane::Direct;
            self.wakers.push(waker);
        }
        self.unlist(id.slot);
        is_abandoned
    }

    /// An operation's communicator, if it has ended. Otherwise any `waker` will hear when it does.
    #[inline(always)]
    pub(super) fn ended(&mut self, id: OpId, waker: Option<&Waker>) -> Option<u64> {
        let op = &mut self.slots[id.slot];
        assert!(op.serial == id.serial, "an operation is collected once");
        if op.result.is_some() {
            return Some(op.route.comm);
        }
        if let Some(waker) = waker
            && !op.waker.as_ref().is_some_and(|known| known.will_wake(waker))
            && let Some(earlier) = op.waker.replace(waker.clone())
        {
            self.wakers.push_another(earlier);
        }
        None
    }

    pub(super) fn forget_waker(&mut self, id: OpId) {
        self.slots[id.slot].waker.take().into_iter().for_each(|waker| self.wakers.push(waker));
    }

    /// [Frees](Self::free) an operation that need not have ended, and that has no waker.
    #[inline(always)]
    pub(super) fn remove(&mut self, id: OpId, outcome: &mut Outcome) -> Result<()> {
        if self.slots[id.slot].result.is_none() {
            self.unlist(id.slot);
        }
        self.free(id, outcome)
    }

    /// Frees the slot of an operation that has ended, and trades its outcome for one that is `Done`.
    #[inline(always)]
    pub(super) fn free(&mut self, id: OpId, outcome: &mut Outcome) -> Result<()> {
        self.stale.push(id.slot);
        let op = &mut self.slots[id.slot];
        op.serial = STALE;
        if let Purpose::Receive(Selector { sink: Some(_), .. }) | Purpose::Watch(_) = op.purpose {
            op.purpose = Purpose::Nothing;
        }
        fill(outcome, std::mem::replace(&mut op.outcome, Outcome::Done));
        match op.result {
            Some(Err(_)) => op.result.take().unwrap_or(Ok(())),
            _ => {
                fill(&mut op.result, None);
                Ok(())
            }
        }
    }

    fn ids<'a>(&'a self, slots: &'a [usize]) -> impl ExactSizeIterator<Item = OpId> + Clone {
        slots.iter().map(|&slot| {
            step();
            OpId { serial: self.slots[slot].serial, slot }
        })
    }

    /// Those in one list of a peer, or of those that have no one peer, in no particular order.
    pub(super) fn with_peer(
        &self,
        peer: Option<usize>,
        list: List,
    ) -> impl ExactSizeIterator<Item = OpId> + Clone {
        self.ids(&self.by_peer[place(peer)][list as usize])
    }

    /// At most `most` of those, starting at another place for each `turn`.
    pub(super) fn some_with_peer(
        &self,
        peer: Option<usize>,
        list: List,
        most: usize,
        turn: usize,
    ) -> impl Iterator<Item = OpId> {
        let slots = &self.by_peer[place(peer)][list as usize];
        let (before, after) = slots.split_at((turn * most).checked_rem(slots.len()).unwrap_or(0));
        self.ids(after).chain(self.ids(before)).take(most)
    }

    /// The peers that an operation names.
    pub(super) fn awaited(&self) -> impl Iterator<Item = usize> {
        let has_any = |&&place: &&usize| self.by_peer[place].iter().any(|list| !list.is_empty());
        self.by_peer.known().iter().filter(has_any).filter_map(|place| place.checked_sub(1))
    }

    pub(super) fn on_comm(&self, comm: u64) -> impl Iterator<Item = OpId> {
        self.ids(self.by_comm.get(slot(comm)).map_or(&[], Vec::as_slice))
    }

    /// All that have not ended, in no particular order.
    pub(super) fn all_pending(&self) -> Vec<OpId> {
        self.by_peer.values().flatten().flat_map(|slots| self.ids(slots)).collect()
    }

    pub(super) fn has_pending_sends(&self) -> bool {
        self.pending_sends > 0
    }

    /// Notes that these may have become hopeless. They are reviewed oldest first.
    #[inline(never)]
    pub(super) fn doubt(&mut self, mut ids: Vec<OpId>) {
        ids.sort_unstable();
        self.doubtful.extend(ids);
    }

    #[inline]
    pub(super) fn has_doubtful(&self) -> bool {
        !self.doubtful.is_empty()
    }

    pub(super) fn next_doubtful(&mut self) -> Option<OpId> {
        self.doubtful.pop_front()
    }

    #[inline]
    pub(super) fn has_wakers(&self) -> bool {
        !self.wakers.is_empty()
    }

    /// Moves the wakers to the end of `list`, and returns whether one is for a request of the user's.
    #[inline]
    pub(super) fn take_wakers(&mut self, list: &mut Wakers) -> bool {
        self.wakers.move_to(list);
        std::mem::take(&mut self.wakes_user)
    }
}
