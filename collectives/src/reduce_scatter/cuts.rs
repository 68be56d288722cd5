//! Where an array is cut into one part for each rank.

use rankwire_runtime::error;
use rankwire_runtime::payload::Parcel;

use crate::Result;
use crate::fold::{Kernel, like, part};
use crate::team::Team;

pub(crate) enum Cuts {
    /// As `split_even` does.
    Even,
    /// The element at which each part starts, and then the array's length.
    At(Vec<usize>),
}

impl Cuts {
    pub(super) fn after(counts: &[usize], ranks: usize, len: usize) -> Result<Self> {
        let (given, total) =
            (counts.len(), counts.iter().map(|&count| count as u128).sum::<u128>());
        if given != ranks {
            return Err(error::invalid(format!("{given} counts were given for {ranks} ranks")));
        } else if total != len as u128 {
            return Err(error::invalid(format!(
                "the counts add up to {total}, but the array has {len} elements"
            )));
        }
        let mut cuts = vec![0];
        counts.iter().enumerate().for_each(|(rank, count)| cuts.push(cuts[rank] + count));
        Ok(Self::At(cuts))
    }

    pub(super) fn part(
        &self,
        team: Team,
        kernel: &dyn Kernel,
        array: &Parcel,
        rank: usize,
    ) -> Parcel {
        let (size, _) = kernel.layout();
        match self {
            Self::Even => part(kernel, array, rank, team.size),
            Self::At(cuts) => {
                like(array, array.bytes.slice(cuts[rank] * size..cuts[rank + 1] * size))
            }
        }
    }
}
