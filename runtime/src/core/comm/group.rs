//! The members of a communicator.

use rustc_hash::FxHashMap;

use crate::error::{self, Error, Result};

/// The members of a communicator.
#[derive(Debug)]
pub struct Group {
    /// Equal on all members, and different for every communicator of the job.
    pub id: u64,
    /// What messages call it.
    pub name: String,
    /// This rank's place in it.
    pub rank: usize,
    /// Each member's rank in the world.
    pub members: Vec<usize>,
    /// Each member's own id of the communicator.
    ids: Vec<u64>,
    /// For the members whose rank here is not their rank in the world.
    moved: FxHashMap<usize, usize>,
}

impl Group {
    /// A group of `members`, each given as its world rank and its own id of the communicator.
    pub fn new(
        id: u64,
        name: String,
        rank: usize,
        members: impl IntoIterator<Item = (usize, u64)>,
    ) -> Self {
        let (members, ids): (Vec<_>, _) = members.into_iter().unzip();
        let moved =
            members.iter().copied().zip(0..).filter(|(world, rank)| world != rank).collect();
        Self { id, name, rank, members, ids, moved }
    }

    /// The rank here of a rank of the world.
    #[inline]
    pub fn rank_of(&self, world: usize) -> Option<usize> {
        if self.members.get(world) == Some(&world) {
            Some(world)
        } else {
            self.moved.get(&world).copied()
        }
    }

    /// A member's world rank and its id of the communicator.
    #[inline]
    pub(crate) fn address(&self, member: usize) -> (usize, u64) {
        (self.members[member], self.ids[member])
    }

    /// Checks that a rank given by the user is a member.
    ///
    /// # Errors
    /// If it is out of range.
    #[inline]
    pub fn check(&self, member: usize) -> Result<()> {
        if member < self.members.len() { Ok(()) } else { Err(self.out_of_range(member)) }
    }

    #[cold]
    fn out_of_range(&self, member: usize) -> Error {
        error::invalid(format!(
            "rank {member} is out of range for a communicator of size {}",
            self.members.len()
        ))
    }
}
