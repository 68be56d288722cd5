//! A simulated network, with every choice drawn from one seed.
//!
//! Its links have the real send queue and assembler. Any body may go whole, by reference or in chunks
//! of any size, and the stream is cut anywhere, so short tests reach the paths of long messages. A chunk
//! may also take another way than its head, and then it passes other packets or they pass it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Assembler, Carrier, Due, Effort, Inbound, Link, Offer, Peek, SendQueue, Transfer};
use crate::memory::{Bytes, Pool};
use crate::wire::{Class, Event, Frame, Head, OpId};

pub(crate) struct Network {
    rng: Rng,
    size: usize,
    /// By sender and receiver. One is made when it is first needed.
    wires: FxHashMap<(usize, usize), Wire>,
    /// The wires that have packets.
    loaded: Vec<(usize, usize)>,
    /// The ranks to which each has a wire.
    wired: Vec<Vec<usize>>,
    has_left: Vec<bool>,
    ticks: u32,
    pub traffic: Vec<Traffic>,
    /// What has reached each rank, and from whom.
    pub inboxes: Vec<Vec<(usize, Packet)>>,
}

/// The frames that a rank has sent or been sent, and the ranks at their other ends.
#[derive(Clone, Default)]
pub(crate) struct Traffic {
    pub frames: usize,
    pub peers: FxHashSet<usize>,
}

#[derive(Default)]
struct Wire {
    packets: VecDeque<Packet>,
    /// How many packets it holds.
    window: usize,
    /// The tick until which nothing gets through.
    stalled: u32,
    is_loaded: bool,
    /// Whether the sender has given the receiver up, or has left.
    is_over: bool,
}

pub(crate) enum Packet {
    Stream(Vec<u8>),
    Loan(Head, Bytes),
    /// Bytes of a transfer, with their offset.
    Piece(u64, usize, Vec<u8>),
    Expelled,
    Left,
}

pub(crate) struct SimLink {
    network: Arc<Mutex<Network>>,
    rank: usize,
    pool: Pool,
    max_message: usize,
    peers: BTreeMap<usize, (SendQueue, Assembler)>,
}

impl Network {
    pub(crate) fn new(seed: u64, size: usize) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            size,
            wires: FxHashMap::default(),
            loaded: Vec::new(),
            wired: vec![Vec::new(); size],
            has_left: vec![false; size],
            ticks: 0,
            traffic: vec![Traffic::default(); size],
            inboxes: (0..size).map(|_| Vec::new()).collect(),
        }
    }

    /// Works on a wire. Whoever turns to a rank that has left is told so.
    fn with_wire<T>(&mut self, from: usize, to: usize, work: impl FnOnce(&mut Writer) -> T) -> T {
        if !self.wires.contains_key(&(from, to)) {
            for (from, to) in [(from, to), (to, from)] {
                let window = *self.rng.choice(&[1, 3, 1000]).expect("there is a choice");
                self.wires.insert((from, to), Wire { window, ..Wire::default() });
                self.wired[from].push(to);
            }
            if self.has_left[to] {
                self.end(to, from, Some(Packet::Left));
            }
        }
        let wire = self.wires.get_mut(&(from, to)).expect("it has been made");
        let output = work(&mut Writer(wire, &mut self.rng));
        if !wire.packets.is_empty() && !std::mem::replace(&mut wire.is_loaded, true) {
            self.loaded.push((from, to));
        }
        output
    }

    fn end(&mut self, from: usize, to: usize, last: Option<Packet>) {
        self.with_wire(from, to, |Writer(wire, _)| {
            if !std::mem::replace(&mut wire.is_over, true) {
                wire.packets.extend(last);
            }
        });
    }

    fn count_frame(&mut self, from: usize, to: usize) {
        for (rank, peer) in [(from, to), (to, from)] {
            self.traffic[rank].frames += 1;
            self.traffic[rank].peers.insert(peer);
        }
    }

    /// Moves a packet of a random wire, or a part of it. Returns whether there was one.
    pub(crate) fn carry(&mut self) -> bool {
        let (count, start) = (self.loaded.len(), self.rng.usize(..=self.loaded.len()));
        let is_open = |&place: &usize| self.wires[&self.loaded[place]].stalled <= self.ticks;
        let Some(place) = (start..start + count).map(|place| place % count).find(is_open) else {
            return false;
        };
        let (from, to) = self.loaded[place];
        let wire = self.wires.get_mut(&(from, to)).expect("it is loaded");
        let other = self.rng.usize(..wire.packets.len().clamp(1, 8));
        let is_piece = |packet: &Packet| matches!(packet, Packet::Piece(..));
        let next = match wire.packets.get(other) {
            Some(Packet::Piece(..)) => other,
            Some(Packet::Stream(_) | Packet::Loan(..))
                if wire.packets.range(..other).all(is_piece) =>
            {
                other
            }
            _ => 0,
        };
        let packet = match wire.packets.get_mut(next) {
            Some(Packet::Stream(bytes)) if self.rng.u8(..8) == 0 => {
                Some(Packet::Stream(bytes.drain(..self.rng.usize(..bytes.len())).collect()))
            }
            _ => wire.packets.remove(next),
        };
        self.inboxes[to].extend(packet.map(|packet| (from, packet)));
        if wire.packets.is_empty() {
            wire.is_loaded = false;
            self.loaded.swap_remove(place);
        }
        true
    }

    /// Lets one tick pass.
    pub(crate) fn tick(&mut self) {
        self.ticks += 1;
    }

    /// Holds back what two ranks send each other.
    pub(crate) fn stall(&mut self, one: usize, other: usize, ticks: u32) {
        let until = self.ticks.saturating_add(ticks);
        for (from, to) in [(one, other), (other, one)] {
            self.with_wire(from, to, |Writer(wire, _)| wire.stalled = until);
        }
    }

    /// Cuts a rank off. Some of what it has sent is lost, and only some peers notice.
    pub(crate) fn kill(&mut self, rank: usize) {
        for peer in (0..self.size).filter(|&peer| peer != rank) {
            let (kept, is_noticed) = (self.rng.usize(..4), self.rng.bool());
            self.with_wire(rank, peer, |Writer(wire, _)| wire.packets.truncate(kept));
            self.end(rank, peer, is_noticed.then_some(Packet::Left));
        }
    }
}

