//! The format of what ranks send each other, on every link.
//!
//! A frame is a head and a body. All numbers are little-endian.
//!
//! | Bytes | Field |
//! | --- | --- |
//! | 1 | class: data, credit or signal |
//! | 1 | lane |
//! | 1 | flags: a stamp follows, a trace context follows, the stamp is a repeat; one is kept for synchronous sends; four bits for the stamp's slot |
//! | 5 | length of the body |
//! | 8 | the receiver's id of the communicator |
//! | 8 | fingerprint of the payload's type |
//! | 8 | tag, number of the collective, or bytes of credit |
//! | 8 | place in the sender's order for this communicator and lane |
//! | 40 | the collective's [`Signature`], if flagged |
//! | 24 | the [`TraceContext`], if flagged |
//!
//! Both ends keep a few recent stamps in [`SignatureCache`], so a repeated one is only named. That lets a
//! collective's short message fit one cache line.
//!
//! Signals are rare, so their body is a [`Signal`] as JSON.

mod op_id;

pub(crate) use op_id::OpId;
use serde::{Deserialize, Serialize};

use crate::bootstrap::control::Waits;
use crate::core::engine::Unreceived;
use crate::error::Reason;
use crate::memory::{Bytes, BytesMut, POOLED, Pool};

/// The version of everything that ranks say to each other. Ranks that differ refuse to join.
pub const VERSION: u32 = 2;
/// The longest body that a head can announce.
pub(crate) const MAX_BODY: usize = (1 << 40) - 1;

const BASE: usize = 40;
const STAMP: usize = 40;
const TRACE: usize = 24;
pub(crate) const MAX_HEAD: usize = BASE + STAMP + TRACE;
const HAS_STAMP: u8 = 1;
const HAS_TRACE: u8 = 2;
const REPEATS: u8 = 4;
const SYNCHRONOUS: u8 = 8;
const SLOTS: usize = 16;

/// A W3C trace id and span id.
pub type TraceContext = [u8; TRACE];

/// A separate space of tags within a communicator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lane {
    /// The user's own sends.
    #[default]
    Direct,
    /// Collectives, tagged by their number.
    Collective,
    /// Agreements, which go on when the communicator has failed.
    Recovery,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Class {
    #[default]
    Data,
    Credit,
    Signal,
}

/// A collective's signature, and where it was called. Texts travel once, as [`Signal::Define`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Signature {
    /// Fingerprint of the collective's name, type, operator and forced algorithm.
    pub what: u64,
    pub root: u64,
    pub count: u64,
    pub key: u64,
    /// Fingerprint of the file and line.
    pub site: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Head {
    pub class: Class,
    pub lane: Lane,
    pub len: usize,
    pub context: u64,
    pub kind: u64,
    pub tag: u64,
    pub seq: u64,
    pub stamp: Option<Signature>,
    /// Where in [`SignatureCache`] the stamp goes, or is found if it `repeats`.
    pub slot: u8,
    pub repeats: bool,
    pub trace: Option<TraceContext>,
}

/// The latest stamps that went one way between two ranks. Heads pass it in the link's order.
#[derive(Default)]
pub(crate) struct SignatureCache(Option<Box<[Option<Signature>; SLOTS]>>);

impl SignatureCache {
    /// Leaves the stamp out if the receiver has it.
    #[inline]
    pub(crate) fn pack(&mut self, head: &mut Head) {
        let Some(stamp) = &head.stamp else { return };
        let slot = (stamp.what ^ stamp.site ^ stamp.root) as usize % SLOTS;
        let known = &mut self.0.get_or_insert_default()[slot];
        (head.slot, head.repeats) = (slot as u8, *known == head.stamp);
        if head.repeats {
            head.stamp = None;
        } else {
            *known = head.stamp;
        }
    }

    /// Undoes [`Self::pack`].
    #[inline]
    pub(crate) fn unpack(&mut self, head: &mut Head) -> Result<(), Malformed> {
        if head.repeats || head.stamp.is_some() {
            let known = &mut self.0.get_or_insert_default()[usize::from(head.slot)];
            if head.repeats {
                head.stamp = Some(known.ok_or(Malformed("an unknown stamp"))?);
            } else {
                *known = head.stamp;
            }
        }
        Ok(())
    }
}

