//! So many elements of a datatype at an address, and the ways in which their bytes get to and from the runtime.

use rankwire_runtime::memory::{Bytes, Pool};
use rankwire_runtime::payload::Untyped;

use super::{Datatype, Runs, Type};
use crate::edge::Address;
use crate::{Caller, Handle, Result};

/// The three arguments that describe a buffer. They are checked only where they are significant.
#[derive(Clone, Copy)]
pub struct Triple {
    pub(crate) address: Address,
    count: i64,
    datatype: Handle<Type>,
}

#[derive(Clone)]
pub struct Buffer {
    address: Address,
    count: usize,
    datatype: Datatype,
}

impl Triple {
    #[inline(always)]
    pub fn new(address: Address, count: i64, datatype: Handle<Type>) -> Self {
        Self { address, count, datatype }
    }

    #[inline(always)]
    pub(crate) fn check(self) -> Result<Buffer> {
        Buffer::new(self.address, self.count, self.datatype.get()?)
    }
}

impl Buffer {
    #[inline(always)]
    pub(crate) fn new(address: Address, count: i64, datatype: Datatype) -> Result<Self> {
        let count = crate::error::count(count)?;
        datatype.check_committed()?;
        let len = count.checked_mul(datatype.size()).filter(|&len| len <= isize::MAX as usize);
        let len = len.ok_or_else(|| {
            error!(ERR_COUNT, "{count} elements of this datatype cannot fit in memory")
        })?;
        if len > 0 && (address.is_null() || address.is_in_place()) {
            ensure!(!address.is_in_place(), ERR_BUFFER, "this buffer cannot be MPI_IN_PLACE");
            // With MPI_BOTTOM, the datatype holds the addresses.
            ensure!(datatype.map.data().start != 0, ERR_BUFFER, "the buffer is a null pointer");
        }
        Ok(Self { address, count, datatype })
    }

    pub(crate) fn unchecked(address: Address, count: usize, datatype: Datatype) -> Self {
        Self { address, count, datatype }
    }

    /// The buffer of the same shape that lies so many bytes further on.
    #[inline(always)]
    pub(crate) fn offset(self, bytes: isize) -> Self {
        Self { address: self.address.offset(bytes), ..self }
    }

    #[inline(always)]
    pub(crate) fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    #[inline(always)]
    pub(crate) fn count(&self) -> usize {
        self.count
    }

    /// The bytes of data in it.
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.count * self.datatype.size()
    }

    /// The distance to a buffer of the same shape that follows it.
    #[inline(always)]
    pub(crate) fn extent(&self) -> isize {
        (self.count as isize).wrapping_mul(self.datatype.extent())
    }

    /// Whether both hold data, and begin with the same byte.
    #[inline(always)]
    pub(crate) fn starts_like(&self, other: &Self) -> bool {
        self.address == other.address
            && self.len().min(other.len()) > 0
            && self.datatype.is(&other.datatype)
    }

    /// Where its data starts, if that has no gaps.
    #[inline(always)]
    pub(crate) fn dense(&self) -> Option<Address> {
        let follow_each_other =
            self.count <= 1 || self.datatype.extent() == self.datatype.size() as isize;
        self.datatype
            .map
            .layout
            .start_of_run()
            .filter(|_| follow_each_other)
            .map(|at| self.address.offset(at))
    }

    fn walk(&self, offset: usize, len: usize, mut visit: impl FnMut(Runs)) {
        if len > 0 {
            self.datatype.map.layout.walk_copies(
                (0, self.datatype.extent()),
                (offset, len),
                &mut visit,
            );
        }
    }

    /// Fills `piece` with its data from `offset` on.
    #[inline]
    pub(crate) fn pack(&self, offset: usize, mut piece: &mut [u8]) {
        assert!(offset + piece.len() <= self.len());
        if let Some(start) = self.dense() {
            return start
                .offset(offset as isize)
                .with_bytes(piece.len(), |data| piece.copy_from_slice(data));
        }
        self.walk(offset, piece.len(), |runs| {
            self.address.gather(runs, piece.split_off_mut(..runs.size()).expect("it fits"));
        });
    }

    /// Makes `piece` its data from `offset` on. What does not fit is left out.
    #[inline]
    pub(crate) fn unpack(&self, offset: usize, piece: &[u8]) {
        let mut piece = &piece[..piece.len().min(self.len().saturating_sub(offset))];
        if let Some(start) = self.dense() {
            return start
                .offset(offset as isize)
                .with_bytes_mut(piece.len(), |data| data.copy_from_slice(piece));
        }
        self.walk(offset, piece.len(), |runs| {
            self.address.scatter(runs, piece.split_off(..runs.size()).expect("it fits"));
        });
    }

    /// Copies as much of its data as fits into another buffer.
    pub(crate) fn copy_to(&self, other: &Self) {
        let len = self.len().min(other.len());
        match (self.dense(), other.dense()) {
            _ if self.starts_like(other) => {}
            (Some(from), _) => from.with_bytes(len, |data| other.unpack(0, data)),
            (_, Some(to)) => to.with_bytes_mut(len, |data| self.pack(0, data)),
            (None, None) => {
                let mut piece = [0; 4096];
                for offset in (0..len).step_by(piece.len()) {
                    let piece = &mut piece[..(len - offset).min(4096)];
                    self.pack(offset, piece);
                    other.unpack(offset, piece);
                }
            }
        }
    }

    /// A copy of its data, in memory that the ranks of a host can read in place if it is long.
    #[inline(always)]
    pub(crate) fn packed(&self, pool: &Pool) -> Result<Bytes> {
        Ok(match self.dense() {
            Some(start) => start.with_bytes(self.len(), |data| pool.outgoing_copy(data, 1)),
            None => pool.outgoing(self.len(), 1, |offset, piece| self.pack(offset, piece)),
        }?)
    }

    /// That copy as a message, which tells its types and who has sent it.
    #[inline(always)]
    pub(crate) fn message(&self, pool: &Pool, caller: Caller) -> Result<Untyped> {
        Ok(Untyped { kind: self.datatype.sent_by(caller), bytes: self.packed(pool)? })
    }
}
