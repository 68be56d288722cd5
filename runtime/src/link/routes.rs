//! Joins the two links into one: shared memory where it reaches, QUIC elsewhere.

use std::time::Duration;

use super::quic::Quic;
use super::shm::Shm;
use super::{Due, Effort, Event, Link};
use crate::wire::Frame;
use crate::wire::OpId;

/// A job of one has neither link, and a closed one has lost both.
#[derive(Default)]
pub(crate) struct Routes {
    pub shm: Option<Shm>,
    pub quic: Option<Quic>,
}

impl Link for Routes {
    fn send(&mut self, peer: usize, frame: &Frame, receipt: Option<OpId>) -> bool {
        match (&mut self.shm, &mut self.quic) {
            (Some(shm), _) if shm.may_reach(peer) => shm.send(peer, frame, receipt),
            (_, Some(quic)) => quic.send(peer, frame, receipt),
            _ => false,
        }
    }

    fn poll(&mut self, effort: Effort, events: &mut Vec<Event>) -> bool {
        let Some(quic) = &mut self.quic else { return false };
        let mut worked = false;
        if let Some(shm) = &mut self.shm {
            worked = shm.poll(effort, events);
            if !shm.declined.is_empty() {
                for (peer, frame, receipt) in shm.declined.drain(..) {
                    if quic.send(peer, &frame, receipt) {
                        events.extend(receipt.map(Event::Sent));
                    }
                }
            }
        }
        if effort == Effort::Thorough || quic.is_in_use() {
            worked |= quic.poll(events);
        }
        worked
    }

    fn is_cheap_to_poll(&self) -> bool {
        !self.quic.as_ref().is_some_and(Quic::is_in_use)
    }

    fn tick(&mut self, passed: Duration) {
        self.shm.iter_mut().for_each(|shm| shm.tick(passed));
    }

    fn due(&self) -> Due {
        self.shm
            .as_ref()
            .map_or(Due::Never, Shm::due)
            .min(self.quic.as_ref().map_or(Due::Never, Quic::due))
    }

    fn set_asleep(&mut self, asleep: bool) -> bool {
        self.shm.as_mut().is_none_or(|shm| shm.set_asleep(asleep))
    }

    fn expel(&mut self, peer: usize) {
        self.shm.iter_mut().for_each(|shm| shm.expel(peer));
        self.quic.iter_mut().for_each(|quic| quic.expel(peer));
    }

    fn diagnose(&self, peer: usize) -> Option<String> {
        self.quic.as_ref()?.diagnose(peer)
    }

    fn close(&mut self) {
        *self = Self::default();
    }
}
