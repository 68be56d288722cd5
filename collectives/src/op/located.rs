//! The least or greatest value, and where it is.

use super::sealed::{Combine, Number};
use super::{Max, Min};
use crate::Element;

/// A value paired with its location. This is the element type for [`MinLoc`] and [`MaxLoc`].
#[derive(Clone, Copy, Debug, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, packed)]
pub struct Located<T>
where
    T: Copy,
{
    value: T,
    location: u64,
}

impl<T: Copy> Located<T> {
    /// Pairs `value` with a location, such as a rank or an index.
    pub fn new(value: T, location: usize) -> Self {
        Self { value, location: location as u64 }
    }

    /// Returns the value.
    pub fn value(self) -> T {
        self.value
    }

    /// Returns the location.
    pub fn location(self) -> usize {
        self.location as usize
    }
}

macro_rules! operators {
    ($($(#[$attribute:meta])* $operator:ident = $name:literal by $order:ident;)*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $operator;

        impl<T: Element + Number> Combine<Located<T>> for $operator
        where
            $order: Combine<T>,
        {
            const NAME: &'static str = $name;
            const IS_EXACT: bool = true;

            fn built_in() -> Option<Self> {
                Some(Self)
            }

            #[inline(always)]
            fn combine(&self, left: Located<T>, right: Located<T>) -> Located<T> {
                pick($order.combine(left.value, right.value), left, right)
            }
        }

        on_arrays!($operator);
    )*};
}

operators! {
    /// Finds the minimum [`Located`] value and its location. Values compare as for [`Min`], and the
    /// lowest location wins a tie.
    #[doc(alias = "MPI_MINLOC")]
    MinLoc = "min with location" by Min;
    /// Finds the maximum [`Located`] value and its location. Values compare as for [`Max`], and the
    /// lowest location wins a tie.
    #[doc(alias = "MPI_MAXLOC")]
    MaxLoc = "max with location" by Max;
}

/// The lowest location among those that hold `best`. All NaNs count as one value.
#[inline(always)]
fn pick<T: Element + PartialOrd>(best: T, left: Located<T>, right: Located<T>) -> Located<T> {
    let holds = |value: T| {
        value.partial_cmp(&value).is_none()
            || bytemuck::bytes_of(&value) == bytemuck::bytes_of(&best)
    };
    let takes_left = holds(left.value) && (left.location <= right.location || !holds(right.value));
    Located { value: best, location: if takes_left { left.location } else { right.location } }
}
