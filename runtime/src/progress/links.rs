//! Each link under its own lock, and its exchange with the core.
//!
//! A thread that holds a link's lock gives the link's events to the core and takes the core's commands
//! for that link. It holds the core's lock only for that, and not while the link works.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::shared::{Deferred, Shared};
use crate::core::{LINKS, NETWORK, Outgoing};
use crate::error::Result;
use crate::link::{Due, Effort, Inbound, Link};
use crate::steps::step;
use crate::wire::{Body, Command, Event, Frame, Head, OpId};

/// How many polls it takes at most to read what has arrived.
const CATCH_UP: usize = 256;

/// A rank's links: shared memory, and the network. A job of one has neither.
pub(crate) struct Links([Slot; LINKS]);

struct Slot {
    state: Mutex<State>,
    /// Whether a quick poll could find anything.
    is_in_use: AtomicBool,
}

struct State {
    /// `None` once it is closed.
    link: Option<Box<dyn Link>>,
    /// Both are empty while the lock is free.
    events: Vec<Event>,
    commands: Vec<Command>,
    /// Set while the sleeping driver relies on the link to wake it, with when it wakes by itself.
    armed: Option<Due>,
}

impl Links {
    pub(crate) fn new(
        shared_memory: Option<Box<dyn Link>>,
        network: Option<Box<dyn Link>>,
    ) -> Self {
        Self([shared_memory, network].map(|link| Slot {
            is_in_use: AtomicBool::new(link.as_ref().is_some_and(|link| link.is_in_use())),
            state: Mutex::new(State {
                link,
                events: Vec::new(),
                commands: Vec::new(),
                armed: None,
            }),
        }))
    }

    /// Whether a quick poll makes no system call.
    #[inline]
    pub(super) fn are_cheap_to_poll(&self) -> bool {
        !self.0[NETWORK].is_in_use.load(Relaxed)
    }

    pub(super) fn tick(&self, passed: Duration) {
        self.0
            .iter()
            .for_each(|slot| slot.state.lock().link.iter_mut().for_each(|link| link.tick(passed)));
    }
}

impl State {
    fn carry_out_commands(&mut self) {
        for command in self.commands.drain(..) {
            match (&mut self.link, command) {
                (Some(link), Command::Send(peer, frame, receipt)) => {
                    if link.try_send(peer, &frame) {
                        self.events.extend(receipt.map(Event::Sent));
                    } else {
                        link.queue(peer, frame, receipt, &mut self.events);
                    }
                }
                (Some(link), Command::Expel(peer)) => link.expel(peer),
                (_, Command::Close) | (None, _) => self.link = None,
            }
        }
    }

    /// Whether the link has work that the sleeping driver does not know of.
    #[inline]
    fn outruns_driver(&self) -> bool {
        self.armed.zip(self.link.as_ref()).is_some_and(|(armed, link)| link.due() < armed)
    }
}

impl Shared {
    /// Starts a send. Returns `None` if it has already ended well.
    #[inline(always)]
    pub(crate) fn send(&self, message: &Outgoing, body: Body) -> Result<Option<OpId>> {
        let mut frame = Frame { head: Head { len: body.len(), ..Head::default() }, body };
        let mut core = self.lock();
        let admitted = core.admit(message, &mut frame.head)?;
        // A link's lock comes before the core's, so here it may only be tried.
        let idle = core.idle_link(admitted, &frame.head);
        let Some((index, mut state)) =
            idle.and_then(|index| Some((index, self.links.0[index].state.try_lock()?)))
        else {
            return Ok(Some(core.queue_send(message, admitted, frame)));
        };
        core.unlock_only();
        if state.link.as_mut().is_some_and(|link| link.try_send(admitted.peer, &frame)) {
            if state.outruns_driver() {
                self.poller.wake();
            }
            return Ok(None);
        }
        let id = self.lock_bare().await_link(message, admitted);
        let State { link, events, .. } = &mut *state;
        if let Some(link) = link {
            link.queue(admitted.peer, frame, Some(id), events);
        }
        let mut deferred = Deferred::default();
        self.exchange(index, state, &mut deferred);
        self.do_deferred(deferred);
        Ok(Some(id))
    }

