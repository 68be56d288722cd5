//! How two ranks of a host come to share a connection.
//!
//! Either may call the other, and both may at once. Each checks the other's user and its proof of
//! the job's key before any descriptor moves. The lower rank makes the segment and offers it on
//! the first socket that it can, and hangs up on the other.

use std::fs::File;
use std::os::fd::AsFd;
use std::time::Instant;

use rustix::event::epoll;
use rustix::io::Errno;

use super::connection::Connection;
use super::socket::{Note, Socket};
use super::{RETRY, Shm, Token, segment};
use crate::link::{Assembler, Link};
use crate::wire::Event;

/// After this many calls that led to nothing, the peer is left to another link.
const ATTEMPTS: u8 = 4;

pub(super) struct Handshake {
    socket: Socket,
    /// The rank that was called, or that has proved itself.
    peer: Option<usize>,
    is_caller: bool,
    /// Whether the segment still has to be offered.
    is_stuck: bool,
}

fn direction(from: usize, to: usize) -> [u8; 16] {
    ((from as u128) << 64 | to as u128).to_le_bytes()
}

impl Shm {
    fn hello(&self, peer: usize, segment: bool) -> Note {
        let rank = self.roster.rank;
        Note::Hello {
            rank: rank as u32,
            proof: self.keys.derive("local hello", &direction(rank, peer)),
            segment,
        }
    }

    fn retry_soon(&mut self) {
        self.retry.get_or_insert_with(|| Instant::now() + RETRY);
    }

    /// Calls a peer unless a handshake with it is under way. Returns whether anything was done.
    pub(super) fn dial(&mut self, peer: usize, events: &mut Vec<Event>) -> bool {
        if self.retry.is_some()
            || self.handshakes.iter().any(|(_, handshake)| handshake.peer == Some(peer))
        {
            return false;
        }
        let name = self.roster.infos[peer].socket.filter(|_| self.peers[peer].attempts < ATTEMPTS);
        match name.ok_or(Errno::NOTSUP).and_then(Socket::connect) {
            Ok(socket) => {
                self.peers[peer].attempts += 1;
                if socket.send(self.hello(peer, false), None).is_ok() {
                    self.watch(Handshake {
                        socket,
                        peer: Some(peer),
                        is_caller: true,
                        is_stuck: false,
                    });
                }
            }
            Err(Errno::AGAIN) => self.retry_soon(),
            Err(Errno::CONNREFUSED) if self.roster.shares_memory_with(peer) => {
                events.push(Event::Gone { peer, cause: "has exited".into(), exited: true });
                self.expel(peer);
            }
            Err(_) => events.push(Event::Unreachable(peer, self.peers[peer].backlog.take_frames())),
        }
        true
    }

    pub(super) fn accept(&mut self) {
        let Some(socket) = self.listener.accept() else { return };
        let strangers = || self.handshakes.iter().filter(|(_, handshake)| handshake.peer.is_none());
        // A rank says hello as it calls, so a silent caller is the one to make way.
        if strangers().count() >= self.limits.max_handshakes
            && let Some((key, _)) = strangers().next()
        {
            self.hang_up(key);
        }
        self.watch(Handshake { socket, peer: None, is_caller: false, is_stuck: false });
    }

    fn watch(&mut self, handshake: Handshake) {
        let token = Token::Handshake(self.handshakes.vacant_key());
        if epoll::add(&*self.epoll, &handshake.socket, token.encode(), epoll::EventFlags::IN)
            .is_ok()
        {
            self.handshakes.insert(handshake);
        }
    }

    fn hang_up(&mut self, key: usize) {
        let handshake = self.handshakes.remove(key);
        self.unwatch(&handshake.socket);
    }

    pub(super) fn on_handshake(&mut self, key: usize, events: &mut Vec<Event>) {
        let Some(handshake) = self.handshakes.get(key) else { return };
        match (handshake.socket.receive(), handshake.peer) {
            (Ok(None), _) => {}
            (Ok(Some((Note::Hello { rank, proof, segment }, file))), expected)
                if expected.is_none_or(|expected| expected == rank as usize)
                    && (rank as usize) < self.peers.len()
                    && self.keys.verify(
                        "local hello",
                        &direction(rank as usize, self.roster.rank),
                        &proof,
                    ) =>
            {
                self.on_hello(key, rank as usize, segment, file);
            }
            (Ok(Some((Note::Expelled, _))), Some(peer)) => events.push(Event::Expelled(peer)),
            _ => self.hang_up(key),
        }
    }

    fn on_hello(&mut self, key: usize, peer: usize, has_segment: bool, file: Option<File>) {
        self.handshakes[key].peer = Some(peer);
        let handshake = &self.handshakes[key];
        if self.peers[peer].is_over {
            let _ = handshake.socket.send(Note::Expelled, None);
            self.hang_up(key);
        } else if self.roster.rank < peer {
            self.offer(key, peer);
        } else if has_segment {
            match file.map(|file| segment::map(&file)) {
                Some(Ok([theirs, mine])) if self.peers[peer].connection.is_none() => {
                    self.open(key, peer, mine, theirs).socket.ring()
                }
                _ => self.hang_up(key),
            }
        } else if handshake.is_caller
            || handshake.socket.send(self.hello(peer, false), None).is_err()
        {
            self.hang_up(key);
        }
    }

    fn offer(&mut self, key: usize, peer: usize) {
        let made = (self.peers[peer].connection.is_none())
            .then(|| segment::create().and_then(|file| Ok((segment::map(&file)?, file))));
        let Some(Ok(([mine, theirs], file))) = made else { return self.hang_up(key) };
        mine.set(segment::Flag::Ready);
        match self.handshakes[key].socket.send(self.hello(peer, true), Some(file.as_fd())) {
            Ok(()) => _ = self.open(key, peer, mine, theirs),
            // The user has too many descriptors in flight, which passes as peers take them.
            Err(Errno::TOOMANYREFS) => {
                self.handshakes[key].is_stuck = true;
                self.retry_soon();
            }
            Err(_) => self.hang_up(key),
        }
    }

    pub(super) fn resume_handshakes(&mut self) {
        let stuck = self.handshakes.iter().filter(|(_, handshake)| handshake.is_stuck);
        for (key, peer) in
            stuck.filter_map(|(key, handshake)| Some((key, handshake.peer?))).collect::<Vec<_>>()
        {
            self.offer(key, peer);
        }
    }

    fn open(
        &mut self,
        key: usize,
        peer: usize,
        mine: segment::Half,
        theirs: segment::Half,
    ) -> &Connection {
        let socket = self.handshakes.remove(key).socket;
        epoll::modify(
            &*self.epoll,
            &socket,
            Token::Connection(peer).encode(),
            epoll::EventFlags::IN,
        )
        .expect("it is in the set");
        self.open.push(peer);
        self.peers[peer].connection.insert(Box::new(Connection::new(
            socket,
            mine,
            theirs,
            self.pool.clone(),
            Assembler::new(peer, self.pool.clone(), self.limits.max_message),
        )))
    }
}
