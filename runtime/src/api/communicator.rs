//! A communicator as the runtime knows it: a group with a space of messages of its own.

use std::sync::Arc;

use super::begun::Rounds;
use super::rank::Rank;
use super::request::Request;
use crate::bootstrap::Roster;
use crate::core::{Group, Outcome, Route};
use crate::error::Result;
use crate::memory::Pool;
use crate::site::Site;
use crate::trace::account::Cause;
use crate::trace::ledger::Origin;
use crate::wire::Lane;

/// An open communicator.
pub struct Communicator {
    pub(super) id: Reservation,
    pub(super) group: Arc<Group>,
    pub(super) rounds: Rounds,
}

/// This rank's id of a communicator, which it can tell others before the members are known.
pub struct Reservation {
    pub(super) rank: Arc<Rank>,
    pub(super) comm: u64,
    /// Whether dropping it drops the communicator.
    is_owner: bool,
}

impl Reservation {
    /// What the other members put in their messages.
    pub fn id(&self) -> u64 {
        self.comm
    }

    /// Opens the communicator.
    pub fn open(self, group: Group) -> Communicator {
        let group = Arc::new(group);
        self.rank.lock().open_comm(self.comm, group.clone());
        Communicator { rounds: Rounds::new(&self, &group), id: self, group }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.is_owner {
            self.rank.lock().drop_comm(self.comm);
        }
    }
}

impl Communicator {
    pub(super) fn open(rank: Arc<Rank>, comm: u64, group: Group) -> Self {
        Reservation { rank, comm, is_owner: true }.open(group)
    }

    /// A second handle, with which threads can send and receive while another starts a collective. It
    /// does not keep the communicator open.
    pub fn share(&self) -> Self {
        let id = Reservation { rank: self.id.rank.clone(), comm: self.id.comm, is_owner: false };
        Self { rounds: Rounds::new(&id, &self.group), id, group: self.group.clone() }
    }

    /// Blocks the calling thread until `future` has ended, and polls for the rank meanwhile.
    #[inline]
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        self.id.rank.block_on(future)
    }

    /// Runs `start` for a caller that will block on what it starts, so that a collective may wait a moment
    /// for its messages and end at once.
    #[inline(always)]
    pub fn lingering<T>(&self, start: impl FnOnce() -> T) -> T {
        self.id.rank.lingering(start)
    }

    /// Polls for the rank once, for a caller that tests requests and does not wait.
    pub fn look(&self) {
        self.id.rank.look(true);
    }

    /// Such a caller has found nothing. With no core to spare, the rank that it hopes for may need this one.
    pub fn give_way(&self) {
        self.id.rank.give_way();
    }

    /// The members.
    #[inline]
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// The same, to keep.
    pub fn shared_group(&self) -> Arc<Group> {
        self.group.clone()
    }

    /// The whole job's members.
    pub fn roster(&self) -> &Roster {
        &self.id.rank.roster
    }

    /// The rank's memory.
    #[inline]
    pub fn pool(&self) -> &Pool {
        &self.id.rank.pool
    }

    /// Whether both belong to one rank of one job.
    pub fn is_of_same_job(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.id.rank, &other.id.rank)
    }

    /// Makes an id for a new communicator.
    pub fn reserve(&self) -> Reservation {
        let comm = self.id.rank.lock().reserve_comm();
        Reservation { rank: self.id.rank.clone(), comm, is_owner: true }
    }

    /// Says whether this rank hears no majority. It then leaves the job instead of giving a silent peer up,
    /// since the few that hear it would believe it, and give up the majority too.
    pub fn set_in_minority(&self, is_in_minority: bool) {
        self.id.rank.lock().set_in_minority(is_in_minority);
    }

    /// Another communicator of the whole job, made with no message. All ranks must make the same ones in
    /// the same order, before their endpoints start.
    pub fn twin(&self, name: &str) -> Self {
        let id = self.reserve();
        let members = (0..self.roster().size()).map(|member| (member, id.comm));
        let group = Group::new(id.comm, name.into(), self.roster().rank, members);
        id.open(group)
    }

    #[track_caller]
    pub(super) fn route(&self) -> Route {
        self.route_at(Site::caller())
    }

    #[inline]
    pub(super) fn route_at(&self, site: Site) -> Route {
        Route { comm: self.id.comm, lane: Lane::Direct, site }
    }

    /// Starts a wait for the loss of one of these members.
    #[track_caller]
    pub fn watch(&self, members: Vec<usize>) -> Request<usize> {
        let started: Result<_> = self.id.rank.lock().watch(self.route(), members);
        let request = Request::operation(&self.id.rank, started, |_, outcome| {
            let Outcome::Lost(member) = outcome else { unreachable!("a watch ends with a loss") };
            Ok(*member)
        });
        request.metered(Origin::at("watch", Site::caller()), Cause::Any, None)
    }

    /// The members that are lost, in order.
    pub fn lost(&self) -> Vec<usize> {
        let losses = self.id.rank.lock().lost().to_vec();
        let mut lost: Vec<_> =
            losses.into_iter().filter_map(|rank| self.group.rank_of(rank)).collect();
        lost.sort_unstable();
        lost
    }

    /// Whether a member is known to have ended, rather than being out of reach.
    pub fn has_exited(&self, member: usize) -> bool {
        self.id.rank.lock().has_exited(self.group.members[member])
    }

    /// Gives a member up for the whole job, as if it had been silent for too long.
    pub fn expel(&self, member: usize, cause: &str) {
        self.id.rank.lock().hear_of_loss(self.group.members[member], cause.into(), false);
    }

    /// Whether this rank is still in the job.
    pub fn is_running(&self) -> bool {
        !self.id.rank.lock().is_halted()
    }

    /// Messages to this rank on this communicator may go unreceived.
    pub fn discard_unreceived(&self) {
        self.id.rank.lock().excuse(self.id.comm);
    }

    /// Fails the communicator on all members.
    pub fn revoke(&self) {
        self.id.rank.lock().revoke(self.id.comm);
    }

    /// Whether this rank has heard that a member has done that, or that a collective has failed.
    pub fn is_revoked(&self) -> bool {
        self.id.rank.lock().is_revoked(self.id.comm)
    }

    /// Fails the job on all ranks.
    pub fn abort(&self, status: u8) {
        self.id.rank.abort(status);
    }
}
