//! The head of a frame. All numbers are little-endian.
//!
//! | Bytes | Field |
//! | --- | --- |
//! | 1 | the [`Class`] |
//! | 1 | two bits for the lane, two for the [`Permit`]; whether the body follows in chunks; whether the send is synchronous |
//! | 1 | whether a signature follows, a trace context follows, the signature is a repeat; four bits for the signature's slot |
//! | 5 | length of the body |
//! | 8 | the receiver's id of the communicator, or the number of a transfer |
//! | 8 | fingerprint of the payload's type |
//! | 8 | tag, number of the collective, bytes of credit, or a chunk's offset |
//! | 8 | place in the sender's order for this communicator and lane |
//! | 40 | the collective's [`Signature`], if flagged |
//! | 32 | the [`TraceContext`](super::TraceContext), if flagged: the two ids, the trace flags, and 7 bytes for the time of sending |
//!
//! Both ends keep a few recent signatures in a [`SignatureCache`], so a repeated one is only named.
//! That lets a collective's short message fit one cache line.
//!
//! A small body follows its head. A large one is a *transfer*, whose chunks come later, between
//! other frames. Both ends number the transfers in one direction in the order of their heads.

use serde::{Deserialize, Serialize};

/// The longest body that a head can announce.
pub(crate) const MAX_BODY: usize = (1 << 40) - 1;

const BASE: usize = 40;
const SIGNATURE: usize = 40;
const TRACE_IDS: usize = 24;
const TRACE: usize = TRACE_IDS + 8;
pub(crate) const MAX_HEAD: usize = BASE + SIGNATURE + TRACE;

const IS_CHUNKED: u8 = 16;
const IS_SYNCHRONOUS: u8 = 32;
const HAS_SIGNATURE: u8 = 1;
const HAS_TRACE: u8 = 2;
const REPEATS: u8 = 4;
const SLOTS: usize = 16;

/// A separate space of tags within a communicator.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub enum Lane {
    /// The user's own sends.
    #[default]
    Direct,
    /// Collectives, tagged by their number.
    Collective,
    /// Agreements, which go on when the communicator has failed.
    Recovery,
}

impl Lane {
    pub(crate) const ALL: [Self; 3] = [Self::Direct, Self::Collective, Self::Recovery];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Class {
    /// A message.
    #[default]
    Data,
    Credit,
    /// Its body is a [`Signal`](super::Signal).
    Signal,
    /// A piece of a transfer. Links deal with it, and with the next, by themselves.
    Chunk,
    /// The rest of a transfer will not come.
    Abort,
    /// A synchronous send, named by its communicator and place, has met its receive.
    Matched,
    /// It never will.
    Refused,
}

/// What let a message leave its sender.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Permit {
    #[default]
    Credit,
    /// The receiver asked for its tag.
    Tag,
    /// The receiver asked for any tag.
    AnyTag,
}

/// What all members must agree on about a collective, and where it was called. Texts travel once,
/// as [`Signal::Define`](super::Signal::Define).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Signature {
    /// Fingerprint of the collective's name, type, operator and forced algorithm.
    pub what: u64,
    pub root: u64,
    pub count: u64,
    pub key: u64,
    /// Fingerprint of the file and line. Members may differ in this.
    pub site: u64,
}

