//! The link between hosts: QUIC's state machines, driven by whoever polls it.
//!
//! Two ranks share one connection with one stream each way.

mod batch;
mod config;
mod dial;
mod socket;
mod stream;

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use config::Config;
use quinn_proto::{
    Connection, ConnectionHandle, DatagramEvent, Dir, EcnCodepoint, Endpoint, StreamEvent,
    StreamId, Transmit,
};
use quinn_udp::RecvMeta;
use rustc_hash::FxHashMap;
pub(crate) use socket::Socket;
use stream::{Unwritten, Writer};

use super::{Assembler, Due, Effort, Inbound, Link, SLICE, SendQueue};
use crate::bootstrap::Keys;
use crate::bootstrap::Roster;
use crate::error::Result;
use crate::memory::{Bytes, POOLED, Pool};
use crate::settings::Limits;
use crate::wire::{Event, Frame, Head, MAX_HEAD, OpId};

/// This many sends between two polls leave at once. Further small ones share packets.
const BURST: u32 = 4;
/// How soon a full socket is tried again.
const FULL_SOCKET: Duration = Duration::from_micros(100);

pub(crate) struct Quic {
    roster: Arc<Roster>,
    config: Config,
    max_handshakes: usize,
    pool: Pool,
    socket: Socket,
    endpoint: Endpoint,
    sessions: FxHashMap<ConnectionHandle, Session>,
    peers: Vec<Peer>,
    /// The sessions that may have something to do.
    active: Vec<ConnectionHandle>,
    /// No timer expires before this.
    next_timer: Option<Instant>,
    /// Events other than what has been read, until the call that made them ends.
    events: Vec<Event>,
    batches: Vec<(RecvMeta, BytesMut)>,
    packets: Vec<u8>,
    /// What is in `packets`, if the socket had no room for it.
    unsent: Option<Transmit>,
}

struct Session {
    connection: Connection,
    /// Known from the start to the caller, and after the handshake to the callee.
    peer: Option<usize>,
    /// When to give it up unless it has been chosen.
    deadline: Option<Instant>,
    outgoing: Option<StreamId>,
    incoming: Option<StreamId>,
    is_active: bool,
    is_readable: bool,
    was_heard: bool,
    /// Whether it sends nothing and has no timers, because its peer has been given up.
    is_muted: bool,
    burst: u32,
}

struct Peer {
    /// The one session that carries frames.
    chosen: Option<ConnectionHandle>,
    backlog: SendQueue,
    unwritten: Unwritten,
    assembler: Assembler,
    was_dialled: bool,
    is_over: bool,
}

impl Quic {
    pub(crate) fn new(
        socket: Socket,
        roster: Arc<Roster>,
        keys: Keys,
        pool: &Pool,
        limits: &Limits,
    ) -> Result<Self> {
        let config = Config::new(keys, roster.rank)?;
        let endpoint = Endpoint::new(
            Arc::new(config::endpoint()),
            Some(config.server.clone()),
            !socket.may_fragment(),
            None,
        );
        let peer = |peer| Peer {
            chosen: None,
            backlog: SendQueue::default(),
            unwritten: Unwritten::default(),
            assembler: Assembler::new(peer, pool.clone(), limits.max_message),
            was_dialled: false,
            is_over: false,
        };
        Ok(Self {
            peers: (0..roster.size()).map(peer).collect(),
            roster,
            config,
            max_handshakes: limits.max_handshakes,
            pool: pool.clone(),
            socket,
            endpoint,
            sessions: FxHashMap::default(),
            active: Vec::new(),
            next_timer: None,
            events: Vec::new(),
            batches: Vec::new(),
            packets: Vec::new(),
            unsent: None,
        })
    }

    /// Calls others as another rank than its certificate is for.
    #[cfg(test)]
    pub(crate) fn claiming(mut self, roster: Arc<Roster>) -> Self {
        self.roster = roster;
        self
    }

    pub(crate) fn descriptor(&self) -> Arc<OwnedFd> {
        self.socket.descriptor()
    }

    fn on_datagram(&mut self, meta: &RecvMeta, datagram: BytesMut, now: Instant) {
        let (ecn, mut reply) =
            (meta.ecn.and_then(|ecn| EcnCodepoint::from_bits(ecn as u8)), Vec::new());
        match self.endpoint.handle(now, meta.addr, meta.dst_ip, ecn, datagram, &mut reply) {
            Some(DatagramEvent::ConnectionEvent(handle, event)) => {
                if let Some(session) = self.sessions.get_mut(&handle) {
                    session.connection.handle_event(event);
                    session.was_heard = true;
                    self.unmute(handle, now);
                    self.activate(handle);
                }
            }
            Some(DatagramEvent::NewConnection(incoming)) => self.on_call(incoming, now),
            Some(DatagramEvent::Response(transmit)) => _ = self.socket.send(&transmit, &reply),
            None => {}
        }
    }

