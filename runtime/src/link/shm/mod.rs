//! The link between the ranks of one host.

mod connection;
mod handshake;
mod ready;
mod ring;
mod segment;
mod socket;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use connection::Connection;
use rustix::event::epoll;
use rustix::io::Errno;
use segment::Flag;
use slab::Slab;
pub(crate) use socket::Listener;
use socket::Note;

use super::{Due, Effort, Inbound, Link, Peek, SLICE, SendQueue};
use crate::bootstrap::Keys;
use crate::bootstrap::Roster;
use crate::memory::prefetch::NextLines;
use crate::memory::{Bytes, Pool};
use crate::settings::Limits;
use crate::wire::{Event, Frame, Head, OpId};

/// The pause before a handshake is tried again.
const RETRY: Duration = Duration::from_millis(2);

pub(crate) struct Shm {
    roster: Arc<Roster>,
    keys: Keys,
    pool: Pool,
    limits: Limits,
    listener: Listener,
    epoll: Arc<OwnedFd>,
    peers: Vec<Peer>,
    next_lines: NextLines,
    /// The peers whose connection is read.
    open: Vec<usize>,
    /// The peers with a backlog.
    behind: Vec<usize>,
    handshakes: Slab<handshake::Handshake>,
    /// When to look at handshakes that could not go on.
    retry: Option<Instant>,
    /// Whether a backlog may get further without a word from its peer.
    disturbed: bool,
    /// Whether the last poll found no record.
    was_quiet: bool,
    /// The peer whose ring a receive has read since the last poll.
    last_read: Option<usize>,
    /// Whether the next poll must empty that one too, since a ping may be far back in it.
    has_ticked: bool,
}

#[derive(Default)]
struct Peer {
    connection: Option<Box<Connection>>,
    /// Whether the peer has mapped the connection too.
    is_ready: bool,
    backlog: SendQueue,
    attempts: u8,
    is_over: bool,
}

/// What a socket in the epoll set is.
#[derive(Clone, Copy)]
enum Token {
    Listener,
    Handshake(usize),
    Connection(usize),
}

impl Token {
    fn encode(self) -> epoll::EventData {
        epoll::EventData::new_u64(match self {
            Self::Listener => 0,
            Self::Handshake(key) => (key as u64) << 2 | 1,
            Self::Connection(peer) => (peer as u64) << 2 | 2,
        })
    }

    fn decode(data: u64) -> Self {
        let index = (data >> 2) as usize;
        [Self::Listener, Self::Handshake(index), Self::Connection(index)][data as usize & 3]
    }
}

