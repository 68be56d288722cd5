//! How two ranks come to share one connection, and how it ends.
//!
//! A caller tries all of the peer's addresses at once, and TLS proves which of them lead to the
//! peer. Both ranks may be calling. The lower rank chooses the first connection that it gets, by
//! opening its streams there, and each side closes the rest.
//!
//! Calls start a few at a time. When all ranks call all others, most then find that their peer has
//! called first, and no rank has more handshakes than it can answer in time.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use quinn_proto::{Connection, ConnectionError, ConnectionHandle, EndpointEvent, Incoming, VarInt};

use super::{Outgoing, Port, Session};
use crate::link::quic::config;
use crate::wire::{Dialing, Event};

const CALLS_AT_ONCE: usize = 8;
/// A call that has had no answer for this long goes on, but no longer holds up the next.
const TURN: Duration = Duration::from_millis(250);

/// Why a connection is closed.
const SPARE: VarInt = VarInt::from_u32(0);
const LEFT: VarInt = VarInt::from_u32(1);
const EXPELLED: VarInt = VarInt::from_u32(2);

pub(super) struct Dialer {
    queued: VecDeque<usize>,
    /// The calls that hold up the others, each with the end of its turn.
    started: VecDeque<(usize, Instant)>,
    /// How many more callers may be in their handshakes.
    room_for_callers: usize,
}

impl Dialer {
    pub(super) fn new(max_handshakes: usize) -> Self {
        Self { queued: VecDeque::new(), started: VecDeque::new(), room_for_callers: max_handshakes }
    }

    /// When a queued call can start at the latest.
    pub(super) fn next_turn(&self) -> Option<Instant> {
        self.started.front().filter(|_| !self.queued.is_empty()).map(|&(_, end)| end)
    }
}

impl Port {
    pub(in crate::link::quic) fn connect(&mut self, rank: usize) {
        let peer = self.peers.entry(rank).or_default();
        if !std::mem::replace(&mut peer.is_wanted, true) && !peer.is_over {
            self.queue_call(rank);
        }
    }

    fn queue_call(&mut self, rank: usize) {
        self.events.push(Event::Calling(rank, Dialing::Queued));
        self.dialer.queued.push_back(rank);
        self.start_calls(self.outlet.socket.now());
    }

    #[inline]
    pub(super) fn start_calls(&mut self, now: Instant) {
        while let Some(&rank) = self.dialer.queued.front() {
            self.dialer.started.retain(|&(_, end)| now < end);
            if self.dialer.started.len() == CALLS_AT_ONCE {
                return;
            }
            self.dialer.queued.pop_front();
            if !self.is_connected(rank) && !self.is_over(rank) {
                self.dialer.started.push_back((rank, now + TURN));
                self.call(rank, now);
            }
        }
    }

    fn call(&mut self, peer: usize, now: Instant) {
        self.events.push(Event::Calling(peer, Dialing::Unanswered));
        let (roster, name) = (self.roster.clone(), config::call_name(self.roster.rank, peer));
        let info = &roster.infos[peer];
        let tried = if roster.is_remote(peer) { usize::MAX } else { 1 };
        for &address in info.addresses.iter().take(tried) {
            if let Some(target) = self.outlet.socket.target(address, info.ports[self.index])
                && let Ok((handle, connection)) =
                    self.endpoint.connect(now, self.config.client(peer), target, &name)
            {
                self.add(handle, connection, Some(peer), now);
            }
        }
    }

    pub(super) fn on_call(&mut self, call: Incoming, now: Instant) {
        if !self.config.is_ticket(call.orig_dst_cid()) || self.dialer.room_for_callers == 0 {
            return self.endpoint.ignore(call);
        }
        if let Ok((handle, connection)) = self.endpoint.accept(call, now, &mut Vec::new(), None) {
            self.dialer.room_for_callers -= 1;
            self.add(handle, connection, None, now);
        }
    }

    fn add(
        &mut self,
        handle: ConnectionHandle,
        connection: Connection,
        peer: Option<usize>,
        now: Instant,
    ) {
        self.sessions.insert(handle, Box::new(Session::new(connection, peer, now)));
        if let Some(peer) = peer {
            self.peers.entry(peer).or_default().sessions.push(handle);
        }
        self.activate(handle);
    }

    pub(super) fn on_connected(&mut self, handle: ConnectionHandle, now: Instant) {
        let Some(session) = self.sessions.get_mut(&handle) else { return };
        let is_other = |&rank: &usize| rank < self.roster.size() && rank != self.roster.rank;
        let Some(rank) =
            session.peer.or_else(|| config::caller(&session.connection).filter(is_other))
        else {
            return self.close(handle, SPARE, now);
        };
        let peer = self.peers.entry(rank).or_default();
        if session.peer.replace(rank).is_none() {
            self.dialer.room_for_callers += 1;
            peer.sessions.push(handle);
        }
        if peer.is_over {
            self.close(handle, EXPELLED, now);
        } else if peer.chosen.is_some() {
            self.close(handle, SPARE, now);
        } else if self.roster.rank < rank {
            self.choose(handle, rank, now);
        }
    }

