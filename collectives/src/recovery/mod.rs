//! Failing on purpose, and carrying on after a failure.

mod consensus;
mod flat;
mod tree;

use consensus::{Goal, Members, Purpose, Vote, decide};
use rankwire_runtime::{Call, Lane, Round};

use crate::groups::form;
use crate::{Comm, Request, Source};

impl Comm {
    /// Fails this communicator on every member: what waits on it ends with an error, and so does
    /// what is started later. Only [`agree`](Self::agree) and [`shrink`](Self::shrink) still work.
    ///
    /// A collective that has already ended here may still end well on the others.
    #[doc(alias = "MPIX_Comm_revoke")]
    pub fn revoke(&self) {
        self.inner.revoke();
    }

    /// Fails the whole job: every operation on every rank ends with an error, and a launcher ends
    /// the ranks and exits with `status`, or with 1 if that is 0. The call itself returns.
    #[doc(alias = "MPI_Abort")]
    pub fn abort(&self, status: u8) {
        self.inner.abort(status.max(1));
    }

    /// The members that this rank knows to be lost, in order. Others may know more, or less.
    #[doc(alias = "MPIX_Comm_get_failed")]
    pub fn lost(&self) -> Vec<usize> {
        self.inner.lost()
    }

    /// Waits until a member is lost, and gives its rank. With [`Any`](crate::Any) it waits for one
    /// that is not [lost](Self::lost) at the call. It fails if there is none, or if they finish instead.
    /// Dropping it does nothing.
    #[track_caller]
    pub fn watch(&self, rank: impl Into<Source>) -> Request<usize> {
        self.inner.watch(rank.into().0.map(|rank| vec![rank]).unwrap_or_else(|| {
            let lost = self.lost();
            (0..self.size()).filter(|rank| *rank != self.rank() && !lost.contains(rank)).collect()
        }))
    }

    /// The bitwise and of the living members' `flags`, the same on all that survive, even if ranks
    /// die meanwhile or the communicator has failed. The flags of a member that dies may count or
    /// not. It needs a majority, as [`shrink`](Self::shrink) does.
    #[track_caller]
    #[doc(alias = "MPIX_Comm_agree")]
    pub fn agree(&mut self, flags: u64) -> Request<u64> {
        self.decide(Goal::Agree, Vote { number: flags, ..Vote::default() }, |_, members| {
            members.iter().fold(!0, |all, (_, vote)| all & vote.number)
        })
    }

    /// Revokes this communicator, and makes a new one of the living members in their old order.
    /// All of them must call it, and all get the same members. One that dies during the call may
    /// be among them, and then the next collective fails and they shrink again.
    ///
    /// It fails with [`Error::LeftOut`](crate::Error::LeftOut) unless more than half of the members
    /// that are not known to have exited take part, so at most one side of a partition goes on.
    #[track_caller]
    #[doc(alias = "MPIX_Comm_shrink")]
    pub fn shrink(&mut self) -> Request<Self> {
        self.revoke();
        let id = self.inner.reserve();
        self.decide(Goal::Shrink, Vote { number: id.id(), ..Vote::default() }, |round, members| {
            form(round, "shrink", id, members.into_iter().map(|(rank, vote)| (rank, vote.number)))
        })
    }

    /// The members that take part, each with its `bytes`. They are more than half of all members.
    pub(crate) fn vote(&mut self, bytes: Vec<u8>) -> Request<Vec<(usize, Vec<u8>)>> {
        self.decide(Goal::Succeed, Vote { bytes, ..Vote::default() }, |_, members| {
            members.into_iter().map(|(rank, vote)| (rank, vote.bytes)).collect()
        })
    }

    #[track_caller]
    fn decide<T: Send + 'static>(
        &mut self,
        goal: Goal,
        vote: Vote,
        conclude: impl FnOnce(&Round, Members) -> T + Send + 'static,
    ) -> Request<T> {
        let purpose = Purpose { goal, key: self.key.take() };
        self.inner.collective(Lane::Recovery, Call::new(goal.name()), move |round| async move {
            let members = decide(&round, purpose, vote).await?;
            Ok(conclude(&round, members))
        })
    }
}