impl Shm {
    pub(crate) fn new(
        listener: Listener,
        roster: Arc<Roster>,
        keys: Keys,
        pool: Pool,
        limits: Limits,
    ) -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, &listener, Token::Listener.encode(), epoll::EventFlags::IN)?;
        Ok(Self {
            peers: (0..roster.size()).map(|_| Peer::default()).collect(),
            next_lines: NextLines::new(roster.size()),
            roster,
            keys,
            pool,
            limits,
            listener,
            epoll: Arc::new(epoll),
            open: Vec::new(),
            behind: Vec::new(),
            handshakes: Slab::new(),
            retry: None,
            disturbed: false,
            was_quiet: false,
            last_read: None,
            has_ticked: false,
        })
    }

    pub(crate) fn descriptor(&self) -> Arc<OwnedFd> {
        self.epoll.clone()
    }

    /// Lets `send` write to a peer, unless other frames must go first. Returns whether it has.
    #[inline(always)]
    fn send_if_idle(&mut self, rank: usize, send: impl FnOnce(&mut Connection) -> bool) -> bool {
        let Peer { connection: Some(connection), is_ready: true, backlog, is_over: false, .. } =
            &mut self.peers[rank]
        else {
            return false;
        };
        let is_sent = backlog.is_empty() && send(connection);
        self.next_lines.set(rank, connection.writer.next_line());
        is_sent
    }

    /// A peer's connection, if it has a record within `looks` looks.
    #[inline(always)]
    fn with_record(&mut self, rank: usize, mut looks: u32) -> Option<&mut Connection> {
        let Peer { connection: Some(connection), is_over: false, .. } = &mut self.peers[rank]
        else {
            return None;
        };
        let is_there = connection.reader.look_ahead();
        while !is_there && connection.reader.is_empty() {
            looks -= 1;
            if looks == 0 || !self.behind.is_empty() {
                return None;
            }
            std::hint::spin_loop();
        }
        self.last_read = Some(rank);
        Some(connection)
    }

    #[inline(never)]
    fn receive(&mut self, peer: usize, most: usize, inbound: &mut Inbound) {
        if let Some(Err(malformed)) = self.peers[peer]
            .connection
            .as_mut()
            .map(|connection| connection.receive(peer, most, inbound))
        {
            inbound.events.push(Event::Gone { peer, cause: malformed.to_string(), exited: false });
            self.expel(peer);
        }
    }

    #[inline(never)]
    fn flush(&mut self, events: &mut Vec<Event>) -> bool {
        let mut worked = false;
        let mut behind = std::mem::take(&mut self.behind);
        behind.retain(|&rank| {
            let Peer { connection, is_ready, backlog, .. } = &mut self.peers[rank];
            match connection {
                Some(connection) => {
                    *is_ready |= connection.theirs.has(Flag::Ready);
                    if *is_ready && connection.flush(backlog, events) {
                        // A ping may be far back in the queue, but a queue that moves says as much.
                        events.push(Event::Heard { peer: rank, mid_body: !backlog.is_empty() });
                        worked = true;
                    }
                }
                None if !backlog.is_empty() => worked |= self.dial(rank, events),
                None => {}
            }
            !self.peers[rank].backlog.is_empty()
        });
        self.behind = behind;
        worked
    }

    #[inline(never)]
    fn poll_sockets(&mut self, inbound: &mut Inbound) -> bool {
        if self.retry.take_if(|retry| *retry <= Instant::now()).is_some() {
            self.resume_handshakes();
            self.disturbed |= !self.behind.is_empty();
        }
        let ready = ready::ready(&self.epoll);
        let worked = ready.len() > 0;
        for data in ready {
            match Token::decode(data) {
                Token::Listener => self.accept(),
                Token::Handshake(key) => self.on_handshake(key, inbound.events),
                Token::Connection(peer) => self.on_connection_socket(peer, inbound),
            }
        }
        worked
    }

    fn on_connection_socket(&mut self, rank: usize, inbound: &mut Inbound) {
        let Some(connection) = &mut self.peers[rank].connection else { return };
        let received = connection.socket.receive();
        if connection.theirs.has(Flag::Expelled) {
            inbound.events.push(Event::Expelled(rank));
        }
        let has_left = connection.theirs.has(Flag::Left);
        match received {
            Ok(Some((Note::Pool, file))) => connection.map_pool(file),
            Err(Errno::PIPE) => return self.on_hang_up(rank, inbound),
            _ => {}
        }
        if has_left && !self.peers[rank].is_over {
            self.receive(rank, usize::MAX, inbound);
            self.on_gone(rank, true, inbound.events);
        }
    }

    fn on_hang_up(&mut self, rank: usize, inbound: &mut Inbound) {
        if !self.peers[rank].is_over {
            self.receive(rank, usize::MAX, inbound);
        }
        self.open.retain(|&open| open != rank);
        let Some(connection) = self.peers[rank].connection.take() else { return };
        self.unwatch(&connection.socket);
        // If the peer could not map it, nothing was written. The next attempt starts afresh.
        if connection.theirs.has(Flag::Ready) {
            connection.mine.note_hang_up();
            self.on_gone(rank, connection.theirs.has(Flag::Left), inbound.events);
        }
    }

    fn on_gone(&mut self, peer: usize, has_left: bool, events: &mut Vec<Event>) {
        let cause = if has_left { "left the job without finishing" } else { "died" }.into();
        events.push(Event::Gone { peer, cause, exited: true });
        self.expel(peer);
    }

    /// Closing a socket is not enough while a forked child has a copy of it.
    fn unwatch(&self, socket: &socket::Socket) {
        let _ = epoll::delete(&*self.epoll, socket);
    }
}

