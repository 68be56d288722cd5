//! Grids, whose ranks are in row-major order.

use std::iter::zip;

use rankwire::untyped;

use super::{Neighbors, Shape, Topology, place_among, rank_or_null, shape};
use crate::communicator::{Comm, Communicator, with_topology};
use crate::constants::UNDEFINED;
use crate::{Caller, Handle, Result};

pub(super) struct Grid(Vec<Axis>);

#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    is_periodic: bool,
}

impl Axis {
    fn wrap(self, coordinate: i64) -> Option<usize> {
        let wrapped = coordinate.rem_euclid(self.len as i64);
        (self.is_periodic || wrapped == coordinate).then_some(wrapped as usize)
    }
}

impl Grid {
    fn new(dims: &[i32], periods: &[bool]) -> Result<Self> {
        ensure!(
            dims.iter().all(|&len| len > 0),
            ERR_DIMS,
            "the dimensions {dims:?} are not all positive"
        );
        Ok(Self(
            zip(dims, periods)
                .map(|(&len, &is_periodic)| Axis { len: len as usize, is_periodic })
                .collect(),
        ))
    }

    fn size(&self) -> usize {
        self.stride(0)
    }

    /// The number of ranks in the axes from this one on.
    fn stride(&self, axis: usize) -> usize {
        self.0[axis..].iter().fold(1, |size, axis| size.saturating_mul(axis.len))
    }

    fn coordinate(&self, rank: usize, axis: usize) -> usize {
        rank / self.stride(axis + 1) % self.0[axis].len
    }

    fn coordinates(&self, rank: usize) -> Vec<i32> {
        (0..self.0.len()).map(|axis| self.coordinate(rank, axis) as i32).collect()
    }

    fn shift(&self, rank: usize, axis: usize, steps: i64) -> Option<usize> {
        let (here, stride) = (self.coordinate(rank, axis), self.stride(axis + 1));
        Some(rank - here * stride + self.0[axis].wrap(here as i64 + steps)? * stride)
    }

    fn seen_from(self, rank: usize) -> Topology {
        let around =
            (0..self.0.len()).flat_map(|axis| [-1, 1].map(|steps| self.shift(rank, axis, steps)));
        let sources = Vec::from_iter(around);
        let neighbors = Neighbors { destinations: sources.clone(), sources, are_paired: true };
        Topology { shape: Shape::Cartesian(self), neighbors }
    }
}

fn grid(comm: &Comm) -> Result<&Grid> {
    let Some(Shape::Cartesian(grid)) = shape(comm) else {
        return Err(error!(ERR_TOPOLOGY, "the communicator has no Cartesian topology"));
    };
    Ok(grid)
}

/// The length of an array that has an entry for each axis.
pub fn dimensions(comm: &Comm) -> usize {
    grid(comm).map_or(0, |grid| grid.0.len())
}

pub fn dims_create(nodes: i32, dims: &mut [i32]) -> Result<()> {
    ensure!(nodes > 0, ERR_ARG, "a grid cannot have {nodes} ranks");
    let divide = |left: i32, &len: &i32| {
        (len == 0).then_some(left).or((len > 0 && left % len == 0).then(|| left / len))
    };
    let free = dims.iter().filter(|&&len| len == 0).count();
    let left = dims.iter().try_fold(nodes, divide).filter(|&left| free > 0 || left == 1);
    let left = left
        .ok_or_else(|| error!(ERR_DIMS, "no grid of {nodes} ranks has the dimensions {dims:?}"))?;
    let chosen = untyped::balanced(left as usize, free);
    zip(dims.iter_mut().filter(|len| **len == 0), chosen)
        .for_each(|(len, chosen)| *len = chosen as i32);
    Ok(())
}

pub fn cart_create(
    caller: Caller,
    comm: &Comm,
    dims: &[i32],
    periods: &[bool],
    _: bool,
) -> Result<Handle<Communicator>> {
    let grid = Grid::new(dims, periods)?;
    let color = place_among(comm, grid.size())?.map(|_| 0);
    let key = grid.0.iter().map(|axis| 2 * axis.len as u64 + u64::from(axis.is_periodic));
    with_topology(caller.collective_on(key), comm, color, |rank| grid.seen_from(rank))
}

pub fn cart_sub(caller: Caller, comm: &Comm, remain: &[bool]) -> Result<Handle<Communicator>> {
    let grid = grid(comm)?;
    let dropped = (0..remain.len()).filter(|&axis| !remain[axis]);
    let color = dropped
        .map(|axis| grid.coordinate(comm.rank(), axis) * grid.stride(axis + 1))
        .sum::<usize>();
    let kept = Grid(
        zip(&grid.0, remain).filter(|&(_, &remains)| remains).map(|(&axis, _)| axis).collect(),
    );
    let call = caller.collective_on(remain.iter().map(|&remains| remains.into()));
    with_topology(call, comm, Some(color as u64), |rank| kept.seen_from(rank))
}

pub fn cart_map(comm: &Comm, dims: &[i32], periods: &[bool]) -> Result<i32> {
    Ok(place_among(comm, Grid::new(dims, periods)?.size())?.map_or(UNDEFINED, |rank| rank as i32))
}

pub fn cartdim_get(comm: &Comm) -> Result<i32> {
    Ok(grid(comm)?.0.len() as i32)
}

pub fn cart_get(comm: &Comm) -> Result<(Vec<i32>, Vec<bool>, Vec<i32>)> {
    let grid = grid(comm)?;
    let (dims, periods) = grid.0.iter().map(|axis| (axis.len as i32, axis.is_periodic)).unzip();
    Ok((dims, periods, grid.coordinates(comm.rank())))
}

pub fn cart_rank(comm: &Comm, coords: &[i32]) -> Result<i32> {
    let rank = zip(&grid(comm)?.0, coords)
        .try_fold(0, |rank, (axis, &at)| Some(rank * axis.len + axis.wrap(at.into())?));
    rank.map(|rank| rank as i32)
        .ok_or_else(|| error!(ERR_ARG, "the coordinates {coords:?} are outside the grid"))
}

pub fn cart_coords(comm: &Comm, rank: i32) -> Result<Vec<i32>> {
    Ok(grid(comm)?.coordinates(comm.peer(rank)?))
}

pub fn cart_shift(comm: &Comm, axis: i32, steps: i32) -> Result<(i32, i32)> {
    let grid = grid(comm)?;
    ensure!((axis as usize) < grid.0.len(), ERR_ARG, "the grid has no dimension {axis}");
    let shift = |steps| rank_or_null(grid.shift(comm.rank(), axis as usize, steps));
    Ok((shift(-i64::from(steps)), shift(steps.into())))
}
