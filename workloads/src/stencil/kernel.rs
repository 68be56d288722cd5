//! Many steps over one rank's cells, in place and in one pass through memory.
//!
//! A tile of cells is copied into the cache with `steps` more on each side. Every step spoils one
//! cell at each end, so after all of them exactly the tile is left, and is written back.
//!
//! In the cache a tile lies as four stretches side by side, one in each lane of a vector. A cell's
//! neighbours are then whole vectors rather than shifted ones, and several steps can be chained in
//! registers, at two additions per cell and step.

use multiversion::multiversion;

use super::Overflow;

const LANES: usize = 4;
/// Cells per lane: with its copy, a tile takes about half of a 512 KiB cache.
const STRETCH: usize = 4096;
/// Steps chained in registers. Each holds two of the sixteen.
const CHAINED: usize = 4;

type Row = [i64; LANES];

/// Advances `cells` by as many steps as each halo has cells. Gives the first step, counted from 1,
/// at which a sum that must fit in 64 bits did not; the cells then mean nothing.
pub(super) fn advance(
    lower: &[i64],
    cells: &mut [i64],
    upper: &[i64],
    overflow: Overflow,
) -> Option<usize> {
    let steps = lower.len();
    let mut failed: Option<usize> = None;
    // The old values from `steps` before the tile to `steps` after it.
    let mut window = lower.to_vec();
    let mut rows = Vec::new();
    for start in (0..cells.len()).step_by(LANES * STRETCH) {
        let len = (cells.len() - start).min(LANES * STRETCH);
        let (from, to) = (start + window.len() - steps, start + len + steps);
        let inside = |at: usize| at.min(cells.len());
        window.extend_from_slice(&cells[inside(from)..inside(to)]);
        window.extend_from_slice(&upper[from - inside(from)..to - inside(to)]);
        let step = advance_tile(&window, &mut rows, &mut cells[start..start + len], overflow);
        failed = failed.into_iter().chain(step).min();
        window.drain(..len);
    }
    failed
}

#[multiversion(targets("x86_64+avx2"))]
fn advance_tile(
    window: &[i64],
    rows: &mut Vec<Row>,
    tile: &mut [i64],
    overflow: Overflow,
) -> Option<usize> {
    let steps = (window.len() - tile.len()) / 2;
    let stretch = tile.len().div_ceil(LANES);
    // Lanes overlap rather than run over the end, so that every value in them is a true one.
    let starts: [usize; LANES] =
        std::array::from_fn(|lane| (lane * stretch).min(tile.len() - stretch));

    let height = stretch + 2 * steps;
    let [a, b, c, d] = starts.map(|start| &window[start..start + height]);
    rows.resize(height, [0; LANES]);
    let mut rows = &mut rows[..];
    for (at, row) in rows.iter_mut().enumerate() {
        *row = [a[at], b[at], c[at], d[at]];
    }

    match overflow {
        Overflow::Wrap => {
            for _ in 0..steps / CHAINED {
                rows = wrapping_steps::<CHAINED>(rows);
            }
            for _ in 0..steps % CHAINED {
                rows = wrapping_steps::<1>(rows);
            }
        }
        Overflow::Fail => {
            for step in 1..=steps {
                if overflows(rows) {
                    return Some(step);
                }
                rows = wrapping_steps::<1>(rows);
            }
        }
    }

    for (lane, start) in starts.into_iter().enumerate() {
        for (cell, row) in tile[start..start + stretch].iter_mut().zip(&*rows) {
            *cell = row[lane];
        }
    }
    None
}

/// Takes `STEPS` steps and gives the rows that are still good, `STEPS` fewer at each end.
#[inline(always)]
fn wrapping_steps<const STEPS: usize>(rows: &mut [Row]) -> &mut [Row] {
    // For each step, the last row that it was fed and the sum of the last two.
    let mut chain = [([0; LANES], [0; LANES]); STEPS];
    for row in rows.iter_mut() {
        let mut fed = *row;
        for (last, last_two) in &mut chain {
            let sum = add(*last_two, fed);
            (*last, *last_two) = (fed, add(*last, fed));
            fed = sum;
        }
        *row = fed;
        // Keeps the compiler from vectorising along the rows, with shuffles, instead of across them.
        std::hint::black_box(());
    }
    &mut rows[2 * STEPS..]
}

/// Whether the next step has a sum that leaves 64 bits.
#[inline(always)]
fn overflows(rows: &[Row]) -> bool {
    let cells = rows.as_flattened();
    let triples = cells.iter().zip(&cells[LANES..]).zip(&cells[2 * LANES..]);
    let signs = triples.fold(0, |signs, ((&a, &b), &c)| {
        let two = a.wrapping_add(b);
        let three = two.wrapping_add(c);
        // If both additions wrap, they wrap in opposite directions and the sum is right.
        signs | (((a ^ two) & (b ^ two)) ^ ((two ^ three) & (c ^ three)))
    });
    signs < 0
}

#[inline(always)]
fn add(a: Row, b: Row) -> Row {
    std::array::from_fn(|lane| a[lane].wrapping_add(b[lane]))
}
