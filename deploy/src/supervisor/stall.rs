//! Reports who waits for whom, when no rank is moving or the user asks.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::{Duration, Instant};

use rankwire_runtime::control::Waits;
use rankwire_runtime::list_ranks;
use rankwire_runtime::stall::{self, Stalls};

use super::rank::Rank;
use super::roster::Roster;

/// How long ranks have to answer a request for a report.
const ANSWER: Duration = Duration::from_secs(1);

pub enum Finding {
    Warning(String),
    Fatal(String),
}

pub struct Reporter {
    stalls: Stalls,
    fatal_after: Option<Duration>,
    /// When a report was asked for, and who has answered since.
    request: Option<(Instant, BTreeMap<usize, Waits>)>,
}

impl Reporter {
    pub fn new(size: usize, fatal_after: Option<Duration>) -> Self {
        Self { stalls: Stalls::new(size), fatal_after, request: None }
    }

    pub fn waits(&mut self, now: Instant, rank: usize, waits: Waits) {
        if let Some((_, answers)) = &mut self.request {
            answers.insert(rank, waits.clone());
        }
        self.stalls.waits(now, rank, waits);
    }

    pub fn moving(&mut self, rank: usize) {
        self.stalls.moving(rank);
    }

    pub fn request(&mut self, now: Instant) {
        self.request = Some((now, BTreeMap::new()));
    }

    pub fn check(&mut self, now: Instant, ranks: &[Rank], roster: &Roster) -> Option<Finding> {
        let has_ended = |rank: &Rank| !rank.is_running() || rank.finished;
        for (index, rank) in ranks.iter().enumerate() {
            self.stalls.set_ended(now, index, has_ended(rank));
        }
        let answered = |(asked, answers): &mut (Instant, BTreeMap<usize, Waits>)| {
            let owes = |(index, rank): (usize, &Rank)| {
                rank.joined && !has_ended(rank) && !answers.contains_key(&index)
            };
            now >= *asked + ANSWER || !ranks.iter().enumerate().any(owes)
        };
        if let Some((_, mut answers)) = self.request.take_if(answered) {
            let waits: Vec<_> = (0..ranks.len()).map(|rank| answers.remove(&rank)).collect();
            let text = report("what the ranks are doing", &waits, ranks, roster);
            return Some(Finding::Warning(text));
        }

        let waited = now.saturating_duration_since(self.stalls.since()?);
        let is_fatal = self.fatal_after.is_some_and(|limit| waited >= limit);
        (is_fatal || self.stalls.warn(now)).then(|| {
            let text = report(&self.stalls.title(now), &self.stalls.all_waits(), ranks, roster);
            match is_fatal {
                true => Finding::Fatal(format!("ended by --stall-timeout: {text}")),
                false => Finding::Warning(text),
            }
        })
    }
}

fn report(title: &str, waits: &[Option<Waits>], ranks: &[Rank], roster: &Roster) -> String {
    let mut text = format!("{title}:{}", stall::report(waits));
    let mut silent = BTreeMap::<&str, Vec<usize>>::new();
    for (index, rank) in ranks.iter().enumerate().filter(|(index, _)| waits[*index].is_none()) {
        let why = match rank {
            _ if !rank.is_running() => "gone",
            _ if roster.holds(index) => "waiting for the others to join",
            Rank { joined: false, .. } => "not joined yet",
            Rank { finished: true, .. } => "finished",
            _ => "did not answer; stopped or out of reach",
        };
        silent.entry(why).or_default().push(index);
    }
    for (why, those) in silent {
        let _ = write!(text, "\n  {}: {why}", list_ranks(those));
    }
    text
}
