//! What the engine calls an operation, and what links and mailboxes hand back to it.

/// Names an operation for good, although slots are reused. Ids are ordered by when they were made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct OpId {
    pub serial: u64,
    pub slot: usize,
}
