//! The functions of long_double.c.

use std::cmp::Ordering;
use std::ffi::c_int;

pub(crate) const SIZE: usize = 16;

macro_rules! operators {
    ($($name:ident = $symbol:ident, $size:expr;)*) => {$(
        /// `left = left op right`, element by element.
        pub(crate) fn $name(left: &mut [u8], right: &[u8]) {
            unsafe extern "C" {
                fn $symbol(left: *mut u8, right: *const u8, size: usize);
            }
            assert!(left.len() == right.len() && left.len().is_multiple_of($size));
            // SAFETY: both hold that many bytes of whole elements.
            unsafe { $symbol(left.as_mut_ptr(), right.as_ptr(), left.len()) }
        }
    )*};
}

operators! {
    sum = rankwire_sum, SIZE;
    product = rankwire_product, SIZE;
    min = rankwire_min, SIZE;
    max = rankwire_max, SIZE;
    complex_product = rankwire_complex_product, 2 * SIZE;
}

unsafe extern "C" {
    safe fn rankwire_compare(left: &[u8; SIZE], right: &[u8; SIZE]) -> c_int;
    #[link_name = "rankwire_to_quad"]
    pub(crate) safe fn to_quad(number: &mut [u8; SIZE]);
    #[link_name = "rankwire_from_quad"]
    pub(crate) safe fn from_quad(number: &mut [u8; SIZE]);
}

/// A `long double`, which can only be compared.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub(crate) struct LongDouble([u8; SIZE]);

impl PartialEq for LongDouble {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for LongDouble {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(rankwire_compare(&self.0, &other.0)).filter(|&order| order != 2).map(|it| it.cmp(&0))
    }
}
