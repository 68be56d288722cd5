//! A buffer that has a part for each of several ranks.

use crate::datatype::{Buffer, Triple, Type};
use crate::edge::Address;
use crate::{Handle, List, Result, constants};

/// The arguments that describe such a buffer.
pub trait Partition: Copy {
    fn address(self) -> Address;
    fn check(self) -> Result<Parts>;
}

/// Those of the collectives whose names end in v or w.
pub struct Blocks {
    address: Address,
    counts: List<i64>,
    displs: List<i64>,
    types: Types,
}

pub enum Types {
    /// The displacements count in its extent.
    One(Handle<Type>),
    /// They count in bytes.
    Each(List<Handle<Type>>),
}

pub enum Parts {
    /// The first of several equal parts that follow each other.
    Even(Buffer),
    Each(Vec<Buffer>),
}

impl Parts {
    #[inline(always)]
    pub(super) fn get(&self, rank: usize) -> Buffer {
        match self {
            Self::Even(first) => first.clone().offset(first.extent().wrapping_mul(rank as isize)),
            Self::Each(parts) => parts[rank].clone(),
        }
    }

    /// The most bytes in one part.
    #[inline(always)]
    pub(super) fn longest(&self) -> usize {
        match self {
            Self::Even(first) => first.len(),
            Self::Each(parts) => parts.iter().map(Buffer::len).max().unwrap_or(0),
        }
    }
}

impl Partition for Triple {
    #[inline(always)]
    fn address(self) -> Address {
        self.address
    }

    #[inline(always)]
    fn check(self) -> Result<Parts> {
        Triple::check(self).map(Parts::Even)
    }
}

impl Blocks {
    pub fn new(address: Address, counts: List<i64>, displs: List<i64>, types: Types) -> Self {
        Self { address, counts, displs, types }
    }
}

impl Partition for &Blocks {
    fn address(self) -> Address {
        self.address
    }

    fn check(self) -> Result<Parts> {
        ensure!(!self.address.is_in_place(), ERR_BUFFER, "this buffer cannot be MPI_IN_PLACE");
        let common =
            if let Types::One(datatype) = self.types { Some(datatype.get()?) } else { None };
        let part = |(rank, (&count, &displ)): (usize, (&i64, &i64))| {
            let (datatype, unit) = match (&common, &self.types) {
                (Some(common), _) => (common.clone(), common.extent()),
                (None, Types::Each(types)) if count != 0 => (types[rank].get()?, 1),
                // Programs leave the type of an empty part null.
                (None, _) => (Handle::new(constants::BYTE).get()?, 1),
            };
            let offset = (displ as isize).wrapping_mul(unit);
            match self.address.is_null() {
                // With MPI_BOTTOM, a displacement in bytes can be an address.
                true if common.is_none() => {
                    Buffer::new(self.address.offset(offset), count, datatype)
                }
                _ => Ok(Buffer::new(self.address, count, datatype)?.offset(offset)),
            }
        };
        self.counts
            .iter()
            .zip(&self.displs)
            .enumerate()
            .map(part)
            .collect::<Result<_>>()
            .map(Parts::Each)
    }
}
