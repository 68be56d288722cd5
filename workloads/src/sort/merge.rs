//! Merges sorted texts that arrive a block at a time.

use std::collections::VecDeque;

use memchr::memchr_iter;
use rankwire::Buffer;

use super::line::{self, Line, Order};
use super::tournament;
use crate::cores::Cores;

/// The least that is worth handing to another core.
const SMALLEST_JOB: usize = 32 << 10;

pub struct Merger {
    lanes: Vec<Lane>,
    order: Order,
    unique: bool,
    /// With `unique`, the line that must not be written again.
    last: Option<Vec<u8>>,
    lines: u64,
}

/// One sorted text, in blocks of whole lines.
struct Lane {
    blocks: VecDeque<Buffer<u8>>,
    /// Bytes of the first block that are merged.
    used: usize,
    /// Bytes that have yet to arrive.
    due: u64,
}

impl Merger {
    /// A merger of as many texts as there are `sizes`.
    pub fn new(sizes: impl Iterator<Item = u64>, order: Order, unique: bool) -> Self {
        let lanes = sizes.map(|due| Lane { blocks: VecDeque::new(), used: 0, due }).collect();
        Self { lanes, order, unique, last: None, lines: 0 }
    }

    /// Says which line comes just before these texts, so that `unique` drops its repeats.
    pub fn follow(&mut self, line: Option<Vec<u8>>) {
        self.last = line;
    }

    pub fn push(&mut self, lane: usize, block: Buffer<u8>) {
        if !block.is_empty() {
            self.lanes[lane].due -= block.len() as u64;
            self.lanes[lane].blocks.push_back(block);
        }
    }

    /// How many lines it has taken, repeats included.
    pub fn lines(&self) -> u64 {
        self.lines
    }

    pub fn due(&self, lane: usize) -> u64 {
        self.lanes[lane].due
    }

    pub fn queued(&self, lane: usize) -> usize {
        let lane = &self.lanes[lane];
        lane.blocks.iter().map(|block| block.len()).sum::<usize>() - lane.used
    }

    /// Room in which the next line is sure to fit.
    pub fn longest_head(&self) -> usize {
        self.lanes
            .iter()
            .filter_map(Lane::front)
            .map(|text| Line::first(text).len + 1)
            .max()
            .unwrap_or(0)
    }

    /// Merges some lines into `out`, and returns the bytes written. `None` if it can take no line:
    /// the next does not fit, or may be in a block that is still due, or there is none.
    pub fn merge(&mut self, out: &mut [u8], cores: &Cores) -> Option<usize> {
        if self.lanes.iter().any(|lane| lane.blocks.is_empty() && lane.due > 0) {
            return None;
        }
        let mut texts: Vec<_> = self.lanes.iter().filter_map(Lane::front).collect();
        let offered: Vec<_> = texts.iter().map(|text| text.len()).collect();
        let written = match self.divide(&mut texts, out.len(), cores.count()) {
            Some(jobs) => self.merge_side_by_side(jobs, out, cores),
            None => tournament::merge(&mut texts, self.order, self.unique, out),
        };
        let taken: Vec<_> = offered.iter().zip(texts).map(|(len, rest)| len - rest.len()).collect();
        for (lane, &bytes) in
            self.lanes.iter_mut().filter(|lane| !lane.blocks.is_empty()).zip(&taken)
        {
            self.lines += lane.advance(bytes) as u64;
        }
        taken.iter().any(|&bytes| bytes > 0).then(|| self.drop_repeat(&mut out[..written]))
    }

