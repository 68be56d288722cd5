//! `f16` and `bf16` are combined as `f32`. That has over twice their precision, so rounding its result again
//! gives what one rounding would.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::sealed::{Combine, Number};
use super::{Max, Min, Product, Sum};

/// So many `f16` are converted at a time, since the processor does that for whole vectors.
const BLOCK: usize = 512;

fn widened(block: &[f16]) -> [f32; BLOCK] {
    let mut wide = [0.0; BLOCK];
    block.convert_to_f32_slice(&mut wide[..block.len()]);
    wide
}

macro_rules! as_f32 {
    ($half:ty: $($operator:ident),* => $more:tt) => {
        impl Number for $half {}
        $(as_f32!($half, $operator, $more);)*
    };
    ($half:ty, $operator:ident, { $($more:tt)* }) => {
        impl Combine<$half> for $operator {
            const NAME: &'static str = <Self as Combine<f32>>::NAME;
            const IS_EXACT: bool = <Self as Combine<f32>>::IS_EXACT;

            fn built_in() -> Option<Self> {
                Some(Self)
            }

            #[inline(always)]
            fn combine(&self, left: $half, right: $half) -> $half {
                <$half>::from_f32(self.combine(left.to_f32(), right.to_f32()))
            }

            $($more)*
        }
    };
}

as_f32!(bf16: Sum, Product, Min, Max => {});
as_f32!(f16: Sum, Product, Min, Max => {
    #[inline(always)]
    fn combine_all(&self, out: &mut [f16], left: &[f16], right: &[f16]) {
        out.copy_from_slice(left);
        self.absorb_all(out, right);
    }

    #[inline(always)]
    fn absorb_all(&self, left: &mut [f16], right: &[f16]) {
        for (left, right) in left.chunks_mut(BLOCK).zip(right.chunks(BLOCK)) {
            let result = &mut widened(left)[..left.len()];
            self.absorb_all(result, &widened(right));
            left.convert_from_f32_slice(result);
        }
    }
});
