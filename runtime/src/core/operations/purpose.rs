//! What an operation is for, and where it belongs.

use std::sync::Arc;

use crate::core::transfer::{ANY, Label, Posted};
use crate::memory::Sink;
use crate::site::Site;
use crate::wire::{Kind, Lane, OpId};

/// Where an operation belongs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Route {
    pub comm: u64,
    pub lane: Lane,
    pub site: Site,
}

/// Which messages a receive is for, and where it puts them.
pub(crate) struct Selector {
    pub from: Option<usize>,
    pub tag: Option<u64>,
    pub kind: Option<Kind>,
    pub is_probe: bool,
    /// Whether a receive from any member goes on once the others have finished, since this rank may send to itself.
    pub counts_on_itself: bool,
    /// A longer body fails the receive, and stays where it is.
    pub capacity: usize,
    /// Where a body goes that comes in chunks. One that comes whole ends the receive with its bytes.
    pub sink: Option<Arc<dyn Sink>>,
}

/// Ranks here are those of the communicator.
pub(in crate::core) enum Purpose {
    Send {
        to: usize,
        tag: u64,
        is_synchronous: bool,
    },
    Receive(Selector),
    Watch(Vec<usize>),
    Finish,
    /// It ended as it started.
    Nothing,
}

impl Selector {
    #[inline]
    pub(crate) fn new(from: Option<usize>, tag: Option<u64>) -> Self {
        Self {
            from,
            tag,
            kind: None,
            is_probe: false,
            counts_on_itself: false,
            capacity: usize::MAX,
            sink: None,
        }
    }

    /// Whether the receive can take a message whose tag fits.
    #[inline(always)]
    pub(crate) fn suits(&self, label: &Label) -> bool {
        label.len <= self.capacity && self.kind.is_none_or(|kind| kind.fingerprint == label.kind)
    }

    /// The receive as the matcher keeps it, given its id.
    #[inline(always)]
    pub(in crate::core) fn posted(&self) -> impl FnOnce(OpId) -> Posted + use<> {
        let Self { tag, kind, capacity, is_probe, .. } = *self;
        move |op| Posted {
            op,
            tag: tag.unwrap_or(ANY),
            kind: kind.map(|kind| kind.fingerprint),
            capacity,
            is_probe,
        }
    }
}

impl Purpose {
    /// The tag, or the number of the collective.
    #[inline]
    pub(in crate::core) fn tag(&self) -> Option<u64> {
        match self {
            Self::Send { tag, .. } => Some(*tag),
            Self::Receive(selector) => selector.tag,
            Self::Watch(_) | Self::Finish | Self::Nothing => None,
        }
    }
}
