//! Decides who must go when ranks give each other up.
//!
//! A complaint shows only that two ranks cannot talk: a rank that is cut off blames everyone else.
//! So complaints are collected for a moment, and then ranks are expelled until no two that remain
//! are at odds. First goes one that does not answer the launcher either, then the one at odds with
//! the most others, then one that complains of a rank which has no complaint of it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::rank::Rank;
use crate::protocol::Exit;

/// How long after a first complaint the others have to come in.
const HEARING: Duration = Duration::from_millis(800);

#[derive(Default)]
pub struct Complaints {
    /// What was said, by complainer and accused. Settled ones stay, as evidence for the next.
    said: BTreeMap<(usize, usize), String>,
    /// When the open hearing ends.
    until: Option<Instant>,
    /// Who has spoken to the launcher during it.
    awake: BTreeSet<usize>,
}

impl Complaints {
    /// Notes a complaint, and says whether it opens a hearing.
    pub fn add(&mut self, now: Instant, from: usize, about: usize, cause: String) -> bool {
        self.said.insert((from, about), cause);
        let opens = self.until.is_none();
        if opens {
            self.until = Some(now + HEARING);
            self.awake = BTreeSet::from([from]);
        }
        opens
    }

    pub fn heard_from(&mut self, rank: usize) {
        if self.until.is_some() {
            self.awake.insert(rank);
        }
    }

    /// The next rank to expel and why, once the hearing or the job is over.
    pub fn culprit(&mut self, now: Instant, over: bool, ranks: &[Rank]) -> Option<(usize, String)> {
        self.until.filter(|&until| over || until <= now)?;
        let mut foes = BTreeMap::<usize, BTreeSet<usize>>::new();
        for &(from, about) in self.said.keys() {
            foes.entry(from).or_default().insert(about);
            foes.entry(about).or_default().insert(from);
        }
        let silent = |rank: usize| ranks[rank].is_running() && !self.awake.contains(&rank);
        // A rank that has since died is believed only of one that is silent.
        let open = self.said.iter().filter(|&(&(from, about), _)| {
            ranks[about].is_party() && (ranks[from].is_party() || silent(about))
        });
        let suspects = open.flat_map(|(&(from, about), cause)| {
            let weigh = |rank: usize, complains: bool| {
                let unfinished = ranks[rank].exit != Some(Exit::Status(0));
                (!complains && silent(rank), foes[&rank].len(), unfinished, complains)
            };
            [(weigh(from, true), from, about, cause), (weigh(about, false), about, from, cause)]
        });
        let Some(((silent, _, _, complains), rank, other, cause)) = suspects.max() else {
            self.until = None;
            return None;
        };
        let other = &ranks[other];
        let advice = "Is UDP blocked? Try: rankwire check";
        let cause = match (silent, complains) {
            (true, _) => cause.clone(),
            (_, true) => format!("is cut off: {other} {cause}. {advice}"),
            (_, false) => format!("is cut off: to {other} it {cause}. {advice}"),
        };
        Some((rank, cause))
    }
}
