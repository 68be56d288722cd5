//! The engine's side of a communicator, from the making of its id to its end.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::calls::Calls;
use super::sending::Outbound;
use super::table::Table;
use super::{Engine, Unreceived};
use crate::core::transfer::credit;
use crate::core::transfer::matcher::Matcher;
use crate::error::{self, Reason, Result};
use crate::wire::{Frame, Lane, Signal};

/// Every rank's id of the world.
pub(crate) const WORLD: u64 = 0;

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
    contexts: Vec<u64>,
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
        let (members, contexts): (Vec<_>, _) = members.into_iter().unzip();
        let moved =
            members.iter().copied().zip(0..).filter(|(world, rank)| world != rank).collect();
        Self { id, name, rank, members, contexts, moved }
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
    pub(super) fn address(&self, member: usize) -> (usize, u64) {
        (self.members[member], self.contexts[member])
    }

    /// Checks that a rank given by the user is a member.
    ///
    /// # Errors
    /// If it is out of range.
    #[inline]
    pub fn check(&self, member: usize) -> Result<()> {
        let size = self.members.len();
        if member < size {
            Ok(())
        } else {
            Err(error::invalid(format!(
                "rank {member} is out of range for a communicator of size {size}"
            )))
        }
    }
}

pub(super) struct Context {
    pub group: Arc<Group>,
    lanes: [LaneState; 3],
    /// Why it failed, and the first collective that this affects.
    pub failure: Option<(Reason, u64)>,
    /// Whether the user has dropped it, so that nothing new will be started.
    pub dropped: bool,
    /// Whether the members have been told to send this rank nothing more.
    pub has_stopped_senders: bool,
    /// A member that may define the user's types differently.
    pub foreigner: Option<usize>,
    /// The operations and collectives that keep it open.
    holds: usize,
}

#[derive(Default)]
pub(super) struct LaneState {
    pub mailbox: Matcher,
    pub calls: Calls,
    outbound: Vec<Outbound>,
}

impl LaneState {
    #[inline]
    pub(super) fn outbound(&mut self, member: usize) -> &mut Outbound {
        if member >= self.outbound.len() {
            self.outbound.resize_with(member + 1, Outbound::default);
        }
        &mut self.outbound[member]
    }
}

impl Context {
    #[inline]
    pub(super) fn lane(&self, lane: Lane) -> &LaneState {
        &self.lanes[lane as usize]
    }

    #[inline]
    pub(super) fn lane_mut(&mut self, lane: Lane) -> &mut LaneState {
        &mut self.lanes[lane as usize]
    }

    /// The failure, if it affects this tag of this lane.
    #[inline]
    pub(super) fn failure_for(&self, lane: Lane, tag: Option<u64>) -> Option<&Reason> {
        let (reason, from) = self.failure.as_ref()?;
        match lane {
            Lane::Direct => Some(reason),
            Lane::Collective => (tag >= Some(*from)).then_some(reason),
            Lane::Recovery => None,
        }
    }
}

/// What came for a communicator that other members already have, and this rank not yet.
pub(super) enum Early {
    Data(Frame),
    Signal(Signal),
}

#[derive(Default)]
pub(super) struct Contexts {
    pub open: Table<Context>,
    pub forming: FxHashMap<u64, Vec<(usize, Early)>>,
    /// Dropped, with nothing left to do.
    pub unused: Vec<u64>,
}

impl Contexts {
    #[inline]
    pub(super) fn hold(&mut self, id: u64) {
        if let Some(context) = self.open.get_mut(id) {
            context.holds += 1;
        }
    }

    #[inline]
    pub(super) fn release(&mut self, id: u64) {
        if let Some(context) = self.open.get_mut(id) {
            context.holds -= 1;
            if context.holds == 0 && context.dropped {
                self.unused.push(id);
            }
        }
    }

    /// A communicator on which something new may be started. It is gone only if the job is.
    #[inline]
    pub(super) fn usable(&mut self, id: u64) -> Result<&mut Context> {
        self.open.get_mut(id).ok_or_else(|| error::closed("this rank has finished the job"))
    }
}

impl Engine {
    /// Makes the id of a communicator to come, under which its traffic waits.
    pub(crate) fn reserve_context(&mut self) -> u64 {
        let id = self.contexts.open.reserve();
        self.contexts.forming.insert(id, Vec::new());
        id
    }

    pub(crate) fn open_context(&mut self, id: u64, group: Arc<Group>) {
        let (lanes, dropped) = (Default::default(), self.is_finishing());
        let foreigner = group.members.iter().copied().find(|&peer| self.peers[peer].is_foreign);
        self.contexts.open.insert(
            id,
            Context {
                group,
                lanes,
                failure: None,
                dropped,
                has_stopped_senders: false,
                foreigner,
                holds: 0,
            },
        );
        for (from, early) in self.contexts.forming.remove(&id).unwrap_or_default() {
            match early {
                Early::Data(mut frame) => self.deliver(from, &mut frame),
                Early::Signal(signal) => self.on_signal(from, signal),
            }
        }
    }

    /// The user is done with a communicator. It stays until what was started on it has ended.
    pub(crate) fn drop_context(&mut self, id: u64) {
        if self.contexts.forming.contains_key(&id) {
            self.contexts.open.remove(id);
        }
        for (from, early) in self.contexts.forming.remove(&id).unwrap_or_default() {
            if let Early::Data(frame) = early {
                if frame.head.lane == Lane::Direct {
                    self.unreceived.add(from, id, Unreceived::one(frame.head.tag, None));
                }
                self.refund(from, credit::cost(frame.head.len));
            }
        }
        let Some(context) = self.contexts.open.get_mut(id) else { return };
        context.dropped = true;
        if context.holds == 0 {
            self.contexts.unused.push(id);
        }
        self.discard(id, Lane::Direct, |_| true);
    }

    pub(super) fn close_context(&mut self, id: u64) {
        for lane in [Lane::Direct, Lane::Collective, Lane::Recovery] {
            self.discard(id, lane, |_| true);
        }
        if let Some(context) = self.contexts.open.remove(id) {
            self.give_account(&context);
        }
    }
}
