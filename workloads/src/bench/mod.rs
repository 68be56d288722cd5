//! Times one operation by the method of `peers/mpi_bench.c`, so that the two can be compared.
//!
//! The time of an operation is the median over seven batches, each closed by a barrier and timed on
//! its slowest rank. Senders write their data afresh and receivers read each cache line, as in a
//! real program, so a link that passes a reference still pays for the memory traffic.
//!
//! ```
//! use rankwire::Local;
//! use rankwire_workloads::bench::{self, Operation};
//!
//! let times = Local::new(2)
//!     .run(async |mut world| Ok(bench::measure(&mut world, Operation::Bcast, 1024).await?))?;
//! println!("{:.2} us", times[0].microseconds());
//! # Ok::<(), rankwire::Error>(())
//! ```

mod calls;
mod contents;
mod operation;

use std::time::Instant;

use rankwire::{Comm, op::Max};
use tracing::{Instrument, info_span};

use calls::{Case, call};
use contents::{Checked, Touched};
pub use operation::Operation;

use crate::{agree, host};

const BATCHES: usize = 7;
const BATCH_SECONDS: f64 = 0.05;
/// What a library does once in its first collectives must not cut the batches short.
const FIRST_BARRIERS: usize = 16;

/// Why a measurement failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The name is not that of an [`Operation`].
    #[error("there is no operation `{name}`")]
    #[non_exhaustive]
    UnknownOperation {
        /// The name.
        name: String,
    },
    /// The operation is between two ranks, and the communicator has one.
    #[error("{operation} needs at least 2 ranks; try -n 2")]
    #[non_exhaustive]
    Alone {
        /// What was asked for.
        operation: Operation,
    },
    /// A rank would need more memory for one call than its host has.
    #[error("{operation} of {bytes} bytes needs more memory than a host has")]
    #[non_exhaustive]
    TooLarge {
        /// What was asked for.
        operation: Operation,
        /// The size that was asked for.
        bytes: usize,
    },
    /// The operation gave a wrong result.
    #[error("{operation} delivered wrong data to rank {rank}")]
    #[non_exhaustive]
    WrongData {
        /// What was measured.
        operation: Operation,
        /// The lowest rank that noticed.
        rank: usize,
    },
    /// Communication failed.
    #[error("{0}")]
    Comm(#[from] rankwire::Error),
}

/// How long one operation took.
#[derive(Clone, Copy, Debug)]
pub struct Measurement {
    microseconds: f64,
}

impl Measurement {
    /// The time of one operation: half a round trip for a pingpong, one message for a stream.
    pub fn microseconds(&self) -> f64 {
        self.microseconds
    }
}

/// Times `operation`, then runs it once more and checks every byte. All ranks call this and get the
/// same answer.
///
/// `bytes` is the message for the pingpongs, stream, bcast, reduce, the allreduces and copy, and one rank's block for
/// scatter, gather, allgather, alltoallv and reduce_scatter.
pub async fn measure(
    comm: &mut Comm,
    operation: Operation,
    bytes: usize,
) -> Result<Measurement, Error> {
    if comm.size() < 2 && operation.per_call() > 1 {
        return Err(Error::Alone { operation });
    }
    let fits = host::could_hold(bytes as u128 * operation.blocks(comm.size()) as u128);
    if agree::lowest_rank(agree::on(comm, (operation.name(), bytes)), !fits).await?.is_some() {
        return Err(Error::TooLarge { operation, bytes });
    }

    let case = &mut Case::new(operation, bytes);
    let calls = calibrate(comm, case).instrument(info_span!("calibrate")).await?;
    let mut seconds = [0.0; BATCHES];
    for slot in &mut seconds {
        *slot = batch(comm, case, calls).instrument(info_span!("batch", calls)).await?;
    }
    seconds.sort_by(f64::total_cmp);

    let mut checked = Checked::default();
    call(comm, case, &mut checked).instrument(info_span!("check")).await?;
    if let Some(rank) = agree::lowest_rank(comm, checked.wrong).await? {
        return Err(Error::WrongData { operation, rank });
    }
    let operations = calls * operation.per_call();
    Ok(Measurement { microseconds: seconds[BATCHES / 2] * 1e6 / operations as f64 })
}

/// Warms the links up and finds how many calls fill a batch.
async fn calibrate(comm: &mut Comm, case: &mut Case) -> rankwire::Result<usize> {
    for _ in 0..FIRST_BARRIERS {
        comm.barrier().await?;
    }
    let mut calls = 1;
    batch(comm, case, calls).await?;
    while batch(comm, case, calls).await? < BATCH_SECONDS {
        calls *= 2;
    }
    Ok(calls)
}

/// The seconds that the slowest rank takes for `calls` calls.
async fn batch(comm: &mut Comm, case: &mut Case, calls: usize) -> rankwire::Result<f64> {
    let mut contents = Touched::default();
    comm.barrier().await?;
    let start = Instant::now();
    for _ in 0..calls {
        call(comm, case, &mut contents).await?;
    }
    comm.barrier().await?;
    comm.allreduce_one(start.elapsed().as_secs_f64(), Max).await
}
