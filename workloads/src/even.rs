//! Equal parts of a length.

use std::ops::Range;

/// Where part `index` of `parts` equal parts of `total` starts.
pub fn cut(total: u64, index: usize, parts: usize) -> u64 {
    (u128::from(total) * index as u128 / parts as u128) as u64
}

pub fn part(total: u64, index: usize, parts: usize) -> Range<u64> {
    cut(total, index, parts)..cut(total, index + 1, parts)
}
