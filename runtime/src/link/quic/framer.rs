//! What goes to one peer and comes from it: frames in one stream, and the chunks of large bodies in another.
//!
//! quinn keeps what it is given until the peer has acknowledged it. So a body of bytes is shared with
//! it, and a source is copied into pooled blocks.

use std::sync::Arc;

use bytes::Bytes;

use super::chunk::{CHUNK, Parser, Piece};
use super::port::Stream;
use super::stripe::Turns;
use crate::link::{Assembler, Carrier, Inbound, Offer, SendQueue, Transfer};
use crate::memory::{POOLED, Pool};
use crate::wire::{Class, Event, Frame, Head, MAX_HEAD, Malformed};

/// Small frames are gathered up to this size, since QUIC is slow at many tiny writes.
const GATHERED: usize = 32 << 10;

pub(super) struct Framer {
    pub backlog: SendQueue,
    /// Frames that have been sent, and that the port has not taken yet.
    gathered: Vec<u8>,
    pub assembler: Assembler,
    parser: Parser,
    pub turns: Turns,
    /// Each chunk holds it for as long as quinn holds the chunk.
    in_flight: Arc<()>,
}

struct InFlight {
    bytes: Bytes,
    _token: Arc<()>,
}

impl AsRef<[u8]> for InFlight {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Framer {
    pub(super) fn new(assembler: Assembler) -> Self {
        Self {
            backlog: SendQueue::default(),
            gathered: Vec::new(),
            assembler,
            parser: Parser::default(),
            turns: Turns::default(),
            in_flight: Arc::default(),
        }
    }

    /// Whether another small frame may be gathered.
    #[inline]
    pub(super) fn has_room(&self) -> bool {
        !self.backlog.has_frames() && self.gathered.len() < GATHERED
    }

    #[inline]
    pub(super) fn gather(&mut self, head: &Head, body: &[u8]) {
        self.gathered.extend(head.encode(&mut [0; MAX_HEAD]));
        self.gathered.extend(body);
    }

    /// The next bytes of the stream of frames.
    #[inline]
    pub(super) fn take_frames(&mut self, pool: &Pool, events: &mut Vec<Event>) -> Option<Bytes> {
        if self.backlog.has_frames() {
            self.backlog.flush_frames(&mut Writer::new(&mut self.gathered, pool), events);
        }
        let frames = (!self.gathered.is_empty()).then(|| Bytes::copy_from_slice(&self.gathered));
        self.gathered.clear();
        frames
    }

    pub(super) fn take_chunk(&mut self, pool: &Pool, events: &mut Vec<Event>) -> Option<Piece> {
        let mut writer = Writer::new(&mut self.gathered, pool);
        while writer.chunk.is_none() {
            self.backlog.send_chunk(&mut writer, events)?;
        }
        let (chunk, _token) = (writer.chunk?, self.in_flight.clone());
        Some(Piece { bytes: Bytes::from_owner(InFlight { bytes: chunk.bytes, _token }), ..chunk })
    }

    pub(super) fn has_chunks_in_flight(&self) -> bool {
        Arc::strong_count(&self.in_flight) > 1
    }

    #[inline]
    pub(super) fn put(
        &mut self,
        stream: Stream,
        mut bytes: &[u8],
        inbound: &mut Inbound,
    ) -> Result<(), Malformed> {
        if stream == Stream::Frames {
            return self.assembler.feed(bytes, inbound);
        }
        while let Some((piece, _)) = self.parser.next(&mut bytes)? {
            self.assembler.take_piece(piece.transfer, piece.offset, piece.bytes, inbound)?;
        }
        Ok(())
    }
}

struct Writer<'a> {
    gathered: &'a mut Vec<u8>,
    pool: &'a Pool,
    chunk: Option<Piece>,
}

impl<'a> Writer<'a> {
    fn new(gathered: &'a mut Vec<u8>, pool: &'a Pool) -> Self {
        Self { gathered, pool, chunk: None }
    }
}

impl Carrier for Writer<'_> {
    fn offer(&mut self, Frame { head, .. }: &Frame) -> Offer {
        if head.class == Class::Data && head.len >= POOLED { Offer::Chunked } else { Offer::Inline }
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> bool {
        let has_room = self.gathered.len() < GATHERED;
        if has_room {
            self.gathered.extend(head);
            self.gathered.extend(body);
        }
        has_room
    }

    fn chunk(&mut self, transfer: &mut Transfer) -> Option<usize> {
        let (offset, left) = transfer.position();
        let len = left.min(CHUNK);
        let bytes = if let Some(bytes) = transfer.bytes() {
            bytes.slice(offset..offset + len)
        } else {
            // A short block comes from the heap.
            let block = self.pool.allocate(len, 1);
            let mut block = block.or_else(|_| self.pool.allocate(len.min(POOLED - 1), 1)).ok()?;
            if !transfer.read(&mut block) {
                return Some(0);
            }
            block.freeze()
        };
        let len = transfer.advance(bytes.len());
        let bytes = Bytes::from_owner(bytes);
        self.chunk = Some(Piece { transfer: transfer.number(), offset, bytes });
        Some(len)
    }
}
