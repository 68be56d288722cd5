//! Decides which ranks to expel when ranks report each other as lost.
//!
//! A complaint shows only that two ranks cannot talk, since a rank that is cut off blames all the
//! others. Ranks pass a loss on to the peers that they still reach, and those complain too, so
//! complaints act as votes. Ranks are expelled until no complaint is left among the rest.
//!
//! First goes an accused rank that does not answer the launcher either. Next goes a rank that a
//! strict majority accuses. Last, after a longer wait, goes a complainer that the majority has not
//! backed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::rank::Rank;

/// How long after a first complaint the accused has to answer.
const ANSWER: Duration = Duration::from_millis(800);
/// How long the others have to back it.
const BACKING: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Complaints {
    /// The cause that each complaint gave, by accused rank and then by complainer.
    said: BTreeMap<usize, BTreeMap<usize, String>>,
    /// When the current round of complaints began.
    since: Option<Instant>,
    /// The ranks that have sent the launcher anything during that round.
    awake: BTreeSet<usize>,
}

impl Complaints {
    /// Records a complaint, and returns whether it begins a new round. The first complaint about
    /// each rank does.
    pub fn add(&mut self, now: Instant, from: usize, about: usize, cause: String) -> bool {
        let begins = !self.said.contains_key(&about);
        self.said.entry(about).or_default().insert(from, cause);
        if begins {
            self.since = Some(now);
            self.awake = BTreeSet::from([from]);
        }
        begins
    }

    /// Drops the complaints about a rank and by it, because it has a new process.
    pub fn forget(&mut self, rank: usize) {
        self.said.retain(|&about, causes| {
            causes.remove(&rank);
            about != rank && !causes.is_empty()
        });
    }

    pub fn heard_from(&mut self, rank: usize) {
        if self.since.is_some() {
            self.awake.insert(rank);
        }
    }

    /// The next rank to expel and why. When the job is `over`, there is no more to wait for.
    pub fn culprit(&mut self, now: Instant, over: bool, ranks: &[Rank]) -> Option<(usize, String)> {
        let waited = if over { BACKING } else { now.saturating_duration_since(self.since?) };
        if waited < ANSWER {
            return None;
        }
        self.said.retain(|&about, _| !ranks[about].is_lost());
        let silent = |about: usize| ranks[about].is_running() && !self.awake.contains(&about);
        if let Some((&about, causes)) = self.said.iter().find(|(about, _)| silent(**about)) {
            return Some((about, causes.values().next()?.clone()));
        }

        for causes in self.said.values_mut() {
            causes.retain(|&from, _| !ranks[from].is_lost());
        }
        self.said.retain(|_, causes| !causes.is_empty());
        let Some((&about, causes)) = self.said.iter().max_by_key(|(_, causes)| causes.len()) else {
            self.since = None;
            return None;
        };
        // A rank that has since ended, perhaps because of the quarrel, keeps its vote.
        let mut voters: BTreeSet<usize> =
            (0..ranks.len()).filter(|&r| ranks[r].is_running()).collect();
        voters.extend(self.said.iter().flat_map(|(about, causes)| causes.keys().chain([about])));
        if 2 * causes.len() > voters.len() {
            let cause = causes.values().next()?;
            return Some((about, format!("is cut off from the other ranks: it {cause}")));
        }
        let (&about, causes) = self.said.iter().min_by_key(|(_, causes)| causes.len())?;
        let (&from, cause) = causes.last_key_value()?;
        (waited >= BACKING)
            .then(|| (from, format!("lost touch with {}, which {cause}", ranks[about])))
    }
}
