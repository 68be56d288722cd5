//! Frames between two ranks of a host: small ones through a ring, large ones by reference.
//!
//! A large body that is in the sender's pool stays there, and only its offset goes into the ring.
//! Other bytes are first copied into the pool as a whole, so that the receiver reads them in place.
//! A source is copied chunk by chunk, and the receiver empties one chunk while the sender fills the next.

use std::fs::File;
use std::sync::Arc;

use super::ring::{Reader, Writer};
use super::segment::{Flag, Half, LOANS, Lender, RING_LINES};
use super::socket::{Note, Socket};
use crate::link::send_queue::Staging;
use crate::link::{Assembler, Carrier, Inbound, Offer, Peek, SLICE, SendQueue, Transfer};
use crate::memory::{Bytes, BytesMut, POOLED, Pool};
use crate::wire::{Body, Class, Event, Frame, Head, MAX_HEAD, Malformed};

/// A record with the next bytes of the stream of frames.
const STREAM: u8 = 1;
/// A record with a slot, an offset in the sender's pool, and the head of the frame that lies there.
const LOAN: u8 = 2;

const CHUNK: usize = 128 << 10;
/// A chunk's record takes an eighth of the ring. So the ring limits the chunks that are under way to
/// what the caches hold, and wakes their sender as it does any other.
const CHUNK_RECORD: usize = RING_LINES * 64 / 8 - 8;
/// Where a chunk starts in its block. A copy is slow if its target lies a little further into a page
/// than its source, and users' large arrays start near the start of a page.
const CHUNK_START: usize = 2048;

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

impl Connection {
    pub(super) fn new(
        socket: Socket,
        mine: Half,
        theirs: Half,
        pool: Pool,
        assembler: Assembler,
    ) -> Self {
        mine.set(Flag::Ready);
        Self {
            socket: Arc::new(socket),
            writer: Writer::new(mine.clone()),
            reader: Reader::new(theirs.clone()),
            mine,
            theirs,
            assembler,
            pool,
            has_offered_pool: false,
            loans_made: 0,
            lender: None,
        }
    }

    /// Sends a frame if one record will do for it.
    #[inline]
    pub(super) fn try_send(&mut self, head: &Head, body: &Bytes) -> bool {
        if body.len() < POOLED {
            return self.try_send_copy(head, body);
        }
        let sent = self.theirs.has(Flag::PoolMapped) && self.lend(head, body, 0) == Some(true);
        if sent {
            self.wake_reader();
        }
        sent
    }

    /// Sends a small frame if the ring has room.
    #[inline(always)]
    pub(super) fn try_send_copy(&mut self, head: &Head, body: &[u8]) -> bool {
        let size = head.size();
        let sent = self.writer.push_with(STREAM, size + body.len(), |record| {
            // The reader keeps taking the first line away, so the head is written last.
            record[size..].copy_from_slice(body);
            head.write(&mut record[..size]);
        });
        if sent {
            self.wake_reader();
            self.writer.write_ahead();
        }
        sent
    }

    /// Works on the queue for one slice, and returns whether it got anywhere.
    pub(super) fn flush(&mut self, queue: &mut SendQueue, events: &mut Vec<Event>) -> bool {
        let worked = queue.flush(self, SLICE, events);
        if worked {
            self.wake_reader();
        }
        worked
    }

