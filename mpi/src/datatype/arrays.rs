//! Parts of arrays with several dimensions.

use super::constructors::derive_from;
use super::typemap::{Typemap, times};
use super::{Datatype, Type};
use crate::constants::*;
use crate::edge::Facts;
use crate::{Handle, Result};

/// Builds an array from its fastest dimension outwards. `select` is given a dimension and the map of one
/// step along it, and gives the steps that are wanted.
fn array(
    old: &Type,
    sizes: &[i64],
    order: i32,
    select: impl Fn(usize, &Typemap) -> Result<Typemap>,
) -> Result<Typemap> {
    ensure!(!sizes.is_empty(), ERR_DIMS, "the array has no dimensions");
    let mut axes = Vec::from_iter(0..sizes.len());
    match order {
        ORDER_C => axes.reverse(),
        ORDER_FORTRAN => {}
        _ => return Err(error!(ERR_ARG, "the order is neither MPI_ORDER_C nor MPI_ORDER_FORTRAN")),
    }
    axes.into_iter().try_fold(old.map.clone(), |step, axis| {
        ensure!(sizes[axis] >= 0, ERR_ARG, "dimension {axis} has the size {}", sizes[axis]);
        select(axis, &step)?.resize(0, times(sizes[axis], step.extent())?)
    })
}

fn range(step: &Typemap, start: i64, len: i64) -> Result<Typemap> {
    step.contiguous(len)?.shift(times(start, step.extent())?)
}

pub fn type_create_subarray(
    sizes: &[i64],
    subsizes: &[i64],
    starts: &[i64],
    order: i32,
    old: &Datatype,
) -> Result<Handle<Type>> {
    let map = array(old, sizes, order, |axis, step| {
        let (size, start, len) = (sizes[axis], starts[axis], subsizes[axis]);
        ensure!(
            start >= 0 && len >= 0 && start + len <= size,
            ERR_ARG,
            "{len} elements from {start} on do not fit dimension {axis}, which has {size}"
        );
        range(step, start, len)
    })?;
    let integers = [&[sizes.len() as i64], sizes, subsizes, starts, &[order.into()]];
    derive_from(old, map, COMBINER_SUBARRAY, &integers, &[])
}

#[expect(clippy::too_many_arguments, reason = "they are the standard's")]
pub fn type_create_darray(
    facts: &Facts,
    size: i32,
    rank: i32,
    sizes: &[i64],
    distributions: &[i32],
    blocks: &[i32],
    grid: &[i32],
    order: i32,
    old: &Datatype,
) -> Result<Handle<Type>> {
    let product = |dims: &[i32]| {
        dims.iter().try_fold(1_i32, |all, &len| all.checked_mul(len).filter(|_| len > 0))
    };
    ensure!(
        product(grid) == Some(size),
        ERR_ARG,
        "the grid {grid:?} does not have {size} processes"
    );
    ensure!((0..size).contains(&rank), ERR_RANK, "rank {rank} is not among {size} processes");
    let map = array(old, sizes, order, |axis, step| {
        let (len, processes) = (sizes[axis], i64::from(grid[axis]));
        let mine = i64::from(rank / product(&grid[axis + 1..]).unwrap_or(1)) % processes;
        let given = Some(blocks[axis]).filter(|&block| block != facts.default_block).map(i64::from);
        // Every distribution is cyclic, with some length of block.
        let block = match distributions[axis] {
            DISTRIBUTE_NONE => return range(step, 0, len),
            DISTRIBUTE_BLOCK => given.unwrap_or(((len + processes - 1) / processes).max(1)),
            DISTRIBUTE_CYCLIC => given.unwrap_or(1),
            _ => return Err(error!(ERR_ARG, "dimension {axis} has no valid distribution")),
        };
        ensure!(
            block > 0 && (distributions[axis] == DISTRIBUTE_CYCLIC || block * processes >= len),
            ERR_ARG,
            "blocks of {block} cannot cover dimension {axis}"
        );
        let (first, period) = (mine * block, processes * block);
        let whole = (len - first + period - block).max(0) / period;
        let last = first + whole * period;
        let blocks = range(step, first, block)?.repeat(whole, times(period, step.extent())?);
        Typemap::join([blocks, range(step, last, (len - last).max(0))])
    })?;
    let wide = |numbers: &[i32]| Vec::from_iter(numbers.iter().map(|&number| i64::from(number)));
    let integers = [
        &[size.into(), rank.into(), sizes.len() as i64],
        sizes,
        &wide(distributions),
        &wide(blocks),
        &wide(grid),
        &[order.into()],
    ];
    derive_from(old, map, COMBINER_DARRAY, &integers, &[])
}
