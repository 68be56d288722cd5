//! A sum of floats with no rounding, as one long integer that counts in units of the least `f64`.
//!
//! Adding one term to it takes a shift and a carry. Many terms are first added up as 64-bit integers: by cutting
//! them into digits of one scale, or, if their sizes differ too much for that, in a bin for each exponent.

use std::fmt;
use std::ops::{Add, AddAssign};

use multiversion::multiversion;

/// The greatest `f64` has 2098 bits in those units. With the sign, that leaves room for 2^77 of them.
const LIMBS: usize = 34;

const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
/// The exponent of infinities and NaNs.
const NOT_FINITE: usize = 0x7ff;
/// A bin is named by the sign and the exponent of its floats.
const BINS: usize = 1 << 12;
/// From this many terms on, the bins save more than it costs to clear and to empty them.
const MANY: usize = 4096;
/// So many terms are cut into digits together. A digit is at most 2^51, so their sum fits in an `i64`.
const BLOCK: usize = 512;
/// With more digits than this, the bins are faster.
const DIGITS: usize = 6;

/// The bits of [`ExactSum::infinities`]. A NaN sets both, as adding the two gives one.
const POSITIVE: u64 = 1;
const NEGATIVE: u64 = 2;

/// An exact sum of floats. Its result depends neither on the order of the terms nor on the number
/// of ranks.
///
/// Add numbers or slices to it, reduce it with [`Sum`](super::Sum), and round the result once with
/// [`to_f64`](Self::to_f64). An `ExactSum` is 280 bytes of plain data. Two of them compare equal if
/// they hold the same sum.
///
/// ```
/// use rankwire::op::{ExactSum, Sum};
/// # rankwire::Local::new(3).run(async |mut world| {
/// let mut sum = ExactSum::new();
/// sum += [1e300, 0.1, -1e300][world.rank()];
/// sum.add_slice(&[0.5, -0.5]);
/// assert_eq!(world.allreduce_one(sum, Sum).await?.to_f64(), 0.1);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone, Copy, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct ExactSum {
    /// The sum of the finite terms, in two's complement and from the lowest limb.
    limbs: [u64; LIMBS],
    infinities: u64,
}

/// A float's bin, and its significand. Only a normal number has the leading 1.
#[inline(always)]
fn split(term: f64) -> (usize, u64) {
    let bin = (term.to_bits() >> FRACTION_BITS) as usize;
    let leading = u64::from(bin & NOT_FINITE != 0) << FRACTION_BITS;
    (bin, term.to_bits() & ((1 << FRACTION_BITS) - 1) | leading)
}

/// The bits of the greatest absolute value, where a NaN is greater than all.
#[multiversion(targets("x86_64+avx512f+avx512vl", "x86_64+avx2"))]
fn greatest(terms: &[f64]) -> i64 {
    terms.iter().fold(0, |greatest, term| greatest.max(term.abs().to_bits().cast_signed()))
}

/// Rounds each term to the last place of floats with this exponent, and leaves what was rounded off, which is exact.
/// No term may exceed half of the least such float. Gives the sum of the digits, and whether anything is left.
#[multiversion(targets("x86_64+avx512f+avx512vl", "x86_64+avx2"))]
fn cut_digits(terms: &mut [f64], exponent: usize) -> (i64, bool) {
    // Adding a term to this keeps its last place, so the sum's bits differ from its own by the digit.
    let middle = f64::from_bits((exponent as u64) << FRACTION_BITS) * 1.5;
    let (mut digits, mut left) =
        (middle.to_bits().wrapping_mul(terms.len() as u64).wrapping_neg(), 0);
    for term in terms {
        let rounded = *term + middle;
        digits = digits.wrapping_add(rounded.to_bits());
        *term -= rounded - middle;
        left |= term.to_bits();
    }
    (digits.cast_signed(), f64::from_bits(left) != 0.0)
}

impl ExactSum {
    /// Creates an empty sum, whose value is zero.
    #[must_use]
    pub const fn new() -> Self {
        Self { limbs: [0; LIMBS], infinities: 0 }
    }

