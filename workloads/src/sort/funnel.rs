//! Brings the other ranks' finished shares to rank 0, in order, when only it can reach the output.

use std::collections::VecDeque;
use std::iter::repeat_n;

use rankwire::{Buffer, Comm};

use super::budget::Budget;
use super::spool::Spool;
use super::stats::{Meter, Phase};
use crate::fault::Fault;

const CREDIT: u32 = 0;
const BLOCK: u32 = 1;
/// How many blocks may be on their way to rank 0.
const WINDOW: usize = 8;

/// Requests the other ranks' blocks a few ahead, and writes them. Rank 0 calls this with the size
/// of each rank's share.
pub async fn receive(
    comm: &Comm,
    sizes: Vec<u64>,
    mut write: impl FnMut(&[u8]) -> Result<(), Fault>,
    budget: &Budget,
    meter: &mut Meter,
) -> Result<(), Fault> {
    let (mut written, total) = (sizes[0], sizes.iter().sum());
    let mut turns = (sizes.into_iter().enumerate().skip(1))
        .flat_map(|(rank, size)| repeat_n(rank, (size as usize).div_ceil(budget.block())));
    let mut coming = VecDeque::new();
    loop {
        for rank in turns.by_ref().take(WINDOW - coming.len()) {
            coming.push_back(comm.recv::<Buffer<u8>>(rank, BLOCK));
            meter.wait(Phase::Write, comm.send(rank, CREDIT, [0_u8; 0])).await?;
        }
        let Some(block) = coming.pop_front() else { return Ok(()) };
        let block = meter.wait(Phase::Write, block).await?.data;
        write(&block)?;
        written += block.len() as u64;
        meter.reached(Phase::Write, written, Some(total));
    }
}

/// Sends each block of `spool` when rank 0 asks for it. Every other rank calls this.
pub async fn send(
    comm: &Comm,
    spool: &Spool,
    budget: &Budget,
    meter: &mut Meter,
) -> Result<(), Fault> {
    for block in spool.blocks(comm, budget.block()) {
        meter.wait(Phase::Write, comm.recv::<Buffer<u8>>(0, CREDIT)).await?;
        meter.wait(Phase::Write, comm.send(0, BLOCK, block?)).await?;
    }
    Ok(())
}