/// The body is shorter than the head says only if there was no memory to receive it.
#[derive(Clone, Debug)]
pub(crate) struct Frame {
    pub head: Head,
    pub body: Bytes,
}

/// What one engine tells another. A `context` is always the receiver's id of a communicator.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Signal {
    /// The text behind a fingerprint.
    Define {
        fingerprint: u64,
        text: String,
    },
    /// Receives that wait while the budget is full. Void once more than `seen` messages have
    /// been sent on the lane, since those may be what they wait for.
    Want {
        context: u64,
        lane: Lane,
        seen: u64,
        tags: Vec<Option<u64>>,
    },
    /// A receive has waited long. Answered with `Never` if nothing will come.
    Waiting {
        context: u64,
        reply_to: u64,
        lane: Lane,
        tag: Option<u64>,
        stamp: Option<Signature>,
    },
    Never {
        context: u64,
        lane: Lane,
        tag: Option<u64>,
    },
    /// The communicator has failed: for sends, receives, and collectives numbered `from` and up.
    Revoke {
        context: u64,
        from: u64,
        reason: Reason,
    },
    /// What the sender called on a communicator in all, for its neighbour to compare.
    Digest(Digest),
    Ping,
    Pong,
    Lost {
        rank: usize,
        cause: String,
        exited: bool,
    },
    Abort {
        rank: usize,
        status: u8,
    },
    /// To the first living rank of a job with no launcher: what the sender is stalled in, if it is.
    Stall(Option<Waits>),
    /// The sender takes no new messages on a communicator. Answered with `FinalCount`.
    StopSending {
        context: u64,
        reply_to: u64,
    },
    /// No message will come after the first `count`, nor any that has not come if that is 0.
    FinalCount {
        context: u64,
        count: u64,
    },
    /// The sender will send no more data. It lists, by communicator, the messages that it has
    /// dropped because the receiver had finished first.
    Fin {
        unsent: Vec<(u64, Unreceived)>,
    },
    /// Everything up to the goodbye has been seen.
    FinAck {
        mismatch: Option<String>,
    },
    /// To the first living rank: all of the sender's goodbyes are answered.
    Done {
        mismatch: Option<String>,
        /// A collective that failed because a member had finished, with nothing to excuse that.
        unmet: Option<String>,
    },
    /// From the first living rank: everyone is done.
    Release {
        mismatch: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Digest {
    pub group: u64,
    pub calls: u64,
    pub digest: u64,
    /// The last call, described.
    pub last: String,
    /// Whether a loss, a revocation or a known mismatch explains any difference.
    pub failed: bool,
    /// Whether a failure, even another member's finishing, may have stopped this one early.
    pub is_cut_short: bool,
}

/// Bytes that are not a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("sent a malformed frame ({0})")]
pub(crate) struct Malformed(pub &'static str);

impl Frame {
    pub(crate) fn credit(bytes: u64) -> Self {
        Self {
            head: Head { class: Class::Credit, tag: bytes, ..Head::default() },
            body: Bytes::EMPTY,
        }
    }

    pub(crate) fn signal(signal: &Signal) -> Self {
        let body =
            Bytes::from_vec(serde_json::to_vec(signal).expect("signals have only text keys"));
        Self { head: Head { class: Class::Signal, len: body.len(), ..Head::default() }, body }
    }
}

impl Head {
    /// How many bytes it takes.
    #[inline(always)]
    pub(crate) fn size(&self) -> usize {
        BASE + self.stamp.map_or(0, |_| STAMP) + self.trace.map_or(0, |_| TRACE)
    }

    /// Gives the head's bytes, eight at a time.
    #[inline(always)]
    pub(crate) fn write(&self, mut put: impl FnMut([u8; 8])) {
        let flags = self.stamp.map_or(0, |_| HAS_STAMP)
            | self.trace.map_or(0, |_| HAS_TRACE)
            | if self.repeats { REPEATS } else { 0 }
            | self.slot << 4;
        let first = self.class as u64
            | (self.lane as u64) << 8
            | u64::from(flags) << 16
            | (self.len as u64) << 24;
        for word in [first, self.context, self.kind, self.tag, self.seq] {
            put(word.to_le_bytes());
        }
        if let Some(Signature { what, root, count, key, site }) = self.stamp {
            for word in [what, root, count, key, site] {
                put(word.to_le_bytes());
            }
        }
        if let Some(trace) = &self.trace {
            trace.as_chunks().0.iter().copied().for_each(put);
        }
    }

    pub(crate) fn encode<'a>(&self, out: &'a mut [u8; MAX_HEAD]) -> &'a [u8] {
        let mut words = out.as_chunks_mut().0.iter_mut();
        self.write(|word| *words.next().expect("there is room for any head") = word);
        &out[..self.size()]
    }

    /// The head at the start of `bytes` and its length, or `None` if more bytes are needed.
    #[inline(always)]
    pub(crate) fn decode(bytes: &[u8]) -> Result<Option<(Self, usize)>, Malformed> {
        let words = |at: usize| -> Option<[u64; 5]> {
            let (words, _) = bytes.get(at..)?.as_chunks();
            Some(words.first_chunk()?.map(u64::from_le_bytes))
        };
        let Some([first, context, kind, tag, seq]) = words(0) else { return Ok(None) };
        let [class, lane, flags, ..] = first.to_le_bytes();
        let class = *[Class::Data, Class::Credit, Class::Signal]
            .get(usize::from(class))
            .ok_or(Malformed("class"))?;
        let lane = *[Lane::Direct, Lane::Collective, Lane::Recovery]
            .get(usize::from(lane))
            .ok_or(Malformed("lane"))?;
        if flags & SYNCHRONOUS != 0 {
            return Err(Malformed("flags"));
        }
        let (len, slot, repeats) = ((first >> 24) as usize, flags >> 4, flags & REPEATS != 0);
        let (mut head, mut end) = (
            Self {
                class,
                lane,
                len,
                context,
                kind,
                tag,
                seq,
                stamp: None,
                slot,
                repeats,
                trace: None,
            },
            BASE,
        );
        if flags & HAS_STAMP != 0 {
            let Some([what, root, count, key, site]) = words(end) else { return Ok(None) };
            (head.stamp, end) = (Some(Signature { what, root, count, key, site }), end + STAMP);
        }
        if flags & HAS_TRACE != 0 {
            let Some(trace) = bytes[end..].first_chunk() else { return Ok(None) };
            (head.trace, end) = (Some(*trace), end + TRACE);
        }
        Ok(Some((head, end)))
    }
}

