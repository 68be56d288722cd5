//! Reductions of bytes, with an operator that knows their type.

use std::ops::Deref;
use std::sync::Arc;

use rankwire_runtime::Call;
use rankwire_runtime::memory::BytesMut;
use rankwire_runtime::payload::{Carried, Untyped};

use crate::fold::{Kernel, Reducer};
use crate::{Comm, Request};

/// An operator that a collective can keep.
pub enum SharedKernel {
    /// A predefined one, which costs nothing to keep.
    Static(&'static dyn Kernel),
    /// Any other.
    Counted(Arc<dyn Kernel>),
}

impl Deref for SharedKernel {
    type Target = dyn Kernel;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        match self {
            Self::Static(kernel) => *kernel,
            Self::Counted(kernel) => &**kernel,
        }
    }
}

impl Reducer for SharedKernel {
    type Array = Untyped;

    #[inline(always)]
    fn kernel(&self) -> &dyn Kernel {
        &**self
    }

    #[inline]
    fn absorb_short(&self, left: Untyped, right: &Untyped) -> Untyped {
        let (_, align) = self.layout();
        let unshared = left.bytes.aligned(align).try_mut();
        let mut result = unshared.unwrap_or_else(|shared| BytesMut::copy(&shared, align));
        match right.bytes.as_ptr().addr() % align {
            0 => self.absorb(&mut result, &right.bytes),
            _ => self.absorb(&mut result, &BytesMut::copy(&right.bytes, align)),
        }
        Untyped { kind: left.kind, bytes: result.freeze() }
    }
}

/// As [`Comm::reduce`], with the root of the call.
pub fn reduce(
    comm: &mut Comm,
    call: Call,
    mine: Untyped,
    kernel: SharedKernel,
) -> Request<Option<Untyped>> {
    comm.start_reduce(call, super::root(&call), mine.into_parcel(), kernel)
}

/// As [`Comm::allreduce`].
#[inline(always)]
pub fn allreduce(
    comm: &mut Comm,
    call: Call,
    mine: Untyped,
    kernel: SharedKernel,
) -> Request<Untyped> {
    comm.start_allreduce(call, mine, kernel, |result| result)
}

/// As [`Comm::reduce_scatterv`], with counts of the kernel's elements.
pub fn reduce_scatterv(
    comm: &mut Comm,
    call: Call,
    mine: Untyped,
    counts: &[usize],
    kernel: SharedKernel,
) -> Request<Untyped> {
    comm.start_reduce_scatterv(call, mine.into_parcel(), counts, kernel)
}

/// As [`Comm::scan`].
pub fn scan(comm: &mut Comm, call: Call, mine: Untyped, kernel: SharedKernel) -> Request<Untyped> {
    comm.start_scan(call, mine.into_parcel(), kernel)
}

/// As [`Comm::exscan`].
pub fn exscan(
    comm: &mut Comm,
    call: Call,
    mine: Untyped,
    kernel: SharedKernel,
) -> Request<Option<Untyped>> {
    comm.start_exscan(call, mine.into_parcel(), kernel)
}