    /// Polls the links until one has work, at most `polls` times. Returns whether one had.
    #[inline]
    pub(super) fn poll_links(&self, effort: Effort, polls: u32) -> bool {
        let is_polled = |index: usize| {
            effort == Effort::Thorough || self.links.0[index].is_in_use.load(Relaxed)
        };
        // With the network in use, each link gets one poll in turn.
        let (rounds, polls) = if self.links.are_cheap_to_poll() { (1, polls) } else { (polls, 1) };
        (0..rounds).any(|_| {
            let polls = |index| if index == NETWORK { 1 } else { polls };
            (0..LINKS)
                .filter(|&index| is_polled(index))
                .fold(false, |worked, index| worked | self.poll_link(index, effort, polls(index)))
        })
    }

    #[inline]
    fn poll_link(&self, index: usize, mut effort: Effort, polls: u32) -> bool {
        let mut state = self.links.0[index].state.lock();
        let State { link: Some(link), events, armed, .. } = &mut *state else { return false };
        if armed.take().is_some() {
            // This poll may use up the wake-up that the driver was to get.
            link.set_asleep(false);
            self.poller.wake();
        }
        let mut has_called_core = false;
        let place = &mut |events: &mut Vec<Event>, peer, number, head| {
            has_called_core = true;
            let mut core = self.lock_bare();
            core.on_events(events);
            core.on_transfer(peer, number, head)
        };
        let (mut inbound, mut left) = (Inbound { events, place }, polls);
        let worked = loop {
            step();
            let worked = link.poll(std::mem::replace(&mut effort, Effort::Quick), &mut inbound);
            left -= 1;
            if worked || left == 0 || !inbound.events.is_empty() || self.tasks.has_ready() {
                break worked || !inbound.events.is_empty();
            }
            std::hint::spin_loop();
        };
        if worked || has_called_core {
            let mut deferred = Deferred::default();
            self.exchange(index, state, &mut deferred);
            self.do_deferred(deferred);
        }
        worked
    }

    /// Takes in all that has arrived.
    pub(super) fn catch_up(&self) {
        (0..CATCH_UP).take_while(|_| self.poll_links(Effort::Thorough, 1)).for_each(drop);
    }

    /// Has a link carry out the commands that wait for it.
    pub(super) fn flush(&self, index: usize, deferred: &mut Deferred) {
        self.exchange(index, self.links.0[index].state.lock(), deferred);
    }

    /// Trades events for commands until neither side has any, and releases the link.
    #[inline]
    fn exchange(&self, index: usize, mut state: MutexGuard<'_, State>, deferred: &mut Deferred) {
        loop {
            let mut core = self.lock_bare();
            core.on_events(&mut state.events);
            if core.settle() {
                core.take_commands(index, &mut state.commands);
                self.take_output(&mut core, deferred);
            }
            drop(core);
            if !state.commands.is_empty() {
                state.carry_out_commands();
            }
            if state.events.is_empty() {
                break;
            }
        }
        deferred.wakes_driver |= state.outruns_driver();
        let is_in_use = state.link.as_ref().is_some_and(|link| link.is_in_use());
        self.links.0[index].is_in_use.store(is_in_use, Relaxed);
    }

    /// Asks the links to wake the driver through their descriptors, and gives when it must wake by itself.
    pub(super) fn arm_links(&self) -> Due {
        let arm = |slot: &Slot| {
            let State { link: Some(link), armed, .. } = &mut *slot.state.lock() else {
                return Due::Never;
            };
            *armed.insert(if link.set_asleep(true) { link.due() } else { Due::Now })
        };
        self.links.0.iter().map(arm).min().unwrap_or(Due::Never)
    }
}
