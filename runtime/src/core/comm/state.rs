//! What a rank keeps for one open communicator.

use std::sync::Arc;

use super::Group;
use super::call::disagreement;
use super::calls::Calls;
use crate::core::names::Names;
use crate::core::transfer::Matcher;
use crate::steps::step;
use crate::wire::{Digest, Lane, Reason, Signature};

pub(crate) struct Comm {
    group: Arc<Group>,
    lanes: [LaneState; 3],
    /// Why it failed, and the first collective that this affects.
    failure: Option<(Reason, u64)>,
    /// A member that may define the user's types differently.
    foreigner: Option<usize>,
    /// How many of the members after this rank are known to send the user nothing more.
    silent: usize,
    /// Whether the user has dropped it, so that nothing new will be started.
    pub(super) is_dropped: bool,
    /// The operations and collectives that keep it open.
    pub(super) holds: usize,
    /// Whether it is in the list of those that may have a receive from any member.
    pub(super) has_wildcards: bool,
}

#[derive(Default)]
struct LaneState {
    matcher: Matcher,
    calls: Calls,
    /// How many messages to each member have been started.
    started: Vec<u64>,
}

impl Comm {
    pub(crate) fn new(group: Arc<Group>, foreigner: Option<usize>, is_dropped: bool) -> Self {
        Self {
            group,
            lanes: Default::default(),
            failure: None,
            foreigner,
            silent: 0,
            is_dropped,
            holds: 0,
            has_wildcards: false,
        }
    }

    #[inline]
    pub(crate) fn group(&self) -> &Arc<Group> {
        &self.group
    }

    /// Keeps it open until it is released.
    #[inline]
    pub(crate) fn hold(&mut self) {
        self.holds += 1;
    }

    #[inline]
    pub(crate) fn foreigner(&self) -> Option<usize> {
        self.foreigner
    }

    #[inline]
    pub(crate) fn matcher(&self, lane: Lane) -> &Matcher {
        &self.lanes[lane as usize].matcher
    }

    #[inline]
    pub(crate) fn matcher_mut(&mut self, lane: Lane) -> &mut Matcher {
        &mut self.lanes[lane as usize].matcher
    }

    #[inline]
    pub(crate) fn calls(&self, lane: Lane) -> &Calls {
        &self.lanes[lane as usize].calls
    }

    #[inline]
    pub(crate) fn calls_mut(&mut self, lane: Lane) -> &mut Calls {
        &mut self.lanes[lane as usize].calls
    }

    #[inline]
    pub(crate) fn started(&mut self, lane: Lane, member: usize) -> &mut u64 {
        let started = &mut self.lanes[lane as usize].started;
        if member >= started.len() {
            started.resize(member + 1, 0);
        }
        &mut started[member]
    }

    /// The failure and the first collective that it affects, if it affects this tag of this lane.
    #[inline]
    pub(crate) fn failure_for(&self, lane: Lane, tag: Option<u64>) -> Option<&(Reason, u64)> {
        self.failure.as_ref().filter(|(_, from)| match lane {
            Lane::Direct => true,
            Lane::Collective => tag >= Some(*from),
            Lane::Recovery => false,
        })
    }

    /// Fails it for the collectives numbered `from` and up. If that is news, gives the first reason.
    pub(crate) fn fail(&mut self, from: u64, reason: Reason) -> Option<Reason> {
        let reason = match self.failure.take_if(|(_, known)| from < *known) {
            Some((first, _)) => first,
            None if self.failure.is_some() => return None,
            None => reason,
        };
        self.failure = Some((reason.clone(), from));
        Some(reason)
    }

    /// Whether this rank has dropped it before it started anything with this tag.
    #[inline]
    pub(crate) fn will_never_start(&self, lane: Lane, tag: Option<u64>) -> bool {
        self.is_dropped && (lane == Lane::Direct || tag >= Some(self.calls(lane).next()))
    }

    /// Whether no receive can be started for a message with this tag any more.
    #[inline(always)]
    pub(crate) fn is_unwanted(&self, lane: Lane, tag: u64) -> bool {
        self.failure_for(lane, Some(tag)).is_some()
            || self.will_never_start(lane, Some(tag))
            || lane != Lane::Direct && self.calls(lane).has_ended(tag)
    }

    /// The next member after this rank that may still send the user something.
    pub(crate) fn next_sender(&mut self, is_gone: impl Fn(usize) -> bool) -> Option<usize> {
        let Group { rank, members, .. } = &*self.group;
        while self.silent + 1 < members.len() {
            step();
            let member = (rank + 1 + self.silent) % members.len();
            if !is_gone(members[member]) && !self.matcher(Lane::Direct).has_dropped(member) {
                return Some(member);
            }
            self.silent += 1;
        }
        None
    }

    /// Describes a check that a peer's signature has failed, unless the collective has failed already.
    pub(crate) fn disagreement(
        &self,
        number: u64,
        theirs: (usize, Signature),
        names: &Names,
    ) -> Option<String> {
        self.failure_for(Lane::Collective, Some(number)).is_none().then(|| {
            let rank = self.group.members[self.group.rank];
            disagreement(
                number,
                &self.group.name,
                self.calls(Lane::Collective).sides(number, rank, theirs, names),
            )
        })
    }

    /// What this rank has called on it in all.
    pub(crate) fn digest(&self) -> Digest {
        let (calls, own) = (self.calls(Lane::Collective), self.group.members[self.group.rank]);
        let reason = self.failure.as_ref().map(|(reason, _)| reason);
        Digest {
            group: self.group.id,
            calls: calls.next(),
            checksum: calls.checksum(),
            last: calls
                .last()
                .map(|call| format!("{call} at {}", call.site.marker()))
                .unwrap_or_default(),
            failed: reason.is_some_and(|reason| !matches!(reason, Reason::Finished(..))),
            is_cut_short: reason
                .is_some_and(|reason| !matches!(reason, Reason::Finished(rank, _) if *rank == own)),
        }
    }
}
