//! What senders write and what receivers do with it: touch it while timed, verify it afterwards.

use std::{hint::black_box, ops::Range};

const CACHE_LINE: usize = 64;

/// A type that is summed.
pub(super) trait Term: rankwire::Element + From<u16> + Into<f64> {}

impl<T: rankwire::Element + From<u16> + Into<f64>> Term for T {}

/// Each rank's data is a sequence of bytes or terms, of which a message carries a stretch.
pub(super) trait Contents {
    /// Writes the start of `rank`'s bytes.
    fn produce(&mut self, rank: usize, data: &mut [u8]);
    /// Reads what should be the stretch `range` of `rank`'s bytes.
    fn consume(&mut self, rank: usize, range: Range<usize>, data: &[u8]);
    /// Writes `rank`'s terms of a sum.
    fn produce_terms<T: Term>(&mut self, rank: usize, terms: &mut [T]);
    /// Reads what should be the stretch `range` of the sums of the terms of `ranks` ranks.
    fn consume_sums<T: Term>(&mut self, ranks: usize, range: Range<usize>, sums: &[T]);
}

/// Writes every byte and reads every cache line, exactly as the MPI peer does.
#[derive(Default)]
pub(super) struct Touched {
    round: u8,
}

impl Contents for Touched {
    fn produce(&mut self, _: usize, data: &mut [u8]) {
        // As floats these bytes are normal numbers, so that sums meet no slow case.
        data.fill(0x30 + self.round);
        self.round = (self.round + 1) % 16;
    }

    fn consume(&mut self, _: usize, _: Range<usize>, data: &[u8]) {
        black_box(data.iter().step_by(CACHE_LINE).fold(0_u8, |sum, &byte| sum.wrapping_add(byte)));
    }

    fn produce_terms<T: Term>(&mut self, rank: usize, terms: &mut [T]) {
        self.produce(rank, bytemuck::cast_slice_mut(terms));
    }

    fn consume_sums<T: Term>(&mut self, _: usize, _: Range<usize>, sums: &[T]) {
        self.consume(0, 0..0, bytemuck::cast_slice(sums));
    }
}

/// Writes data that depends on rank and position, and compares all that arrives.
#[derive(Default)]
pub(super) struct Checked {
    pub wrong: bool,
}

fn byte(rank: usize, at: usize) -> u8 {
    (((at as u64) << 16 | rank as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8
}

impl Contents for Checked {
    fn produce(&mut self, rank: usize, data: &mut [u8]) {
        data.iter_mut().enumerate().for_each(|(at, slot)| *slot = byte(rank, at));
    }

    fn consume(&mut self, rank: usize, range: Range<usize>, data: &[u8]) {
        self.wrong |= !range.map(|at| byte(rank, at)).eq(data.iter().copied());
    }

    // Small whole numbers add exactly in any order.
    fn produce_terms<T: Term>(&mut self, rank: usize, terms: &mut [T]) {
        terms
            .iter_mut()
            .enumerate()
            .for_each(|(at, term)| *term = u16::from(byte(rank, at)).into());
    }

    fn consume_sums<T: Term>(&mut self, ranks: usize, range: Range<usize>, sums: &[T]) {
        let sum = |at| (0..ranks).map(|rank| f64::from(byte(rank, at))).sum::<f64>();
        self.wrong |= !range.map(sum).eq(sums.iter().map(|&sum| sum.into()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_check_notices_the_wrong_sender_place_or_length() {
        let mut data = [0; 64];
        Checked::default().produce(3, &mut data);
        let wrong = |rank, range, data: &[u8]| {
            let mut checked = Checked::default();
            checked.consume(rank, range, data);
            checked.wrong
        };
        assert!(!wrong(3, 8..16, &data[8..16]));
        assert!(wrong(2, 8..16, &data[8..16]));
        assert!(wrong(3, 0..8, &data[8..16]));
        assert!(wrong(3, 8..16, &data[8..15]));
    }
}
