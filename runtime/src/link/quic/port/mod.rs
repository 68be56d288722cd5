//! One UDP port and its connections: QUIC's state machines, driven by whoever polls.
//!
//! A port has one connection to each peer that it talks to. It moves the bytes of two streams each
//! way, and knows nothing of what they mean.

mod dial;
mod outlet;
mod session;
mod sizing;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use dial::Dialer;
use outlet::Outlet;
use quinn_proto::{ConnectionHandle, DatagramEvent, EcnCodepoint, Endpoint};
use quinn_udp::RecvMeta;
use rustc_hash::FxHashMap;
use session::Session;

use super::config::{self, Config, Credentials};
use super::fragment::{self, Reassembly};
use super::socket::Datagrams;
use crate::bootstrap::Roster;
use crate::link::Due;
use crate::settings::Settings;
use crate::wire::{Event, Malformed};

/// This many sends between two polls leave at once. Further ones share packets.
const BURST: u32 = 4;
/// How soon a full socket is tried again.
const FULL_SOCKET: Duration = Duration::from_micros(100);
/// The streams are read after so many bytes of datagrams. Those cannot hold the 1024 pieces at which
/// quinn would end the connection, and they are still in the cache.
const READ_AFTER: usize = 12 << 10;

/// A lost packet of one stream does not hold up the other.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stream {
    /// Heads and small bodies. They go first.
    Frames,
    /// The chunks of large bodies.
    Chunks,
}

/// Has the bytes that a port sends.
pub(super) trait Outgoing {
    /// Adds the next bytes of a stream, if there are any. It is asked only when they can leave soon.
    fn take(&mut self, peer: usize, stream: Stream, pieces: &mut impl Extend<Bytes>);
}

/// Gets the bytes that a port receives, in their order.
pub(super) trait Incoming {
    fn put(&mut self, peer: usize, stream: Stream, piece: Bytes) -> Result<(), Malformed>;
}

pub(super) struct Port {
    roster: Arc<Roster>,
    /// Which of each rank's ports this is.
    index: usize,
    config: Config,
    endpoint: Endpoint,
    outlet: Outlet,
    sessions: FxHashMap<ConnectionHandle, Box<Session>>,
    peers: FxHashMap<usize, Peer>,
    dialer: Dialer,
    /// For the address of each chosen session. Fragments from any other are ignored.
    reassemblies: FxHashMap<SocketAddr, Reassembly>,
    /// The sessions that may have something to do.
    active: Vec<ConnectionHandle>,
    /// An entry counts only if its time is its session's `wake`.
    timers: BinaryHeap<Reverse<(Instant, ConnectionHandle)>>,
    /// The longest pause between the probes of a connection that gets no answer.
    probe_interval: Duration,
    batches: Vec<(RecvMeta, BytesMut)>,
    /// Whether the last look at the socket found nothing.
    was_quiet: bool,
    /// For the owner to take. `Heard` has `mid_body` set if bytes were read.
    pub events: Vec<Event>,
}

#[derive(Default)]
struct Peer {
    /// The one session that carries bytes.
    chosen: Option<ConnectionHandle>,
    sessions: Vec<ConnectionHandle>,
    /// Whether this rank has something to send it.
    is_wanted: bool,
    is_over: bool,
}

impl Port {
    pub(super) fn new(
        socket: Box<dyn Datagrams>,
        index: usize,
        roster: Arc<Roster>,
        credentials: &Credentials,
        settings: &Settings,
    ) -> Self {
        let outlet = Outlet::new(socket);
        let config = Config::new(credentials, outlet.gate.clone());
        let (server, may_fragment) = (Some(config.server.clone()), outlet.socket.may_fragment());
        Self {
            roster,
            index,
            endpoint: Endpoint::new(Arc::new(config::endpoint()), server, !may_fragment, None),
            config,
            outlet,
            sessions: FxHashMap::default(),
            peers: FxHashMap::default(),
            dialer: Dialer::new(settings.limits.max_handshakes),
            reassemblies: FxHashMap::default(),
            active: Vec::new(),
            timers: BinaryHeap::new(),
            // An outage must not seem longer than it was. With no timeout there is no hurry.
            probe_interval: Duration::from_millis(settings.peer_timeout.map_or(2000, |_| 250)),
            batches: Vec::new(),
            was_quiet: false,
            events: Vec::new(),
        }
    }

