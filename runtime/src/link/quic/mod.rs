//! The link between hosts.
//!
//! | Module | Its job |
//! | --- | --- |
//! | `socket`, `batch` | Datagrams, in batches |
//! | `fragment` | Packets that take several datagrams |
//! | `config`, `congestion` | QUIC's settings, and who may call |
//! | `port`, `reorder` | Connections, and their streams of bytes |
//! | `framer`, `chunk` | Frames and chunks in those streams |
//! | `stripe` | More threads and connections for long bodies |

mod batch;
mod chunk;
mod config;
mod congestion;
mod fragment;
mod framer;
mod port;
mod reorder;
mod socket;
mod stripe;
#[cfg(test)]
mod tests;

use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

use chunk::{CHUNK, Piece};
use config::Credentials;
use framer::Framer;
use port::{Incoming, Outgoing, Port, Stream};
use rustc_hash::FxHashMap;
pub(crate) use socket::Socket;
use stripe::{Note, Stripes};

use super::{Assembler, Due, Effort, Inbound, Link, Use};
use crate::bootstrap::{Keys, Roster};
use crate::error::{self, Result};
use crate::memory::{Bytes, POOLED, Pool};
use crate::settings::Settings;
use crate::wire::{Event, Frame, Head, Malformed, OpId};

pub(crate) struct Quic {
    port: Port,
    framers: Framers,
    /// They become readable when the link has news.
    pub descriptors: Vec<Arc<OwnedFd>>,
}

struct Framers {
    roster: Arc<Roster>,
    pool: Pool,
    max_message: usize,
    by_peer: FxHashMap<usize, Framer>,
    stripes: Stripes,
    /// Whether the peer that was last heard or sent to has a long body under way.
    is_mid_body: bool,
    /// The peers for which taking a chunk has made a frame, since its transfer was given up.
    aborted: Vec<usize>,
    /// Until the call that made them ends.
    events: Vec<Event>,
}

/// The framers during a poll.
struct Reader<'a, 'b> {
    framers: &'a mut Framers,
    inbound: &'a mut Inbound<'b>,
}

impl Quic {
    /// The first of the `sockets` is the link's own, and each further one gets a thread.
    pub(crate) fn new(
        sockets: Vec<Socket>,
        roster: Arc<Roster>,
        keys: Keys,
        pool: &Pool,
        settings: &Settings,
    ) -> Result<Self> {
        let credentials = Credentials::new(keys, roster.rank)?;
        let mut ports = sockets.into_iter().enumerate().map(|(index, socket)| {
            (
                socket.descriptor(),
                Port::new(Box::new(socket), index, roster.clone(), &credentials, settings),
            )
        });
        let (descriptor, port) = ports.next().expect("a rank has a socket");
        let mut quic = Self::on_port(port, roster.clone(), pool, settings);
        let stripes = &mut quic.framers.stripes;
        for (descriptor, port) in ports {
            stripes.start(port, descriptor, pool, settings.peer_timeout).map_err(|cause| {
                error::join(format!("rank {} cannot start a network thread: {cause}", roster.rank))
            })?;
        }
        quic.descriptors = [descriptor].into_iter().chain(stripes.descriptor()).collect();
        Ok(quic)
    }

    fn on_port(port: Port, roster: Arc<Roster>, pool: &Pool, settings: &Settings) -> Self {
        let framers = Framers {
            roster,
            pool: pool.clone(),
            max_message: settings.limits.max_message,
            by_peer: FxHashMap::default(),
            stripes: Stripes::default(),
            is_mid_body: false,
            aborted: Vec::new(),
            events: Vec::new(),
        };
        Self { port, framers, descriptors: Vec::new() }
    }

