//! Which rank takes which block of an array, and the tiles in which it is read.

use std::ops::Range;

use rankwire::even_part;

use crate::table::npy::Array;

/// Small enough to stay in the cache between being read and being reduced.
const TILE_BYTES: u64 = 128 << 10;

/// Elements that lie next to each other in the file: whole lines, or a stretch of one.
#[derive(Clone, Debug)]
pub(super) struct Tile {
    pub rank: usize,
    /// The first element's line and place in it, counted within the rank's block.
    pub line: usize,
    pub column: usize,
    pub width: usize,
    /// The elements, counted from the start of the array.
    pub elements: Range<u64>,
}

impl Tile {
    pub fn len(&self) -> usize {
        (self.elements.end - self.elements.start) as usize
    }
}

/// An array cut into a grid of blocks, one for each rank, in row-major order.
#[derive(Clone, Copy, Debug)]
pub(super) struct Blocks {
    pub dims: [usize; 2],
    shape: [u64; 2],
    tile: u64,
}

impl Blocks {
    /// Takes the grid whose largest block is smallest. Whole lines are read with fewer calls, so
    /// within 3% of that it takes the grid that cuts them least.
    pub fn new(array: &Array, ranks: usize) -> Self {
        let grids = || (1..=ranks).filter(|&n| ranks.is_multiple_of(n)).map(|n| [ranks / n, n]);
        let largest = |[down, across]: [usize; 2]| {
            array.lines.div_ceil(down as u64) * array.width.div_ceil(across as u64)
        };
        let best = grids().map(largest).min().unwrap_or_default();
        let dims = grids().find(|&dims| largest(dims) <= best + best / 32).unwrap_or([ranks, 1]);
        Self {
            dims,
            shape: [array.lines, array.width],
            tile: TILE_BYTES / array.element.size as u64,
        }
    }

    /// The lines (axis 0) or the columns (axis 1) of the blocks at `coordinate` on that axis.
    pub fn range(self, axis: usize, coordinate: usize) -> Range<u64> {
        let part = even_part(self.shape[axis] as usize, coordinate, self.dims[axis]);
        part.start as u64..part.end as u64
    }

    /// Every tile, in the file's order.
    pub fn tiles(self) -> impl Iterator<Item = Tile> {
        (0..self.dims[0]).flat_map(move |down| self.tiles_in(down, 0..self.dims[1]))
    }

    /// The tiles of one rank, in the file's order.
    pub fn tiles_of(self, rank: usize) -> impl Iterator<Item = Tile> {
        let across = rank % self.dims[1];
        self.tiles_in(rank / self.dims[1], across..across + 1)
    }

    fn tiles_in(self, down: usize, across: Range<usize>) -> impl Iterator<Item = Tile> {
        let (lines, width) = (self.range(0, down), self.shape[1]);
        let height = if self.dims[1] == 1 { (self.tile / width).max(1) } else { 1 };
        let Range { start: top, end: bottom } = lines;
        lines.step_by(height as usize).flat_map(move |line| {
            let last_line = (line + height).min(bottom) - 1;
            across.clone().flat_map(move |across| {
                let Range { start: left, end: right } = self.range(1, across);
                (left..right).step_by(self.tile as usize).map(move |column| {
                    let end = (column + self.tile).min(right);
                    Tile {
                        rank: down * self.dims[1] + across,
                        line: (line - top) as usize,
                        column: (column - left) as usize,
                        width: (end - column) as usize,
                        elements: line * width + column..last_line * width + end,
                    }
                })
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::npy::{Element, Kind};

    #[test]
    fn any_shape_is_covered_in_order_and_shared_fairly() {
        let element = Element { kind: Kind::Float, size: 8, big_endian: false };
        for (lines, width) in [(1, 100_000), (3, 40_001), (9, 1000), (1000, 1000), (100_000, 2)] {
            for ranks in 1..=17 {
                let array = Array::new(element, lines, width);
                let (mut next, mut shares) = (0, vec![0; ranks]);
                for tile in Blocks::new(&array, ranks).tiles() {
                    assert_eq!(tile.elements.start, next);
                    assert!((tile.elements.end - next) * 8 <= TILE_BYTES);
                    shares[tile.rank] += tile.elements.end - next;
                    next = tile.elements.end;
                }
                assert_eq!(next, lines * width);
                let fair = next as f64 / ranks as f64;
                assert!(shares.iter().all(|&share| share as f64 <= 1.05 * fair), "{shares:?}");
            }
        }
    }
}