impl Link for Shm {
    #[inline]
    fn try_send(&mut self, rank: usize, head: &Head, body: &Bytes) -> bool {
        self.send_if_idle(rank, |connection| connection.try_send(head, body))
    }

    #[inline]
    fn try_send_copy(&mut self, rank: usize, head: &Head, body: &[u8]) -> bool {
        self.send_if_idle(rank, |connection| connection.try_send_copy(head, body))
    }

    fn next_lines(&self) -> NextLines {
        self.next_lines.clone()
    }

    fn can_be_read(&self) -> bool {
        true
    }

    #[inline]
    fn try_recv(&mut self, rank: usize, head: &mut Head, looks: u32) -> Option<Bytes> {
        self.with_record(rank, looks)?.try_recv(head)
    }

    #[inline]
    fn try_peek(&mut self, rank: usize, looks: u32, take: Peek) {
        self.with_record(rank, looks).into_iter().for_each(|connection| connection.try_peek(take));
    }

    fn queue(&mut self, rank: usize, frame: Frame, receipt: Option<OpId>, _: &mut Vec<Event>) {
        let peer = &mut self.peers[rank];
        if !peer.is_over {
            self.behind.extend(peer.backlog.is_empty().then_some(rank));
            peer.backlog.push(frame, receipt);
            self.disturbed = true;
        }
    }

    #[inline]
    fn poll(&mut self, effort: Effort, inbound: &mut Inbound) -> bool {
        // A record that ends a silence is most likely alone, and looking behind it is a cache miss.
        // Receives that read a ring themselves do so for less than a poll would.
        let has_ticked = std::mem::take(&mut self.has_ticked);
        let (last_read, mut worked) = (self.last_read.take().filter(|_| !has_ticked), false);
        for index in (0..self.open.len()).rev() {
            let peer = self.open[index];
            if self.peers[peer]
                .connection
                .as_ref()
                .is_some_and(|connection| !connection.reader.is_empty())
            {
                let most = if self.was_quiet && !has_ticked || last_read == Some(peer) {
                    1
                } else {
                    SLICE
                };
                self.receive(peer, most, inbound);
                worked = true;
            }
        }
        self.was_quiet = !worked;
        self.disturbed = !self.behind.is_empty() && self.flush(inbound.events);
        worked |= self.disturbed;
        if effort == Effort::Thorough || !self.handshakes.is_empty() {
            worked |= self.poll_sockets(inbound);
        }
        worked
    }

    fn tick(&mut self, passed: Duration) {
        self.has_ticked = true;
        let connections = self.peers.iter_mut().filter_map(|peer| peer.connection.as_mut());
        connections
            .filter_map(|connection| connection.lender.as_mut())
            .for_each(|lender| lender.tick(passed));
    }

    #[inline]
    fn due(&self) -> Due {
        if self.disturbed { Due::Now } else { self.retry.map_or(Due::Never, Due::At) }
    }

    fn set_asleep(&mut self, asleep: bool) -> bool {
        self.open.iter().all(|&rank| {
            let Peer { connection: Some(connection), backlog, .. } = &mut self.peers[rank] else {
                return true;
            };
            if !asleep {
                connection.reader.wake_up();
                return true;
            }
            connection.reader.fall_asleep()
                && (backlog.is_empty() || connection.writer.fall_asleep())
        })
    }

    /// The socket stays, since only its end can show that what the peer borrowed is free again.
    fn expel(&mut self, rank: usize) {
        let peer = &mut self.peers[rank];
        peer.is_over = true;
        peer.backlog = SendQueue::default();
        self.open.retain(|&open| open != rank);
        if let Some(connection) = &peer.connection {
            connection.mine.set(Flag::Expelled);
            connection.socket.ring();
        }
    }
}

impl Drop for Shm {
    fn drop(&mut self) {
        for connection in self.peers.iter().filter_map(|peer| peer.connection.as_ref()) {
            connection.mine.set(Flag::Left);
            // The socket stays open for as long as a borrowed block lives.
            connection.socket.ring();
        }
    }
}
