//! Detects from the ranks' reports that a whole job has stalled, or that one rank holds up others.
//! The caller supplies the time.

mod call_sites;
mod holdup;
mod report;
mod summary;

use std::time::{Duration, Instant};

pub use call_sites::CallSites;
pub use holdup::{Holdup, stack_command};
pub use report::{oldest_wait, report};
pub use summary::some_ranks;

use crate::bootstrap::control::Waits;

/// For how long every rank must have been stalled before that is worth a warning.
const WARN_AFTER: Duration = Duration::from_secs(5);
/// How long ranks must have waited for one that runs its own code before that is worth a warning.
const LONG_HOLDUP: Duration = Duration::from_secs(10);
/// The time between two searches for such ranks.
const SEARCH: Duration = Duration::from_millis(500);

/// The stall detector that the launcher, `Local` and a job with no launcher all use.
pub struct Stalls {
    /// The latest report of each rank that is not making progress, and when it came.
    said: Vec<Option<(Instant, Waits)>>,
    has_ended: Vec<bool>,
    /// When a rank last ended. That may be known before its last message has ended another rank's
    /// long wait.
    last_end: Option<Instant>,
    has_warned: bool,
    last_search: Option<Instant>,
    /// The ranks that were last named for holding up others, while they still do.
    named: Vec<usize>,
    longest_holdup: Duration,
}

impl Stalls {
    /// Creates a detector for `size` ranks, all of which are making progress.
    pub fn new(size: usize) -> Self {
        Self {
            said: vec![None; size],
            has_ended: vec![false; size],
            last_end: None,
            has_warned: false,
            last_search: None,
            named: Vec::new(),
            longest_holdup: Duration::ZERO,
        }
    }

    /// Records what a rank is doing. If it has been doing that for long, the report holds until its
    /// next one.
    pub fn waits(&mut self, now: Instant, rank: usize, waits: Waits) {
        self.has_warned &= waits.stalled_ms.is_some();
        self.said[rank] = waits.is_lasting().then_some((now, waits));
    }

    /// Records that a rank is making progress again.
    pub fn moving(&mut self, rank: usize) {
        self.said[rank] = None;
        self.has_warned = false;
    }

    /// Records whether a rank has ended. A rank that has ended may return, as the next program of a
    /// script.
    pub fn set_ended(&mut self, now: Instant, rank: usize, has_ended: bool) {
        if std::mem::replace(&mut self.has_ended[rank], has_ended) != has_ended {
            self.last_end = Some(now);
        }
    }

    fn living(&self) -> impl Iterator<Item = usize> {
        (0..self.said.len()).filter(|&rank| !self.has_ended[rank])
    }

    fn said(&self, rank: usize) -> Option<&(Instant, Waits)> {
        self.said.get(rank)?.as_ref().filter(|_| !self.has_ended[rank])
    }

    /// Returns when the stall began, if some ranks have not ended and all of those are stalled.
    pub fn since(&self) -> Option<Instant> {
        self.living().next()?;
        let later = |latest: Option<Instant>, rank: usize| {
            let (at, waits) = self.said(rank)?;
            Some(latest.max(Some(at.checked_sub(Duration::from_millis(waits.stalled_ms?))?)))
        };
        self.living().try_fold(self.last_end, later)?
    }

    /// Returns whether it is time to warn. That is true once in each stall.
    pub fn warn(&mut self, now: Instant) -> bool {
        self.since().is_some_and(|since| now.saturating_duration_since(since) >= WARN_AFTER)
            && !std::mem::replace(&mut self.has_warned, true)
    }

