//! A number that is either a double or an exact 64-bit integer, with one total order over both.

use std::fmt;

use bytemuck::{Pod, Zeroable};

/// One value of a table: a double, or a signed or unsigned 64-bit integer that is kept exact.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Number {
    /// The nearest double, in bits that compare as the doubles do.
    nearest: i64,
    /// For an integer, twice what it has more than that double. For a double, 1.
    rest: i64,
}

/// Maps the bits of a double to an integer of the same order, and back.
#[inline]
fn reorder(bits: i64) -> i64 {
    bits ^ ((bits >> 63) & i64::MAX)
}

impl Number {
    /// Below every number, so that any maximum replaces it.
    pub const LOWEST: Self = Self { nearest: i64::MIN, rest: 1 };
    /// Above every number but NaN, so that any minimum replaces it.
    pub const HIGHEST: Self = Self { nearest: i64::MAX - 1, rest: 1 };
    pub const NAN: Self = Self { nearest: i64::MAX, rest: 1 };

    /// `value` must fit in 64 bits, signed or unsigned.
    #[inline]
    pub fn integer(value: i128) -> Self {
        let (nearest, rest) = if value.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS {
            (value as i64 as f64, 0)
        } else {
            (value as f64, value - value as f64 as i128)
        };
        Self { nearest: reorder(nearest.to_bits() as i64), rest: 2 * rest as i64 }
    }

    /// The exact value if this is an integer. A double gives `None` even if it is whole.
    pub fn as_integer(self) -> Option<i128> {
        (self.rest != 1).then(|| self.to_f64() as i128 + i128::from(self.rest / 2))
    }

    /// The nearest double.
    pub fn to_f64(self) -> f64 {
        f64::from_bits(reorder(self.nearest) as u64)
    }

    #[inline]
    fn key(self) -> i128 {
        i128::from(self.nearest) << 64 | i128::from((self.rest ^ i64::MIN) as u64)
    }

    /// The greater one, or NaN if either is.
    #[inline]
    pub fn max(self, other: Self) -> Self {
        std::hint::select_unpredictable(other.key() > self.key(), other, self)
    }

    /// The lesser one, or NaN if either is.
    #[inline]
    pub fn min(self, other: Self) -> Self {
        // One more takes NaN round from the top of the order to the bottom.
        let key = |number: Self| number.key().wrapping_add(1 << 64);
        std::hint::select_unpredictable(key(other) < key(self), other, self)
    }
}

impl From<i64> for Number {
    #[inline]
    fn from(value: i64) -> Self {
        Self::integer(value.into())
    }
}

impl From<u64> for Number {
    fn from(value: u64) -> Self {
        Self::integer(value.into())
    }
}

impl From<f64> for Number {
    #[inline]
    fn from(value: f64) -> Self {
        if value.is_nan() {
            return Self::NAN;
        }
        Self { nearest: reorder(value.to_bits() as i64), rest: 1 }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_integer() {
            Some(integer) => fmt::Display::fmt(&integer, f),
            None => fmt::Debug::fmt(&self.to_f64(), f),
        }
    }
}

impl fmt::Debug for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_and_doubles_compare_exactly() {
        let ascending: [Number; 12] = [
            f64::NEG_INFINITY.into(),
            i64::MIN.into(),
            (i64::MIN + 1).into(),
            (-0.5).into(),
            (-0.0).into(),
            0_i64.into(),
            9_007_199_254_740_992.0.into(),
            9_007_199_254_740_993_i64.into(),
            9_007_199_254_740_995_i64.into(),
            9_007_199_254_740_996.0.into(),
            u64::MAX.into(),
            f64::INFINITY.into(),
        ];
        let nan = Number::from(-f64::NAN);
        for (at, &low) in ascending.iter().enumerate() {
            for &high in &ascending[at..] {
                assert_eq!([low.max(high), high.max(low)], [high; 2]);
                assert_eq!([low.min(high), high.min(low)], [low; 2]);
            }
            assert_eq!([low.max(nan), nan.max(low), low.min(nan), nan.min(low)], [nan; 4]);
            assert_eq!([Number::LOWEST.max(low), Number::HIGHEST.min(low)], [low; 2]);
        }
        assert_eq!(ascending[7].to_string(), "9007199254740993");
        assert_eq!(ascending[10].to_string(), "18446744073709551615");
        assert_eq!(nan.to_string(), "NaN");
    }
}
