//! Each link under its own lock, and its exchange with the core.
//!
//! A thread that holds a link's lock gives the link's events to the core and takes the core's commands
//! for that link. It holds the core's lock only for that, and not while the link works.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::contention::Contention;
use super::shared::{Deferred, Shared};
use crate::core::{Engine, LINKS, NETWORK, SHARED_MEMORY};
use crate::link::{Due, Effort, Inbound, Link, Peek, Receiver, Sendable, Use};
use crate::memory::Bytes;
use crate::memory::prefetch::NextLines;
use crate::steps::step;
use crate::wire::{Body, Command, Event, Head, Target};

/// How many polls it takes at most to read what has arrived.
const CATCH_UP: usize = 256;

/// A poll of the network is a system call. Quick polls leave it out once they have found this many
/// messages in shared memory in a row, and none there.
const LOCAL_RUN: u32 = 8;

/// A rank's links: shared memory, and the network. A job of one has neither.
pub(crate) struct Links {
    states: [Mutex<State>; LINKS],
    has_connections: AtomicBool,
    /// How many more local messages it takes until quick polls leave the network out.
    attention: AtomicU32,
    can_be_read: [bool; LINKS],
    pub(super) next_lines: NextLines,
    pub(super) contention: Contention,
}

pub(super) struct State {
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
        let state = |link| {
            Mutex::new(State { link, events: Vec::new(), commands: Vec::new(), armed: None })
        };
        Self {
            has_connections: AtomicBool::new(false),
            attention: AtomicU32::new(0),
            can_be_read: [&shared_memory, &network]
                .map(|link| link.as_ref().is_some_and(|link| link.can_be_read())),
            next_lines: shared_memory.as_ref().map(|link| link.next_lines()).unwrap_or_default(),
            contention: Contention::new(
                network.as_ref().map(|link| link.only_socket()).unwrap_or_default(),
            ),
            states: [shared_memory, network].map(state),
        }
    }

    #[inline(always)]
    pub(super) fn can_be_read(&self, index: usize) -> bool {
        self.can_be_read[index]
    }

    #[inline(always)]
    pub(super) fn try_lock(&self, index: usize) -> Option<MutexGuard<'_, State>> {
        self.states[index].try_lock()
    }

    /// Whether a quick poll makes no system call.
    #[inline]
    pub(super) fn are_cheap_to_poll(&self) -> bool {
        self.attention.load(Relaxed) == 0
    }

    /// Has quick polls look at the network, since something has just gone over it.
    #[inline]
    pub(super) fn attend_to_network(&self) {
        self.attention.store(self.attention.load(Relaxed).max(LOCAL_RUN), Relaxed);
    }

    /// When a waiter that blocks on the network must poll it again. Without a long body under way the link's timers
    /// can wait, and waking for them would cost more than the messages do.
    pub(super) fn network_due(&self) -> Due {
        let state = self.states[NETWORK].lock();
        match state.link.as_ref().map(|link| (link.due(), link.in_use())) {
            Some((due @ Due::Now, _) | (due, Use::Busy)) => due,
            _ => Due::Never,
        }
    }

    pub(super) fn tick(&self, passed: Duration) {
        self.states
            .iter()
            .for_each(|state| state.lock().link.iter_mut().for_each(|link| link.tick(passed)));
    }
}

impl State {
    #[inline(always)]
    pub(super) fn try_send(
        &mut self,
        peer: usize,
        head: &Head,
        body: &(impl Sendable + ?Sized),
    ) -> bool {
        self.link.as_mut().is_some_and(|link| body.try_send(&mut **link, peer, head))
    }

    #[inline(always)]
    pub(super) fn try_recv(&mut self, peer: usize, head: &mut Head, looks: u32) -> Option<Bytes> {
        self.link.as_mut()?.try_recv(peer, head, looks)
    }

    #[inline(always)]
    pub(super) fn try_peek(&mut self, peer: usize, looks: u32, take: Peek) {
        self.link.iter_mut().for_each(|link| link.try_peek(peer, looks, take));
    }

    pub(super) fn carry_out(&mut self, command: Command) {
        self.commands.push(command);
        self.carry_out_commands();
    }

