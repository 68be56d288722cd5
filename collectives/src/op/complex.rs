//! Complex numbers have sums and products, but no order.

use num_complex::Complex;

use super::sealed::Combine;
use super::{Product, Sum};

macro_rules! complex {
    ($float:ident, $operator:ident, $sign:tt) => {
        impl Combine<Complex<$float>> for $operator {
            const NAME: &'static str = <Self as Combine<$float>>::NAME;

            fn built_in() -> Option<Self> {
                Some(Self)
            }

            #[inline(always)]
            fn combine(&self, left: Complex<$float>, right: Complex<$float>) -> Complex<$float> {
                let Complex { re, im } = left $sign right;
                let [re, im] = [re, im].map(|part| if part.is_nan() { $float::NAN } else { part });
                Complex { re, im }
            }
        }
    };
}

complex!(f32, Sum, +);
complex!(f64, Sum, +);
complex!(f32, Product, *);
complex!(f64, Product, *);
