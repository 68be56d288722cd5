//! The frames that wait for one peer's connection.
//!
//! Heads keep their order. A large body follows its head as a transfer, chunk by chunk, and later
//! frames go between the chunks. Transfers take their turns in the order in which they would end if
//! each had the link to itself. So equal ones keep their order, a short one passes a long one, and
//! none waits for ever.

use std::collections::{BTreeMap, VecDeque};

use crate::memory::{Bytes, BytesMut, POOLED, Pieces};
use crate::wire::{Body, Class, Event, Frame, Head, MAX_HEAD, OpId};

/// The most bytes of a body in one [write](Carrier::write).
const PIECE: usize = POOLED;
/// After this many bytes of frames, a transfer that waits sends a chunk.
pub(super) const FRAMES_PER_CHUNK: usize = 128 << 10;

/// How a connection takes a frame.
pub(super) enum Offer {
    Taken,
    /// It has no room now.
    Blocked,
    /// The body is to follow the head at once. It must be bytes.
    Inline,
    /// The body is to follow as a transfer. It must be a message's, and not empty.
    Chunked,
}

/// The sending half of a connection.
pub(super) trait Carrier {
    fn offer(&mut self, frame: &Frame) -> Offer;

    /// Adds bytes to the stream if there is room for all of them, and returns whether there was.
    fn write(&mut self, head: &[u8], body: &[u8]) -> bool;

    /// Works on a transfer's next chunk. Gives the number of bytes, or `None` if there is no room.
    fn chunk(&mut self, transfer: &mut Transfer) -> Option<usize>;
}

#[derive(Default)]
pub(super) struct SendQueue {
    frames: VecDeque<(Frame, Option<OpId>)>,
    /// How much of the first frame's body is in the stream. Nothing may come between until all is.
    written: usize,
    /// By the `clock` at which each would end, and by its number.
    transfers: BTreeMap<(u64, u64), Transfer>,
    announced: u64,
    /// The bytes of all chunks so far.
    clock: u64,
    since_chunk: usize,
}

/// A body whose head has been sent.
pub(super) struct Transfer {
    number: u64,
    body: Body,
    sent: usize,
    receipt: Option<OpId>,
    /// Whether its source is gone.
    is_aborted: bool,
    /// For a carrier that copies before it sends.
    pub staging: Staging,
}

#[derive(Default)]
pub(super) enum Staging {
    #[default]
    Idle,
    /// A block, and how much of it is filled.
    Filling(BytesMut, usize),
    /// The next bytes of the body.
    Ready(Bytes),
    /// The carrier has given up copying.
    Off,
}

impl Transfer {
    /// The body, unless it is read from a source.
    pub(super) fn bytes(&self) -> Option<&Bytes> {
        if let Body::Bytes(bytes) = &self.body { Some(bytes) } else { None }
    }

    pub(super) fn number(&self) -> u64 {
        self.number
    }

    /// How many bytes have been sent, and how many are left.
    pub(super) fn position(&self) -> (usize, usize) {
        (self.sent, self.body.len() - self.sent)
    }

    /// The head of the next chunk.
    pub(super) fn head(&self, len: usize) -> Head {
        Head::chunk(self.number, self.sent, len)
    }

    /// Fills `piece` with the next bytes, and returns whether they were still there.
    pub(super) fn read(&mut self, piece: &mut [u8]) -> bool {
        let sent = self.sent;
        self.open(&mut |pieces| pieces(sent, piece))
    }

    /// Lets `reader` take pieces of the body, and returns whether it was still there.
    pub(super) fn open(&mut self, reader: &mut dyn FnMut(Pieces)) -> bool {
        match &self.body {
            Body::Bytes(bytes) => {
                reader(&|at, piece| piece.copy_from_slice(&bytes[at..][..piece.len()]))
            }
            Body::Source(source, _) => self.is_aborted |= !source.open(reader),
        }
        !self.is_aborted
    }

    /// Notes that a chunk has been sent, and gives its length back.
    pub(super) fn advance(&mut self, len: usize) -> usize {
        self.sent += len;
        len
    }

    /// Copies a chunk of at most `most` bytes into the carrier's stream.
    pub(super) fn write_to(&mut self, carrier: &mut impl Carrier, most: usize) -> Option<usize> {
        let (len, mut head) = (self.position().1.min(most).min(PIECE), [0; MAX_HEAD]);
        let head = self.head(len).encode(&mut head);
        let is_written = if let Some(bytes) = self.bytes() {
            carrier.write(head, &bytes[self.sent..][..len])
        } else {
            let piece = &mut [0; PIECE][..len];
            if !self.read(piece) {
                return Some(0);
            }
            carrier.write(head, piece)
        };
        is_written.then(|| self.advance(len))
    }
}

