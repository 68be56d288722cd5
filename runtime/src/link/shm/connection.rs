//! Frames between two ranks of a host: small ones through a ring, large ones by reference.

use std::collections::VecDeque;
use std::fs::File;
use std::sync::Arc;

use super::ring::{FIRST, Memory, Reader, Writer};
use super::segment::{Flag, Half, LOANS, Lender, RING_LINES};
use super::socket::{Note, Socket};
use crate::link::{Event, SLICE};
use crate::memory::{BytesMut, POOLED, Pool};
use crate::wire::OpId;
use crate::wire::{Assembler, Frame, Head, MAX_HEAD, Malformed};

/// A record with the next bytes of the stream of frames.
const STREAM: u8 = 1;
/// A record with a slot, an offset in the sender's pool, and the head of the frame that lies there.
const LOAN: u8 = 2;

/// A long copy into the pool sends an empty record after every so many bytes.
const SIGN_OF_LIFE: usize = 16 << 20;

/// A frame that the ring has not yet taken whole.
pub(super) struct Outgoing {
    pub frame: Frame,
    pub receipt: Option<OpId>,
    stage: Stage,
}

enum Stage {
    New,
    /// Being copied into the pool: one copy, where the ring would make two.
    Staging {
        block: BytesMut,
        done: usize,
    },
    Streaming {
        done: usize,
    },
}

enum Step {
    Sent,
    Busy,
    Blocked,
}

pub(super) struct Connection {
    pub socket: Arc<Socket>,
    pub mine: Half,
    pub theirs: Half,
    /// The two directions.
    pub writer: Writer<Half>,
    pub reader: Reader<Half>,
    assembler: Assembler,
    pool: Pool,
    has_offered_pool: bool,
    loans_made: u64,
    pub lender: Option<Lender>,
}

impl Outgoing {
    pub(super) fn new(frame: Frame, receipt: Option<OpId>) -> Self {
        Self { frame, receipt, stage: Stage::New }
    }
}

impl Connection {
    pub(super) fn new(
        socket: Socket,
        mine: Half,
        theirs: Half,
        pool: Pool,
        max_message: usize,
    ) -> Self {
        mine.set(Flag::Ready);
        Self {
            socket: Arc::new(socket),
            writer: Writer::new(mine.clone(), RING_LINES),
            reader: Reader::new(theirs.clone(), RING_LINES),
            mine,
            theirs,
            assembler: Assembler::new(pool.clone(), max_message),
            pool,
            has_offered_pool: false,
            loans_made: 0,
            lender: None,
        }
    }

    /// Sends a frame if one record will do for it.
    #[inline]
    pub(super) fn try_send(&mut self, frame: &Frame) -> bool {
        let sent = if frame.body.len() < POOLED {
            self.push_whole(frame)
        } else {
            self.theirs.has(Flag::PoolMapped) && self.lend(frame) == Some(true)
        };
        if sent {
            self.wake_reader();
        }
        sent
    }

    /// Works on the backlog for one slice, and returns whether it got anywhere.
    pub(super) fn flush(
        &mut self,
        backlog: &mut VecDeque<Outgoing>,
        events: &mut Vec<Event>,
    ) -> bool {
        let mut budget = SLICE;
        while budget > 0
            && let Some(outgoing) = backlog.front_mut()
        {
            match self.step(outgoing) {
                Step::Blocked => break,
                Step::Busy => {}
                Step::Sent => events
                    .extend(backlog.pop_front().and_then(|sent| sent.receipt).map(Event::Sent)),
            }
            budget -= POOLED;
        }
        if budget < SLICE {
            self.wake_reader();
        }
        budget < SLICE
    }

    #[inline]
    fn wake_reader(&self) {
        if self.writer.must_wake_reader() {
            self.socket.ring();
        }
    }

    #[inline(always)]
    fn push_whole(&mut self, Frame { head, body }: &Frame) -> bool {
        self.writer.push_with(STREAM, head.size() + body.len(), |memory, mut at| {
            let (near, far) = body.split_at(body.len().min(FIRST.saturating_sub(head.size())));
            if !far.is_empty() {
                memory.write(at + head.size() + near.len(), far);
            }
            head.write(|word| {
                memory.write(at, &word);
                at += 8;
            });
            memory.write(at, near);
        })
    }

