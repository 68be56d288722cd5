//! What ranks say to each other about actors, and how that travels.
//!
//! A frame is one message: its archive, if that is small, and then a trailer of four numbers. A larger
//! archive and the buffers beside it follow as *parts*, under another tag, so that the frames of other
//! ranks need not wait for them.

use std::sync::Arc;

use rankwire_runtime::memory::Bytes;
use rankwire_runtime::payload::{Bundle, Kind, Parcel};
use rankwire_runtime::{Channel, TraceContext, error};

use crate::{Error, Result};

/// The tag of frames.
pub(super) const FRAME: u32 = 0;
/// The tag of the parts that follow a frame.
pub(super) const PART: u32 = 1;
/// Nothing is sent with this tag, so a receive of it ends only when its sender is gone.
pub(super) const NEVER: u32 = 2;

const TRAILER: usize = 32;
/// An archive of up to this size goes in its frame.
const MOST_INLINE: usize = 8 << 10;
/// The reason for a failure is cut to this size.
const LONGEST_REASON: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Op {
    /// `number` is 1 if the sender wants to hear that it has been accepted.
    Tell,
    /// `number` is the microseconds that are left, or 0 for no limit.
    Ask,
    /// It is answered when the sender's earlier messages have been handled.
    Flush,
    Stop,
    /// It is answered at once, with the length of the queue.
    Count,
    /// The call has ended well, with a reply or a `number`.
    Answer,
    /// The call has failed, with a [`Refusal`].
    Failure,
    /// `number` of the sender's messages have left the mailbox.
    Credit,
    /// The actor takes no new messages, with a [`Refusal`]. Each call that has been sent is still answered.
    Stopping,
    /// The sender will send the actor no more.
    Fin,
    /// It follows the waits of handlers, in search of a cycle.
    Probe,
    /// To a caller: its call closes a cycle.
    Deadlock,
    /// The caller gives such a call up.
    Withdraw,
}

const OPS: [Op; 13] = {
    use Op::*;
    [
        Tell, Ask, Flush, Stop, Count, Answer, Failure, Credit, Stopping, Fin, Probe, Deadlock,
        Withdraw,
    ]
};

pub(super) struct Frame {
    pub op: Op,
    /// The actor's number on its rank.
    pub actor: u64,
    /// The call's number on the caller's rank.
    pub call: u64,
    pub number: u64,
    /// An error says that there was no memory for it.
    pub body: Option<Result<Bundle>>,
    pub trace: Option<Box<TraceContext>>,
}

/// Why an actor does not serve a call. Each text follows the actor's name, except that of a cycle.
#[derive(Clone, Debug)]
pub(super) enum Refusal {
    Stopped,
    Failed(String),
    Invalid(String),
    Cycle(String),
}

/// A frame whose parts are still to come.
pub(super) struct Partial {
    frame: Frame,
    missing: usize,
}

impl Frame {
    pub(super) fn new(op: Op, actor: u64, call: u64) -> Self {
        Self { op, actor, call, number: 0, body: None, trace: None }
    }

    pub(super) fn with_number(self, number: u64) -> Self {
        Self { number, ..self }
    }

    pub(super) fn with_text(self, text: &str) -> Self {
        let bytes = Bytes::from_vec(text.as_bytes().to_vec());
        Self { body: Some(Ok(Bundle { kind: Kind::packed(), bytes, buffers: None })), ..self }
    }

    pub(super) fn with_refusal(self, refusal: &Refusal) -> Self {
        let (number, text) = match refusal {
            Refusal::Stopped => return self,
            Refusal::Failed(text) => (1, text),
            Refusal::Invalid(text) => (2, text),
            Refusal::Cycle(text) => (3, text),
        };
        self.with_number(number).with_text(&text[..text.floor_char_boundary(LONGEST_REASON)])
    }

    pub(super) fn text(&self) -> String {
        let Some(Ok(body)) = &self.body else { return String::new() };
        String::from_utf8_lossy(&body.bytes).into_owned()
    }

    pub(super) fn refusal(&self) -> Refusal {
        match self.number {
            0 => Refusal::Stopped,
            2 => Refusal::Invalid(self.text()),
            3 => Refusal::Cycle(self.text()),
            _ => Refusal::Failed(self.text()),
        }
    }

