//! Nobody goes on until everybody has come: an allreduce of nothing.

use rankwire_runtime::Call;
use rankwire_runtime::payload::Carried;

use crate::allreduce::allreduce;
use crate::op::{BitOr, Typed};
use crate::{Buffer, Comm, Request};

impl Comm {
    /// Ends when every member has called it.
    #[track_caller]
    #[doc(alias = "MPI_Barrier")]
    pub fn barrier(&mut self) -> Request<()> {
        self.start(Call::new("barrier"), move |collective| async move {
            allreduce(
                &collective,
                Buffer::<u8>::default().into_parcel(),
                &Typed::<u8, _>::new(BitOr),
            )
            .await
            .map(drop)
        })
    }
}