    /// The peer has opened a stream, and so has chosen this session.
    pub(super) fn on_opened(&mut self, handle: ConnectionHandle, now: Instant) {
        if let Some(rank) = self.sessions.get(&handle).and_then(|session| session.peer)
            && !self.is_connected(rank)
            && !self.is_over(rank)
        {
            self.choose(handle, rank, now);
        }
    }

    fn choose(&mut self, handle: ConnectionHandle, rank: usize, now: Instant) {
        let Some(session) = self.sessions.get_mut(&handle) else { return };
        session.choose(rank, now);
        self.reassemblies.insert(session.connection.remote_address(), Default::default());
        let peer = self.peers.entry(rank).or_default();
        peer.chosen = Some(handle);
        for spare in peer.sessions.clone().into_iter().filter(|&other| other != handle) {
            self.close(spare, SPARE, now);
        }
        self.events.push(Event::Calling(rank, Dialing::Answered));
        self.dialer.started.retain(|&(called, _)| called != rank);
        self.start_calls(now);
    }

    fn close(&mut self, handle: ConnectionHandle, code: VarInt, now: Instant) {
        if let Some(session) = self.sessions.get_mut(&handle) {
            session.connection.close(now, code, bytes::Bytes::new());
            self.activate(handle);
        }
    }

    pub(super) fn on_ended(&mut self, handle: ConnectionHandle, reason: ConnectionError) {
        let Some(peer) = self.sessions.get(&handle).and_then(|session| session.peer) else {
            return;
        };
        let event = match reason {
            ConnectionError::ApplicationClosed(close) if close.error_code == EXPELLED => {
                Event::Expelled(peer)
            }
            ConnectionError::ApplicationClosed(close) if close.error_code == LEFT => {
                Event::Gone { peer, cause: "left the job without finishing".into(), exited: true }
            }
            _ if self.chosen(peer) != Some(handle) => return,
            reason => Event::Gone {
                peer,
                cause: format!("ended its connection ({reason})"),
                exited: false,
            },
        };
        self.events.push(event);
        self.forget(peer);
    }

    /// Drops a session that quinn still has.
    pub(super) fn give_up(&mut self, handle: ConnectionHandle) {
        self.endpoint.handle_event(handle, EndpointEvent::drained());
        self.remove(handle);
    }

    /// Drops a session that quinn has forgotten, and calls again if it was the last hope.
    pub(super) fn remove(&mut self, handle: ConnectionHandle) {
        // The reason may not have been read yet, as when a send comes straight after a reset.
        while let Some(event) = self.sessions.get_mut(&handle).and_then(|session| session.poll()) {
            if let quinn_proto::Event::ConnectionLost { reason } = event {
                self.on_ended(handle, reason);
            }
        }
        let Some(session) = self.sessions.remove(&handle) else { return };
        let Some(rank) = session.peer else { return self.dialer.room_for_callers += 1 };
        let peer = self.peers.entry(rank).or_default();
        peer.sessions.retain(|&other| other != handle);
        peer.chosen.take_if(|chosen| *chosen == handle);
        if peer.sessions.is_empty() && peer.is_wanted && !peer.is_over {
            self.queue_call(rank);
        }
    }

    fn forget(&mut self, rank: usize) {
        let peer = self.peers.entry(rank).or_default();
        peer.is_over = true;
        if let Some(session) = peer.chosen.take().and_then(|handle| self.sessions.get_mut(&handle))
        {
            session.retire();
            self.reassemblies.remove(&session.connection.remote_address());
        }
    }

    /// Ends all traffic with a peer. It is told only when it is next heard, since the fault may be that
    /// this rank is deaf.
    pub(in crate::link::quic) fn expel(&mut self, rank: usize) {
        self.forget(rank);
        for handle in &self.peers[&rank].sessions {
            self.sessions.entry(*handle).and_modify(|session| session.is_muted = true);
        }
    }

    pub(super) fn unmute(&mut self, handle: ConnectionHandle, now: Instant) {
        if self
            .sessions
            .get_mut(&handle)
            .is_some_and(|session| std::mem::take(&mut session.is_muted))
        {
            self.close(handle, EXPELLED, now);
        }
    }

    /// Sends what can leave at once, then tells each peer. One that misses it times out.
    pub(in crate::link::quic) fn leave(&mut self, outgoing: &mut impl Outgoing) {
        let now = self.outlet.socket.now();
        for handle in Vec::from_iter(self.sessions.keys().copied()) {
            self.unmute(handle, now);
            self.transmit(handle, now, outgoing);
            self.close(handle, LEFT, now);
            self.transmit(handle, now, outgoing);
        }
    }
}