    fn on_timers(&mut self, now: Instant) {
        self.next_timer = None;
        for handle in self.sessions.keys().copied().collect::<Vec<_>>() {
            let Some(session) = self.sessions.get_mut(&handle).filter(|session| !session.is_muted)
            else {
                continue;
            };
            let is_late = session.deadline.take_if(|deadline| *deadline <= now).is_some();
            if is_late && (session.connection.is_handshaking() || session.connection.is_closed()) {
                self.give_up(handle, now);
            } else if session.connection.poll_timeout().is_some_and(|timer| timer <= now) {
                session.connection.handle_timeout(now);
                self.activate(handle);
            } else {
                self.next_timer =
                    [self.next_timer, session.next_timer()].into_iter().flatten().min();
            }
        }
    }

    fn activate(&mut self, handle: ConnectionHandle) {
        if self
            .sessions
            .get_mut(&handle)
            .is_some_and(|session| !std::mem::replace(&mut session.is_active, true))
        {
            self.active.push(handle);
        }
    }

    /// Does all that one session has to do, for at most a slice. If a lone datagram has brought a
    /// frame, sending is left to the next poll, since an answer is likely to come first.
    fn service(
        &mut self,
        handle: ConnectionHandle,
        is_lone: bool,
        now: Instant,
        inbound: &mut Inbound,
    ) {
        let Some(session) = self.sessions.get_mut(&handle) else { return };
        (session.is_active, session.burst) = (false, 0);
        let mut ending = None;
        while let Some(event) =
            self.sessions.get_mut(&handle).and_then(|session| session.connection.poll())
        {
            match event {
                quinn_proto::Event::Connected => self.on_connected(handle, now),
                quinn_proto::Event::Stream(
                    StreamEvent::Opened { .. } | StreamEvent::Readable { .. },
                ) => self.on_readable(handle, now),
                quinn_proto::Event::ConnectionLost { reason } => ending = Some(reason),
                _ => {}
            }
        }
        let before = inbound.frames;
        self.read(handle, inbound);
        if let Some(reason) = ending {
            self.on_ended(handle, reason);
        } else if is_lone && inbound.frames > before {
            return self.activate(handle);
        }
        self.transmit(handle, now);
    }

    fn read(&mut self, handle: ConnectionHandle, inbound: &mut Inbound) {
        let Some(session) = self.sessions.get_mut(&handle) else { return };
        let Some(rank) = session.peer.filter(|&rank| self.peers[rank].chosen == Some(handle))
        else {
            return;
        };
        let assembler = &mut self.peers[rank].assembler;
        let (mut fed, mut has_read) = (Ok(()), false);
        if std::mem::take(&mut session.is_readable)
            && let Some(stream) = session.incoming
            && let Ok(mut chunks) = session.connection.recv_stream(stream).read(true)
        {
            while fed.is_ok()
                && let Ok(Some(chunk)) = chunks.next(usize::MAX)
            {
                fed = assembler.feed(&chunk.bytes, inbound);
                has_read = true;
            }
            let _transmitted_next = chunks.finalize();
        }
        if std::mem::take(&mut session.was_heard) {
            let is_receiving = has_read && assembler.is_mid_body();
            let mid_body = is_receiving
                || !self.peers[rank].backlog.is_empty()
                || !self.peers[rank].unwritten.has_room();
            self.events.push(Event::Heard { peer: rank, mid_body });
        }
        if let Err(malformed) = fed {
            self.events.push(Event::Gone {
                peer: rank,
                cause: malformed.to_string(),
                exited: false,
            });
            self.expel(rank);
        }
    }

