//! Fills the blocks that other ranks will read, with the kind of store that is faster at the time.
//!
//! Between cores that share a cache, ordinary stores are best. Between chiplets or sockets, each of them must
//! first take its line back from the last reader, and *non-temporal* stores, which go straight to memory, move a
//! message over twice as fast. Which holds cannot be read from the topology: ranks need not be bound, and a virtual
//! machine's cores move. So both kinds are timed now and then.
#![allow(unsafe_code)]

use std::time::Instant;

use parking_lot::Mutex;

use super::prefetch::LINE;
use super::{POOLED, Pieces};

/// A trial times so many blocks with each kind of store.
const SAMPLES: usize = 7;
/// The blocks from one trial to the next. The pause doubles while trials change nothing.
const SHORTEST_PAUSE: usize = 32;
const LONGEST_PAUSE: usize = 1024;
/// Non-temporal stores must be so much faster, since the reader then finds nothing in a cache.
const MARGIN: f32 = 1.5;
/// They take their bytes from a buffer that stays in the first cache.
const PIECE: usize = 4096;

/// One choice for each power of four from [`POOLED`] on, since long blocks fit no cache anyway.
#[derive(Default)]
pub(super) struct Stores([Mutex<Choice>; 6]);

#[derive(Default)]
struct Choice {
    is_streaming: bool,
    /// The blocks since the last trial, and the trials in a row that have changed nothing.
    blocks: usize,
    confirmations: u32,
    /// The seconds for a byte with ordinary stores, and with non-temporal ones.
    samples: [Vec<f32>; 2],
}

impl Stores {
    /// `read` should take no lock, since that waits for all non-temporal stores.
    pub(super) fn fill(&self, block: &mut [u8], read: Pieces) {
        let class = (block.len() / POOLED).max(1).ilog(4) as usize;
        let choice = &self.0[class.min(self.0.len() - 1)];
        let (is_streaming, is_timed) = choice.lock().next();
        let start = is_timed.then(Instant::now);
        if is_streaming {
            stream(block, read)
        } else {
            read(0, block)
        }
        if let Some(start) = start {
            choice.lock().note(is_streaming, start.elapsed().as_secs_f32() / block.len() as f32);
        }
    }
}

impl Choice {
    /// Whether to stream the next block, and whether to time it. A trial begins with the kind that is in use.
    fn next(&mut self) -> (bool, bool) {
        self.blocks += 1;
        let is_timed = self.blocks > SHORTEST_PAUSE << self.confirmations;
        let has_enough = self.samples[usize::from(self.is_streaming)].len() >= SAMPLES;
        (self.is_streaming ^ (is_timed && has_enough), is_timed)
    }

    fn note(&mut self, was_streamed: bool, cost: f32) {
        self.samples[usize::from(was_streamed)].push(cost);
        if self.samples.iter().any(|samples| samples.len() < SAMPLES) {
            return;
        }
        let [ordinary, streamed] = self.samples.each_mut().map(|samples| {
            let median = *samples.select_nth_unstable_by(SAMPLES / 2, f32::total_cmp).1;
            samples.clear();
            median
        });
        let is_streaming = streamed * MARGIN < ordinary;
        let most = (LONGEST_PAUSE / SHORTEST_PAUSE).ilog2();
        self.confirmations =
            if is_streaming == self.is_streaming { most.min(self.confirmations + 1) } else { 0 };
        (self.is_streaming, self.blocks) = (is_streaming, 0);
    }
}

#[cfg(target_arch = "x86_64")]
fn stream(block: &mut [u8], read: Pieces) {
    use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};

    /// Orders the stores with all later accesses, also when `read` unwinds.
    struct Fence;

    impl Drop for Fence {
        fn drop(&mut self) {
            // SAFETY: every x86-64 processor has it.
            unsafe { _mm_sfence() }
        }
    }

    let (head, lines) = block.split_at_mut(block.as_ptr().align_offset(LINE).min(block.len()));
    let (lines, tail) = lines.split_at_mut(lines.len() / LINE * LINE);
    let (mut buffer, _fence) =
        ([bytemuck::Zeroable::zeroed(); PIECE / size_of::<__m128i>()], Fence);
    read(0, head);
    for (nth, piece) in lines.chunks_mut(PIECE).enumerate() {
        read(head.len() + nth * PIECE, &mut bytemuck::cast_slice_mut(&mut buffer)[..piece.len()]);
        for (to, &from) in bytemuck::cast_slice_mut::<_, __m128i>(piece).iter_mut().zip(&buffer) {
            // SAFETY: the place is valid and aligned, and nothing touches it again before the fence.
            unsafe { _mm_stream_si128(to, from) }
        }
    }
    read(head.len() + lines.len(), tail);
}

/// Other processors choose by themselves.
#[cfg(not(target_arch = "x86_64"))]
fn stream(block: &mut [u8], read: Pieces) {
    read(0, block);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streaming_fills_any_range_and_nothing_else() {
        let mut rng = fastrand::Rng::with_seed(1);
        let data = Vec::from_iter((0..4 * PIECE).map(|_| rng.u8(1..)));
        for _ in 0..200 {
            let most = *rng.choice(&[2 * LINE, 3 * PIECE]).unwrap();
            let (start, len, mut block) =
                (rng.usize(..PIECE), rng.usize(..most), vec![0; 4 * PIECE]);
            stream(&mut block[start..][..len], &|at, piece| {
                piece.copy_from_slice(&data[at..][..piece.len()])
            });
            assert_eq!(block[start..][..len], data[..len]);
            assert_eq!(block.iter().filter(|&&byte| byte != 0).count(), len);
        }
    }

    #[test]
    fn the_choice_follows_the_costs_and_ignores_outliers() {
        let mut choice = Choice::default();
        for (ordinary, should_stream) in [(1.0, false), (3.0, true), (1.2, false), (2.0, true)] {
            let streamed = (0..10 * LONGEST_PAUSE).filter(|nth| {
                let (is_streaming, is_timed) = choice.next();
                let cost = if is_streaming { 1.0 } else { ordinary };
                if is_timed {
                    choice.note(is_streaming, if nth % 5 == 0 { 100.0 } else { cost });
                }
                is_streaming
            });
            let share = streamed.count() as f32 / (10 * LONGEST_PAUSE) as f32;
            assert!(if should_stream { share > 0.88 } else { share < 0.12 }, "{ordinary}: {share}");
        }
    }
}