    /// Adds every term of a slice. The terms can be `f64`, `f32` or any other type that converts to
    /// `f64` exactly.
    ///
    /// For many terms, this method, `extend` and `sum` are all much faster than `+=` in a loop.
    pub fn add_slice<T: Copy + Into<f64>>(&mut self, terms: &[T]) {
        self.extend(terms.iter().map(|&term| term.into()));
    }

    /// Rounds the sum to the nearest `f64`, with ties to even.
    ///
    /// The result is NaN if any term is NaN, or if the terms include both infinities. Otherwise it
    /// is infinite if a term is infinite, or if the sum is too large for an `f64`. A sum of zero
    /// gives 0.0, never -0.0.
    #[must_use]
    pub fn to_f64(&self) -> f64 {
        self.not_finite().unwrap_or_else(|| {
            let (is_negative, bits) = self.round(f64::MANTISSA_DIGITS, f64::MIN_EXP);
            f64::from_bits(bits.min(f64::INFINITY.to_bits()) | u64::from(is_negative) << 63)
        })
    }

    /// Rounds the sum to the nearest `f32`, by the same rules as [`to_f64`](Self::to_f64). This
    /// rounds once, whereas `to_f64() as f32` rounds twice.
    #[must_use]
    pub fn to_f32(&self) -> f32 {
        match self.not_finite() {
            Some(sum) if sum.is_nan() => f32::NAN,
            Some(sum) => sum as f32,
            None => {
                let (is_negative, bits) = self.round(f32::MANTISSA_DIGITS, f32::MIN_EXP);
                let bits = bits.min(f32::INFINITY.to_bits().into()) as u32;
                f32::from_bits(bits | u32::from(is_negative) << 31)
            }
        }
    }

    fn not_finite(&self) -> Option<f64> {
        match self.infinities {
            0 => None,
            POSITIVE => Some(f64::INFINITY),
            NEGATIVE => Some(f64::NEG_INFINITY),
            _ => Some(f64::NAN),
        }
    }

    /// The sign, and the other bits of the nearest float of a format whose exponent has no upper limit.
    fn round(&self, digits: u32, min_exp: i32) -> (bool, u64) {
        let (is_negative, mut size) = (self.limbs[LIMBS - 1] >> 63 == 1, *self);
        if is_negative {
            size.limbs = self.limbs.map(|limb| !limb);
            size.add_scaled(1, 1);
        }
        let limbs = size.limbs;
        let Some(top) = limbs.iter().rposition(|&limb| limb != 0) else { return (false, 0) };
        let width = 64 * top as u32 + limbs[top].ilog2() + 1;
        // The places of the format's least number, and of the result's last digit.
        let least = (min_exp - f64::MIN_EXP) as u32 + f64::MANTISSA_DIGITS - digits;
        let last = width.saturating_sub(digits).max(least);
        let bit = |place: u32| limbs[place as usize / 64] >> (place % 64) & 1;
        let significand = (last..width).rev().fold(0, |bits, place| bits << 1 | bit(place));
        let lowest = limbs.iter().position(|&limb| limb != 0).unwrap_or(top);
        let lowest = 64 * lowest as u32 + limbs[lowest].trailing_zeros();
        let rounds_up =
            last > 0 && bit(last - 1) == 1 && (lowest < last - 1 || significand & 1 == 1);
        // The leading 1 of a normal number, and any carry from rounding, count towards the exponent.
        (
            is_negative,
            (u64::from(last - least) << (digits - 1)) + significand + u64::from(rounds_up),
        )
    }

    /// Adds a sum of significands of floats in one bin.
    #[inline]
    fn add_scaled(&mut self, bin: usize, significands: u64) {
        // Subnormal numbers have the scale of the least normal ones.
        let place = (bin & NOT_FINITE).max(1) - 1;
        let mut rest = i128::from(significands) << (place % 64);
        if bin > NOT_FINITE {
            rest = -rest;
        }
        for limb in &mut self.limbs[place / 64..] {
            let carries;
            (*limb, carries) = limb.overflowing_add(rest as u64);
            rest = (rest >> 64) + i128::from(carries);
            if rest == 0 {
                break;
            }
        }
    }