    #[inline(never)]
    fn carry_out_commands(&mut self) {
        for command in self.commands.drain(..) {
            match (&mut self.link, command) {
                (Some(link), Command::Send(peer, frame, receipt)) => {
                    if matches!(&frame.body, Body::Bytes(body) if link.try_send(peer, &frame.head, body))
                    {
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
    pub(super) fn outruns_driver(&self) -> bool {
        matches!((&self.armed, &self.link), (Some(armed), Some(link)) if link.due() < *armed)
    }
}

/// The core, for a link that is being polled.
struct Core<'a> {
    shared: &'a Shared,
    /// Whether a call has left it something to do.
    is_unsettled: bool,
}

impl Core<'_> {
    #[inline(always)]
    fn call<T>(&mut self, events: &mut Vec<Event>, call: impl FnOnce(&mut Engine) -> T) -> T {
        let mut core = self.shared.lock_bare();
        core.on_events(events);
        let result = call(&mut core);
        self.is_unsettled |= !core.is_settled();
        result
    }
}

impl Receiver for Core<'_> {
    fn on_frame(&mut self, events: &mut Vec<Event>, from: usize, head: &mut Head, body: Bytes) {
        self.call(events, |core| core.on_frame(from, head, body));
    }

    fn on_transfer(
        &mut self,
        events: &mut Vec<Event>,
        from: usize,
        number: u64,
        head: &mut Head,
    ) -> Target {
        self.call(events, |core| core.on_transfer(from, number, head))
    }
}

impl Shared {
    /// Polls the links until one has work, at most `polls` times. Returns whether one had.
    #[inline]
    pub(super) fn poll_links(&self, effort: Effort, polls: u32) -> bool {
        if effort == Effort::Quick && self.links.are_cheap_to_poll() {
            return self.poll_link(SHARED_MEMORY, effort, polls);
        }
        (0..polls).any(|_| {
            let [local, remote] =
                [SHARED_MEMORY, NETWORK].map(|link| self.poll_link(link, effort, 1));
            if local && !remote {
                let attention = &self.links.attention;
                attention.store(attention.load(Relaxed).saturating_sub(1), Relaxed);
            }
            local | remote
        })
    }

    pub(crate) fn has_chunks_in_flight(&self) -> bool {
        self.links.states[NETWORK]
            .lock()
            .link
            .as_ref()
            .is_some_and(|link| link.has_chunks_in_flight())
    }

    /// Polls the network once if quick polls leave it out. Returns whether it had work.
    pub(super) fn glance_at_network(&self) -> bool {
        self.links.has_connections.load(Relaxed)
            && self.links.are_cheap_to_poll()
            && self.poll_link(NETWORK, Effort::Quick, 1)
    }

    #[inline(never)]
    fn poll_link(&self, index: usize, effort: Effort, mut polls: u32) -> bool {
        let mut state = self.links.states[index].lock();
        let State { link: Some(link), events, armed, .. } = &mut *state else { return false };
        if armed.is_some() {
            // This poll may use up the wake-up that the driver was to get.
            *armed = None;
            link.set_asleep(false);
            self.poller.wake();
        }
        let mut core = Core { shared: self, is_unsettled: false };
        let mut inbound = Inbound::new(events, &mut core);
        let worked = loop {
            step();
            let worked = link.poll(effort, &mut inbound) || !inbound.events.is_empty();
            polls -= 1;
            if worked || polls == 0 || self.tasks.has_ready() {
                break worked;
            }
            // A pause lasts as long as four polls, and a message that comes meanwhile waits for it.
            if polls.is_multiple_of(4) {
                std::hint::spin_loop();
            }
        };
        if core.is_unsettled || !events.is_empty() || worked && index == NETWORK {
            self.settle_link(index, state);
        }
        worked
    }

    #[inline(never)]
    pub(super) fn settle_link(&self, index: usize, state: MutexGuard<'_, State>) {
        let mut deferred = Deferred::default();
        self.exchange(index, state, &mut deferred);
        self.do_deferred(&mut deferred);
    }

    /// Takes in all that has arrived.
    pub(super) fn catch_up(&self) {
        (0..CATCH_UP).take_while(|_| self.poll_links(Effort::Thorough, 1)).for_each(drop);
    }

    /// Has a link carry out the commands that wait for it, unless it is busy. Then that is a chore for
    /// whoever polls, since a service's thread must not wait while another encrypts.
    pub(super) fn try_flush(&self, index: usize, deferred: &mut Deferred) {
        match self.links.states[index].try_lock() {
            Some(state) => self.exchange(index, state, deferred),
            None => self.leave_chore(deferred),
        }
    }

    /// Has every link carry out the commands that wait for it.
    pub(super) fn flush(&self) {
        (0..LINKS).for_each(|index| self.settle_link(index, self.links.states[index].lock()));
    }

    /// Trades events for commands until neither side has any, and releases the link.
    #[inline(always)]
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
        if index == NETWORK {
            let in_use = state.link.as_ref().map_or(Use::None, |link| link.in_use());
            self.links.has_connections.store(in_use != Use::None, Relaxed);
            let attention = match in_use {
                Use::None => 0,
                Use::Idle => LOCAL_RUN,
                Use::Busy => LOCAL_RUN << 8,
            };
            self.links.attention.store(attention, Relaxed);
        }
    }

    /// Asks the links to wake the driver through their descriptors, and gives when it must wake by itself.
    pub(super) fn arm_links(&self) -> Due {
        let arm = |state: &Mutex<State>| {
            let State { link: Some(link), armed, .. } = &mut *state.lock() else {
                return Due::Never;
            };
            *armed.insert(if link.set_asleep(true) { link.due() } else { Due::Now })
        };
        self.links.states.iter().map(arm).min().unwrap_or(Due::Never)
    }
}
