//! Striping: the chunks of long bodies are dealt out to several threads, each with a port of its own.
//!
//! A thread's connection to a peer ends at the peer's thread of the same number. The threads encrypt,
//! decrypt and make the system calls. What is left for the link is to deal the chunks out, and to copy
//! each one that has come to its place.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use rustc_hash::FxHashMap;

use super::chunk::{Parser, Piece};
use super::port::{Incoming, Outgoing, Port, Stream};
use crate::bell::Bell;
use crate::link::Due;
use crate::memory::{self, BytesMut, Pool};
use crate::wire::{Dialing, Event, Malformed};

/// So many chunks for one peer may wait for one thread.
const QUEUED: u8 = 4;
/// The threads stop reading while this many notes wait for the link.
const MOST_NOTES: usize = 128;
/// One poll takes so many.
const NOTES_AT_ONCE: usize = 4;

enum Order {
    Connect(usize),
    Send(usize, Piece),
    Expel(usize),
}

/// What a thread tells the link about a peer.
pub(super) enum Note {
    /// The thread with this number can take so many more chunks.
    Room(usize, u8),
    Chunk(Piece<memory::Bytes>),
    /// Chunks have been lost, for this reason.
    Broken(String),
}

#[derive(Default)]
struct Inbox {
    state: Mutex<InboxState>,
    emptied: Condvar,
    /// Wakes the driver.
    bell: Bell,
}

#[derive(Default)]
struct InboxState {
    notes: VecDeque<(usize, Note)>,
    is_asleep: bool,
    is_rung: bool,
    is_closed: bool,
}

/// The link's end of its threads.
#[derive(Default)]
pub(super) struct Stripes {
    inbox: Arc<Inbox>,
    threads: Vec<(mpsc::Sender<Order>, Arc<Bell>, JoinHandle<()>)>,
}

/// Which threads reach a peer, and how many chunks each can take. They take strict turns, so that
/// none runs far ahead of one that is stuck.
#[derive(Default)]
pub(super) struct Turns {
    threads: VecDeque<(usize, u8)>,
    pub were_asked: bool,
}

impl Turns {
    pub(super) fn are_open(&self) -> bool {
        !self.threads.is_empty()
    }

    pub(super) fn add_room(&mut self, thread: usize, chunks: u8) {
        match self.threads.iter_mut().find(|(known, _)| *known == thread) {
            Some((_, room)) => *room += chunks,
            None => self.threads.push_back((thread, chunks)),
        }
    }

    pub(super) fn has_room(&self) -> bool {
        self.threads.front().is_some_and(|&(_, room)| room > 0)
    }

    /// Uses up the turn of a thread that has room.
    fn take(&mut self) -> Option<usize> {
        let (thread, room) = self.threads.pop_front()?;
        self.threads.push_back((thread, room - 1));
        Some(thread)
    }
}

impl Stripes {
    /// Starts a thread for a port. `socket` becomes readable when that has news.
    pub(super) fn start(
        &mut self,
        port: Port,
        socket: Arc<OwnedFd>,
        pool: &Pool,
        peer_timeout: Option<Duration>,
    ) -> io::Result<()> {
        let ((orders, received), bell) = (mpsc::channel(), Arc::new(Bell::default()));
        self.inbox.bell.install()?;
        bell.install()?;
        let (number, pool) = (self.threads.len(), pool.clone());
        let chunks = Chunks { number, pool, peers: FxHashMap::default(), notes: Vec::new() };
        let stripe = Stripe { port, chunks, inbox: self.inbox.clone(), peer_timeout };
        let (builder, own_bell) = (std::thread::Builder::new(), bell.clone());
        let thread = builder
            .name(format!("rankwire-net{number}"))
            .spawn(move || stripe.run(&received, &own_bell, &socket))?;
        self.threads.push((orders, bell, thread));
        Ok(())
    }

    #[inline]
    pub(super) fn count(&self) -> usize {
        self.threads.len()
    }

    /// Becomes readable when there are notes for a link that is asleep.
    pub(super) fn descriptor(&self) -> Option<Arc<OwnedFd>> {
        self.inbox.bell.descriptor()
    }

    fn order(&self, thread: usize, order: Order) {
        let (orders, bell, _) = &self.threads[thread];
        // The thread ends only after its orders do.
        let _ = orders.send(order);
        bell.ring();
    }

    /// Has the first `count` threads call a peer.
    pub(super) fn connect(&self, peer: usize, count: usize) {
        (0..count.min(self.count())).for_each(|thread| self.order(thread, Order::Connect(peer)));
    }

    pub(super) fn send(&self, peer: usize, turns: &mut Turns, chunk: Piece) {
        if let Some(thread) = turns.take() {
            self.order(thread, Order::Send(peer, chunk));
        }
    }

    pub(super) fn expel(&self, peer: usize) {
        (0..self.count()).for_each(|thread| self.order(thread, Order::Expel(peer)));
    }

    pub(super) fn take_notes(&self) -> Vec<(usize, Note)> {
        let notes = &mut self.inbox.state.lock().notes;
        if notes.len() >= MOST_NOTES {
            self.inbox.emptied.notify_all();
        }
        notes.drain(..notes.len().min(NOTES_AT_ONCE)).collect()
    }