    /// A link on any socket, which calls others as the rank of `roster` and is `certified` as some rank.
    #[cfg(test)]
    pub(super) fn for_test(
        socket: impl socket::Datagrams + 'static,
        roster: Arc<Roster>,
        certified: usize,
        keys: Keys,
        settings: &Settings,
    ) -> Self {
        let credentials = Credentials::new(keys, certified).unwrap();
        let port = Port::new(Box::new(socket), 0, roster.clone(), &credentials, settings);
        Self::on_port(port, roster, &Pool::new(0), settings)
    }

    /// Acts on what the threads have to say. Returns whether they had anything.
    fn read_notes(&mut self, inbound: &mut Inbound) -> bool {
        let notes = self.framers.stripes.take_notes();
        let worked = !notes.is_empty();
        for (peer, note) in notes {
            if self.port.is_over(peer) {
                continue;
            }
            let framer = self.framers.of(peer);
            let broken = match note {
                Note::Room(thread, chunks) => {
                    framer.turns.add_room(thread, chunks);
                    self.framers.deal(peer);
                    None
                }
                Note::Chunk(chunk) => {
                    let taken = framer.assembler.take_piece(
                        chunk.transfer,
                        chunk.offset,
                        &chunk.bytes,
                        inbound,
                    );
                    taken.err().map(|malformed| malformed.to_string())
                }
                Note::Broken(cause) => Some(cause),
            };
            self.port.events.push(match broken {
                Some(cause) => Event::Gone { peer, cause, exited: false },
                None => Event::Heard { peer, mid_body: true },
            });
            // A short body may be next, and that is the port's.
            if self.framers.has_chunk_for_port(peer) {
                self.port.send(peer, true, &mut self.framers);
            }
        }
        worked
    }

    fn take_events(&mut self, events: &mut Vec<Event>) {
        events.append(&mut self.framers.events);
        for mut event in self.port.events.drain(..) {
            match &mut event {
                Event::Heard { peer, mid_body } => {
                    let framer = self.framers.of(*peer);
                    let (is_receiving, is_sending) =
                        (framer.assembler.is_mid_body(), !framer.backlog.is_empty());
                    *mid_body = *mid_body && is_receiving || is_sending;
                    self.framers.is_mid_body = is_receiving || is_sending;
                }
                Event::Gone { peer, .. } | Event::Expelled(peer) => {
                    self.framers.by_peer.remove(peer);
                }
                _ => {}
            }
            events.push(event);
        }
    }
}

impl Framers {
    #[inline]
    fn of(&mut self, peer: usize) -> &mut Framer {
        self.by_peer.entry(peer).or_insert_with(|| {
            Framer::new(Assembler::new(peer, self.pool.clone(), self.max_message))
        })
    }

    /// Whether the next chunk for a peer goes by the link's own connection. A body of one chunk does,
    /// since handing it from thread to thread would only delay it.
    fn has_chunk_for_port(&self, peer: usize) -> bool {
        self.by_peer.get(&peer).is_some_and(|framer| {
            framer.backlog.next_body().is_some_and(|len| len <= CHUNK || !framer.turns.are_open())
        })
    }

    /// Gives the threads the chunks for a peer that they have room for.
    fn deal(&mut self, peer: usize) {
        let Some(framer) = self.by_peer.get_mut(&peer) else { return };
        while framer.backlog.next_body().is_some_and(|len| len > CHUNK) {
            if !std::mem::replace(&mut framer.turns.were_asked, true) {
                self.stripes.connect(peer, self.roster.infos[peer].ports.len() - 1);
            }
            let chunk =
                framer.turns.has_room().then(|| framer.take_chunk(&self.pool, &mut self.events));
            self.aborted.extend((chunk.is_some() && framer.backlog.has_frames()).then_some(peer));
            let Some(chunk) = chunk.flatten() else { return };
            self.stripes.send(peer, &mut framer.turns, chunk);
        }
    }
}

