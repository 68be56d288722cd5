//! The predefined operators on packed arrays. Those that Rust programs have too are `rankwire`'s own.

use bytemuck::{Pod, pod_read_unaligned};
use half::f16;
use num_complex::Complex;
use rankwire::op::{BitAnd, BitOr, BitXor, Max, Min, Product, Sum};
use rankwire::untyped::{Kernel, Typed};

use crate::constants::*;
use crate::datatype::{Class, Element, Number};
use crate::edge::long_double::{self, LongDouble};
use crate::environment;

type Found = Option<&'static dyn Kernel>;

/// An operator that is a function `left = left op right` on arrays with no alignment.
#[derive(Clone, Copy)]
struct Unaligned {
    size: usize,
    is_exact: bool,
    absorb: fn(&mut [u8], &[u8]),
}

impl Kernel for Unaligned {
    fn layout(&self) -> (usize, usize) {
        (self.size, 1)
    }

    fn commutes(&self) -> bool {
        true
    }

    fn is_exact(&self) -> bool {
        self.is_exact
    }

    fn for_link(&self) -> Option<Box<dyn Kernel>> {
        Some(Box::new(*self))
    }

    fn combine(&self, out: &mut [u8], left: &[u8], right: &[u8]) {
        out.copy_from_slice(left);
        self.absorb(out, right);
    }

    fn absorb(&self, left: &mut [u8], right: &[u8]) {
        (self.absorb)(left, right);
    }
}

macro_rules! unaligned {
    ($size:expr, $is_exact:literal, $absorb:expr) => {
        Some(const { &Unaligned { size: $size, is_exact: $is_exact, absorb: $absorb } })
    };
}

macro_rules! typed {
    ($op:expr, $number:ty: $($handle:ident => $operator:ident),*) => {
        match $op {
            $($handle => Some(const { &Typed::<$number, _>::new($operator) } as &dyn Kernel),)*
            _ => None,
        }
    };
}

#[inline]
pub(super) fn find(op: u32, Element { value, location, .. }: Element) -> Found {
    use Class::*;
    use Number::*;
    macro_rules! ordered {
        ($number:ty) => {
            typed!(op, $number: SUM => Sum, PROD => Product, MIN => Min, MAX => Max)
        };
    }
    // Wrapping arithmetic is the same with and without a sign.
    macro_rules! integers {
        ($($width:literal $signed:ty, $unsigned:ty;)*) => {
            match (op, value.number, value.width) {
                $((MIN | MAX, Signed, $width) => typed!(op, $signed: MIN => Min, MAX => Max),
                (BAND | BOR | BXOR, _, $width) => typed!(op, $unsigned: BAND => BitAnd, BOR => BitOr, BXOR => BitXor),
                (LAND | LOR | LXOR, _, $width) => logical::<$width>(op),
                (_, _, $width) => ordered!($unsigned),)*
                _ => None,
            }
        };
    }
    match (value.class, value.number, value.width, location) {
        (Integer, _, 2, Some(_)) => located::<i16, i32>(op),
        (Integer, _, 4, Some(_)) => located::<i32, i32>(op),
        (Integer, _, 8, Some(_)) => located::<i64, i32>(op),
        (Real, Float, 4, Some(location)) if location.class == Real => located::<f32, f32>(op),
        (Real, Float, 8, Some(location)) if location.class == Real => located::<f64, f64>(op),
        (Real, Float, 4, Some(_)) => located::<f32, i32>(op),
        (Real, Float, 8, Some(_)) => located::<f64, i32>(op),
        (Real, LongDouble, _, Some(_)) => located::<self::LongDouble, i32>(op),
        (.., Some(_)) | (Packed, ..) => None,
        (Byte, ..) if ![BAND, BOR, BXOR].contains(&op) && environment::is_strict() => None,
        (Logical, ..) if ![LAND, LOR, LXOR].contains(&op) => None,
        (Integer | Logical | Byte, ..) => {
            integers! { 1 i8, u8; 2 i16, u16; 4 i32, u32; 8 i64, u64; 16 i128, u128; }
        }
        (Real, Float, 2, _) => ordered!(f16),
        (Real, Float, 4, _) => ordered!(f32),
        (Real, Float, 8, _) => ordered!(f64),
        (Complex, Float, 4, _) => typed!(op, self::Complex<f32>: SUM => Sum, PROD => Product),
        (Complex, Float, 8, _) => typed!(op, self::Complex<f64>: SUM => Sum, PROD => Product),
        (class, LongDouble, ..) => match (op, class) {
            (SUM, Real) => unaligned!(long_double::SIZE, false, long_double::sum),
            (PROD, Real) => unaligned!(long_double::SIZE, false, long_double::product),
            (MIN, Real) => unaligned!(long_double::SIZE, true, long_double::min),
            (MAX, Real) => unaligned!(long_double::SIZE, true, long_double::max),
            (SUM, _) => unaligned!(2 * long_double::SIZE, false, long_double::sum),
            (PROD, _) => unaligned!(2 * long_double::SIZE, false, long_double::complex_product),
            _ => None,
        },
        _ => None,
    }
}

fn logical<const WIDTH: usize>(op: u32) -> Found {
    fn absorb<const WIDTH: usize, const OP: u32>(left: &mut [u8], right: &[u8]) {
        for (left, right) in left.as_chunks_mut::<WIDTH>().0.iter_mut().zip(right.as_chunks().0) {
            let (one, other) = (*left != [0; WIDTH], *right != [0; WIDTH]);
            *left = [0; WIDTH];
            left[0] = u8::from(match OP {
                LAND => one & other,
                LOR => one | other,
                _ => one ^ other,
            });
        }
    }
    match op {
        LAND => unaligned!(WIDTH, true, absorb::<WIDTH, LAND>),
        LOR => unaligned!(WIDTH, true, absorb::<WIDTH, LOR>),
        _ => unaligned!(WIDTH, true, absorb::<WIDTH, LXOR>),
    }
}

/// The least or the greatest value, with the lowest location that has it. As for `Min` and `Max`, a NaN wins.
fn located<V: Pod + PartialOrd, L: Pod + PartialOrd>(op: u32) -> Found {
    fn absorb<V: Pod + PartialOrd, L: Pod + PartialOrd, const IS_MAX: bool>(
        left: &mut [u8],
        right: &[u8],
    ) {
        let read = |pair: &[u8]| {
            let (value, location) = pair.split_at(size_of::<V>());
            (pod_read_unaligned::<V>(value), pod_read_unaligned::<L>(location))
        };
        let (size, is_nan) =
            (size_of::<V>() + size_of::<L>(), |value: V| value.partial_cmp(&value).is_none());
        for (left, right) in left.chunks_exact_mut(size).zip(right.chunks_exact(size)) {
            let ((ours, here), (theirs, there)) = (read(left), read(right));
            let order = if IS_MAX { theirs.partial_cmp(&ours) } else { ours.partial_cmp(&theirs) };
            let order = order.unwrap_or(is_nan(theirs).cmp(&is_nan(ours)));
            if order.is_gt() || order.is_eq() && there < here {
                left.copy_from_slice(right);
            }
        }
    }
    match op {
        MINLOC => unaligned!(size_of::<V>() + size_of::<L>(), true, absorb::<V, L, false>),
        MAXLOC => unaligned!(size_of::<V>() + size_of::<L>(), true, absorb::<V, L, true>),
        _ => None,
    }
}