    #[inline]
    fn chosen(&self, peer: usize) -> Option<ConnectionHandle> {
        self.peers.get(&peer)?.chosen
    }

    #[inline]
    pub(super) fn is_connected(&self, peer: usize) -> bool {
        self.chosen(peer).is_some()
    }

    /// Whether nothing more can be sent to a peer.
    pub(super) fn is_over(&self, peer: usize) -> bool {
        self.peers.get(&peer).is_some_and(|peer| peer.is_over)
    }

    pub(super) fn has_sessions(&self) -> bool {
        !self.sessions.is_empty()
    }

    /// The peers whose connections have been probed in vain for about this long.
    pub(super) fn silent_for(&self, time: Duration) -> Vec<usize> {
        let is_silent = |handle| self.probe_interval * self.sessions[&handle].unanswered() >= time;
        let silent = self.peers.iter().filter(|(_, peer)| peer.chosen.is_some_and(is_silent));
        silent.map(|(&rank, _)| rank).collect()
    }

    /// Sends what there is for a peer, connecting first if need be. If it `may_wait`, a send that follows
    /// others closely is left to the next poll.
    pub(super) fn send(&mut self, peer: usize, may_wait: bool, outgoing: &mut impl Outgoing) {
        let Some(handle) = self.chosen(peer) else { return self.connect(peer) };
        if may_wait
            && self.sessions.get_mut(&handle).is_some_and(|session| session.count_send() > BURST)
        {
            self.activate(handle);
        } else {
            self.transmit(handle, self.outlet.socket.now(), outgoing);
        }
    }

    /// Does a bounded amount of work, and returns whether there was any.
    pub(super) fn poll(&mut self, streams: &mut (impl Incoming + Outgoing)) -> bool {
        let mut batches = std::mem::take(&mut self.batches);
        // A datagram that ends a silence is most likely alone, and asking for another delays it.
        self.outlet.socket.receive(self.was_quiet, &mut batches);
        // An answer to it is likely to come first, so the acknowledgement is left to the next poll.
        let is_lone = std::mem::replace(&mut self.was_quiet, batches.is_empty())
            && matches!(&batches[..], [(meta, _)] if meta.len <= meta.stride);
        let now = self.outlet.socket.now();
        for (meta, mut batch) in batches.drain(..) {
            while !batch.is_empty() {
                if let Some(datagram) = self.next_datagram(&meta, &mut batch) {
                    self.on_datagram(&meta, datagram, now, streams);
                }
            }
        }
        self.batches = batches;
        self.on_timers(now);
        self.start_calls(now);
        // Sessions that still have more to do afterwards are added behind these.
        let (count, has_room) = (self.active.len(), self.outlet.flush());
        for index in 0..count {
            let handle = self.active[index];
            let Some(session) = self.sessions.get_mut(&handle) else { continue };
            session.start_turn();
            self.read(handle, now, streams);
            if self.report_hearing(handle, now) && is_lone {
                self.activate(handle);
            } else {
                self.transmit(handle, now, streams);
            }
        }
        self.active.drain(..count);
        !self.was_quiet || has_room && count > 0
    }

    /// Takes at least one datagram off a batch, and gives what QUIC is to see of that.
    #[inline]
    fn next_datagram(&mut self, meta: &RecvMeta, batch: &mut BytesMut) -> Option<BytesMut> {
        let stride = meta.stride.clamp(1, batch.len());
        if !fragment::is_fragment(batch) {
            Some(batch.split_to(stride))
        } else if let Some(reassembly) = self.reassemblies.get_mut(&meta.addr) {
            reassembly.take(batch, stride)
        } else {
            drop(batch.split_to(stride));
            None
        }
    }

