//! The frames on their way into one peer's stream.

use std::collections::VecDeque;

use bytes::Bytes;
use quinn_proto::SendStream;

use crate::wire::OpId;
use crate::wire::{Frame, MAX_HEAD};

/// A body up to this size is copied in behind its head. A longer one is shared with QUIC.
const SMALL: usize = 2 << 10;
/// Small frames are gathered up to this size, since QUIC is slow at many tiny writes.
const GATHERED: usize = 32 << 10;

#[derive(Default)]
pub(super) struct Outbox {
    chunks: VecDeque<Bytes>,
    /// What follows the chunks.
    gathering: Vec<u8>,
    /// Bytes added and bytes written, since the start.
    added: u64,
    written: u64,
    /// Each with the number of bytes that completes its frame.
    receipts: VecDeque<(u64, OpId)>,
}

impl Outbox {
    pub(super) fn add(&mut self, frame: &Frame) {
        let before = self.gathering.len();
        self.gathering.extend(frame.head.encode(&mut [0; MAX_HEAD]));
        self.added += (self.gathering.len() - before + frame.body.len()) as u64;
        if frame.body.len() <= SMALL {
            self.gathering.extend(&*frame.body);
        } else {
            self.seal();
            self.chunks.push_back(Bytes::from_owner(frame.body.clone()));
        }
        if self.gathering.len() >= GATHERED {
            self.seal();
        }
    }

    fn seal(&mut self) {
        if !self.gathering.is_empty() {
            self.chunks.push_back(Bytes::copy_from_slice(&self.gathering));
            self.gathering.clear();
        }
    }

    /// Whether it holds no more than one gathering of small frames.
    pub(super) fn is_only_gathering(&self) -> bool {
        self.chunks.is_empty()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.added == self.written
    }

    /// Keeps a receipt until all that has been added is written.
    pub(super) fn keep(&mut self, receipt: OpId) {
        self.receipts.push_back((self.added, receipt));
    }

    /// Writes as much as the window allows.
    pub(super) fn write(&mut self, stream: &mut SendStream) {
        self.seal();
        while let Some(chunk) = self.chunks.front_mut() {
            let Ok(written) = stream.write_chunks(std::slice::from_mut(chunk)) else { return };
            self.written += written.bytes as u64;
            if written.chunks == 0 {
                return;
            }
            self.chunks.pop_front();
        }
    }

    pub(super) fn next_receipt(&mut self) -> Option<OpId> {
        self.receipts.pop_front_if(|(end, _)| *end <= self.written).map(|(_, receipt)| receipt)
    }
}
