//! This module runs a three-point stencil on a ring of 64-bit integers. Each step sets
//! `A[i] = A[i-1] + A[i] + A[i+1]` from the previous step's values.
//!
//! ```
//! use rankwire::Local;
//! use rankwire_workloads::stencil::{self, Cells, Overflow};
//!
//! let results = Local::new(3).run(async |mut world| {
//!     let whole = (world.rank() == 0).then(|| Cells::copy_of(&[1, 2, 3, 4, 5])).transpose()?;
//!     let mut part = stencil::scatter(&mut world, whole).await?;
//!     stencil::advance(&mut world, &mut part, 1, Overflow::Fail).await?;
//!     Ok(stencil::gather(&mut world, part).await?)
//! })?;
//! assert_eq!(results[0].as_deref(), Some(&[8, 6, 9, 12, 10][..]));
//! # Ok::<(), rankwire::Error>(())
//! ```

mod cells;
mod distribute;
mod files;
mod kernel;

use rankwire::Comm;
use tracing::{Instrument, info_span};

pub use cells::Cells;
pub use distribute::{gather, scatter};

use crate::{agree, table};

/// The most steps taken between two exchanges, and so the deepest halo.
const DEEPEST: usize = 120;

/// Selects what happens when a sum overflows 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overflow {
    /// All ranks get [`Error::Overflow`].
    Fail,
    /// The sum wraps around.
    Wrap,
}

/// The error of a failed stencil.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A sum overflowed 64 bits.
    #[error("a sum leaves 64 bits at step {step}; take fewer steps, or pass --wrap")]
    #[non_exhaustive]
    Overflow {
        /// The first step in which a sum overflowed, counted from 1.
        step: u64,
    },
    /// The cells do not fit in memory.
    #[error("{cells} cells do not fit in a host's memory")]
    #[non_exhaustive]
    TooLarge {
        /// The number of cells that were requested.
        cells: usize,
    },
    /// The input cannot be read.
    #[error(transparent)]
    Input(#[from] table::Error),
    /// Communication failed.
    #[error("{0}")]
    Comm(#[from] rankwire::Error),
}

/// Advances the stencil by `steps` steps. The ranks' parts, in rank order, form the ring. All ranks
/// must call this with the same `steps` and `overflow`.
///
/// A part may have any length, including 0. After an error, the values in the parts are
/// unspecified.
pub async fn advance(
    comm: &mut Comm,
    part: &mut [i64],
    steps: u64,
    overflow: Overflow,
) -> Result<(), Error> {
    let lengths = agree::on(comm, (steps, overflow as u8)).allgather([part.len()]).await?;
    let holders: Vec<usize> = (0..comm.size()).filter(|&rank| lengths[rank][0] > 0).collect();
    // A halo comes from one neighbour, so it is no deeper than the shortest part.
    let Some(shortest) = holders.iter().map(|&rank| lengths[rank][0]).min() else { return Ok(()) };

    let mut failed = None;
    if let Some(mut holders) = comm.subset(&holders).await? {
        failed = step_ring(&mut holders, part, steps, shortest.min(DEEPEST), overflow).await?;
    }
    // Ranks without cells have yet to hear of an overflow.
    match agree::least(comm, failed).await? {
        Some(step) => Err(Error::Overflow { step }),
        None => Ok(()),
    }
}

/// Exchanges halos `depth` cells deep, takes `depth` steps, and repeats. Gives the step that
/// overflowed, if one did.
async fn step_ring(
    comm: &mut Comm,
    part: &mut [i64],
    steps: u64,
    depth: usize,
    overflow: Overflow,
) -> rankwire::Result<Option<u64>> {
    let mut ring = comm.grid([comm.size()], [true]).await?;
    for done in (0..steps).step_by(depth) {
        let depth = (steps - done).min(depth as u64) as usize;
        let exchange = ring.exchange(0, &part[..depth], &part[part.len() - depth..]);
        let halo = exchange.instrument(info_span!("halo", depth)).await?;
        let (lower, upper) = halo.lower.zip(halo.upper).expect("a ring has no open edge");

        let failed = info_span!("steps", done, depth)
            .in_scope(|| kernel::advance(&lower, part, &upper, overflow));
        if overflow == Overflow::Fail
            && let Some(step) = agree::least(comm, failed.map(|step| done + step as u64)).await?
        {
            return Ok(Some(step));
        }
    }
    Ok(None)
}