    fn on_datagram(
        &mut self,
        meta: &RecvMeta,
        datagram: BytesMut,
        now: Instant,
        incoming: &mut impl Incoming,
    ) {
        let (ecn, len) =
            (meta.ecn.and_then(|ecn| EcnCodepoint::from_bits(ecn as u8)), datagram.len());
        let mut reply = Vec::new();
        match self.endpoint.handle(now, meta.addr, meta.dst_ip, ecn, datagram, &mut reply) {
            Some(DatagramEvent::ConnectionEvent(handle, event)) => {
                let Some(session) = self.sessions.get_mut(&handle) else { return };
                let unread = session.on_datagram(event, len, meta.dst_ip);
                self.active.extend(session.activate().then_some(handle));
                if unread >= READ_AFTER {
                    self.read(handle, now, incoming);
                }
            }
            Some(DatagramEvent::NewConnection(call)) => self.on_call(call, now),
            Some(DatagramEvent::Response(transmit)) => {
                self.outlet.socket.send(&transmit, &reply);
            }
            None => {}
        }
    }

    fn on_timers(&mut self, now: Instant) {
        while let Some(&Reverse((time, handle))) = self.timers.peek().filter(|next| next.0.0 <= now)
        {
            self.timers.pop();
            let Some(session) = self.sessions.get_mut(&handle) else { continue };
            if session.wake.take_if(|wake| *wake == time).is_none() {
                continue;
            } else if session.has_expired(now) {
                self.give_up(handle);
            } else if session.on_timer(now, self.probe_interval) {
                self.activate(handle);
            } else {
                self.schedule(handle, now);
            }
        }
    }

    #[inline]
    fn schedule(&mut self, handle: ConnectionHandle, now: Instant) {
        if let Some(session) = self.sessions.get_mut(&handle)
            && let Some(time) = session.next_timer(now, self.probe_interval)
            && session.wake.is_none_or(|wake| time < wake)
        {
            session.wake = Some(time);
            self.timers.push(Reverse((time, handle)));
        }
    }

    #[inline]
    fn activate(&mut self, handle: ConnectionHandle) {
        if self.sessions.get_mut(&handle).is_some_and(|session| session.activate()) {
            self.active.push(handle);
        }
    }

    /// Acts on a session's events, and passes on the bytes that it has.
    fn read(&mut self, handle: ConnectionHandle, now: Instant, incoming: &mut impl Incoming) {
        let mut ending = None;
        while let Some(event) = self.sessions.get_mut(&handle).and_then(|session| session.poll()) {
            match event {
                quinn_proto::Event::Connected => self.on_connected(handle, now),
                quinn_proto::Event::ConnectionLost { reason } => ending = Some(reason),
                _ => self.on_opened(handle, now),
            }
        }
        if let Some(session) = self.sessions.get_mut(&handle)
            && let Err((peer, malformed)) = session.read(incoming)
        {
            self.events.push(Event::Gone { peer, cause: malformed.to_string(), exited: false });
            self.expel(peer);
        }
        if let Some(reason) = ending {
            self.on_ended(handle, reason);
        }
    }

    /// Tells of a sign of life, if a session has had one. Returns whether bytes came with it.
    fn report_hearing(&mut self, handle: ConnectionHandle, now: Instant) -> bool {
        let Some(session) = self.sessions.get_mut(&handle) else { return false };
        let Some(mid_body) = session.take_hearing(now) else { return false };
        self.events.extend(session.chosen_for().map(|peer| Event::Heard { peer, mid_body }));
        self.unmute(handle, now);
        mid_body
    }

    /// Moves bytes into a session's streams, and its packets into the socket, for at most a slice.
    fn transmit(&mut self, handle: ConnectionHandle, now: Instant, outgoing: &mut impl Outgoing) {
        let Some(session) = self.sessions.get_mut(&handle) else { return };
        while let Some(event) = session.connection.poll_endpoint_events() {
            if let Some(event) = self.endpoint.handle_event(handle, event) {
                session.connection.handle_event(event);
            }
        }
        if session.connection.is_drained() {
            return self.remove(handle);
        } else if session.transmit(now, &mut self.outlet, outgoing) {
            self.activate(handle);
        }
        self.schedule(handle, now);
    }

    /// When to poll next, other than for the socket becoming readable.
    pub(super) fn due(&self) -> Due {
        if self.outlet.is_full() {
            Due::At(self.outlet.socket.now() + FULL_SOCKET)
        } else if !self.active.is_empty() || !self.events.is_empty() {
            Due::Now
        } else {
            let timer = self.timers.peek().map(|next| next.0.0);
            [timer, self.dialer.next_turn()].into_iter().flatten().min().map_or(Due::Never, Due::At)
        }
    }
}
