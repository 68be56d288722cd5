//! Tells when a whole job stands still, from what its ranks say. It is told the time.

mod report;

use std::time::{Duration, Instant};

pub use report::report;

use crate::bootstrap::control::Waits;
use crate::bootstrap::roster::list_ranks;

/// For how long every rank must have been stalled before that is worth a warning.
const WARN_AFTER: Duration = Duration::from_secs(5);

/// The one rule of the launcher, of `Local` and of a job that has no launcher.
pub struct Stalls {
    /// Since when each rank has been stalled, and in what.
    stalled: Vec<Option<(Instant, Waits)>>,
    has_ended: Vec<bool>,
    /// A rank's end may be heard before the news that its last message has ended a long wait.
    last_end: Option<Instant>,
    has_warned: bool,
}

impl Stalls {
    /// All ranks are moving.
    pub fn new(size: usize) -> Self {
        Self {
            stalled: vec![None; size],
            has_ended: vec![false; size],
            last_end: None,
            has_warned: false,
        }
    }

    /// A rank says what it waits for.
    pub fn waits(&mut self, now: Instant, rank: usize, waits: Waits) {
        let since = waits.stalled_ms.and_then(|ms| now.checked_sub(Duration::from_millis(ms)));
        self.stalled[rank] = since.map(|since| (since, waits));
    }

    /// A rank is no longer stalled.
    pub fn moving(&mut self, rank: usize) {
        self.stalled[rank] = None;
        self.has_warned = false;
    }

    /// Says whether a rank has ended. One that has may be back, as the next program of a script.
    pub fn set_ended(&mut self, now: Instant, rank: usize, has_ended: bool) {
        if std::mem::replace(&mut self.has_ended[rank], has_ended) != has_ended {
            self.last_end = Some(now);
        }
    }

    fn living(&self) -> impl Iterator<Item = usize> {
        (0..self.stalled.len()).filter(|&rank| !self.has_ended[rank])
    }

    /// Since when every rank that has not ended is stalled, if there is one and all are.
    pub fn since(&self) -> Option<Instant> {
        self.living().next()?;
        let later = |latest: Option<Instant>, rank: usize| {
            Some(latest.max(Some(self.stalled[rank].as_ref()?.0)))
        };
        self.living().try_fold(self.last_end, later)?
    }

    /// Whether it is time to warn, which it is once in each stall.
    pub fn warn(&mut self, now: Instant) -> bool {
        self.since().is_some_and(|since| now.saturating_duration_since(since) >= WARN_AFTER)
            && !std::mem::replace(&mut self.has_warned, true)
    }

    /// What each stalled rank waits for, as [`report`] takes it.
    pub fn all_waits(&self) -> Vec<Option<Waits>> {
        let waits = |(stalled, &has_ended): (&Option<(Instant, Waits)>, &bool)| {
            stalled.as_ref().filter(|_| !has_ended).map(|(_, waits)| waits.clone())
        };
        self.stalled.iter().zip(&self.has_ended).map(waits).collect()
    }

    /// The first words of a report.
    pub fn title(&self, now: Instant) -> String {
        let waited = now.saturating_duration_since(self.since().unwrap_or(now));
        format!("every rank has waited {} s with nothing moving", waited.as_secs())
    }

    /// The whole report, for one who does not know how the other ranks ended.
    pub fn describe(&self, now: Instant) -> String {
        let text = format!("{}:{}", self.title(now), report(&self.all_waits()));
        let ended: Vec<_> = (0..self.stalled.len()).filter(|&rank| self.has_ended[rank]).collect();
        if ended.is_empty() { text } else { format!("{text}\n  {}: gone", list_ranks(ended)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_begins_with_the_last_wait_or_the_last_end_and_is_warned_of_once() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let for_a_second = Waits { stalled_ms: Some(1000), waits: Vec::new() };
        let mut stalls = Stalls::new(3);
        stalls.waits(at(1), 0, for_a_second.clone());
        stalls.waits(at(3), 1, for_a_second.clone());
        assert_eq!(stalls.since(), None);
        stalls.set_ended(at(4), 2, true);
        assert_eq!(stalls.since(), Some(at(4)));
        assert_eq!([8, 9, 10].map(|time| stalls.warn(at(time))), [false, true, false]);
        assert!(stalls.describe(at(10)).ends_with("\n  rank 2: gone"));

        stalls.moving(1);
        assert_eq!(stalls.since(), None);
        stalls.waits(at(21), 1, for_a_second);
        assert_eq!((stalls.since(), stalls.warn(at(25))), (Some(at(20)), true));
        (0..2).for_each(|rank| stalls.set_ended(at(30), rank, true));
        assert_eq!(stalls.since(), None);
    }
}