impl Outgoing for Framers {
    #[inline]
    fn take(&mut self, peer: usize, stream: Stream, pieces: &mut impl Extend<bytes::Bytes>) {
        if stream == Stream::Chunks && self.stripes.count() > 0 {
            self.deal(peer);
            if !self.has_chunk_for_port(peer) {
                return;
            }
        }
        let Some(framer) = self.by_peer.get_mut(&peer) else { return };
        if stream == Stream::Frames {
            pieces.extend(framer.take_frames(&self.pool, &mut self.events));
        } else if framer.backlog.next_body().is_some() {
            let chunk = framer.take_chunk(&self.pool, &mut self.events);
            pieces.extend(chunk.into_iter().flat_map(Piece::encode));
            self.aborted.extend(framer.backlog.has_frames().then_some(peer));
        }
    }
}

impl Outgoing for Reader<'_, '_> {
    #[inline]
    fn take(&mut self, peer: usize, stream: Stream, pieces: &mut impl Extend<bytes::Bytes>) {
        self.framers.take(peer, stream, pieces);
    }
}

impl Incoming for Reader<'_, '_> {
    #[inline]
    fn put(&mut self, peer: usize, stream: Stream, piece: bytes::Bytes) -> Result<(), Malformed> {
        self.framers.of(peer).put(stream, &piece, self.inbound)
    }
}

impl Link for Quic {
    fn try_send(&mut self, peer: usize, head: &Head, body: &Bytes) -> bool {
        if body.len() >= POOLED || !self.port.is_connected(peer) {
            return false;
        }
        let framer = self.framers.of(peer);
        if !framer.has_room() {
            return false;
        }
        framer.gather(head, body);
        let may_wait = framer.has_room();
        self.port.send(peer, may_wait, &mut self.framers);
        true
    }

    fn queue(&mut self, peer: usize, frame: Frame, receipt: Option<OpId>, events: &mut Vec<Event>) {
        if self.port.is_over(peer) {
            return;
        }
        let framer = self.framers.of(peer);
        // Otherwise the window is full, and the acknowledgement that opens it sends more.
        let was_clear = framer.has_room();
        let is_long = frame.head.len >= POOLED;
        framer.backlog.push(frame, receipt);
        self.framers.is_mid_body |= is_long || !was_clear;
        if was_clear {
            self.port.send(peer, false, &mut self.framers);
        }
        self.take_events(events);
    }

    fn poll(&mut self, _: Effort, inbound: &mut Inbound) -> bool {
        let worked = (self.framers.stripes.count() > 0 && self.read_notes(inbound))
            | self.port.poll(&mut Reader { framers: &mut self.framers, inbound });
        if let Some(peer) = self.framers.aborted.pop() {
            self.port.send(peer, false, &mut self.framers);
        }
        if !(self.port.events.is_empty() && self.framers.events.is_empty()) {
            self.take_events(inbound.events);
        }
        worked
    }

    fn expel(&mut self, peer: usize) {
        self.port.expel(peer);
        self.framers.stripes.expel(peer);
        self.framers.by_peer.remove(&peer);
    }

    fn only_socket(&self) -> Weak<OwnedFd> {
        let roster = &self.framers.roster;
        match &self.descriptors[..] {
            [only] if !(0..roster.size()).any(|peer| roster.shares_memory_with(peer)) => {
                Arc::downgrade(only)
            }
            _ => Weak::new(),
        }
    }

    fn in_use(&self) -> Use {
        match self.port.has_sessions() {
            false => Use::None,
            true if self.framers.is_mid_body => Use::Busy,
            true => Use::Idle,
        }
    }

    fn has_chunks_in_flight(&self) -> bool {
        self.framers.by_peer.values().any(Framer::has_chunks_in_flight)
    }

    fn due(&self) -> Due {
        let is_settled = self.framers.events.is_empty() && self.framers.aborted.is_empty();
        if is_settled { self.port.due() } else { Due::Now }
    }

    fn set_asleep(&mut self, asleep: bool) -> bool {
        self.framers.stripes.count() == 0 || self.framers.stripes.set_asleep(asleep)
    }
}

impl Drop for Quic {
    fn drop(&mut self) {
        self.port.leave(&mut self.framers);
    }
}
