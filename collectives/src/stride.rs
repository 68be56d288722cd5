//! Regular parts of a slice, such as a column of a matrix.

use rankwire_runtime::memory;

/// Selects evenly spaced blocks of elements in a slice, such as a column of a matrix.
///
/// The first block begins at the start of the slice, and the end of the slice may cut the last
/// block short. For a row-major matrix, apply `Stride::every(width)` to `&matrix[column..]` to
/// select one column, or `Stride::blocks(3, width)` to select three adjacent columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "MPI_Type_vector")]
pub struct Stride {
    block: usize,
    step: usize,
}

impl Stride {
    /// Selects the first element of every `step` elements.
    ///
    /// # Panics
    /// Panics if `step` is 0.
    #[must_use]
    #[track_caller]
    pub fn every(step: usize) -> Self {
        Self::blocks(1, step)
    }

    /// Selects the first `block` elements of every `step` elements.
    ///
    /// # Panics
    /// Panics if `block` is 0 or greater than `step`.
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
