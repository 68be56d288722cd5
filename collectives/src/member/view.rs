//! Who is in a generation, and how the next follows from the votes of this one.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::lease;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Standing {
    #[default]
    Staying,
    Retiring,
    Leaving,
}

/// A process that wants to be in the next generation.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Candidate {
    pub number: usize,
    /// Random, so that it tells this process from others that have had its number.
    pub incarnation: u64,
    /// How many members its config lists.
    pub listed: usize,
    /// The term of its leases.
    pub term: Duration,
    /// How to reach the sockets that it has opened for that generation.
    pub info: serde_json::Value,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub process: Candidate,
    pub is_new: bool,
    pub standing: Standing,
}

/// One generation, the same on all of its members.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct View {
    pub generation: u64,
    /// Its keys are made with this.
    pub salt: [u64; 2],
    /// For how long after the decision a process that is not in it may still hold a lease.
    pub wait: Duration,
    /// By rank.
    pub entries: Vec<Entry>,
}

/// What a member brings to the choice of the next generation. It grants no lease after making this.
#[derive(Serialize, Deserialize)]
pub(super) struct Ballot {
    pub own: Candidate,
    pub standing: Standing,
    pub salt: [u64; 2],
    /// The newcomers that have called this member.
    pub newcomers: Vec<Candidate>,
    /// What is left of its promises to the members that missed the roll call.
    pub promised: Duration,
    /// Whether it knows that all of those have exited.
    pub have_exited: bool,
    /// What is left of this generation's own wait.
    pub inherited: Duration,
}

impl View {
    pub(super) fn first(processes: impl IntoIterator<Item = Candidate>, salt: [u64; 2]) -> Self {
        let entries = processes.into_iter().map(Entry::newcomer).collect();
        Self { generation: 0, salt, wait: Duration::ZERO, entries }
    }

    pub(crate) fn rank_of(&self, number: usize) -> Option<usize> {
        self.entries.binary_search_by_key(&number, |entry| entry.process.number).ok()
    }

    /// The rank of that very process.
    pub(super) fn rank_of_process(&self, process: &Candidate) -> Option<usize> {
        let rank = self.rank_of(process.number)?;
        (self.entries[rank].process.incarnation == process.incarnation).then_some(rank)
    }

    pub(super) fn ranks_where(&self, is: impl Fn(&Entry) -> bool) -> Vec<usize> {
        (0..self.entries.len()).filter(|&rank| is(&self.entries[rank])).collect()
    }

    /// How long a promise to a rank lasts.
    pub(super) fn promise_to(&self, rank: usize) -> Duration {
        lease::promise(self.entries[rank].process.term)
    }

    /// The generation that `ballots` choose. `present` members had answered the roll call before.
    pub(super) fn successor(&self, present: usize, ballots: Vec<Ballot>) -> Self {
        let staying = || ballots.iter().filter(|ballot| ballot.standing != Standing::Leaving);
        let mut entries = BTreeMap::from_iter(staying().map(|Ballot { own, standing, .. }| {
            (own.number, Entry { process: own.clone(), is_new: false, standing: *standing })
        }));
        // No promise has been counted for one that has dropped out since the roll call, or is replaced now.
        let mut is_any_unaccounted = ballots.len() < present;
        // With nobody to hand them anything, newcomers are better off with a cold start.
        let callers = ballots.iter().flat_map(|ballot| &ballot.newcomers);
        for newcomer in callers.filter(|_| staying().next().is_some()) {
            let holder = entries.get(&newcomer.number).map(|holder| holder.is_new);
            if self.rank_of_process(newcomer).is_none() && holder != Some(true) {
                is_any_unaccounted |= holder.is_some();
                entries.insert(newcomer.number, Entry::newcomer(newcomer.clone()));
            }
        }
        let longest = |time: fn(&Ballot) -> Duration| ballots.iter().map(time).max();
        let promised = if is_any_unaccounted {
            (0..self.entries.len()).map(|rank| self.promise_to(rank)).max()
        } else if ballots.iter().all(|ballot| ballot.have_exited) {
            None
        } else {
            longest(|ballot| ballot.promised)
        };
        Self {
            generation: self.generation + 1,
            salt: ballots[0].salt,
            wait: promised.max(longest(|ballot| ballot.inherited)).unwrap_or_default(),
            entries: entries.into_values().collect(),
        }
    }
}

impl Entry {
    fn newcomer(process: Candidate) -> Self {
        Self { process, is_new: true, standing: Standing::Staying }
    }
}