    fn step(&mut self, Outgoing { frame, stage, .. }: &mut Outgoing) -> Step {
        let sent_if = |sent| if sent { Step::Sent } else { Step::Blocked };
        let len = frame.body.len();
        match stage {
            Stage::New if len < POOLED => return sent_if(self.push_whole(frame)),
            Stage::New => {
                let Some(can_lend) = self.can_lend() else { return Step::Blocked };
                if can_lend && let Some(sent) = self.lend(frame) {
                    return sent_if(sent);
                }
                let block = (can_lend && self.pool.would_share(&frame.body))
                    .then(|| self.pool.allocate_shared(len));
                *stage = block.flatten().map_or(Stage::Streaming { done: 0 }, |block| {
                    Stage::Staging { block, done: 0 }
                });
            }
            Stage::Staging { block, done } => {
                let piece = *done..len.min(*done + POOLED);
                block[piece.clone()].copy_from_slice(&frame.body[piece.clone()]);
                *done = piece.end;
                if piece.end.is_multiple_of(SIGN_OF_LIFE) {
                    // Answers to pings wait behind the copy. If the ring is full, that shows life too.
                    self.writer.push(STREAM, [&[], &[]]);
                }
                if piece.end == len
                    && let Stage::Staging { block, .. } = std::mem::replace(stage, Stage::New)
                {
                    frame.body = block.freeze();
                }
            }
            Stage::Streaming { done } => {
                let (piece, mut head) = (*done..len.min(*done + POOLED), [0; MAX_HEAD]);
                let head = if *done == 0 { frame.head.encode(&mut head) } else { &[] };
                if !self.writer.push(STREAM, [head, &frame.body[piece.clone()]]) {
                    return Step::Blocked;
                }
                *done = piece.end;
                if piece.end == len {
                    return Step::Sent;
                }
            }
        }
        Step::Busy
    }

    /// Whether the peer can read this rank's pool, or `None` until it has said so.
    fn can_lend(&mut self) -> Option<bool> {
        if self.theirs.has(Flag::PoolMapped) {
            return Some(true);
        }
        if !self.has_offered_pool {
            self.has_offered_pool = self
                .pool
                .descriptor()
                .is_some_and(|pool| self.socket.send(Note::Pool, Some(pool)).is_ok());
        }
        (!self.has_offered_pool || self.theirs.has(Flag::PoolRefused)).then_some(false)
    }

    /// Sends a reference to the body. `None` if that cannot be done, `false` if the ring is full.
    fn lend(&mut self, frame: &Frame) -> Option<bool> {
        let offset = self.pool.locate(&frame.body)?;
        let slot = (0..LOANS).find(|&slot| self.mine.is_free(slot))?;
        self.loans_made += 1;
        let is_over = self.mine.open_loan(slot, self.loans_made);
        let place = [slot as u64, offset as u64].map(u64::to_le_bytes);
        let sent =
            self.writer.push(LOAN, [place.as_flattened(), frame.head.encode(&mut [0; MAX_HEAD])]);
        if sent {
            self.pool.lend(frame.body.clone(), is_over);
        } else {
            self.mine.close_loan(slot);
        }
        Some(sent)
    }

    pub(super) fn map_pool(&mut self, file: Option<File>) {
        self.lender = file.and_then(|file| {
            Lender::new(file, self.theirs.clone(), self.pool.clone(), self.socket.clone()).ok()
        });
        self.mine.set(if self.lender.is_some() { Flag::PoolMapped } else { Flag::PoolRefused });
        self.socket.ring();
    }

    /// Takes records until it has `most` bytes. A [`SLICE`] is at least all that the ring holds.
    #[inline]
    pub(super) fn receive(
        &mut self,
        peer: usize,
        most: usize,
        events: &mut Vec<Event>,
    ) -> Result<(), Malformed> {
        let before = events.len();
        let mut take = |kind, bytes: &[u8]| match kind {
            STREAM => self
                .assembler
                .feed(bytes, |frame| events.push(Event::Frame(peer, frame)))
                .map(|()| bytes.len()),
            _ => {
                events.push(Event::Frame(
                    peer,
                    borrow(self.lender.as_mut(), bytes).ok_or(Malformed("loan"))?,
                ));
                Ok(bytes.len())
            }
        };
        let mut taken = 0;
        while taken < most
            && let Some(len) = self.reader.pop(&mut take)?
        {
            taken += len.max(SLICE / RING_LINES);
        }
        if self.reader.must_wake_writer() {
            self.socket.ring();
        }
        if events.len() == before {
            events.push(Event::Heard { peer, mid_body: true });
        }
        Ok(())
    }
}

fn borrow(lender: Option<&mut Lender>, record: &[u8]) -> Option<Frame> {
    let (slot, rest) = record.split_first_chunk()?;
    let (offset, head) = rest.split_first_chunk()?;
    let (head, _) = Head::decode(head).ok()??;
    Some(Frame {
        head,
        body: lender?.borrow(
            u64::from_le_bytes(*slot) as usize,
            u64::from_le_bytes(*offset) as usize,
            head.len,
        )?,
    })
}