impl Signature {
    /// Whether members that called this and `other` agree.
    #[inline(always)]
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        self.what == other.what
            && self.root == other.root
            && self.count == other.count
            && self.key == other.key
    }

    #[inline(always)]
    fn slot(&self) -> usize {
        (self.what ^ self.site ^ self.root) as usize % SLOTS
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Head {
    pub class: Class,
    pub lane: Lane,
    pub permit: Permit,
    pub is_chunked: bool,
    pub is_synchronous: bool,
    pub len: usize,
    pub comm: u64,
    pub kind: u64,
    pub tag: u64,
    pub seq: u64,
    pub signature: Option<Signature>,
    /// Where in the [`SignatureCache`] the signature goes, or is found if it `repeats`.
    pub slot: u8,
    pub repeats: bool,
    /// The ids of a [`TraceContext`](super::TraceContext).
    pub trace: Option<[u8; TRACE_IDS]>,
    /// The rest of it, which means nothing without them.
    pub trace_tail: u64,
}

/// Bytes that are not a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("sent a malformed frame ({0})")]
pub(crate) struct Malformed(pub &'static str);

/// The latest signatures that went one way between two ranks. Heads pass it in the link's order.
#[derive(Default)]
pub(crate) struct SignatureCache(Option<Box<[Option<Signature>; SLOTS]>>);

impl SignatureCache {
    /// Has a head name a signature if the receiver has it, and returns whether it has.
    #[inline(always)]
    pub(crate) fn repeat(&self, signature: &Signature, head: &mut Head) -> bool {
        let slot = signature.slot();
        head.repeats = self.0.as_ref().is_some_and(|known| known[slot].as_ref() == Some(signature));
        head.slot = slot as u8;
        head.repeats
    }

    /// Leaves a head's signature out if the receiver has it.
    #[inline(always)]
    pub(crate) fn pack(&mut self, head: &mut Head) {
        if head.signature.is_some() {
            self.pack_signature(head);
        }
    }

    #[cold]
    fn pack_signature(&mut self, head: &mut Head) {
        if let Some(signature) = head.signature.take()
            && !self.repeat(&signature, head)
        {
            head.signature = Some(signature);
            self.0.get_or_insert_default()[signature.slot()] = head.signature;
        }
    }

    /// The signature that a head repeats.
    #[inline(always)]
    pub(crate) fn repeated(&self, head: &Head) -> Option<&Signature> {
        self.0.as_ref().filter(|_| head.repeats)?[usize::from(head.slot) % SLOTS].as_ref()
    }

    /// Undoes [`Self::pack`].
    #[inline]
    pub(crate) fn unpack(&mut self, head: &mut Head) -> Result<(), Malformed> {
        if head.repeats || head.signature.is_some() {
            let known = &mut self.0.get_or_insert_default()[usize::from(head.slot) % SLOTS];
            if head.repeats {
                head.signature = Some(known.ok_or(Malformed("an unknown signature"))?);
            } else {
                *known = head.signature;
            }
        }
        Ok(())
    }
}

impl Head {
    pub(crate) fn chunk(transfer: u64, offset: usize, len: usize) -> Self {
        Self { class: Class::Chunk, comm: transfer, tag: offset as u64, len, ..Self::default() }
    }

    /// How many bytes it takes.
    #[inline(always)]
    pub(crate) fn size(&self) -> usize {
        BASE + self.signature.map_or(0, |_| SIGNATURE) + self.trace.map_or(0, |_| TRACE)
    }

    /// Writes the head into [`Self::size`] bytes.
    #[inline(always)]
    pub(crate) fn write(&self, out: &mut [u8]) {
        let put = |out: &mut [u8; 40], words: [u64; 5]| {
            out.as_chunks_mut()
                .0
                .iter_mut()
                .zip(words)
                .for_each(|(out, word)| *out = word.to_le_bytes());
        };
        let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
        let mode = self.lane as u8
            | (self.permit as u8) << 2
            | flag(self.is_chunked, IS_CHUNKED)
            | flag(self.is_synchronous, IS_SYNCHRONOUS);
        let flags = flag(self.signature.is_some(), HAS_SIGNATURE)
            | flag(self.trace.is_some(), HAS_TRACE)
            | flag(self.repeats, REPEATS)
            | self.slot << 4;
        let first = self.class as u64
            | u64::from(mode) << 8
            | u64::from(flags) << 16
            | (self.len as u64) << 24;
        let (base, rest) = out.split_first_chunk_mut().expect("there is room for the head");
        put(base, [first, self.comm, self.kind, self.tag, self.seq]);
        if let Some((Signature { what, root, count, key, site }, out)) =
            self.signature.and_then(|it| Some((it, rest.first_chunk_mut()?)))
        {
            put(out, [what, root, count, key, site]);
        }
        if let Some(trace) = &self.trace
            && let Some(out) = rest.last_chunk_mut::<TRACE>()
        {
            out[..TRACE_IDS].copy_from_slice(trace);
            out[TRACE_IDS..].copy_from_slice(&self.trace_tail.to_le_bytes());
        }
    }

    pub(crate) fn encode<'a>(&self, out: &'a mut [u8; MAX_HEAD]) -> &'a [u8] {
        let out = &mut out[..self.size()];
        self.write(out);
        out
    }

    /// Becomes the head at the start of `bytes`, and gives its length, or `None` if more bytes are needed.
    /// A head is large, so it is read in its place.
    #[inline(always)]
    pub(crate) fn read(&mut self, bytes: &[u8]) -> Result<Option<usize>, Malformed> {
        let words = |at: usize| -> Option<[u64; 5]> {
            let (words, _) = bytes.get(at..)?.first_chunk::<40>()?.as_chunks();
            Some(std::array::from_fn(|nth| u64::from_le_bytes(words[nth])))
        };
        let Some([first, comm, kind, tag, seq]) = words(0) else { return Ok(None) };
        let [class, mode, flags, ..] = first.to_le_bytes();
        self.class = match class {
            0 => Class::Data,
            1 => Class::Credit,
            2 => Class::Signal,
            3 => Class::Chunk,
            4 => Class::Abort,
            5 => Class::Matched,
            6 => Class::Refused,
            _ => return Err(Malformed("class")),
        };
        self.lane = match mode & 3 {
            0 => Lane::Direct,
            1 => Lane::Collective,
            2 => Lane::Recovery,
            _ => return Err(Malformed("lane")),
        };
        self.permit = match mode >> 2 & 3 {
            0 => Permit::Credit,
            1 => Permit::Tag,
            2 => Permit::AnyTag,
            _ => return Err(Malformed("permit")),
        };
        (self.is_chunked, self.is_synchronous) =
            (mode & IS_CHUNKED != 0, mode & IS_SYNCHRONOUS != 0);
        (self.len, self.comm, self.kind, self.tag, self.seq) =
            ((first >> 24) as usize, comm, kind, tag, seq);
        (self.slot, self.repeats, self.signature, self.trace) =
            (flags >> 4, flags & REPEATS != 0, None, None);
        let mut end = BASE;
        if flags & HAS_SIGNATURE != 0 {
            let Some([what, root, count, key, site]) = words(end) else { return Ok(None) };
            self.signature = Some(Signature { what, root, count, key, site });
            end += SIGNATURE;
        }
        if flags & HAS_TRACE != 0 {
            let Some((trace, rest)) = bytes[end..].split_first_chunk() else { return Ok(None) };
            let Some(&tail) = rest.first_chunk() else { return Ok(None) };
            (self.trace, self.trace_tail) = (Some(*trace), u64::from_le_bytes(tail));
            end += TRACE;
        }
        Ok(Some(end))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_signature_arrives_although_repeats_are_left_out() {
        let mut rng = fastrand::Rng::with_seed(1);
        let ([mut ours, mut theirs], mut repeats) = (<[SignatureCache; 2]>::default(), 0);
        for _ in 0..1000 {
            let signature =
                Signature { what: rng.u64(..24), root: 0, count: rng.u64(..2), key: 0, site: 9 };
            let signature = rng.bool().then_some(signature);
            let mut head = Head { signature, ..Head::default() };
            ours.pack(&mut head);
            repeats += usize::from(signature.is_some() && head.size() == BASE);
            let (sent, mut head) = (head, Head::default());
            head.read(sent.encode(&mut [0; MAX_HEAD])).unwrap().unwrap();
            theirs.unpack(&mut head).unwrap();
            assert_eq!(head.signature, signature);
        }
        assert!(repeats > 100);
    }
}
