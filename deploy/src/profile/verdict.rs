//! Names the rank, host or link that held a job back, if there is a single cause.

use std::collections::{BTreeMap, BTreeSet};

use rankwire_runtime::list_ranks;

use super::blame::Blame;
use super::{Rank, duration, percent};

/// A cause is named if it has this share of all waiting, and of the job's time.
const OF_WAITING: f64 = 0.2;
const OF_TIME: f64 = 0.05;
/// A host or a link is named if this share of the network's delays is its own.
const OF_DELAYS: f64 = 0.7;
/// A link is named in place of a host if it has this share of that host's.
const OF_HOST: f64 = 0.95;
const LISTED_HOSTS: usize = 4;

pub struct Verdict {
    culprit: Option<Culprit>,
    /// Nanoseconds, summed over the ranks: of waiting for the culprit, of all waiting, and in all.
    blamed: u64,
    waiting: u64,
    time: u64,
}

enum Culprit {
    /// The culprits with their hosts, as text.
    Ranks(Vec<usize>, String),
    /// Which messages were late, as text.
    Network(String),
}

impl Verdict {
    pub(super) fn of(blame: &Blame, ranks: &[Rank]) -> Self {
        let (waiting, time) =
            (ranks.iter().map(Rank::waiting).sum(), ranks.iter().map(|it| it.time));
        let longest = time.clone().max().unwrap_or(0);
        let least = (OF_WAITING * waiting as f64).max(OF_TIME * longest as f64);
        let candidates = [stragglers(blame, ranks), network(blame, ranks)].into_iter().flatten();
        let found = candidates.max_by(|(_, one), (_, other)| one.total_cmp(other));
        let (culprit, blamed) = found.filter(|&(_, blamed)| blamed > least).unzip();
        Self { culprit, blamed: blamed.unwrap_or(0.0) as u64, waiting, time: time.sum() }
    }

    /// The ranks that held the job back, the worst first.
    pub fn ranks(&self) -> &[usize] {
        if let Some(Culprit::Ranks(ranks, _)) = &self.culprit { ranks } else { &[] }
    }

    /// The verdict in a clause, if it names anything.
    pub fn summary(&self) -> Option<String> {
        let what = match self.culprit.as_ref()? {
            Culprit::Ranks(ranks, hosts) => {
                format!("the others waited most for {}", name(ranks, hosts))
            }
            Culprit::Network(which) => format!("the ranks waited most for late messages {which}"),
        };
        Some(format!("{what}, {} in all", duration(self.blamed)))
    }

    pub(super) fn explain(&self) -> String {
        let (time, share) = (duration(self.blamed), percent(self.blamed, self.waiting));
        match &self.culprit {
            Some(Culprit::Ranks(ranks, hosts)) => format!(
                "{} held the job back: the others lost {time} in all, {share} of all waiting",
                name(ranks, hosts)
            ),
            Some(Culprit::Network(which)) => format!(
                "late messages {which} held the job back: the ranks lost {time} in all, {share} of all \
                 waiting. A link may be full or lose packets; try rankwire check"
            ),
            None => format!(
                "no one rank held the job back; the ranks waited for {} of their time",
                percent(self.waiting, self.time)
            ),
        }
    }
}

fn name(ranks: &[usize], hosts: &str) -> String {
    format!("{} ({hosts})", list_ranks(BTreeSet::from_iter(ranks.iter().copied())))
}

/// The rank with the most blame and those with over half as much, unless that is most of the job.
fn stragglers(blame: &Blame, ranks: &[Rank]) -> Option<(Culprit, f64)> {
    let most = blame.ranks.iter().copied().fold(0.0, f64::max);
    let mut worst = Vec::from_iter((0..ranks.len()).filter(|&rank| blame.ranks[rank] > most / 2.0));
    worst.sort_by(|&one, &other| blame.ranks[other].total_cmp(&blame.ranks[one]));
    let hosts = BTreeSet::from_iter(worst.iter().map(|&rank| ranks[rank].host.as_str()));
    let hosts = match hosts.len() {
        count if count > LISTED_HOSTS => format!("{count} hosts"),
        _ => Vec::from_iter(hosts).join(", "),
    };
    let blamed = worst.iter().map(|&rank| blame.ranks[rank]).sum();
    (1..=ranks.len() / 2).contains(&worst.len()).then_some((Culprit::Ranks(worst, hosts), blamed))
}

/// A bad link delays every message that crosses it, so the host to name is the one that the late
/// messages have in common.
fn network(blame: &Blame, ranks: &[Rank]) -> Option<(Culprit, f64)> {
    let mut sets = BTreeMap::<(u8, String), f64>::new();
    for (&(from, to), &time) in &blame.paths {
        let (from, to) = (&ranks[from].host, &ranks[to].host);
        // The lower its number, the more a set says.
        for set in [
            (0, format!("from {from} to {to}")),
            (1, format!("between {} and {}", from.min(to), from.max(to))),
            (2, format!("to {to}")),
            (2, format!("from {from}")),
            (3, format!("to and from {to}")),
            (3, format!("to and from {from}")),
            (4, "between the hosts".into()),
        ] {
            *sets.entry(set).or_default() += time;
        }
    }
    let all: f64 = blame.paths.values().sum();
    // One of a bad host's links may have had the most to carry.
    let one_way = sets.iter().filter(|((kind, _), _)| *kind == 2).map(|(_, &time)| time);
    let least = (OF_DELAYS * all).max(OF_HOST * one_way.fold(0.0, f64::max));
    let ((_, which), blamed) = sets.into_iter().find(|&(_, time)| time >= least)?;
    Some((Culprit::Network(which), blamed))
}
