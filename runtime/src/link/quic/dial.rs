//! How two ranks come to share one connection, and how it ends.
//!
//! A caller tries all of the peer's addresses at once, and TLS proves which of them lead to the
//! peer. Both ranks may be calling. The lower rank chooses the first connection that it gets, by
//! opening its stream there, and each side closes the rest.

use std::time::{Duration, Instant};

use quinn_proto::{
    Connection, ConnectionError, ConnectionHandle, Dir, EndpointEvent, Incoming, VarInt,
};

use super::{Quic, Session, Unwritten, config};
use crate::link::SendQueue;
use crate::wire::{Event, Frame};

/// A handshake that takes longer starts again, so that its retries never grow rare.
const PATIENCE: Duration = Duration::from_secs(4);

/// The caller may have chosen a connection whose last handshake packet is still on its way.
const CALLEES_PATIENCE: Duration = Duration::from_secs(120);

/// Why a connection is closed.
const SPARE: VarInt = VarInt::from_u32(0);
const LEFT: VarInt = VarInt::from_u32(1);
const EXPELLED: VarInt = VarInt::from_u32(2);

impl Quic {
    pub(super) fn dial(&mut self, peer: usize, now: Instant) {
        self.peers[peer].was_dialled = true;
        self.events.push(Event::Calling(peer, true));
        let (roster, name) = (self.roster.clone(), config::call_name(self.roster.rank, peer));
        let info = &roster.infos[peer];
        let tried = if info.machine == roster.machine(roster.rank) { 1 } else { usize::MAX };
        for &address in info.addresses.iter().take(tried) {
            let Some(target) = self.socket.target(address, info.port) else { continue };
            if let Ok((handle, connection)) =
                self.endpoint.connect(now, self.config.client(peer), target, &name)
            {
                self.add(handle, connection, Some(peer), now);
            }
        }
    }

    pub(super) fn on_call(&mut self, incoming: Incoming, now: Instant) {
        let unproven = || self.sessions.values().filter(|session| session.peer.is_none()).count();
        if !self.config.is_ticket(incoming.orig_dst_cid()) || unproven() >= self.max_handshakes {
            return self.endpoint.ignore(incoming);
        }
        if let Ok((handle, connection)) = self.endpoint.accept(incoming, now, &mut Vec::new(), None)
        {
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
        let deadline = Some(now + if peer.is_some() { PATIENCE } else { CALLEES_PATIENCE });
        let session = Session {
            connection,
            peer,
            deadline,
            outgoing: None,
            incoming: None,
            is_active: false,
            is_readable: false,
            was_heard: false,
            is_muted: false,
            burst: 0,
        };
        self.sessions.insert(handle, session);
        self.activate(handle);
    }

    pub(super) fn on_connected(&mut self, handle: ConnectionHandle, now: Instant) {
        let Some(session) = self.sessions.get_mut(&handle) else { return };
        session.peer = session.peer.or_else(|| {
            config::caller(&session.connection).filter(|&rank| rank < self.peers.len())
        });
        let Some(rank) = session.peer.filter(|&rank| rank != self.roster.rank) else {
            return self.close(handle, SPARE, now);
        };
        // From here on the peer may have chosen it, so only the peer may give it up.
        session.deadline = None;
        let peer = &mut self.peers[rank];
        if peer.is_over {
            self.close(handle, EXPELLED, now);
        } else if peer.chosen.is_some() {
            self.close(handle, SPARE, now);
        } else if self.roster.rank < rank {
            // The choice must show even if there is nothing to say.
            peer.backlog.push(Frame::credit(0), None);
            self.choose(handle, rank, now);
        }
    }

    pub(super) fn on_readable(&mut self, handle: ConnectionHandle, now: Instant) {
        let Some(session) = self.sessions.get_mut(&handle) else { return };
        session.is_readable = true;
        if session.incoming.is_none() {
            session.incoming = session.connection.streams().accept(Dir::Uni);
            if let Some(rank) = session
                .peer
                .filter(|&rank| self.peers[rank].chosen.is_none() && !self.peers[rank].is_over)
            {
                self.choose(handle, rank, now);
            }
        }
    }

    fn choose(&mut self, handle: ConnectionHandle, rank: usize, now: Instant) {
        self.peers[rank].chosen = Some(handle);
        self.events.push(Event::Calling(rank, false));
        for spare in self.sessions_with(rank).filter(|&other| other != handle).collect::<Vec<_>>() {
            self.close(spare, SPARE, now);
        }
    }

    fn sessions_with(&self, rank: usize) -> impl Iterator<Item = ConnectionHandle> {
        self.sessions
            .iter()
            .filter(move |(_, session)| session.peer == Some(rank))
            .map(|(&handle, _)| handle)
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
            _ if self.peers[peer].chosen != Some(handle) => return,
            reason => Event::Gone {
                peer,
                cause: format!("ended its connection ({reason})"),
                exited: false,
            },
        };
        self.events.push(event);
        self.forget(peer);
    }

    /// Drops a session whose handshake has not ended in time.
    pub(super) fn give_up(&mut self, handle: ConnectionHandle, now: Instant) {
        self.endpoint.handle_event(handle, EndpointEvent::drained());
        self.on_drained(handle, now);
    }

    pub(super) fn on_drained(&mut self, handle: ConnectionHandle, now: Instant) {
        let Some(rank) = self.sessions.remove(&handle).and_then(|session| session.peer) else {
            return;
        };
        let peer = &self.peers[rank];
        if peer.chosen.is_none()
            && !peer.is_over
            && !peer.backlog.is_empty()
            && self.sessions_with(rank).next().is_none()
        {
            self.dial(rank, now);
        } else if self.sessions_with(rank).next().is_none() {
            self.peers[rank].was_dialled = false;
        }
    }

    pub(super) fn forget(&mut self, rank: usize) {
        let peer = &mut self.peers[rank];
        (peer.is_over, peer.chosen) = (true, None);
        (peer.backlog, peer.unwritten) = (SendQueue::default(), Unwritten::default());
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
}

impl Drop for Quic {
    /// Sends what can leave at once, then tells each peer. One that misses it times out.
    fn drop(&mut self) {
        let now = Instant::now();
        for handle in self.sessions.keys().copied().collect::<Vec<_>>() {
            self.unmute(handle, now);
            self.transmit(handle, now);
            self.close(handle, LEFT, now);
            self.transmit(handle, now);
        }
    }
}
