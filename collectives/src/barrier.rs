//! Nobody goes on until everybody has come: an allreduce of nothing.

use rankwire_runtime::Call;

use crate::op::{BitOr, Typed};
use crate::{Buffer, Comm, Request};

impl Comm {
    /// Waits until every member has called `barrier`.
    ///
    /// See [Collectives](Comm#collectives) for how the request fails and what dropping it does.
    #[track_caller]
    #[doc(alias = "MPI_Barrier")]
    #[inline]
    pub fn barrier(&mut self) -> Request<()> {
        self.start_barrier(Call::new("barrier"))
    }

    #[inline(always)]
    pub(crate) fn start_barrier(&mut self, call: Call) -> Request<()> {
        self.start_allreduce(call, Buffer::<u8>::default(), Typed::new(BitOr), |_| ())
    }
}
