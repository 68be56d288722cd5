//! The bytes on their way into one peer's stream.
//!
//! quinn keeps what it is given until the peer has acknowledged it. So a body of bytes is shared with
//! it, and a source is copied into pooled blocks.

use std::collections::VecDeque;

use bytes::Bytes;
use quinn_proto::SendStream;

use crate::link::{Carrier, Offer, Transfer};
use crate::memory::{POOLED, Pool};
use crate::wire::{Class, Frame, MAX_HEAD};

/// Small frames are gathered up to this size, since QUIC is slow at many tiny writes.
const GATHERED: usize = 32 << 10;
const CHUNK: usize = 256 << 10;

/// What has been sent, and has not yet fitted into QUIC's window: one chunk or gathering at most.
#[derive(Default)]
pub(super) struct Unwritten {
    pieces: VecDeque<Bytes>,
    /// What follows the pieces.
    gathering: Vec<u8>,
}

impl Unwritten {
    pub(super) fn gather(&mut self, head: &[u8], body: &[u8]) {
        self.gathering.extend(head);
        self.gathering.extend(body);
    }

    /// Whether another small frame may be gathered.
    pub(super) fn has_room(&self) -> bool {
        self.pieces.is_empty() && self.gathering.len() < GATHERED
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pieces.is_empty() && self.gathering.is_empty()
    }

    fn seal(&mut self) {
        if !self.gathering.is_empty() {
            self.pieces.push_back(Bytes::copy_from_slice(&self.gathering));
            self.gathering.clear();
        }
    }

    /// Writes as much as the window allows.
    pub(super) fn write(&mut self, stream: &mut SendStream) {
        self.seal();
        while let Some(piece) = self.pieces.front_mut()
            && stream
                .write_chunks(std::slice::from_mut(piece))
                .is_ok_and(|written| written.chunks == 1)
        {
            self.pieces.pop_front();
        }
    }
}

pub(super) struct Writer<'a> {
    pub unwritten: &'a mut Unwritten,
    pub stream: SendStream<'a>,
    pub pool: &'a Pool,
}

impl Writer<'_> {
    fn make_room(&mut self) -> bool {
        if !self.unwritten.has_room() {
            self.unwritten.write(&mut self.stream);
        }
        self.unwritten.has_room()
    }
}

impl Carrier for Writer<'_> {
    fn offer(&mut self, Frame { head, .. }: &Frame) -> Offer {
        if head.class == Class::Data && head.len >= POOLED { Offer::Chunked } else { Offer::Inline }
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> bool {
        self.make_room().then(|| self.unwritten.gather(head, body)).is_some()
    }

    fn chunk(&mut self, transfer: &mut Transfer) -> Option<usize> {
        self.make_room().then_some(())?;
        let (sent, left) = transfer.position();
        let len = left.min(CHUNK);
        let bytes = if let Some(bytes) = transfer.bytes() {
            bytes.slice(sent..sent + len)
        } else {
            let Ok(mut block) = self.pool.allocate(len, 1) else {
                return transfer.write_to(self, POOLED);
            };
            if !transfer.read(&mut block) {
                return Some(0);
            }
            block.freeze()
        };
        self.unwritten.gather(transfer.head(len).encode(&mut [0; MAX_HEAD]), &[]);
        self.unwritten.seal();
        self.unwritten.pieces.push_back(Bytes::from_owner(bytes));
        Some(transfer.advance(len))
    }
}