/// Puts frames together from a stream of bytes that is cut anywhere. A body is written once,
/// into the aligned memory that the receiver will read.
pub(crate) struct Assembler {
    pool: Pool,
    max_message: usize,
    head: Vec<u8>,
    body: Option<Box<Partial>>,
}

struct Partial {
    head: Head,
    memory: Option<BytesMut>,
    filled: usize,
}

impl Assembler {
    pub(crate) fn new(pool: Pool, max_message: usize) -> Self {
        // The limit is on users' data, and must leave room for signals.
        Self { pool, max_message: max_message.max(16 << 20), head: Vec::new(), body: None }
    }

    pub(crate) fn is_mid_body(&self) -> bool {
        self.body.is_some()
    }

    #[inline(always)]
    pub(crate) fn feed(
        &mut self,
        mut bytes: &[u8],
        mut deliver: impl FnMut(Frame),
    ) -> Result<(), Malformed> {
        while !bytes.is_empty() {
            if self.body.is_none() {
                let Some(head) = self.take_head(&mut bytes)? else { break };
                if head.len < POOLED && head.len <= bytes.len() {
                    let (body, rest) = bytes.split_at(head.len);
                    deliver(Frame { head, body: BytesMut::copy(body, 1).freeze() });
                    bytes = rest;
                    continue;
                }
                if head.len > self.max_message {
                    return Err(Malformed("longer than the limit"));
                }
                self.body = Some(Box::new(Partial {
                    head,
                    memory: self.pool.allocate(head.len, 1).ok(),
                    filled: 0,
                }));
            }
            let partial = self.body.as_mut().expect("set above");
            let (piece, rest) = bytes.split_at(bytes.len().min(partial.head.len - partial.filled));
            if let Some(memory) = &mut partial.memory {
                memory[partial.filled..][..piece.len()].copy_from_slice(piece);
            }
            partial.filled += piece.len();
            bytes = rest;
            if let Some(whole) = self.body.take_if(|partial| partial.filled == partial.head.len) {
                deliver(Frame {
                    head: whole.head,
                    body: whole.memory.map_or(Bytes::EMPTY, BytesMut::freeze),
                });
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn take_head(&mut self, bytes: &mut &[u8]) -> Result<Option<Head>, Malformed> {
        let had = self.head.len();
        if had == 0
            && let Some((head, len)) = Head::decode(bytes)?
        {
            *bytes = &bytes[len..];
            return Ok(Some(head));
        }
        self.head.extend(&bytes[..bytes.len().min(MAX_HEAD - had)]);
        let Some((head, len)) = Head::decode(&self.head)? else { return Ok(None) };
        self.head.clear();
        *bytes = &bytes[len - had..];
        Ok(Some(head))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_frame(rng: &mut fastrand::Rng) -> Frame {
        let len = *rng.choice(&[0, 1, 32, 33, 1000, POOLED, 3 * POOLED + 1]).unwrap();
        let stamp = Signature { what: rng.u64(..), root: 1, count: 2, key: 3, site: rng.u64(..) };
        let head = Head {
            lane: Lane::Collective,
            len,
            context: rng.u64(..),
            tag: rng.u64(..),
            stamp: rng.bool().then_some(stamp),
            trace: rng.bool().then_some([rng.u8(..); TRACE]),
            ..Head::default()
        };
        Frame { head, body: Bytes::from_vec((0..len).map(|at| at as u8).collect()) }
    }

    #[test]
    fn frames_survive_being_cut_anywhere() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let sent: Vec<_> = (0..10).map(|_| random_frame(&mut rng)).collect();
            let stream = sent
                .iter()
                .map(|frame| [frame.head.encode(&mut [0; MAX_HEAD]), &frame.body].concat());
            let stream = stream.collect::<Vec<_>>().concat();
            let (mut assembler, mut rest, mut got) =
                (Assembler::new(Pool::new(0), 0), &stream[..], Vec::new());
            while !rest.is_empty() {
                let most = *rng.choice(&[3, 100, 100_000]).unwrap();
                let piece = rest.split_off(..rng.usize(..=most).min(rest.len())).unwrap();
                assembler.feed(piece, |frame| got.push((frame.head, frame.body.to_vec()))).unwrap();
            }
            assert!(
                got.into_iter().eq(sent.iter().map(|frame| (frame.head, frame.body.to_vec()))),
                "seed {seed}"
            );
        }
    }

    #[test]
    fn every_stamp_arrives_although_repeats_are_left_out() {
        let (mut rng, [mut ours, mut theirs]) =
            (fastrand::Rng::with_seed(1), <[SignatureCache; 2]>::default());
        let mut repeats = 0;
        for _ in 0..1000 {
            let stamp =
                Signature { what: rng.u64(..24), root: 0, count: rng.u64(..2), key: 0, site: 9 };
            let stamp = rng.bool().then_some(stamp);
            let mut head = Head { stamp, ..Head::default() };
            ours.pack(&mut head);
            repeats += usize::from(stamp.is_some() && head.size() == BASE);
            let (mut head, _) = Head::decode(head.encode(&mut [0; MAX_HEAD])).unwrap().unwrap();
            theirs.unpack(&mut head).unwrap();
            assert_eq!(head.stamp, stamp);
        }
        assert!(repeats > 100);
    }

    #[test]
    fn a_length_past_the_limit_is_refused_before_any_memory_is_taken() {
        let head = Head { len: MAX_BODY, ..Head::default() };
        let fed = Assembler::new(Pool::new(0), 1 << 30)
            .feed(head.encode(&mut [0; MAX_HEAD]), |_| panic!("no frame"));
        assert_eq!(fed, Err(Malformed("longer than the limit")));
    }
}
