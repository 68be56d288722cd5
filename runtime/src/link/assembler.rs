//! Puts one peer's frames together from a stream of bytes that is cut anywhere. Each byte of a body
//! is written once, into the memory or the sink where its receiver wants it.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Inbound;
use crate::memory::{Bytes, BytesMut, POOLED, Pool, Sink};
use crate::wire::{Arrived, Class, Event, Head, LONGEST_PACK, MAX_HEAD, Malformed, Target};

/// The most bytes that may wait for their head, or for earlier bytes of their body.
const MOST_EARLY: usize = 2 << 30;
/// What such a piece takes beside its bytes.
const EARLY_OVERHEAD: usize = 128;

pub(super) struct Assembler {
    peer: usize,
    pool: Pool,
    max_message: usize,
    /// The start of a head.
    head: Vec<u8>,
    /// The frame or chunk whose bytes are next in the stream.
    partial: Option<Box<Partial>>,
    /// The transfers that have not ended, by number.
    transfers: FxHashMap<u64, Incoming>,
    announced: u64,
    /// The pieces that have come too soon, by transfer and offset, and the sum of their lengths.
    early: BTreeMap<(u64, usize), Vec<u8>>,
    early_len: usize,
}

struct Partial {
    head: Head,
    left: usize,
    body: Incoming,
}

struct Incoming {
    len: usize,
    filled: usize,
    place: Place,
}

enum Place {
    /// A block that is taken when the first bytes come, since the body may yet come by reference.
    Pool,
    Block(BytesMut),
    Sink(Arc<dyn Sink>),
    /// The bytes are not wanted, or there is no memory for them.
    Nowhere,
}

impl Incoming {
    /// Writes a transfer's next piece, and returns whether that ends it.
    #[inline]
    fn take(&mut self, piece: &[u8], pool: &Pool) -> Result<bool, Malformed> {
        if piece.len() > self.len - self.filled {
            return Err(Malformed("a chunk out of place"));
        }
        self.write(piece, pool);
        Ok(piece.is_empty() || self.filled == self.len)
    }

    #[inline]
    fn write(&mut self, piece: &[u8], pool: &Pool) {
        if let Place::Pool = self.place {
            self.place = pool.allocate(self.len, 1).map_or(Place::Nowhere, Place::Block);
        }
        match &mut self.place {
            Place::Block(block) => block[self.filled..][..piece.len()].copy_from_slice(piece),
            Place::Sink(sink) => sink.write(self.filled, piece),
            Place::Pool | Place::Nowhere => {}
        }
        self.filled += piece.len();
    }

    fn end(self) -> Arrived {
        match self.place {
            Place::Block(block) => Arrived::Whole(block.freeze()),
            Place::Sink(_) => Arrived::InSink,
            Place::Pool | Place::Nowhere => Arrived::NoMemory,
        }
    }
}

/// Whether a frame is no part of a transfer, and its body needs no block.
#[inline(always)]
fn is_small(head: &Head) -> bool {
    !head.is_chunked && !matches!(head.class, Class::Chunk | Class::Abort) && head.len < POOLED
}

impl Assembler {
    pub(super) fn new(peer: usize, pool: Pool, max_message: usize) -> Self {
        Self {
            peer,
            pool,
            // The limit is on users' data, and must leave room for signals and packs.
            max_message: max_message.max(LONGEST_PACK),
            head: Vec::new(),
            partial: None,
            transfers: FxHashMap::default(),
            announced: 0,
            early: BTreeMap::new(),
            early_len: 0,
        }
    }

    pub(super) fn is_mid_body(&self) -> bool {
        self.partial.is_some() || !self.transfers.is_empty()
    }

