//! Operators for reductions.
//!
//! The built-in operators work on numbers, and element by element on arrays such as `[f64; 3]`.
//! Integer arithmetic wraps on overflow. The cargo features `half` and `num-complex` add the number
//! types of those crates. [`from_fn`] makes an operator from your own function.
//!
//! For a given number of ranks on the same hosts, a reduction gives a bit-for-bit identical result
//! on every rank and in every run. An [`ExactSum`] also gives the same result for any number of
//! ranks.

/// Lets an operator work on arrays, element by element.
macro_rules! on_arrays {
    ($operator:ident) => {
        impl<T: Copy, const N: usize> Combine<[T; N]> for $operator
        where
            Self: Combine<T>,
        {
            const NAME: &'static str = <Self as Combine<T>>::NAME;
            const IS_EXACT: bool = <Self as Combine<T>>::IS_EXACT;

            fn built_in() -> Option<Self> {
                Some(Self)
            }

            #[inline(always)]
            fn combine(&self, left: [T; N], right: [T; N]) -> [T; N] {
                std::array::from_fn(|index| self.combine(left[index], right[index]))
            }
        }
    };
}

mod builtin;
#[cfg(feature = "num-complex")]
mod complex;
mod exact;
#[cfg(feature = "half")]
mod half;
pub(crate) mod kernel;
mod located;

pub use builtin::{BitAnd, BitOr, BitXor, Max, Min, Product, Sum};
pub use exact::ExactSum;
pub(crate) use kernel::Typed;
pub use located::{Located, MaxLoc, MinLoc};

use crate::Element;

/// An associative operator that combines two values of type `T`. This trait is sealed, so use
/// [`from_fn`] to define your own operator.
#[doc(alias = "MPI_Op")]
pub trait Op<T>: sealed::Combine<T> {}

impl<T, O: sealed::Combine<T>> Op<T> for O {}

pub(crate) mod sealed {
    pub trait Combine<T>: Send + Sync + 'static {
        #[doc(hidden)]
        const NAME: &'static str;
        #[doc(hidden)]
        const COMMUTES: bool = true;
        /// Whether every order of combining gives the same bits.
        #[doc(hidden)]
        const IS_EXACT: bool = false;

        /// Another of this operator, if it is a built-in one.
        #[doc(hidden)]
        fn built_in() -> Option<Self>
        where
            Self: Sized;

        #[doc(hidden)]
        fn combine(&self, left: T, right: T) -> T;

        /// `out = left op right`, for arrays of one length.
        #[doc(hidden)]
        #[inline(always)]
        fn combine_all(&self, out: &mut [T], left: &[T], right: &[T])
        where
            T: Copy,
        {
            for ((out, left), right) in out.iter_mut().zip(left).zip(right) {
                *out = self.combine(*left, *right);
            }
        }

        /// `left = left op right`.
        #[doc(hidden)]
        #[inline(always)]
        fn absorb_all(&self, left: &mut [T], right: &[T])
        where
            T: Copy,
        {
            for (left, right) in left.iter_mut().zip(right) {
                *left = self.combine(*left, *right);
            }
        }
    }

    /// A single number. An array has no one place where it is least.
    pub trait Number: PartialOrd {}
}

/// A user-defined operator. [`from_fn`] creates it.
#[derive(Clone, Copy, Debug)]
pub struct FromFn<F>(F);

/// Creates an operator from a function.
///
/// The function must be associative, but need not be commutative: its left argument always comes
/// from lower ranks than its right argument. If the function panics, the communicator fails.
///
/// ```
/// # use rankwire::op;
/// # rankwire::Local::new(3).run(async |mut world| {
/// let first = world.allreduce_one(world.rank() as u32 + 5, op::from_fn(|left, _| left)).await?;
/// assert_eq!(first, 5);
/// # Ok(()) }).unwrap();
/// ```
#[doc(alias = "MPI_Op_create")]
pub fn from_fn<T: Element, F: Fn(T, T) -> T + Send + Sync + 'static>(combine: F) -> FromFn<F> {
    FromFn(combine)
}

impl<T, F: Fn(T, T) -> T + Send + Sync + 'static> sealed::Combine<T> for FromFn<F> {
    const NAME: &'static str = "user operator";
    const COMMUTES: bool = false;

    fn built_in() -> Option<Self> {
        None
    }

    #[inline(always)]
    fn combine(&self, left: T, right: T) -> T {
        self.0(left, right)
    }
}
