//! Moves a small input's lines to their ranks in a few hops.
//!
//! An `alltoallv` takes a link and a message for every pair of ranks, however little they have for
//! each other. Here, as in Bruck's algorithm, a rank sends in hop k only to the one 2^k after it:
//! all the lines whose remaining distance has that bit. Lines that meet on the way are merged.
//!
//! With p ranks there are log p hops. In each hop, a rank sends about half of what it holds.

use std::ops::Range;

use rankwire::{Comm, Value};

use super::budget::{Budget, SMALLEST_BLOCK};
use super::line::Order;
use super::merge::merge_whole;
use super::runs::Runs;
use super::splitters::Shares;
use super::stats::{Meter, Phase};
use crate::fault::Fault;

/// The tag after those of the funnel.
const HOP: u32 = 2;
/// Up to this many ranks, a link for every pair costs little.
const FEW_RANKS: usize = 16;

/// Whether the ranks are many, have less than a block for each other on average, and can hold it
/// all in the memory that is meant for blocks. It is the same on all ranks.
pub fn suits(shares: &Shares, budget: &Budget) -> bool {
    let ranks = shares.ranges.len();
    ranks > FEW_RANKS
        && shares.total as usize <= SMALLEST_BLOCK * ranks * ranks
        && shares.most_read as usize <= 2 * budget.block() * ranks
}

/// Sends each rank its `ranges` of the runs, and gives this rank's share in order.
pub async fn relay(
    comm: &Comm,
    runs: &Runs,
    ranges: Vec<Vec<Range<u64>>>,
    budget: &Budget,
    meter: &mut Meter,
) -> Result<Vec<u8>, Fault> {
    let (me, ranks) = (comm.rank(), comm.size());
    let mut parts = vec![Vec::new(); ranks];
    for (part, ranges) in parts.iter_mut().zip(ranges) {
        let mut reader = runs.reader(ranges, ranks, budget);
        while let block @ [_, ..] = &*reader.next(comm, budget.block(), budget)? {
            part.extend_from_slice(block);
        }
    }
    parts.rotate_left(me);

    // Part i is for the rank that is i * distance after this one.
    let mut distance = 1;
    while parts.len() > 1 {
        let onward: Vec<_> = parts.iter_mut().skip(1).step_by(2).map(std::mem::take).collect();
        parts = parts.into_iter().step_by(2).collect();
        let sent = comm.send((me + distance) % ranks, HOP, comm.value(&onward)?);
        let arriving = comm.recv::<Value<Vec<Vec<u8>>>>((me + ranks - distance) % ranks, HOP);
        let arrived = meter.wait(Phase::Exchange, arriving).await?.data;
        for (part, more) in parts.iter_mut().zip(arrived.iter()) {
            *part = merged(part, more, runs.order);
        }
        meter.worked(Phase::Merge);
        meter.wait(Phase::Exchange, sent).await?;
        distance *= 2;
    }
    Ok(parts.remove(0))
}

fn merged(one: &[u8], other: &[u8], order: Order) -> Vec<u8> {
    let mut both = vec![0; one.len() + other.len()];
    merge_whole(vec![one, other], order, false, &mut both);
    both
}
