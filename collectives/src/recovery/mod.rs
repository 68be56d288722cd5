//! Failing on purpose, and carrying on after a failure.

mod consensus;
mod flat;
mod tree;

pub use consensus::Vote;
use consensus::{Goal, Members, Purpose, decide};
use rankwire_runtime::{Call, Lane, Round};

use crate::groups::form;
use crate::{Comm, Request, Source};

impl Comm {
    /// Makes this communicator fail on every member. Pending operations on it end with an error,
    /// and later operations fail too. Only [`agree`](Self::agree) and [`shrink`](Self::shrink)
    /// still work.
    ///
    /// A collective that has already completed on this rank may still succeed on the other members.
    #[doc(alias = "MPIX_Comm_revoke")]
    pub fn revoke(&self) {
        self.inner.revoke();
    }

    /// Makes the whole job fail, so that every operation on every rank ends with an error.
    ///
    /// If the job has a launcher, the launcher ends the ranks and exits with `status`, or with 1 if
    /// `status` is 0. Unlike `MPI_Abort`, this call returns.
    #[doc(alias = "MPI_Abort")]
    pub fn abort(&self, status: u8) {
        self.inner.abort(status.max(1));
    }

    /// Returns the members that this rank knows to be lost, in rank order. Other members may know
    /// of more losses, or of fewer.
    #[doc(alias = "MPIX_Comm_get_failed")]
    pub fn lost(&self) -> Vec<usize> {
        self.inner.lost()
    }

    /// Waits until member `rank` is lost, and returns its rank. With [`Any`](crate::Any), it waits
    /// for the loss of any other member that is not already [lost](Self::lost) at the time of the
    /// call.
    ///
    /// Dropping the request only stops the wait.
    ///
    /// # Errors
    /// The request fails if there is no other member to watch, if the watched members finish
    /// instead of being lost, or if the communicator has failed.
    #[track_caller]
    pub fn watch(&self, rank: impl Into<Source>) -> Request<usize> {
        self.inner.watch(rank.into().0.map(|rank| vec![rank]).unwrap_or_else(|| {
            let lost = self.lost();
            (0..self.size()).filter(|rank| *rank != self.rank() && !lost.contains(rank)).collect()
        }))
    }

    /// Returns the bitwise AND of the living members' `flags`. Every living member must call it.
    ///
    /// All survivors get the same result, even if ranks die during the call or the communicator has
    /// failed. The flags of a member that dies during the call may or may not be included. Dropping
    /// the request does not cancel the agreement.
    ///
    /// # Errors
    /// Like [`shrink`](Self::shrink), the request fails unless a majority takes part.
    #[track_caller]
    #[doc(alias = "MPIX_Comm_agree")]
    pub fn agree(&mut self, flags: u64) -> Request<u64> {
        self.decide(
            Goal::Agree.call(),
            Goal::Agree,
            Vote { number: flags, ..Vote::default() },
            |_, members| members.iter().fold(!0, |all, (_, vote)| all & vote.number),
        )
    }

    /// Revokes this communicator, and creates a new communicator of the living members in their old
    /// order.
    ///
    /// Every living member must call it, and all of them get the same set of members. That set may
    /// include a member that died during the call. The next collective then fails, and the
    /// survivors can shrink again. Dropping the request does not cancel the operation.
    ///
    /// # Errors
    /// The request fails with [`Error::LeftOut`](crate::Error::LeftOut) unless a majority takes
    /// part: more than half of the members, not counting those that are known to have exited. This
    /// ensures that at most one side of a network partition carries on.
    #[track_caller]
    #[doc(alias = "MPIX_Comm_shrink")]
    pub fn shrink(&mut self) -> Request<Self> {
        self.start_shrink(Goal::Shrink.call())
    }

    /// The members that take part in an agreement, in order, each with its vote.
    pub(crate) fn start_agree(&mut self, call: Call, vote: Vote) -> Request<Vec<(usize, Vote)>> {
        self.decide(call, Goal::Agree, vote, |_, members| members)
    }

    pub(crate) fn start_shrink(&mut self, call: Call) -> Request<Self> {
        self.revoke();
        let id = self.inner.reserve();
        self.decide(
            call,
            Goal::Shrink,
            Vote { number: id.id(), ..Vote::default() },
            |round, members| {
                form(
                    round,
                    "shrink",
                    id,
                    members.into_iter().map(|(rank, vote)| (rank, vote.number)),
                )
            },
        )
    }

    /// The members that take part, each with its `bytes`. They are more than half of all members.
    pub(crate) fn vote(&mut self, bytes: Vec<u8>) -> Request<Vec<(usize, Vec<u8>)>> {
        self.decide(
            Goal::Succeed.call(),
            Goal::Succeed,
            Vote { bytes, ..Vote::default() },
            |_, members| members.into_iter().map(|(rank, vote)| (rank, vote.bytes)).collect(),
        )
    }

    fn decide<T: Send + 'static>(
        &mut self,
        call: Call,
        goal: Goal,
        vote: Vote,
        conclude: impl FnOnce(&Round, Members) -> T + Send + 'static,
    ) -> Request<T> {
        let purpose = Purpose { goal, key: self.key.take() };
        self.inner.collective(Lane::Recovery, call, move |round| async move {
            let members = decide(&round, purpose, vote).await?;
            Ok(conclude(&round, members))
        })
    }
}
