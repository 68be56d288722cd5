//! A simulated network, with every choice drawn from one seed.
//!
//! Its links have the real send queue and assembler. Any body may go whole, by reference or in chunks
//! of any size, and the stream is cut anywhere, so short tests reach the paths of long messages.

use std::collections::VecDeque;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use super::{Assembler, Carrier, Due, Effort, Inbound, Link, Offer, SendQueue, Transfer};
use crate::memory::{Bytes, Pool};
use crate::wire::{Class, Event, Frame, Head, OpId};

pub(crate) struct Network {
    rng: Rng,
    size: usize,
    /// From `a` to `b` at `a * size + b`.
    wires: Vec<Wire>,
    /// What has reached each rank, and from whom.
    pub inboxes: Vec<Vec<(usize, Packet)>>,
}

#[derive(Default)]
struct Wire {
    packets: VecDeque<Packet>,
    /// How many packets it holds.
    window: usize,
    /// The number of ticks for which nothing gets through.
    stalled: u32,
    /// Whether the sender has given the receiver up, or has left.
    is_over: bool,
}

pub(crate) enum Packet {
    Stream(Vec<u8>),
    Loan(Head, Bytes),
    Expelled,
    Left,
}

pub(crate) struct SimLink {
    network: Arc<Mutex<Network>>,
    rank: usize,
    peers: Vec<(SendQueue, Assembler)>,
}

impl Network {
    pub(crate) fn new(seed: u64, size: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        let wire = |_| Wire {
            window: *rng.choice(&[1, 3, 1000]).expect("there is a choice"),
            ..Wire::default()
        };
        let wires = (0..size * size).map(wire).collect();
        Self { rng, size, wires, inboxes: (0..size).map(|_| Vec::new()).collect() }
    }

    fn wire(&mut self, from: usize, to: usize) -> &mut Wire {
        &mut self.wires[from * self.size + to]
    }

    fn end(&mut self, from: usize, to: usize, last: Option<Packet>) {
        let wire = self.wire(from, to);
        if !std::mem::replace(&mut wire.is_over, true) {
            wire.packets.extend(last);
        }
    }

    /// Moves the first packet of a random wire, or a part of it. Returns whether there was one.
    pub(crate) fn carry(&mut self) -> bool {
        let (count, start) = (self.wires.len(), self.rng.usize(..self.wires.len()));
        let is_open = |wire: &Wire| wire.stalled == 0 && !wire.packets.is_empty();
        let Some(index) = (start..start + count)
            .map(|index| index % count)
            .find(|&index| is_open(&self.wires[index]))
        else {
            return false;
        };
        let packets = &mut self.wires[index].packets;
        let packet = match &mut packets[0] {
            Packet::Stream(bytes) if self.rng.u8(..8) == 0 => {
                Packet::Stream(bytes.drain(..self.rng.usize(..bytes.len())).collect())
            }
            _ => packets.pop_front().expect("it is not empty"),
        };
        self.inboxes[index % self.size].push((index / self.size, packet));
        true
    }

    /// Lets one tick pass.
    pub(crate) fn tick(&mut self) {
        self.wires.iter_mut().for_each(|wire| wire.stalled = wire.stalled.saturating_sub(1));
    }

    /// Holds back what two ranks send each other.
    pub(crate) fn stall(&mut self, one: usize, other: usize, ticks: u32) {
        self.wire(one, other).stalled = ticks;
        self.wire(other, one).stalled = ticks;
    }

    /// Cuts a rank off. Some of what it has sent is lost, and only some peers notice.
    pub(crate) fn kill(&mut self, rank: usize) {
        for peer in 0..self.size {
            let (kept, is_noticed) = (self.rng.usize(..4), self.rng.bool());
            self.wire(rank, peer).packets.truncate(kept);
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
        if self.1.u8(..4) > 0 {
            return transfer.write_to(self, len);
        }
        let mut piece = vec![0; len];
        if !transfer.read(&mut piece) {
            return Some(0);
        }
        self.push(Packet::Loan(transfer.head(len), Bytes::from_vec(piece)))
            .then(|| transfer.advance(len))
    }
}

impl SimLink {
    pub(crate) fn new(network: Arc<Mutex<Network>>, rank: usize, max_message: usize) -> Self {
        let (size, pool) = (network.lock().size, Pool::new(0));
        let peer = |peer| (SendQueue::default(), Assembler::new(peer, pool.clone(), max_message));
        Self { network, rank, peers: (0..size).map(peer).collect() }
    }

    fn with_writer<T>(
        network: &Mutex<Network>,
        from: usize,
        to: usize,
        work: impl FnOnce(&mut Writer) -> T,
    ) -> T {
        let Network { wires, rng, size, .. } = &mut *network.lock();
        work(&mut Writer(&mut wires[from * *size + to], rng))
    }
}

impl Link for SimLink {
    fn try_send(&mut self, peer: usize, head: &Head, body: &Bytes) -> bool {
        self.peers[peer].0.is_empty()
            && Self::with_writer(&self.network, self.rank, peer, |writer| {
                writer.1.bool() && writer.push(Packet::Loan(*head, body.clone()))
            })
    }

    fn can_be_read(&self) -> bool {
        true
    }

    fn try_recv(&mut self, peer: usize, head: &mut Head, looks: u32) -> Option<Bytes> {
        let network = &mut *self.network.lock();
        // Packets move while a receive looks.
        (0..network.rng.u32(..=looks.min(20))).take_while(|_| network.carry()).for_each(drop);
        let inbox = &mut network.inboxes[self.rank];
        let place = inbox.iter().position(|&(from, _)| from == peer)?;
        let body = match &inbox[place].1 {
            Packet::Stream(bytes) => {
                Bytes::from_vec(self.peers[peer].1.whole(bytes, head)?.to_vec())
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

    fn queue(&mut self, peer: usize, frame: Frame, receipt: Option<OpId>, _: &mut Vec<Event>) {
        self.peers[peer].0.push(frame, receipt);
    }

    fn poll(&mut self, _: Effort, inbound: &mut Inbound) -> bool {
        let packets = std::mem::take(&mut self.network.lock().inboxes[self.rank]);
        let mut worked = !packets.is_empty();
        for (peer, packet) in packets {
            let (_, assembler) = &mut self.peers[peer];
            let fed = match packet {
                Packet::Stream(bytes) => {
                    assembler.feed(&bytes, inbound).map(|()| Event::Heard { peer, mid_body: false })
                }
                Packet::Loan(head, bytes) => assembler
                    .take_lent(head, bytes, inbound)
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
        for (peer, (queue, _)) in
            self.peers.iter_mut().enumerate().filter(|(_, (queue, _))| !queue.is_empty())
        {
            worked |= Self::with_writer(&self.network, self.rank, peer, |writer| {
                let budget = writer.1.usize(1..1000);
                queue.flush(writer, budget, inbound.events)
            });
        }
        worked
    }

    fn expel(&mut self, peer: usize) {
        self.peers[peer].0 = SendQueue::default();
        self.network.lock().end(self.rank, peer, Some(Packet::Expelled));
    }

    fn due(&self) -> Due {
        Due::Never
    }
}

impl Drop for SimLink {
    /// What is queued still leaves, as it does on a link whose window is not full.
    fn drop(&mut self) {
        for (peer, (queue, _)) in self.peers.iter_mut().enumerate() {
            Self::with_writer(&self.network, self.rank, peer, |writer| {
                writer.0.window = usize::MAX;
                queue.flush(writer, usize::MAX, &mut Vec::new());
            });
            self.network.lock().end(self.rank, peer, Some(Packet::Left));
        }
    }
}