    /// The message, and the parts that follow it.
    pub(super) fn encode(self, channel: &Channel, to: usize) -> (Parcel, Vec<Parcel>) {
        let most = MOST_INLINE.min(channel.max_message(to).saturating_sub(TRAILER));
        let part = |kind, bytes| Parcel { kind, bytes, trace: None };
        let (mut inline, mut parts) = (None, Vec::new());
        if let Some(Ok(Bundle { kind, bytes, buffers })) = self.body {
            if most > 0 && bytes.len() <= most {
                inline = Some((kind, bytes));
            } else {
                parts.push(part(kind, bytes));
            }
            let buffers = buffers.iter().flat_map(|buffers| buffers.iter());
            parts.extend(buffers.map(|bytes| part(Kind::buffer::<u8>(), bytes.clone())));
        }
        let first = self.op as u64 | u64::from(inline.is_some()) << 8 | (parts.len() as u64) << 16;
        let trailer = [first, self.actor, self.call, self.number].map(u64::to_le_bytes);
        let (kind, archive) = inline.unwrap_or((Kind::packed(), Bytes::EMPTY));
        let mut bytes = (channel.pool().allocate(archive.len() + TRAILER, 16))
            .unwrap_or_else(|error| panic!("{error}"));
        bytes[..archive.len()].copy_from_slice(&archive);
        bytes[archive.len()..].copy_from_slice(trailer.as_flattened());
        (Parcel { kind, bytes: bytes.freeze(), trace: self.trace }, parts)
    }
}

/// Fails if a rank would not accept a piece of the bundle, so that no frame goes without its parts.
pub(super) fn check_size(channel: &Channel, to: usize, bundle: &Bundle) -> Result<()> {
    let buffers = bundle.buffers.iter().flat_map(|buffers| buffers.iter());
    let most = channel.max_message(to);
    match buffers.chain([&bundle.bytes]).find(|bytes| bytes.len() > most) {
        None => Ok(()),
        Some(bytes) => Err(error::limit(format!(
            "{} bytes are more than the {most} that {} accepts; raise RANKWIRE_MAX_MESSAGE",
            bytes.len(),
            channel.roster().name(to)
        ))),
    }
}

impl Partial {
    /// `None` if the message is no frame.
    pub(super) fn decode(Parcel { kind, bytes, trace }: Parcel) -> Option<Self> {
        let len = bytes.len().checked_sub(TRAILER)?;
        let words: &[_; 4] = bytes[len..].as_chunks().0.try_into().ok()?;
        let [first, actor, call, number] = words.map(u64::from_le_bytes);
        let op = *OPS.get(usize::from(first as u8))?;
        let body = (first & 1 << 8 != 0)
            .then(|| Ok(Bundle { kind, bytes: bytes.slice(0..len), buffers: None }));
        let frame = Frame { op, actor, call, number, body, trace };
        Some(Self { frame, missing: (first >> 16) as usize })
    }

    pub(super) fn is_whole(&self) -> bool {
        self.missing == 0
    }

    pub(super) fn add(&mut self, part: Result<Parcel>) {
        self.missing -= 1;
        match (&mut self.frame.body, part) {
            (Some(Err(_)), _) => {}
            (body, Err(error)) => *body = Some(Err(error)),
            (body @ None, Ok(Parcel { kind, bytes, .. })) => {
                *body = Some(Ok(Bundle { kind, bytes, buffers: None }));
            }
            (Some(Ok(body)), Ok(part)) => {
                Arc::make_mut(body.buffers.get_or_insert_default()).push(part.bytes);
            }
        }
    }

    pub(super) fn into_frame(self) -> Frame {
        self.frame
    }
}

impl Refusal {
    /// The error for a call to an actor on `rank`.
    pub(super) fn to_error(&self, channel: &Channel, rank: usize) -> Error {
        let actor = format!("the actor on {}", channel.roster().name(rank));
        match self {
            Self::Stopped => error::finished(rank, format!("{actor} has stopped")),
            Self::Failed(what) => error::failed(rank, format!("{actor} {what}")),
            Self::Invalid(what) => error::invalid(format!("{actor} {what}")),
            Self::Cycle(cycle) => error::stalled(cycle),
        }
    }
}