    /// Returns whether it is safe to sleep.
    pub(super) fn set_asleep(&self, is_asleep: bool) -> bool {
        let mut state = self.inbox.state.lock();
        if std::mem::take(&mut state.is_rung) {
            self.inbox.bell.wait([], Some(Duration::ZERO));
        }
        state.is_asleep = is_asleep;
        state.notes.is_empty()
    }
}

impl Drop for Stripes {
    fn drop(&mut self) {
        self.inbox.state.lock().is_closed = true;
        self.inbox.emptied.notify_all();
        for (orders, bell, thread) in self.threads.drain(..) {
            drop(orders);
            bell.ring();
            // A panic there has been reported already.
            let _ = thread.join();
        }
    }
}

struct Stripe {
    port: Port,
    chunks: Chunks,
    inbox: Arc<Inbox>,
    peer_timeout: Option<Duration>,
}

/// One thread's streams.
struct Chunks {
    number: usize,
    pool: Pool,
    peers: FxHashMap<usize, Peer>,
    notes: Vec<(usize, Note)>,
}

#[derive(Default)]
struct Peer {
    queue: VecDeque<Piece>,
    parser: Parser,
    /// The chunk that is coming, and how much of it has come.
    coming: Option<(BytesMut, usize)>,
}

impl Stripe {
    fn run(mut self, orders: &mpsc::Receiver<Order>, bell: &Bell, socket: &OwnedFd) {
        loop {
            while let Some(order) = match orders.try_recv() {
                Err(mpsc::TryRecvError::Disconnected) => return self.port.leave(&mut self.chunks),
                order => order.ok(),
            } {
                self.obey(order);
            }
            let worked = self.port.poll(&mut self.chunks);
            self.report();
            if !worked {
                self.sleep(bell, socket);
            }
        }
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Connect(peer) => self.port.connect(peer),
            Order::Send(peer, chunk) => {
                self.chunks.peers.entry(peer).or_default().queue.push_back(chunk);
                self.port.send(peer, true, &mut self.chunks);
            }
            Order::Expel(peer) => self.expel(peer),
        }
    }

    fn expel(&mut self, peer: usize) {
        self.port.expel(peer);
        self.chunks.peers.remove(&peer);
    }

    fn report(&mut self) {
        let Chunks { number, notes, .. } = &mut self.chunks;
        // That a peer has left or has given this rank up is for the link's own connection to say.
        notes.extend(self.port.events.drain(..).filter_map(|event| match event {
            Event::Calling(peer, Dialing::Answered) => Some((peer, Note::Room(*number, QUEUED))),
            Event::Gone { peer, cause, exited: false } => Some((peer, Note::Broken(cause))),
            _ => None,
        }));
        if notes.is_empty() {
            return;
        }
        let mut state = self.inbox.state.lock();
        self.inbox
            .emptied
            .wait_while(&mut state, |state| state.notes.len() >= MOST_NOTES && !state.is_closed);
        state.notes.extend(notes.drain(..));
        if std::mem::take(&mut state.is_asleep) {
            state.is_rung = true;
            self.inbox.bell.ring();
        }
    }

    fn sleep(&mut self, bell: &Bell, socket: &OwnedFd) {
        // A peer that is silent on all connections is given up before this.
        for peer in
            self.peer_timeout.map_or(Vec::new(), |timeout| self.port.silent_for(2 * timeout))
        {
            self.expel(peer);
            let cause = "does not answer on the port of one of its network threads".into();
            self.port.events.push(Event::Gone { peer, cause, exited: false });
        }
        let timeout = match self.port.due() {
            Due::Now => return,
            Due::At(due) => Some(due.saturating_duration_since(Instant::now())),
            Due::Never => None,
        };
        bell.wait([socket.as_fd()], timeout);
    }
}

impl Outgoing for Chunks {
    fn take(&mut self, peer: usize, stream: Stream, pieces: &mut impl Extend<Bytes>) {
        let queue = self.peers.get_mut(&peer).filter(|_| stream == Stream::Chunks);
        if let Some(chunk) = queue.and_then(|peer| peer.queue.pop_front()) {
            pieces.extend(chunk.encode());
            self.notes.push((peer, Note::Room(self.number, 1)));
        }
    }
}

impl Incoming for Chunks {
    fn put(&mut self, rank: usize, _: Stream, bytes: Bytes) -> Result<(), Malformed> {
        let (peer, mut bytes) = (self.peers.entry(rank).or_default(), &bytes[..]);
        while let Some((Piece { transfer, offset, bytes }, left)) = peer.parser.next(&mut bytes)? {
            let block = || self.pool.allocate(bytes.len() + left, 1).ok().map(|block| (block, 0));
            let (bytes, offset) = match peer.coming.take().or_else(block) {
                // With no memory for the chunk, it is passed on in pieces.
                None => (BytesMut::copy(bytes, 1), offset),
                Some((mut block, filled)) => {
                    block[filled..][..bytes.len()].copy_from_slice(bytes);
                    if left > 0 {
                        peer.coming = Some((block, filled + bytes.len()));
                        continue;
                    }
                    (block, offset - filled)
                }
            };
            self.notes.push((rank, Note::Chunk(Piece { transfer, offset, bytes: bytes.freeze() })));
        }
        Ok(())
    }
}
