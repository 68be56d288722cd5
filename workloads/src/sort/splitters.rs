//! Finds the lines at which the sorted whole is cut into shares of equal bytes.
//!
//! In each round the ranks sample their runs by bytes, rank 0 picks the samples that seem nearest
//! to the cuts and broadcasts them, and a sum tells where each of them truly lies. A cut is made at
//! a splitter that lies near enough. For the other cuts, the next round samples only between the
//! splitters on either side. Equal lines are ordered by where they are held, so a cut can fall
//! among them.
//!
//! A sample holds only the start of a long line, and as a splitter it stands for all lines that start
//! so. Only if a cut must fall among those does the next round take longer samples.
//!
//! Because the balance is measured, a share exceeds the mean by at most 2% and one line. The search
//! takes a few rounds of a gather, a bcast and an allreduce.

use std::cmp::Ordering;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use rankwire::op::{Max, Sum};
use rankwire::{Comm, Value, even_part};

use super::budget::Budget;
use super::line::Order;
use super::runs::Runs;
use super::stats::{Meter, Phase};
use crate::fault::Fault;

const SAMPLES_PER_RANK: usize = 256;
/// A cut may miss its place by the mean share divided by this.
const PRECISION: u64 = 100;
/// How much of a line a sample holds at first.
const FIRST_REACH: usize = 4 << 10;

/// How one rank's runs are divided.
pub struct Shares {
    /// For each rank, its range of each run.
    pub ranges: Vec<Vec<Range<u64>>>,
    /// The line just before this rank's share, or a start of it that no later line has.
    pub preceding: Option<Vec<u8>>,
    /// The bytes of all ranks together.
    pub total: u64,
    /// The bytes of the rank that has read the most.
    pub most_read: u64,
}

#[derive(rkyv::Archive, rkyv::Serialize)]
struct Sample {
    /// The start of the line, up to the current length of a sample.
    line: Vec<u8>,
    /// The length of the whole line.
    len: u64,
    rank: u64,
    offset: u64,
    /// How many sampled bytes fell in the line.
    weight: u64,
}

/// A place between two lines of the sorted whole.
#[derive(Clone)]
struct Place {
    /// The bytes before it on all ranks.
    global: u64,
    /// Where it falls in each of this rank's runs.
    local: Vec<u64>,
}

/// A cut that is still to be made, and the places between which it lies.
struct Search {
    /// The rank whose share starts here.
    rank: usize,
    target: u64,
    low: Place,
    high: Place,
}

impl Search {
    fn narrow(&mut self, low: Option<&Place>, high: Option<&Place>) {
        if let Some(low) = low.filter(|low| low.global > self.low.global) {
            self.low = low.clone();
        }
        if let Some(high) = high.filter(|high| high.global < self.high.global) {
            self.high = high.clone();
        }
    }
}

pub async fn split(
    comm: &mut Comm,
    runs: &Runs,
    budget: &Budget,
    meter: &mut Meter,
) -> Result<Shares, Fault> {
    let (me, ranks, extents) = (comm.rank(), comm.size(), runs.extents());
    let read = bytes_in(&extents);
    let total = comm.allreduce_one(read, Sum);
    let most = comm.allreduce_one([runs.longest as u64, read], Max);
    let total = meter.wait(Phase::Split, total).await?;
    let [longest, most_read] = meter.wait(Phase::Split, most).await?;
    let tolerance = total / ranks as u64 / PRECISION;

    let low = Place { global: 0, local: extents.iter().map(|run| run.start).collect() };
    let high = Place { global: total, local: extents.iter().map(|run| run.end).collect() };
    let mut cuts = vec![low.local.clone(); ranks];
    cuts.push(high.local.clone());
    let mut searches: Vec<_> = (1..ranks)
        .map(|rank| (rank, even_part(total as usize, rank, ranks).start as u64))
        .filter(|_| total > 0)
        .map(|(rank, target)| Search { rank, target, low: low.clone(), high: high.clone() })
        .collect();
    let (mut preceding, mut round, mut reach) = (None, 0, FIRST_REACH);

    while !searches.is_empty() {
        round += 1;
        let affordable = budget.for_samples() / (reach.min(longest as usize) + size_of::<Sample>());
        let count = affordable.clamp(2, SAMPLES_PER_RANK * ranks) as u64;
        let samples = comm.value(&sample(runs, &searches, count, reach, me, round)?)?;
        let samples = meter.wait(Phase::Split, comm.gather(0, samples)).await?;
        let picked = samples.map(|samples| comm.value(&pick(&samples, &searches, runs.order)));
        let splitters = meter.wait(Phase::Split, comm.bcast(0, picked.transpose()?)).await?;

        let sides = splitters.iter().map(|splitter| locate(runs, &extents, me, splitter, reach));
        let sides = sides.collect::<Result<Vec<_>, _>>()?;
        let start_sum: u64 = low.local.iter().sum();
        let mine = sides.iter().flatten().map(|side| side.iter().sum::<u64>() - start_sum);
        let global = comm.allreduce(mine.collect::<Vec<_>>(), Sum);
        let global = meter.wait(Phase::Split, global).await?;

        let places = sides.into_iter().zip(global.chunks(2)).map(|([before, after], global)| {
            (Place { global: global[0], local: before }, Place { global: global[1], local: after })
        });
        let (places, mut needs_more) = (places.collect::<Vec<_>>(), false);
        searches.retain_mut(|search| {
            // The splitters are in order, so only the two around the target tell anything.
            let next =
                places.partition_point(|(_, after)| after.global + tolerance <= search.target);
            if let Some((before, after)) = places.get(next) {
                let is_near = |place: &Place| place.global <= search.target + tolerance;
                let is_one_line = after.global - before.global == splitters[next].len + 1;
                if is_near(after) || is_near(before) && is_one_line {
                    cuts[search.rank] = after.local.clone();
                    if search.rank == me {
                        preceding = Some(splitters[next].line.to_vec());
                    }
                    return false;
                }
                if is_near(before) {
                    needs_more = true;
                    search.narrow(Some(before), Some(after));
                } else {
                    search.narrow(None, Some(before));
                }
            }
            search.narrow(places[..next].last().map(|(_, after)| after), None);
            true
        });
        reach *= if needs_more { 4 } else { 1 };
    }
    let between = |cuts: &[Vec<u64>]| cuts[0].iter().zip(&cuts[1]).map(|(&a, &b)| a..b).collect();
    Ok(Shares { ranges: cuts.windows(2).map(between).collect(), preceding, total, most_read })
}

