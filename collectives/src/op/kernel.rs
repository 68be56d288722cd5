//! Applies an operator to arrays, with the widest vector instructions that the processor has.

use std::marker::PhantomData;

use bytemuck::{cast_slice, cast_slice_mut};
use multiversion::multiversion;

use super::Op;
use crate::fold::{Kernel, Reducer};
use crate::{Buffer, Element};

/// An operator together with its element type.
pub struct Typed<T, O>(O, PhantomData<fn() -> T>);

impl<T, O> Typed<T, O> {
    /// The operator on arrays of `T`.
    pub const fn new(op: O) -> Self {
        Self(op, PhantomData)
    }
}

impl<T: Element, O: Op<T>> Reducer for Typed<T, O> {
    type Array = Buffer<T>;

    #[inline(always)]
    fn kernel(&self) -> &dyn Kernel {
        self
    }

    #[inline(always)]
    fn absorb_short(&self, left: Buffer<T>, right: &Buffer<T>) -> Buffer<T> {
        if left.is_empty() {
            return left;
        }
        let mut result = left.into_mut();
        absorb::<T, O>(&self.0, &mut result, right);
        result.freeze()
    }
}

impl<T: Element, O: Op<T>> Kernel for Typed<T, O> {
    fn layout(&self) -> (usize, usize) {
        (size_of::<T>(), align_of::<T>())
    }

    fn commutes(&self) -> bool {
        O::COMMUTES
    }

    fn is_exact(&self) -> bool {
        O::IS_EXACT
    }

    fn for_link(&self) -> Option<Box<dyn Kernel>> {
        Some(Box::new(Self::new(O::built_in()?)))
    }

    fn combine(&self, out: &mut [u8], left: &[u8], right: &[u8]) {
        combine::<T, O>(&self.0, cast_slice_mut(out), cast_slice(left), cast_slice(right));
    }

    fn absorb(&self, left: &mut [u8], right: &[u8]) {
        absorb::<T, O>(&self.0, cast_slice_mut(left), cast_slice(right));
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn combine<T: Element, O: Op<T>>(op: &O, out: &mut [T], left: &[T], right: &[T]) {
    op.combine_all(out, left, right);
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn absorb<T: Element, O: Op<T>>(op: &O, left: &mut [T], right: &[T]) {
    op.absorb_all(left, right);
}