    /// The body of the small frame that the next `bytes` of the stream are, if they are just that. They
    /// must then not be fed.
    #[inline(always)]
    pub(super) fn whole<'a>(&self, bytes: &'a [u8], head: &mut Head) -> Option<&'a [u8]> {
        let body = bytes.get(head.read(bytes).ok()??..)?;
        (self.partial.is_none() && self.head.is_empty() && is_small(head) && body.len() == head.len)
            .then_some(body)
    }

    /// Takes the next bytes of the stream.
    #[inline(always)]
    pub(super) fn feed(
        &mut self,
        mut bytes: &[u8],
        inbound: &mut Inbound,
    ) -> Result<(), Malformed> {
        while !bytes.is_empty() {
            if let Some(partial) = &mut self.partial {
                let piece = bytes
                    .split_off(..bytes.len().min(partial.left))
                    .expect("it is within the bytes");
                partial.body.write(piece, &self.pool);
                partial.left -= piece.len();
                if let Some(whole) = self.partial.take_if(|partial| partial.left == 0) {
                    self.on_last_byte(&whole.head, whole.body, inbound);
                }
                continue;
            }
            let mut head = Head::default();
            if !self.take_head(&mut bytes, &mut head)? {
                break;
            }
            if is_small(&head)
                && let Some(body) = bytes.split_off(..head.len)
            {
                inbound.deliver(self.peer, &mut head, BytesMut::copy(body, 1).freeze());
            } else {
                self.on_head(&mut head, inbound)?;
            }
        }
        Ok(())
    }

    /// Takes a frame or a chunk whose body came by reference. That is empty if it could not be mapped.
    pub(super) fn take_lent(
        &mut self,
        mut head: Head,
        bytes: Bytes,
        inbound: &mut Inbound,
    ) -> Result<(), Malformed> {
        if head.class != Class::Chunk {
            inbound.deliver(self.peer, &mut head, bytes);
            return Ok(());
        }
        let mut body = self.transfer_of(&head)?;
        if bytes.len() == body.len {
            inbound.events.push(Event::Transfer(self.peer, head.comm, Arrived::Whole(bytes)));
            return Ok(());
        }
        if bytes.len() == head.len {
            body.write(&bytes, &self.pool);
        } else {
            (body.place, body.filled) = (Place::Nowhere, body.filled + head.len);
        }
        self.on_last_byte(&head, body, inbound);
        Ok(())
    }

    /// Takes bytes of a transfer that have come by another way than its head, and so at any time. No bytes at
    /// all say that the sender has given it up there.
    #[inline]
    pub(super) fn take_piece(
        &mut self,
        transfer: u64,
        offset: usize,
        piece: &[u8],
        inbound: &mut Inbound,
    ) -> Result<(), Malformed> {
        match self.transfers.get_mut(&transfer) {
            Some(body) if body.filled == offset => {
                if body.take(piece, &self.pool)? {
                    self.end_transfer(transfer, inbound);
                }
                if self.early.is_empty() { Ok(()) } else { self.take_early(transfer, inbound) }
            }
            Some(body) if offset <= body.filled => Err(Malformed("a chunk out of place")),
            None if transfer < self.announced => Err(Malformed("an unknown transfer")),
            _ => {
                self.early_len += piece.len() + EARLY_OVERHEAD;
                if self.early.insert((transfer, offset), piece.to_vec()).is_some() {
                    return Err(Malformed("a chunk out of place"));
                }
                (self.early_len <= MOST_EARLY)
                    .then_some(())
                    .ok_or(Malformed("too many early chunks"))
            }
        }
    }

    /// Writes the early pieces of a transfer whose turn has come.
    #[cold]
    fn take_early(&mut self, transfer: u64, inbound: &mut Inbound) -> Result<(), Malformed> {
        while let Some(body) = self.transfers.get_mut(&transfer)
            && let Some(piece) = self.early.remove(&(transfer, body.filled))
        {
            self.early_len -= piece.len() + EARLY_OVERHEAD;
            if body.take(&piece, &self.pool)? {
                self.end_transfer(transfer, inbound);
            }
        }
        Ok(())
    }

    fn end_transfer(&mut self, transfer: u64, inbound: &mut Inbound) {
        let Some(body) = self.transfers.remove(&transfer) else { return };
        let arrived = if body.filled == body.len { body.end() } else { Arrived::Aborted };
        inbound.events.push(Event::Transfer(self.peer, transfer, arrived));
    }

    #[inline(never)]
    fn on_head(&mut self, head: &mut Head, inbound: &mut Inbound) -> Result<(), Malformed> {
        let len = head.len;
        let incoming = |place| Incoming { len, filled: 0, place };
        let body = match head.class {
            _ if head.len > self.max_message => return Err(Malformed("longer than the limit")),
            Class::Data if head.is_chunked && head.len > 0 => {
                let place = match inbound.receiver.on_transfer(
                    inbound.events,
                    self.peer,
                    self.announced,
                    head,
                ) {
                    Target::Pool => Place::Pool,
                    Target::Sink(sink) => Place::Sink(sink),
                    Target::Nowhere => Place::Nowhere,
                };
                self.transfers.insert(self.announced, incoming(place));
                self.announced += 1;
                return self.take_early(self.announced - 1, inbound);
            }
            _ if head.is_chunked => return Err(Malformed("a transfer that is no message")),
            Class::Abort => return self.take_piece(head.comm, head.tag as usize, &[], inbound),
            Class::Chunk => self.transfer_of(head)?,
            _ => incoming(Place::Pool),
        };
        self.partial = Some(Box::new(Partial { head: *head, left: head.len, body }));
        Ok(())
    }

    /// Takes out the transfer that a chunk continues.
    fn transfer_of(&mut self, chunk: &Head) -> Result<Incoming, Malformed> {
        let fits = |body: &Incoming| {
            chunk.tag == body.filled as u64 && (1..=body.len - body.filled).contains(&chunk.len)
        };
        self.transfers.remove(&chunk.comm).filter(fits).ok_or(Malformed("a chunk out of place"))
    }

    /// All bytes of a frame or a chunk have been written.
    fn on_last_byte(&mut self, head: &Head, body: Incoming, inbound: &mut Inbound) {
        if head.class != Class::Chunk {
            let bytes = if let Arrived::Whole(bytes) = body.end() { bytes } else { Bytes::EMPTY };
            inbound.deliver(self.peer, &mut { *head }, bytes);
        } else if body.filled == body.len {
            inbound.events.push(Event::Transfer(self.peer, head.comm, body.end()));
        } else {
            self.transfers.insert(head.comm, body);
        }
    }

    #[inline(always)]
    fn take_head(&mut self, bytes: &mut &[u8], head: &mut Head) -> Result<bool, Malformed> {
        if self.head.is_empty()
            && let Some(len) = head.read(bytes)?
        {
            *bytes = &bytes[len..];
            return Ok(true);
        }
        self.take_cut_head(bytes, head)
    }

    #[cold]
    fn take_cut_head(&mut self, bytes: &mut &[u8], head: &mut Head) -> Result<bool, Malformed> {
        let had = self.head.len();
        self.head.extend(&bytes[..bytes.len().min(MAX_HEAD - had)]);
        let Some(len) = head.read(&self.head)? else { return Ok(false) };
        self.head.clear();
        *bytes = &bytes[len - had..];
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::link::tests::Heard;
    use crate::link::{Carrier, Offer, SendQueue, Transfer};
    use crate::wire::{Body, Frame, Lane, MAX_BODY, Signature};

    /// A stream that takes chunks of any size, and is sometimes full.
    struct Stream(Vec<u8>, fastrand::Rng);

    impl Carrier for Stream {
        fn offer(&mut self, frame: &Frame) -> Offer {
            if frame.head.len > 0 && self.1.bool() { Offer::Chunked } else { Offer::Inline }
        }

        fn write(&mut self, head: &[u8], body: &[u8]) -> bool {
            (self.1.u8(..4) > 0).then(|| self.0.extend([head, body].concat())).is_some()
        }

        fn chunk(&mut self, transfer: &mut Transfer) -> Option<usize> {
            let most = self.1.usize(1..9000);
            transfer.write_to(self, most)
        }
    }

    fn random_frame(rng: &mut fastrand::Rng) -> (Head, Vec<u8>) {
        let len = *rng.choice(&[0, 1, 32, 33, 1000, POOLED, 3 * POOLED + 1]).unwrap();
        let signature =
            Signature { what: rng.u64(..), root: 1, count: 2, key: 3, site: rng.u64(..) };
        let head = Head {
            lane: Lane::Collective,
            len,
            comm: rng.u64(..),
            tag: rng.u64(..),
            signature: rng.bool().then_some(signature),
            trace: rng.bool().then_some([rng.u8(..); 24]),
            ..Head::default()
        };
        (head, (0..len).map(|_| rng.u8(..)).collect())
    }

    #[test]
    fn heads_keep_their_order_and_bodies_their_bytes_however_they_are_cut_and_interleaved() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let sent: Vec<_> = (0..10).map(|_| random_frame(&mut rng)).collect();
            let (mut queue, mut stream) = (SendQueue::default(), Stream(Vec::new(), rng.fork()));
            for (head, body) in sent.clone() {
                queue.push(Frame { head, body: Body::Bytes(Bytes::from_vec(body)) }, None);
                queue.flush(&mut stream, rng.usize(..20_000), &mut Vec::new());
            }
            while !queue.is_empty() {
                queue.flush(&mut stream, usize::MAX, &mut Vec::new());
            }

            let (mut assembler, mut rest) = (Assembler::new(0, Pool::new(0), 0), &stream.0[..]);
            let (mut events, mut heard) = (Vec::new(), Heard::default());
            let mut inbound = Inbound::new(&mut events, &mut heard);
            while !rest.is_empty() {
                let most = *rng.choice(&[3, 100, 100_000]).unwrap();
                let piece = rest.split_off(..rng.usize(..=most).min(rest.len())).unwrap();
                assembler.feed(piece, &mut inbound).unwrap();
            }
            let mut transfers =
                Vec::from_iter(heard.0.iter_mut().filter(|(_, head, _)| head.is_chunked));
            for event in events {
                let Event::Transfer(_, number, Arrived::Whole(body)) = event else {
                    panic!("seed {seed}")
                };
                transfers[number as usize].2 = body;
            }
            let got = Vec::from_iter(
                heard
                    .0
                    .iter()
                    .map(|(_, head, body)| (Head { is_chunked: false, ..*head }, body.to_vec())),
            );
            assert!(got == sent && !assembler.is_mid_body(), "seed {seed}");
        }
    }

    #[test]
    fn a_length_past_the_limit_is_refused_before_any_memory_is_taken() {
        for is_chunked in [false, true] {
            let head = Head { len: MAX_BODY, is_chunked, ..Head::default() };
            let (mut events, mut heard) = (Vec::new(), Heard::default());
            let mut inbound = Inbound::new(&mut events, &mut heard);
            let fed = Assembler::new(0, Pool::new(0), 1 << 30)
                .feed(head.encode(&mut [0; MAX_HEAD]), &mut inbound);
            assert_eq!(fed, Err(Malformed("longer than the limit")));
        }
    }
}