/// One wire, as its sender sees it.
struct Writer<'a>(&'a mut Wire, &'a mut Rng);

impl Writer<'_> {
    fn push(&mut self, packet: Packet) -> bool {
        let has_room = !self.0.is_over && self.0.packets.len() < self.0.window;
        has_room.then(|| self.0.packets.push_back(packet)).is_some()
    }
}

impl Carrier for Writer<'_> {
    fn offer(&mut self, frame: &Frame) -> Offer {
        if frame.head.class == Class::Data && frame.head.len > 0 && self.1.bool() {
            Offer::Chunked
        } else {
            Offer::Inline
        }
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> bool {
        self.push(Packet::Stream([head, body].concat()))
    }

    fn chunk(&mut self, transfer: &mut Transfer) -> Option<usize> {
        let (sent, left) = transfer.position();
        let len = self.1.usize(1..=sent + left).min(left);
        let is_apart = goes_apart(transfer);
        if !is_apart && self.1.u8(..4) > 0 {
            return transfer.write_to(self, len);
        }
        let mut piece = vec![0; len];
        if !transfer.read(&mut piece) {
            return Some(0);
        }
        let packet = if is_apart {
            Packet::Piece(transfer.number(), sent, piece)
        } else {
            Packet::Loan(transfer.head(len), Bytes::from_vec(piece))
        };
        self.push(packet).then(|| transfer.advance(len))
    }
}

/// Whether a transfer's chunks take another way than its head, as they do between hosts.
fn goes_apart(transfer: &Transfer) -> bool {
    let (sent, left) = transfer.position();
    (transfer.number() as usize + (sent + left) / 8).is_multiple_of(2)
}

impl SimLink {
    pub(crate) fn new(network: Arc<Mutex<Network>>, rank: usize, max_message: usize) -> Self {
        Self { network, rank, pool: Pool::new(0), max_message, peers: BTreeMap::new() }
    }

    fn peer(&mut self, peer: usize) -> &mut (SendQueue, Assembler) {
        let assembler = || Assembler::new(peer, self.pool.clone(), self.max_message);
        self.peers.entry(peer).or_insert_with(|| (SendQueue::default(), assembler()))
    }
}

impl Link for SimLink {
    fn try_send(&mut self, peer: usize, head: &Head, body: &Bytes) -> bool {
        let send =
            |writer: &mut Writer| writer.1.bool() && writer.push(Packet::Loan(*head, body.clone()));
        let is_sent =
            self.peer(peer).0.is_empty() && self.network.lock().with_wire(self.rank, peer, send);
        is_sent.then(|| self.network.lock().count_frame(self.rank, peer)).is_some()
    }