pub fn bytes_in(ranges: &[Range<u64>]) -> u64 {
    ranges.iter().map(|range| range.end - range.start).sum()
}

/// The stretches of the sorted whole that are still searched, each with the searches in it. Every
/// splitter narrows every search, so two stretches are the same or do not overlap.
fn stretches(searches: &[Search]) -> impl Iterator<Item = (u64, &[Search])> {
    let groups = searches.chunk_by(|a, b| a.low.global == b.low.global);
    groups.map(|group| (group[0].high.global - group[0].low.global, group))
}

/// Takes lines at even steps, such that all ranks together take about `count`.
fn sample(
    runs: &Runs,
    searches: &[Search],
    count: u64,
    reach: usize,
    me: usize,
    round: u32,
) -> Result<Vec<Sample>, Fault> {
    let step = stretches(searches).map(|(bytes, _)| bytes).sum::<u64>().div_ceil(count);
    let mut samples = Vec::new();
    for (_, group) in stretches(searches) {
        for (&low, &high) in group[0].low.local.iter().zip(&group[0].high.local) {
            // Runs that start at different points of a step err in different directions.
            let mut hasher = DefaultHasher::new();
            (me, round, low).hash(&mut hasher);
            let mut at = low + hasher.finish() % step;
            while at < high {
                let (offset, line) = runs.line_at(at)?;
                let weight = (offset + line.len() as u64 - at) / step + 1;
                let (len, line) = (line.len() as u64, line[..line.len().min(reach)].to_vec());
                samples.push(Sample { line, len, rank: me as u64, offset, weight });
                at += weight * step;
            }
        }
    }
    Ok(samples)
}

/// Picks for each search the sample that has the right part of the weight before it.
fn pick(samples: &[Value<Vec<Sample>>], searches: &[Search], order: Order) -> Vec<Sample> {
    let mut samples: Vec<_> = samples.iter().flat_map(|samples| samples.iter()).collect();
    samples.sort_unstable_by(|a, b| compare(order, &a.line, a.holder(), b));
    let weight: u64 = samples.iter().map(|sample| sample.weight.to_native()).sum();

    let (mut targets, mut bytes) = (Vec::new(), 0);
    for (stretch, group) in stretches(searches) {
        let within = |search: &Search| search.target.saturating_sub(search.low.global);
        targets.extend(group.iter().map(|search| bytes + within(search)));
        bytes += stretch;
    }
    let (mut passed, mut reached) = (0, 0);
    samples.retain(|sample| {
        passed += sample.weight.to_native();
        let estimate = even_part(bytes as usize, passed as usize - 1, weight as usize).end as u64;
        let before = std::mem::replace(&mut reached, targets.partition_point(|&at| at < estimate));
        reached > before
    });
    let own = |sample: &ArchivedSample| {
        let (rank, offset) = sample.holder();
        Sample { line: sample.line.to_vec(), len: sample.len.to_native(), rank, offset, weight: 1 }
    };
    samples.into_iter().map(own).collect()
}

/// Finds the places just before and just after `splitter` in each run.
fn locate(
    runs: &Runs,
    extents: &[Range<u64>],
    me: usize,
    splitter: &ArchivedSample,
    reach: usize,
) -> Result<[Vec<u64>; 2], Fault> {
    let is_whole = splitter.line.len() < reach;
    let search = |is_before: fn(Ordering) -> bool| -> Result<Vec<u64>, Fault> {
        let in_run = |&Range { start: mut low, end: mut high }: &Range<u64>| {
            while low < high {
                let (offset, line) = runs.line_at(low.midpoint(high))?;
                if is_before(match is_whole {
                    true => compare(runs.order, &line, (me as u64, offset), splitter),
                    false => runs.order.compare(&line[..line.len().min(reach)], &splitter.line),
                }) {
                    low = offset + line.len() as u64 + 1;
                } else {
                    high = offset;
                }
            }
            Ok(low)
        };
        extents.iter().map(in_run).collect()
    };
    let after = search(Ordering::is_le)?;
    if !is_whole {
        return Ok([search(Ordering::is_lt)?, after]);
    }
    let (mut before, (rank, offset)) = (after.clone(), splitter.holder());
    if rank == me as u64 {
        before[extents.partition_point(|run| run.end <= offset)] = offset;
    }
    Ok([before, after])
}

fn compare(order: Order, line: &[u8], holder: (u64, u64), other: &ArchivedSample) -> Ordering {
    order.compare(line, &other.line).then(holder.cmp(&other.holder()))
}

impl ArchivedSample {
    fn holder(&self) -> (u64, u64) {
        (self.rank.to_native(), self.offset.to_native())
    }
}
