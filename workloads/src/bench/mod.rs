//! This module times one operation. It uses the method of `peers/mpi_bench.c`, so that the results
//! of the two can be compared.
//!
//! The time of an operation is the median of seven batches. Each batch ends with a barrier and is
//! timed on its slowest rank. As in a real program, senders write their data for every call and
//! receivers read each cache line. A link that passes data by reference therefore still pays for
//! the memory traffic.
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
/// These barriers come first, so that a library's one-time setup does not make the batches too
/// short.
const FIRST_BARRIERS: usize = 16;

/// The error of a failed measurement.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No [`Operation`] has this name.
    #[error("there is no operation `{name}`")]
    #[non_exhaustive]
    UnknownOperation {
        /// The name that was given.
        name: String,
    },
    /// The operation needs two ranks, but the communicator has only one.
    #[error("{operation} needs at least 2 ranks; try -n 2")]
    #[non_exhaustive]
    Alone {
        /// The requested operation.
        operation: Operation,
    },
    /// A rank would need more memory for one call than its host has.
    #[error("{operation} of {bytes} bytes needs more memory than a host has")]
    #[non_exhaustive]
    TooLarge {
        /// The requested operation.
        operation: Operation,
        /// The requested size in bytes.
        bytes: usize,
    },
    /// The operation gave a wrong result.
    #[error("{operation} delivered wrong data to rank {rank}")]
    #[non_exhaustive]
    WrongData {
        /// The operation that was measured.
        operation: Operation,
        /// The lowest rank that received wrong data.
        rank: usize,
    },
    /// Communication failed.
    #[error("{0}")]
    Comm(#[from] rankwire::Error),
}

/// The measured time of one operation.
#[derive(Clone, Copy, Debug)]
pub struct Measurement {
    microseconds: f64,
}

impl Measurement {
    /// Returns the time of one operation. For a pingpong that is half a round trip, and for a
    /// stream it is one message.
    pub fn microseconds(&self) -> f64 {
        self.microseconds
    }
}

/// Times `operation`, then runs it once more and checks every byte. All ranks must call this, and
/// all get the same result.
///
/// For the pingpongs, stream, bcast, reduce, the allreduces and copy, `bytes` is the size of the
/// message. For scatter, gather, allgather, alltoallv and reduce_scatter, it is the size of one
/// rank's block.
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
