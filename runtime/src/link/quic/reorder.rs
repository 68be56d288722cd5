//! Puts the pieces of one stream back in order.
//!
//! quinn can do that itself, but it ends a connection whose stream has over 1024 gaps, and a large
//! window with many losses has more.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::config::MOST_UNACKNOWLEDGED;
use crate::wire::Malformed;

#[derive(Default)]
pub(super) struct Reorder {
    /// The offset of the first byte that has not been passed on.
    next: u64,
    early: BTreeMap<u64, Bytes>,
}

impl Reorder {
    /// Takes a piece that overlaps no other, and passes on all that is in order now.
    #[inline]
    pub(super) fn insert(
        &mut self,
        offset: u64,
        mut piece: Bytes,
        mut pass_on: impl FnMut(Bytes) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        if offset.wrapping_sub(self.next) > MOST_UNACKNOWLEDGED {
            return Err(Malformed("bytes far ahead of their stream"));
        } else if offset > self.next {
            self.early.insert(offset, piece);
            return Ok(());
        }
        loop {
            self.next += piece.len() as u64;
            pass_on(piece)?;
            match self.early.first_entry() {
                Some(entry) if *entry.key() == self.next => piece = entry.remove(),
                _ => return Ok(()),
            }
        }
    }
}