    fn can_be_read(&self) -> bool {
        true
    }

    fn try_recv(&mut self, peer: usize, head: &mut Head, looks: u32) -> Option<Bytes> {
        let network = self.network.clone();
        let network = &mut *network.lock();
        // Packets move while a receive looks.
        (0..network.rng.u32(..=looks.min(20))).take_while(|_| network.carry()).for_each(drop);
        let inbox = &mut network.inboxes[self.rank];
        let place = inbox.iter().position(|&(from, _)| from == peer)?;
        let body = match &inbox[place].1 {
            Packet::Stream(bytes) => {
                Bytes::from_vec(self.peer(peer).1.whole(bytes, head)?.to_vec())
            }
            Packet::Loan(lent, bytes) if lent.class == Class::Data => {
                *head = *lent;
                bytes.clone()
            }
            _ => return None,
        };
        inbox.remove(place);
        Some(body)
    }

    fn try_peek(&mut self, peer: usize, _: u32, take: Peek) {
        let (network, mut head) = (self.network.clone(), Head::default());
        let inbox = &mut network.lock().inboxes[self.rank];
        let Some(place) = inbox.iter().position(|&(from, _)| from == peer) else { return };
        let is_taken = match &inbox[place].1 {
            Packet::Stream(bytes) => {
                self.peer(peer).1.whole(bytes, &mut head).is_some_and(|body| take(&head, body))
            }
            Packet::Loan(head, body) => take(head, body),
            _ => false,
        };
        is_taken.then(|| inbox.remove(place));
    }

    fn queue(&mut self, peer: usize, frame: Frame, receipt: Option<OpId>, _: &mut Vec<Event>) {
        self.network.lock().count_frame(self.rank, peer);
        self.peer(peer).0.push(frame, receipt);
    }

    fn poll(&mut self, _: Effort, inbound: &mut Inbound) -> bool {
        let packets = std::mem::take(&mut self.network.lock().inboxes[self.rank]);
        let mut worked = !packets.is_empty();
        for (peer, packet) in packets {
            let (_, assembler) = self.peer(peer);
            let fed = match packet {
                Packet::Stream(bytes) => {
                    assembler.feed(&bytes, inbound).map(|()| Event::Heard { peer, mid_body: false })
                }
                Packet::Loan(head, bytes) => assembler
                    .take_lent(head, bytes, inbound)
                    .map(|()| Event::Heard { peer, mid_body: false }),
                Packet::Piece(transfer, offset, bytes) => assembler
                    .take_piece(transfer, offset, &bytes, inbound)
                    .map(|()| Event::Heard { peer, mid_body: false }),
                Packet::Expelled => Ok(Event::Expelled(peer)),
                Packet::Left => Ok(Event::Gone { peer, cause: "left".into(), exited: true }),
            };
            let gone = |malformed: crate::wire::Malformed| Event::Gone {
                peer,
                cause: malformed.to_string(),
                exited: false,
            };
            inbound.events.push(fed.unwrap_or_else(gone));
        }
        for (&peer, (queue, _)) in self.peers.iter_mut().filter(|(_, (queue, _))| !queue.is_empty())
        {
            worked |= self.network.lock().with_wire(self.rank, peer, |writer| {
                let budget = writer.1.usize(1..1000);
                queue.flush(writer, budget, inbound.events)
            });
        }
        worked
    }

    fn expel(&mut self, peer: usize) {
        self.peer(peer).0 = SendQueue::default();
        self.network.lock().end(self.rank, peer, Some(Packet::Expelled));
    }

    fn due(&self) -> Due {
        Due::Never
    }
}

impl Drop for SimLink {
    /// What is queued still leaves, as it does on a link whose window is not full.
    fn drop(&mut self) {
        let mut network = self.network.lock();
        for (&peer, (queue, _)) in &mut self.peers {
            network.with_wire(self.rank, peer, |writer| {
                writer.0.window = usize::MAX;
                queue.flush(writer, usize::MAX, &mut Vec::new());
            });
        }
        network.has_left[self.rank] = true;
        for peer in network.wired[self.rank].clone() {
            network.end(self.rank, peer, Some(Packet::Left));
        }
    }
}