    #[cold]
    fn add_not_finite(&mut self, term: f64) {
        self.infinities |= match term {
            f64::INFINITY => POSITIVE,
            f64::NEG_INFINITY => NEGATIVE,
            _ => POSITIVE | NEGATIVE,
        };
    }

    /// Takes the leading digits off the terms, and adds those. Returns whether that leaves nothing.
    fn add_digits(&mut self, terms: &mut [f64]) -> bool {
        let mut exponent = (greatest(terms) >> FRACTION_BITS) as usize + 2;
        // Rounding up may reach the next exponent, which must be a finite one.
        exponent + 1 < NOT_FINITE
            && (0..DIGITS).any(|_| {
                let (digits, is_any_left) = cut_digits(terms, exponent);
                self.add_scaled(
                    exponent + usize::from(digits < 0) * BINS / 2,
                    digits.unsigned_abs(),
                );
                exponent = exponent.saturating_sub(FRACTION_BITS as usize).max(1);
                !is_any_left
            })
    }

    /// Floats of one sign and exponent add up as integers, with no shift and no carry. A bin holds at least 2048.
    #[inline(never)]
    fn add_in_bins(&mut self, terms: impl Iterator<Item = f64>) {
        let mut bins = [0_u64; BINS];
        terms.for_each(|term| {
            let (bin, significand) = split(term);
            match bins[bin].checked_add(significand) {
                Some(sum) if bin & NOT_FINITE != NOT_FINITE => bins[bin] = sum,
                _ => self.add_beside(term, std::mem::take(&mut bins[bin])),
            }
        });
        for (first, some) in (0..).step_by(32).zip(bins.as_chunks::<32>().0) {
            if some.iter().fold(0, |any, sum| any | sum) != 0 {
                (first..).zip(some).for_each(|(bin, &sum)| self.add_scaled(bin, sum));
            }
        }
    }

    /// Adds a term that its bin cannot take, and what that bin held.
    #[cold]
    fn add_beside(&mut self, term: f64, significands: u64) {
        self.add_scaled(split(term).0, significands);
        *self += term;
    }
}

impl AddAssign<f64> for ExactSum {
    #[inline]
    fn add_assign(&mut self, term: f64) {
        let (bin, significand) = split(term);
        if term.is_finite() { self.add_scaled(bin, significand) } else { self.add_not_finite(term) }
    }
}

impl AddAssign for ExactSum {
    #[inline]
    #[expect(clippy::suspicious_op_assign_impl, reason = "the infinities are a set")]
    fn add_assign(&mut self, other: Self) {
        let mut carries = false;
        for (limb, theirs) in self.limbs.iter_mut().zip(other.limbs) {
            (*limb, carries) = limb.carrying_add(theirs, carries);
        }
        self.infinities |= other.infinities;
    }
}

impl Add for ExactSum {
    type Output = Self;

    #[inline]
    fn add(mut self, other: Self) -> Self {
        self += other;
        self
    }
}

impl Extend<f64> for ExactSum {
    fn extend<I: IntoIterator<Item = f64>>(&mut self, terms: I) {
        let (mut terms, mut block) = (terms.into_iter(), [0.0; BLOCK]);
        let mut left_over = 0;
        loop {
            let is_filled = |place: &mut f64| terms.next().map(|term| *place = term).is_some();
            let len = block.iter_mut().map(is_filled).position(|filled| !filled).unwrap_or(BLOCK);
            if !self.add_digits(&mut block[..len]) {
                left_over += len;
                block[..len].iter().for_each(|&term| *self += term);
            }
            if len < BLOCK {
                return;
            } else if left_over >= MANY || left_over > 0 && terms.size_hint().0 >= MANY {
                return self.add_in_bins(terms);
            }
        }
    }
}

impl std::iter::Sum<f64> for ExactSum {
    fn sum<I: Iterator<Item = f64>>(terms: I) -> Self {
        let mut sum = Self::new();
        sum.extend(terms);
        sum
    }
}

impl<'a> std::iter::Sum<&'a f64> for ExactSum {
    fn sum<I: Iterator<Item = &'a f64>>(terms: I) -> Self {
        terms.copied().sum()
    }
}

impl Default for ExactSum {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ExactSum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ExactSum").field(&self.to_f64()).finish()
    }
}
