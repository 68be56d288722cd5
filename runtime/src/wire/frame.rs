//! What the core and the links hand each other.

use std::sync::Arc;

use super::{Class, Head, Signal};
use crate::memory::{Bytes, Sink, Source};

/// Names an operation for good, although slots are reused. Ids are ordered by when they were made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct OpId {
    pub serial: u64,
    pub slot: usize,
}

/// What a send carries.
pub(crate) enum Body {
    Bytes(Bytes),
    /// So many bytes, at least one, to be read piece by piece.
    Source(Arc<dyn Source>, usize),
}

impl Body {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Source(_, len) => *len,
        }
    }
}

/// A frame on its way out.
pub(crate) struct Frame {
    pub head: Head,
    pub body: Body,
}

impl Frame {
    pub(crate) fn empty(head: Head) -> Self {
        Self { head, body: Body::Bytes(Bytes::EMPTY) }
    }

    pub(crate) fn credit(bytes: u64) -> Self {
        Self::empty(Head { class: Class::Credit, tag: bytes, ..Head::default() })
    }

    pub(crate) fn signal(signal: &Signal) -> Self {
        let body =
            Bytes::from_vec(serde_json::to_vec(signal).expect("signals have only text keys"));
        let head = Head { class: Class::Signal, len: body.len(), ..Head::default() };
        Self { head, body: Body::Bytes(body) }
    }
}

/// What the core has a link do.
pub(crate) enum Command {
    /// Sends a frame to a peer. [`Event::Sent`] brings the id back once the link has taken all of it.
    Send(usize, Frame, Option<OpId>),
    /// Ends all traffic with a peer for good, and lets it know if it ever listens again.
    Expel(usize),
    /// Leaves the job.
    Close,
}

/// Where the core wants a transfer's chunks.
pub(crate) enum Target {
    /// In a pooled block, which comes back as [`Arrived::Whole`].
    Pool,
    Sink(Arc<dyn Sink>),
    Nowhere,
}

/// How a transfer has ended.
#[derive(Debug)]
pub(crate) enum Arrived {
    /// As bytes. A body that is passed by reference comes so whatever its target was.
    Whole(Bytes),
    InSink,
    NoMemory,
    /// Its sender gave it up.
    Aborted,
}

/// The state of a call over the network.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Dialing {
    /// It waits for other calls of this rank, so the peer knows nothing of it.
    Queued,
    Unanswered,
    #[default]
    Answered,
}

/// What has happened on a link, other than a head coming.
pub(crate) enum Event {
    /// The end of a transfer from a peer.
    Transfer(usize, u64, Arrived),
    /// The link has taken all of a send, and will not read its source again.
    Sent(OpId),
    /// The peer is alive. `mid_body` says that a long message is getting on, in either direction.
    Heard {
        peer: usize,
        mid_body: bool,
    },
    Gone {
        peer: usize,
        cause: String,
        exited: bool,
    },
    /// The peer has given this rank up.
    Expelled(usize),
    /// How far a call to the peer has got, which may explain its silence.
    Calling(usize, Dialing),
    /// This link cannot reach the peer, and gives back the frames that it has had for it.
    Unreachable(usize, Vec<(Frame, Option<OpId>)>),
}