    /// Moves the backlog into the stream, and the session's packets into the socket.
    fn transmit(&mut self, handle: ConnectionHandle, now: Instant) {
        let mut has_room = self.flush_unsent();
        let Some(session) = self.sessions.get_mut(&handle).filter(|session| !session.is_muted)
        else {
            return;
        };
        let connection = &mut session.connection;
        if let Some(peer) = session.peer.map(|rank| &mut self.peers[rank]).filter(|peer| {
            peer.chosen == Some(handle) && !(peer.backlog.is_empty() && peer.unwritten.is_empty())
        }) {
            session.outgoing = session.outgoing.or_else(|| connection.streams().open(Dir::Uni));
            if let Some(stream) = session.outgoing {
                let stream = connection.send_stream(stream);
                let mut writer =
                    Writer { unwritten: &mut peer.unwritten, stream, pool: &self.pool };
                // The window bounds it.
                peer.backlog.flush(&mut writer, usize::MAX, &mut self.events);
                writer.unwritten.write(&mut writer.stream);
            }
        }
        while let Some(event) = connection.poll_endpoint_events() {
            if let Some(event) = self.endpoint.handle_event(handle, event) {
                connection.handle_event(event);
            }
        }
        let mut sent = 0;
        while has_room && sent < SLICE {
            self.packets.clear();
            let segments = self.socket.segments(connection.current_mtu());
            let Some(transmit) = connection.poll_transmit(now, segments, &mut self.packets) else {
                break;
            };
            sent += transmit.size;
            has_room = self.socket.send(&transmit, &self.packets);
            self.unsent = (!has_room).then_some(transmit);
        }
        self.next_timer = [self.next_timer, session.next_timer()].into_iter().flatten().min();
        if session.connection.is_drained() {
            self.on_drained(handle, now);
        } else if !has_room || sent >= SLICE {
            self.activate(handle);
        }
    }

    /// Returns whether the socket has taken everything.
    fn flush_unsent(&mut self) -> bool {
        self.unsent.take_if(|transmit| self.socket.send(transmit, &self.packets));
        self.unsent.is_none()
    }
}

impl Link for Quic {
    fn try_send(&mut self, rank: usize, head: &Head, body: &Bytes) -> bool {
        let peer = &mut self.peers[rank];
        let Some(handle) = peer.chosen else { return false };
        if body.len() >= POOLED || !peer.backlog.is_empty() || !peer.unwritten.has_room() {
            return false;
        }
        peer.unwritten.gather(head.encode(&mut [0; MAX_HEAD]), body);
        let session = self.sessions.get_mut(&handle).expect("a chosen session exists");
        session.burst += 1;
        if session.burst > BURST && peer.unwritten.has_room() {
            self.activate(handle);
        } else {
            self.transmit(handle, Instant::now());
        }
        true
    }

    fn queue(&mut self, rank: usize, frame: Frame, receipt: Option<OpId>, events: &mut Vec<Event>) {
        let peer = &mut self.peers[rank];
        if peer.is_over {
            return;
        }
        // Otherwise the window is full, and the acknowledgement that opens it sends more.
        let was_clear = peer.backlog.is_empty() && peer.unwritten.has_room();
        peer.backlog.push(frame, receipt);
        match peer.chosen {
            Some(handle) if was_clear => self.transmit(handle, Instant::now()),
            None if !peer.was_dialled => self.dial(rank, Instant::now()),
            _ => {}
        }
        events.append(&mut self.events);
    }

    fn poll(&mut self, _: Effort, inbound: &mut Inbound) -> bool {
        let (mut batches, was_quiet) = (std::mem::take(&mut self.batches), self.socket.was_quiet);
        self.socket.receive(&mut batches);
        let mut worked = !batches.is_empty();
        let is_lone = was_quiet && matches!(&batches[..], [(meta, _)] if meta.len <= meta.stride);
        let now = Instant::now();
        for (meta, mut batch) in batches.drain(..) {
            while !batch.is_empty() {
                self.on_datagram(&meta, batch.split_to(meta.stride.clamp(1, batch.len())), now);
            }
        }
        self.batches = batches;
        if self.next_timer.is_some_and(|timer| timer <= now) {
            self.on_timers(now);
        }
        if self.flush_unsent() {
            // Sessions that still have more to send afterwards are added behind these.
            let count = self.active.len();
            for index in 0..count {
                self.service(self.active[index], is_lone, now, inbound);
            }
            self.active.drain(..count);
            worked |= count > 0;
        }
        inbound.events.append(&mut self.events);
        worked
    }

    /// The peer is told only when it is next heard, since the fault may be that this rank is deaf.
    fn expel(&mut self, rank: usize) {
        self.forget(rank);
        for session in self.sessions.values_mut().filter(|session| session.peer == Some(rank)) {
            session.is_muted = true;
        }
    }

    fn is_in_use(&self) -> bool {
        !self.sessions.is_empty()
    }

    fn due(&self) -> Due {
        if self.unsent.is_some() {
            Due::At(Instant::now() + FULL_SOCKET)
        } else if !self.active.is_empty() || !self.events.is_empty() {
            Due::Now
        } else {
            self.next_timer.map_or(Due::Never, Due::At)
        }
    }
}

impl Session {
    fn next_timer(&mut self) -> Option<Instant> {
        [self.deadline, self.connection.poll_timeout()].into_iter().flatten().min()
    }
}
