//! Moves every line to the rank whose share it is in, and merges it there.
//!
//! In each round every rank says from which ranks it wants a block, and an `alltoallv` brings
//! them. While those travel, it packs its next blocks and merges and writes the last ones. A rank
//! asks only where it is running low, so it holds a few blocks for each peer whatever the input.
//! A small input on many ranks takes the [`relay`] instead.

use rankwire::Comm;

use super::budget::{Budget, power_of_two_below};
use super::decode::Decoder;
use super::format::Format;
use super::merge::Merger;
use super::relay;
use super::runs::Runs;
use super::sink::Sink;
use super::splitters::{Shares, bytes_in};
use super::stats::{Meter, Phase};
use crate::fault::Fault;

/// What a rank tells each of its sources in a round.
const HAVE_ALL: u8 = 0;
const NOT_YET: u8 = 1;
const SEND: u8 = 2;

pub async fn exchange(
    comm: &mut Comm,
    runs: &Runs,
    shares: Shares,
    format: &Format,
    sink: &mut Sink,
    budget: &Budget,
    meter: &mut Meter,
) -> Result<(), Fault> {
    let (me, ranks) = (comm.rank(), comm.size());
    let spare = budget.for_lines().saturating_sub(runs.footprint(ranks, budget));
    let (encoder, top) = (&format.encoder, if me == 0 { &format.top[..] } else { &[] });
    let decoder = &mut Decoder::new(format, shares.preceding.as_deref(), &budget.cores);
    let unique = format.unique && !encoder.has_keys();
    if relay::suits(&shares, budget) {
        let text = relay::relay(comm, runs, shares.ranges, budget, meter).await?;
        let (share, mut merged) = (text.len() as u64, vec![0; text.len()]);
        let lines = top.len() as u64 + encoder.decoded_lines_len(&text);
        sink.prepare(comm, lines, spare, budget, meter).await?;
        sink.write(top, &budget.cores)?;
        meter.counters.bytes = share;
        meter.reached(Phase::Exchange, share, Some(share));
        let mut merger = Merger::new([share].into_iter(), runs.order, unique);
        merger.follow(shares.preceding);
        merger.push(0, text.into());
        return drain(&mut merger, &mut merged, decoder, sink, budget, meter);
    }

    // Each rank learns the size of its share as records, and an upper bound on its size as lines.
    // No share follows the last rank's, so its lines need not be measured.
    let sizes = shares.ranges.iter().enumerate().map(|(rank, ranges)| {
        let is_exact = sink.needs_sizes() && rank + 1 < ranks;
        let lines = is_exact.then(|| runs.decoded_len(ranges, encoder, budget)).transpose()?;
        Ok([bytes_in(ranges), lines.unwrap_or(bytes_in(ranges))])
    });
    let sizes = comm.alltoallv(sizes.collect::<Result<_, Fault>>()?);
    let sizes = meter.wait(Phase::Exchange, sizes).await?;
    let [share, lines] = [0, 1].map(|at| sizes.iter().map(|size| size[at]).sum::<u64>());
    sink.prepare(comm, top.len() as u64 + lines, spare, budget, meter).await?;
    sink.write(top, &budget.cores)?;

    // Blocks stay a small part of a small input, or they would be most of its memory.
    let pair = shares.total as usize / (ranks * ranks);
    let block = budget.block().min(power_of_two_below((pair / 16).max(32 << 10)));
    let mut senders = Vec::new();
    for ranges in shares.ranges {
        let mut reader = runs.reader(ranges, ranks, budget);
        let packed = Some(reader.next(comm, block, budget)?);
        senders.push((reader, packed));
    }
    let mut merger = Merger::new(sizes.iter().map(|size| size[0]), runs.order, unique);
    merger.follow(shares.preceding);
    let mut merged = vec![0; block * ranks.min(4)];

    loop {
        meter.reached(Phase::Exchange, meter.counters.bytes, Some(share));
        let word = |source| match merger.due(source) {
            0 => HAVE_ALL,
            _ if merger.queued(source) < 2 * block => SEND,
            _ => NOT_YET,
        };
        let words = comm.allgather((0..ranks).map(word).collect::<Vec<_>>());
        let words = meter.wait(Phase::Exchange, words).await?;
        if words.iter().all(|words| words.iter().all(|&word| word == HAVE_ALL)) {
            return drain(&mut merger, &mut merged, decoder, sink, budget, meter);
        }

        let blocks = senders
            .iter_mut()
            .zip(&words)
            .map(|((_, packed), words)| packed.take_if(|_| words[me] == SEND).unwrap_or_default());
        let arriving = comm.alltoallv(blocks.collect());
        let pack = || {
            for (reader, packed) in senders.iter_mut().filter(|(_, packed)| packed.is_none()) {
                *packed = Some(reader.next(comm, block, budget)?);
            }
            Ok::<_, Fault>(())
        };
        let (packed, drained) = budget
            .cores
            .join(pack, || drain(&mut merger, &mut merged, decoder, sink, budget, meter));
        packed.and(drained)?;

        for (source, block) in meter.wait(Phase::Exchange, arriving).await?.into_iter().enumerate()
        {
            meter.counters.bytes += block.len() as u64;
            merger.push(source, block);
        }
    }
}

/// Merges and writes as far as the blocks at hand allow.
fn drain(
    merger: &mut Merger,
    merged: &mut Vec<u8>,
    decoder: &mut Decoder,
    sink: &mut Sink,
    budget: &Budget,
    meter: &mut Meter,
) -> Result<(), Fault> {
    meter.worked(Phase::Exchange);
    loop {
        merged.resize(merged.len().max(merger.longest_head()), 0);
        let mut filled = None;
        while let Some(written) = merger.merge(&mut merged[filled.unwrap_or(0)..], &budget.cores) {
            *filled.get_or_insert(0) += written;
        }
        meter.counters.lines = merger.lines();
        meter.worked(Phase::Merge);
        let Some(filled) = filled else { return Ok(()) };
        for lines in decoder.decode(&merged[..filled], &budget.cores) {
            sink.write(lines, &budget.cores)?;
        }
        meter.worked(Phase::Write);
    }
}
