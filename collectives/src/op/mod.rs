//! Operators for reductions.
//!
//! The built-in ones work on numbers and, element by element, on arrays such as `[f64; 3]`.
//! The features `half` and `num-complex` add those crates' numbers. Integers wrap. A reduction gives the same bits on every rank and in every run, for a given
//! number of ranks on the same hosts. An [`ExactSum`] gives the same for any number of ranks.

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
mod kernel;
mod located;

pub use builtin::{BitAnd, BitOr, BitXor, Max, Min, Product, Sum};
pub use exact::ExactSum;
pub(crate) use kernel::Typed;
pub use located::{Located, MaxLoc, MinLoc};

use crate::Element;

/// An associative way to combine two `T`. This trait is sealed; [`from_fn`] makes your own.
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

/// The operator that [`from_fn`] makes.
#[derive(Clone, Copy, Debug)]
pub struct FromFn<F>(F);

/// An operator from a function, which must be associative. It need not commute: its left argument
/// always comes from lower ranks than its right. If it panics, the communicator fails.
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