    #[inline]
    fn wake_reader(&self) {
        if self.writer.must_wake_reader() {
            self.socket.ring();
        }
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

    /// Sends a reference to the body in a record of at least `room` bytes. `None` if that cannot be
    /// done, `false` if the ring is full.
    #[inline(never)]
    fn lend(&mut self, head: &Head, body: &Bytes, room: usize) -> Option<bool> {
        let offset = self.pool.locate(body)?;
        let slot = (0..LOANS).find(|&slot| self.mine.is_free(slot))?;
        self.loans_made += 1;
        let is_over = self.mine.open_loan(slot, self.loans_made);
        let (place, mut encoded) =
            ([slot as u64, offset as u64].map(u64::to_le_bytes), [0; MAX_HEAD]);
        let (place, head) = (place.as_flattened(), head.encode(&mut encoded));
        let sent = self.writer.push_with(LOAN, room.max(place.len() + head.len()), |record| {
            record[..place.len()].copy_from_slice(place);
            record[place.len()..][..head.len()].copy_from_slice(head);
        });
        if sent {
            self.pool.lend(body.clone(), is_over);
        } else {
            self.mine.close_loan(slot);
        }
        Some(sent)
    }

    /// Starts to copy a transfer's next bytes into the pool, if the peer could read them there.
    fn stage(&mut self, transfer: &mut Transfer) -> Option<Staging> {
        (self.can_lend() == Some(true)).then_some(())?;
        if let Some(bytes) = transfer.bytes() {
            let block =
                self.pool.would_share(bytes).then(|| self.pool.allocate_shared(bytes.len()))??;
            return Some(Staging::Filling(block, 0));
        }
        let (mut block, place) = (
            self.pool.allocate_shared(CHUNK_START + CHUNK)?,
            CHUNK_START..CHUNK_START + CHUNK.min(transfer.position().1),
        );
        self.copy(transfer, transfer.position().0, &mut block[place.clone()])
            .then(|| Staging::Ready(block.freeze().slice(place)))
    }

    /// Fills some of a block with a transfer's bytes from `start` on. Returns whether they were still there.
    fn copy(&self, transfer: &mut Transfer, start: usize, block: &mut [u8]) -> bool {
        transfer.open(&mut |pieces| {
            self.pool.fill(block, &|offset, piece| pieces(start + offset, piece))
        })
    }

    pub(super) fn map_pool(&mut self, file: Option<File>) {
        self.lender = file.and_then(|file| {
            Lender::new(file, self.theirs.clone(), self.pool.clone(), self.socket.clone()).ok()
        });
        self.mine.set(if self.lender.is_some() { Flag::PoolMapped } else { Flag::PoolRefused });
        self.socket.ring();
    }

    /// Takes the next record if it is one whole frame.
    #[inline(always)]
    pub(super) fn try_recv(&mut self, head: &mut Head) -> Option<Bytes> {
        let body = self.reader.pop(|kind, record| {
            Ok(if kind == STREAM {
                self.assembler.whole(record, head).map(|body| BytesMut::copy(body, 1).freeze())
            } else {
                borrow(self.lender.as_mut(), record, head, |head| head.class == Class::Data)
            })
        });
        self.wake_writer();
        body.ok()?
    }

    /// Shows the next record to `take` if it is one small frame.
    #[inline(always)]
    pub(super) fn try_peek(&mut self, take: Peek) {
        let mut head = Head::default();
        // A poll reports a record that is malformed.
        _ = self.reader.pop(|kind, record| {
            let body = (kind == STREAM).then(|| self.assembler.whole(record, &mut head)).flatten();
            Ok(body.filter(|body| take(&head, body)).map(drop))
        });
        self.wake_writer();
    }

    #[inline(always)]
    fn wake_writer(&mut self) {
        if self.reader.must_wake_writer() {
            self.socket.ring();
        }
    }

    /// Takes records until it has `most` bytes. A [`SLICE`] is at least all the small ones that the ring holds.
    #[inline]
    pub(super) fn receive(
        &mut self,
        peer: usize,
        most: usize,
        inbound: &mut Inbound,
    ) -> Result<(), Malformed> {
        let (before, mut taken) = (inbound.frames, 0);
        let mut take = |kind, record: &[u8]| {
            if kind == STREAM {
                return self.assembler.feed(record, inbound).map(|()| Some(record.len()));
            }
            let mut head = Head::default();
            let body = borrow(self.lender.as_mut(), record, &mut head, |_| true)
                .ok_or(Malformed("loan"))?;
            let copied = if head.class == Class::Chunk { head.len } else { 0 };
            self.assembler.take_lent(head, body, inbound).map(|()| Some(copied))
        };
        while taken < most
            && let Some(len) = self.reader.pop(&mut take)?
        {
            taken += len.max(SLICE / RING_LINES);
            if taken < most && !self.reader.look_ahead() {
                break;
            }
        }
        self.wake_writer();
        if inbound.frames == before {
            inbound.events.push(Event::Heard { peer, mid_body: true });
        }
        Ok(())
    }
}

impl Carrier for Connection {
    fn offer(&mut self, Frame { head, body }: &Frame) -> Offer {
        if head.class != Class::Data || head.len < POOLED {
            return Offer::Inline;
        }
        let lent = match (self.can_lend(), body) {
            (None, _) => Some(false),
            (Some(true), Body::Bytes(body)) => self.lend(head, body, 0),
            _ => None,
        };
        lent.map_or(Offer::Chunked, |is_sent| if is_sent { Offer::Taken } else { Offer::Blocked })
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> bool {
        self.writer.push(STREAM, [head, body])
    }

    fn chunk(&mut self, transfer: &mut Transfer) -> Option<usize> {
        if let Staging::Idle = transfer.staging {
            transfer.staging = self.stage(transfer).unwrap_or(Staging::Off);
        }
        match std::mem::replace(&mut transfer.staging, Staging::Off) {
            Staging::Filling(mut block, filled) => {
                let piece = filled..block.len().min(filled + CHUNK);
                self.copy(transfer, filled, &mut block[piece.clone()]);
                let is_full = piece.end == block.len();
                transfer.staging = if is_full {
                    Staging::Ready(block.freeze())
                } else {
                    Staging::Filling(block, piece.end)
                };
                // The copy that fills it counts for nothing, so that the same call goes on to send it.
                Some(if is_full { 0 } else { piece.len() })
            }
            Staging::Ready(bytes) => {
                let room = if transfer.bytes().is_some() { 0 } else { CHUNK_RECORD };
                match self.lend(&transfer.head(bytes.len()), &bytes, room) {
                    Some(true) => {
                        transfer.staging = Staging::Idle;
                        self.wake_reader();
                        Some(transfer.advance(bytes.len()).min(CHUNK))
                    }
                    Some(false) => {
                        transfer.staging = Staging::Ready(bytes);
                        None
                    }
                    None => Some(0),
                }
            }
            Staging::Idle | Staging::Off => transfer.write_to(self, POOLED),
        }
    }
}

/// Reads the head of a loan's record, and borrows the body if the frame `is_wanted`.
#[inline(never)]
fn borrow(
    lender: Option<&mut Lender>,
    record: &[u8],
    head: &mut Head,
    is_wanted: fn(&Head) -> bool,
) -> Option<Bytes> {
    let (slot, rest) = record.split_first_chunk()?;
    let (offset, rest) = rest.split_first_chunk()?;
    head.read(rest).ok()?.filter(|_| is_wanted(head))?;
    let [slot, offset] = [slot, offset].map(|word| u64::from_le_bytes(*word) as usize);
    lender?.borrow(slot, offset, head.len)
}
