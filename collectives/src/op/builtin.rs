//! Arithmetic, order and bits.

use super::ExactSum;
use super::sealed::{Combine, Number};

macro_rules! operators {
    ($($(#[$attribute:meta])* $operator:ident = $name:literal;)*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $operator;

        impl $operator {
            const NAME: &str = $name;
        }

        on_arrays!($operator);
    )*};
}

operators! {
    /// Addition.
    #[doc(alias = "MPI_SUM")]
    Sum = "sum";
    /// Multiplication.
    #[doc(alias = "MPI_PROD")]
    Product = "product";
    /// The minimum. For floats, the result is NaN if any input is NaN, and -0.0 counts as less than
    /// 0.0.
    #[doc(alias = "MPI_MIN")]
    Min = "min";
    /// The maximum. For floats, the result is NaN if any input is NaN, and 0.0 counts as greater
    /// than -0.0.
    #[doc(alias = "MPI_MAX")]
    Max = "max";
    /// Bitwise AND.
    #[doc(alias = "MPI_BAND")]
    BitAnd = "bit and";
    /// Bitwise OR.
    #[doc(alias = "MPI_BOR")]
    BitOr = "bit or";
    /// Bitwise exclusive OR.
    #[doc(alias = "MPI_BXOR")]
    BitXor = "bit xor";
}

macro_rules! combine {
    ($number:ty: $($operator:ident $(, rounds: $rounds:literal)? => |$left:ident, $right:ident| $result:expr;)*) => {
        impl Number for $number {}
    $(
        impl Combine<$number> for $operator {
            const NAME: &'static str = $operator::NAME;
            const IS_EXACT: bool = true $(&& !$rounds)?;

            fn built_in() -> Option<Self> {
                Some(Self)
            }

            #[inline(always)]
            fn combine(&self, $left: $number, $right: $number) -> $number {
                $result
            }
        }
    )*};
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        combine! { $integer:
            Sum => |left, right| left.wrapping_add(right);
            Product => |left, right| left.wrapping_mul(right);
            Min => |left, right| left.min(right);
            Max => |left, right| left.max(right);
            BitAnd => |left, right| left & right;
            BitOr => |left, right| left | right;
            BitXor => |left, right| left ^ right;
        }
    )*};
}

integers!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);

macro_rules! floats {
    ($($float:ident),*) => {$(
        // Which of two NaNs the processor passes on depends on the code for that place in an array, so all become one.
        // A comparison gives its second operand for a NaN and for two zeroes. Comparing both ways
        // and joining the bits gives the sign of a zero, in a form that becomes vector code.
        combine! { $float:
            Sum, rounds: true => |left, right| Some(left + right).filter(|sum| !sum.is_nan()).unwrap_or($float::NAN);
            Product, rounds: true => |left, right| Some(left * right).filter(|product| !product.is_nan()).unwrap_or($float::NAN);
            Min => |left, right| {
                let [one, other] = [if left < right { left } else { right }, if right < left { right } else { left }];
                if left.is_nan() | right.is_nan() { $float::NAN } else { $float::from_bits(one.to_bits() | other.to_bits()) }
            };
            Max => |left, right| {
                let [one, other] = [if left > right { left } else { right }, if right > left { right } else { left }];
                if left.is_nan() | right.is_nan() { $float::NAN } else { $float::from_bits(one.to_bits() & other.to_bits()) }
            };
        }
    )*};
}

floats!(f32, f64);

impl Combine<ExactSum> for Sum {
    const NAME: &'static str = Sum::NAME;
    const IS_EXACT: bool = true;

    fn built_in() -> Option<Self> {
        Some(Self)
    }

    #[inline(always)]
    fn combine(&self, left: ExactSum, right: ExactSum) -> ExactSum {
        left + right
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_nan_that_an_operator_gives_has_the_same_bits() {
        let odd = f64::from_bits(u64::MAX);
        for (left, right) in [(odd, 1.0), (1.0, odd), (f64::NAN, odd)] {
            let results =
                [Sum.combine(left, right), Product.combine(left, right), Min.combine(left, right)];
            assert_eq!(results.map(f64::to_bits), [f64::NAN.to_bits(); 3]);
        }
        assert_eq!(Sum.combine(f32::INFINITY, f32::NEG_INFINITY).to_bits(), f32::NAN.to_bits());
    }
}