impl SendQueue {
    pub(super) fn push(&mut self, frame: Frame, receipt: Option<OpId>) {
        self.frames.push_back((frame, receipt));
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.frames.is_empty() && self.transfers.is_empty()
    }

    #[inline]
    pub(super) fn has_frames(&self) -> bool {
        !self.frames.is_empty()
    }

    /// The length of the body whose chunk is next.
    pub(super) fn next_body(&self) -> Option<usize> {
        self.transfers.first_key_value().map(|(_, transfer)| transfer.body.len())
    }

    /// Sends frames until there is no room, for a carrier that takes the chunks by another way.
    pub(super) fn flush_frames(&mut self, carrier: &mut impl Carrier, events: &mut Vec<Event>) {
        while self.send_frame(carrier, events).is_some() {}
    }

    /// Takes out all frames. Nothing may have been sent yet.
    pub(super) fn take_frames(&mut self) -> Vec<(Frame, Option<OpId>)> {
        std::mem::take(&mut self.frames).into()
    }

    /// Sends about `budget` bytes, or until there is no room. Returns whether it got anywhere.
    pub(super) fn flush(
        &mut self,
        carrier: &mut impl Carrier,
        budget: usize,
        events: &mut Vec<Event>,
    ) -> bool {
        let mut spent = 0;
        while spent < budget {
            let is_chunks_turn = self.frames.is_empty() || self.since_chunk >= FRAMES_PER_CHUNK;
            let step = if is_chunks_turn && self.written == 0 && !self.transfers.is_empty() {
                self.send_chunk(carrier, events)
            } else {
                self.send_frame(carrier, events)
            };
            let Some(bytes) = step else { break };
            spent += bytes + MAX_HEAD;
        }
        spent > 0
    }

    fn send_frame(&mut self, carrier: &mut impl Carrier, events: &mut Vec<Event>) -> Option<usize> {
        let (frame, _) = self.frames.front()?;
        let offer = if self.written == 0 { carrier.offer(frame) } else { Offer::Inline };
        let (len, mut head) = (frame.head.len, [0; MAX_HEAD]);
        let bytes = match (offer, &frame.body) {
            (Offer::Blocked, _) => return None,
            (Offer::Taken, _) => len.min(PIECE),
            (Offer::Inline, Body::Bytes(body)) => {
                let head = if self.written == 0 { frame.head.encode(&mut head) } else { &[] };
                let piece = &body[self.written..len.min(self.written + PIECE)];
                carrier.write(head, piece).then_some(())?;
                self.written = (self.written + piece.len()) % len.max(1);
                if self.written > 0 {
                    return Some(PIECE);
                }
                piece.len()
            }
            (Offer::Chunked | Offer::Inline, _) => {
                carrier
                    .write(Head { is_chunked: true, ..frame.head }.encode(&mut head), &[])
                    .then_some(())?;
                let (Frame { body, .. }, receipt) = self.frames.pop_front()?;
                let (number, staging) = (self.announced, Staging::Idle);
                let transfer =
                    Transfer { number, body, sent: 0, receipt, is_aborted: false, staging };
                self.transfers.insert((self.clock + len as u64, number), transfer);
                self.announced += 1;
                return Some(0);
            }
        };
        self.since_chunk = self.since_chunk.saturating_add(bytes + MAX_HEAD);
        events.extend(self.frames.pop_front()?.1.map(Event::Sent));
        Some(bytes)
    }

    /// Gives the number of bytes, or `None` if there is no chunk or no room.
    pub(super) fn send_chunk(
        &mut self,
        carrier: &mut impl Carrier,
        events: &mut Vec<Event>,
    ) -> Option<usize> {
        let mut entry = self.transfers.first_entry()?;
        let transfer = entry.get_mut();
        if transfer.is_aborted {
            // It is a frame, so that the heads of the later messages, which it voids, have come before it.
            let head = Head { class: Class::Abort, ..transfer.head(0) };
            self.frames.push_back((Frame::empty(head), entry.remove().receipt));
            return Some(0);
        }
        let (bytes, has_ended) = (carrier.chunk(transfer)?, transfer.position().1 == 0);
        (self.clock, self.since_chunk) = (self.clock + bytes as u64, 0);
        if has_ended {
            events.extend(entry.remove().receipt.map(Event::Sent));
        }
        Some(bytes)
    }
}