    /// Takes from `texts` as much as is safe to merge and fits in `room`, as jobs of successive
    /// ranges of lines. Takes nothing if that is too little to share between cores.
    fn divide<'a>(
        &self,
        texts: &mut [&'a [u8]],
        room: usize,
        cores: usize,
    ) -> Option<Vec<Vec<&'a [u8]>>> {
        if cores == 1 || texts.len() < 2 || room < 2 * SMALLEST_JOB {
            return None;
        }
        let heads = texts
            .iter()
            .map(|text| &text[..line::whole_lines(&text[..text.len().min(room / texts.len())])]);
        let heads: Vec<&[u8]> = heads.collect();
        if heads.iter().any(|head| head.is_empty()) {
            return None;
        }
        let lasts = heads.iter().map(|head| &head[line::around(head, head.len() - 1)]);
        let bound = lasts.min_by(|a, b| self.order.compare(a, b))?;
        let mut safe: Vec<_> =
            heads.iter().map(|head| &head[..self.through(head, bound)]).collect();
        let jobs = cores.min(safe.iter().map(|text| text.len()).sum::<usize>() / SMALLEST_JOB);
        let largest = *safe.iter().max_by_key(|text| text.len()).filter(|_| jobs > 0)?;
        for (text, safe) in texts.iter_mut().zip(&safe) {
            *text = &text[safe.len()..];
        }
        let job = |number| {
            let pivot = match number {
                last if last == jobs => bound,
                _ => &largest[line::around(largest, largest.len() * number / jobs)],
            };
            safe.iter_mut().filter_map(|text| text.split_off(..self.through(text, pivot))).collect()
        };
        Some((1..=jobs).map(job).collect())
    }

    fn merge_side_by_side(&self, jobs: Vec<Vec<&[u8]>>, out: &mut [u8], cores: &Cores) -> usize {
        let mut free = &mut *out;
        let jobs = jobs.into_iter().map(|texts| {
            let bytes: usize = texts.iter().map(|text| text.len()).sum();
            (texts, free.split_off_mut(..bytes).expect("the jobs fit"))
        });
        let (order, unique) = (self.order, self.unique);
        let spans =
            cores.map(jobs, |(texts, out)| (merge_whole(texts, order, unique, out), out.len()));
        // Dropped repeats leave gaps between the jobs' results.
        let (mut end, mut start) = (0, 0);
        for (written, room) in spans {
            if start > end {
                out.copy_within(start..start + written, end);
            }
            (end, start) = (end + written, start + room);
        }
        end
    }

    /// How many bytes of a sorted text are lines that do not come after `bound`.
    fn through(&self, text: &[u8], bound: &[u8]) -> usize {
        let (mut low, mut high) = (0, text.len());
        while low < high {
            let line = line::around(text, low.midpoint(high));
            if self.order.compare(&text[line.clone()], bound).is_le() {
                low = line.end + 1;
            } else {
                high = line.start;
            }
        }
        low
    }

    fn drop_repeat(&mut self, text: &mut [u8]) -> usize {
        if !self.unique {
            return text.len();
        }
        let last = text[line::around(text, text.len() - 1)].to_vec();
        let repeats = self.last.replace(last).is_some_and(|last| last == Line::first(text).bytes());
        if repeats { drop_first_line(text) } else { text.len() }
    }
}

impl Lane {
    fn front(&self) -> Option<&[u8]> {
        self.blocks.front().map(|block| &block[self.used..])
    }

    /// Returns the lines passed, which are counted now because they are in the cache.
    fn advance(&mut self, bytes: usize) -> usize {
        let lines = memchr_iter(b'\n', &self.blocks[0][self.used..][..bytes]).count();
        self.used += bytes;
        if self.used == self.blocks[0].len() {
            self.blocks.pop_front();
            self.used = 0;
        }
        lines
    }
}

/// Merges all of `texts` into `out`, which has room for them, and returns the bytes written.
pub fn merge_whole(mut texts: Vec<&[u8]>, order: Order, unique: bool, out: &mut [u8]) -> usize {
    let mut written = 0;
    loop {
        texts.retain(|text| !text.is_empty());
        if texts.is_empty() {
            return written;
        }
        let more = tournament::merge(&mut texts, order, unique, &mut out[written..]);
        let repeats = unique && written > 0 && {
            let last = line::around(out, written - 1);
            out[last] == *Line::first(&out[written..]).bytes()
        };
        written += if repeats { drop_first_line(&mut out[written..][..more]) } else { more };
    }
}

/// Returns the length of what is left.
fn drop_first_line(text: &mut [u8]) -> usize {
    let first = Line::first(text).len + 1;
    text.copy_within(first.., 0);
    text.len() - first
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    /// Blocks come late and are cut anywhere, and the room to merge into is of any size.
    #[test]
    fn any_blocks_merge_on_any_cores() {
        let cores = [Cores::ONE, Cores::new(3).unwrap()];
        for seed in 0..16 {
            let rng = &mut Rng::with_seed(seed);
            let order = [Order::Ascending, Order::Descending][rng.usize(..2)];
            let (unique, cores) = (seed % 2 == 0, &cores[usize::from(seed >= 4)]);
            let (kinds, width) = ([1, 5, 5000][rng.usize(..3)], rng.usize(60..200));
            let sorted = |mut lines: Vec<String>| {
                lines.sort_by(|a, b| order.compare(a.as_bytes(), b.as_bytes()));
                lines
            };
            let mut texts = Vec::new();
            for _ in 0..rng.usize(2..5) {
                let line = |_| format!("{:width$}\n", rng.u32(..kinds));
                texts.push(sorted((0..1500).map(line).collect()));
            }
            let mut expected = sorted(texts.concat());
            let lines = expected.len() as u64;
            let mut merger =
                Merger::new(texts.iter().map(|text| text.concat().len() as u64), order, unique);
            if unique {
                expected.dedup();
                merger.follow(Some(expected.remove(0).trim_end().into()));
            }

            let mut merged = Vec::new();
            while merger.lines() < lines {
                let lane = rng.usize(..texts.len());
                let count = rng.usize(..=texts[lane].len());
                merger
                    .push(lane, texts[lane].drain(..count).collect::<String>().into_bytes().into());
                let mut out = vec![0; merger.longest_head() + rng.usize(..400_000)];
                while let Some(written) = merger.merge(&mut out, cores) {
                    merged.extend_from_slice(&out[..written]);
                }
            }
            assert!(merged == expected.concat().as_bytes(), "seed {seed}");
        }
    }
}
