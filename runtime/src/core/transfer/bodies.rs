//! The large bodies that peers are sending, from each one's head until a receive has it.

use std::collections::BTreeMap;

use super::Arrival;
use crate::steps::step;
use crate::wire::{Arrived, Lane, OpId};

/// By peer, and by the number that the link gave the transfer.
#[derive(Default)]
pub(crate) struct Bodies(BTreeMap<(usize, u64), State>);

enum State {
    Coming(Place, Option<Taker>),
    /// Its message has met no receive yet.
    Ended(Arrived),
}

/// Which of its sender's messages a body belongs to.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub comm: u64,
    pub lane: Lane,
    pub seq: u64,
}

/// A receive that has matched a message, and waits for the body.
pub(crate) struct Taker {
    pub op: OpId,
    pub arrival: Arrival,
    /// Whether the link writes into the receive's sink, so that the message cannot be put back.
    pub uses_sink: bool,
}

impl Bodies {
    pub(crate) fn begin(&mut self, from: usize, number: u64, place: Place) {
        self.0.insert((from, number), State::Coming(place, None));
    }

    /// `None` if the message has been discarded, and otherwise its receive, if it has one.
    pub(crate) fn taker(&mut self, from: usize, number: u64) -> Option<&mut Option<Taker>> {
        match self.0.get_mut(&(from, number))? {
            State::Coming(_, taker) => Some(taker),
            State::Ended(_) => None,
        }
    }

    /// Takes a body that has ended. One that has not stays.
    pub(crate) fn take(&mut self, from: usize, number: u64) -> Option<Arrived> {
        step();
        if self.taker(from, number).is_some() {
            return None;
        }
        match self.0.remove(&(from, number)) {
            Some(State::Ended(arrived)) => Some(arrived),
            _ => Some(Arrived::Aborted),
        }
    }

    /// Notes how a transfer has ended, or gives that back with the receive that waits for it.
    pub(crate) fn end(
        &mut self,
        from: usize,
        number: u64,
        arrived: Arrived,
    ) -> Option<(Taker, Arrived)> {
        step();
        let Some(taker) = self.taker(from, number)?.take() else {
            self.0.insert((from, number), State::Ended(arrived));
            return None;
        };
        self.discard(from, number);
        Some((taker, arrived))
    }

    /// Whether one may be under way.
    #[inline]
    pub(crate) fn are_coming(&self) -> bool {
        !self.0.is_empty()
    }

    pub(crate) fn discard(&mut self, from: usize, number: u64) {
        self.0.remove(&(from, number));
    }

    /// A peer's transfers that have not ended, in order.
    pub(crate) fn coming_from(&self, from: usize) -> Vec<(u64, Place)> {
        let all = self.0.range((from, 0)..=(from, u64::MAX));
        all.filter_map(|(&(_, number), state)| {
            if let State::Coming(place, _) = state { Some((number, *place)) } else { None }
        })
        .collect()
    }
}
