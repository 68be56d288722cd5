//! Regular parts of a slice, such as a column of a matrix.

use rankwire_runtime::memory;

/// Selects blocks of elements at regular distances in a slice.
///
/// The first block starts where the slice does, and the last may be cut short by its end. So a column
/// of a matrix that is stored by rows is `Stride::every(width)` of `&matrix[column..]`, and three
/// columns are `Stride::blocks(3, width)` of the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "MPI_Type_vector")]
pub struct Stride {
    block: usize,
    step: usize,
}

impl Stride {
    /// One element in every `step`.
    ///
    /// # Panics
    /// If `step` is 0.
    #[must_use]
    #[track_caller]
    pub fn every(step: usize) -> Self {
        Self::blocks(1, step)
    }

    /// The first `block` elements in every `step`.
    ///
    /// # Panics
    /// If `block` is 0, or more than `step`.
    #[must_use]
    #[track_caller]
    pub fn blocks(block: usize, step: usize) -> Self {
        assert!(
            (1..=step).contains(&block),
            "a stride cannot take {block} elements in every {step}"
        );
        Self { block, step }
    }

    pub(crate) fn in_bytes<T>(self) -> memory::Stride {
        const { assert!(size_of::<T>() > 0, "the elements need a size") };
        if self.block == self.step {
            return memory::Stride::DENSE;
        }
        let [block, step] =
            [self.block, self.step].map(|count| count.saturating_mul(size_of::<T>()));
        memory::Stride { block, step }
    }
}