    /// Returns a holdup that it is time to warn of. A job with long, uneven steps has many holdups,
    /// so each one reported must be twice as long as any before it.
    pub fn new_holdup(&mut self, now: Instant) -> Option<Holdup> {
        if self.last_search.is_some_and(|last| now.saturating_duration_since(last) < SEARCH) {
            return None;
        }
        self.last_search = Some(now);
        let said =
            |rank| self.said(rank).map(|(at, waits)| (now.saturating_duration_since(*at), waits));
        let holdup = Holdup::search(self.said.len(), said, LONG_HOLDUP);
        self.named.retain(|rank| holdup.iter().any(|it| it.ranks.binary_search(rank).is_ok()));
        let holdup = holdup?;
        if !self.named.is_empty() {
            self.longest_holdup = self.longest_holdup.max(holdup.time);
            return None;
        }
        (holdup.time >= 2 * self.longest_holdup).then(|| {
            (self.named, self.longest_holdup) = (holdup.ranks.clone(), holdup.time);
            holdup
        })
    }

    /// Returns the current report of each rank that is not making progress, in the form that
    /// [`report`] takes.
    pub fn all_waits(&self, now: Instant) -> Vec<Option<Waits>> {
        let current = |(at, waits): &(Instant, Waits)| {
            let (mut waits, age) = (waits.clone(), now.saturating_duration_since(*at));
            let busy_ms = waits.busy.as_mut().map(|busy| &mut busy.ms);
            for ms in waits.waited_ms.iter_mut().chain(busy_ms) {
                *ms = ms.saturating_add(age.as_millis() as u64);
            }
            waits
        };
        (0..self.said.len()).map(|rank| self.said(rank).map(current)).collect()
    }

    /// Returns the title of a stall's report.
    pub fn title(&self, now: Instant) -> String {
        let waited = now.saturating_duration_since(self.since().unwrap_or(now));
        format!("every rank has waited {} s with nothing moving", waited.as_secs())
    }

    /// Returns the whole report of a stall, for a caller that does not know how the other ranks
    /// ended.
    pub fn describe(&self, now: Instant) -> String {
        self.titled(&self.title(now), now)
    }

    /// Returns the whole report of a stall or a holdup, if it is time to warn of one.
    pub fn warning(&mut self, now: Instant) -> Option<String> {
        if self.warn(now) { Some(self.describe(now)) } else { self.holdup_warning(now) }
    }

    /// Returns the whole report of a holdup, if it is time to warn of one.
    pub fn holdup_warning(&mut self, now: Instant) -> Option<String> {
        self.new_holdup(now).map(|holdup| self.titled(&holdup.to_string(), now))
    }

    fn titled(&self, title: &str, now: Instant) -> String {
        let stack = |_, it: &Waits| {
            Some(format!("for its stack, on {}: {}", it.host, stack_command(it.pid)))
        };
        let text = format!("{title}:{}", report(&self.all_waits(now), stack));
        let ended: Vec<_> = (0..self.said.len()).filter(|&rank| self.has_ended[rank]).collect();
        if ended.is_empty() { text } else { format!("{text}\n  {}: gone", some_ranks(ended)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::{Busy, Wait};

    #[test]
    fn a_stall_begins_with_the_last_wait_or_the_last_end_and_is_warned_of_once() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let for_a_second = Waits { stalled_ms: Some(1000), ..Waits::default() };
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

    #[test]
    fn a_holdup_is_told_once_and_the_next_only_if_it_is_twice_as_long() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let wait = Wait { peers: vec![1], ..Wait::default() };
        let waiting = Waits { waited_ms: Some(1000), waits: vec![wait], ..Waits::default() };
        let busy = Waits { busy: Some(Busy { ms: 5000, ..Busy::default() }), ..Waits::default() };
        let (mut stalls, mut told) = (Stalls::new(3), Vec::new());
        for (from, to) in [(0, 9), (10, 25), (30, 59), (60, 200)] {
            stalls.waits(at(from + 1), 0, waiting.clone());
            (1..3).for_each(|rank| stalls.waits(at(from + 5), rank, busy.clone()));
            let holdups =
                (from + 5..=to).filter_map(|now| Some((now, stalls.new_holdup(at(now))?)));
            told.extend(holdups.map(|(now, holdup)| (now, holdup.ranks)));
            (0..3).for_each(|rank| stalls.moving(rank));
        }
        assert_eq!(told, [(20, vec![1]), (90, vec![1])]);
    }
}
