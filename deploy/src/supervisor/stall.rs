//! Notices when no rank is moving, and reports who waits for whom.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::{Duration, Instant};

use rankwire_runtime::control::Waits;
use rankwire_runtime::{list_ranks, stall};

use super::rank::Rank;
use super::roster::Roster;

/// For how long every rank must have been stalled before the launcher says so.
const WARN_AFTER: Duration = Duration::from_secs(5);
/// How long ranks have to answer a request for a report.
const ANSWER: Duration = Duration::from_secs(1);

pub enum Finding {
    Warning(String),
    Fatal(String),
}

pub struct Stalls {
    /// What each rank said last, and when.
    said: Vec<Option<(Instant, Waits)>>,
    /// How many ranks have not ended, and when that last changed.
    active: (usize, Option<Instant>),
    fatal_after: Option<Duration>,
    /// Whether the present stall has been reported.
    warned: bool,
    /// When a report was asked for, and who has answered since.
    request: Option<(Instant, Vec<Option<Waits>>)>,
}

impl Stalls {
    pub fn new(size: usize, fatal_after: Option<Duration>) -> Self {
        Self {
            said: vec![None; size],
            active: (size, None),
            fatal_after,
            warned: false,
            request: None,
        }
    }

    pub fn waits(&mut self, now: Instant, rank: usize, waits: Waits) {
        if let Some((_, answers)) = &mut self.request {
            answers[rank] = Some(waits.clone());
        }
        self.said[rank] = Some((now, waits));
    }

    pub fn moving(&mut self, rank: usize) {
        self.said[rank] = None;
        self.warned = false;
    }

    pub fn request(&mut self, now: Instant) {
        self.request = Some((now, vec![None; self.said.len()]));
    }

    pub fn check(&mut self, now: Instant, ranks: &[Rank], roster: &Roster) -> Option<Finding> {
        let active = || (0..ranks.len()).filter(|&r| ranks[r].is_running() && !ranks[r].finished);
        if self.active.0 != active().count() {
            self.active = (active().count(), Some(now));
        }
        let answered = |(asked, answers): &mut (Instant, Vec<Option<Waits>>)| {
            now >= *asked + ANSWER || active().all(|r| answers[r].is_some() || !ranks[r].joined)
        };
        if let Some((_, answers)) = self.request.take_if(answered) {
            return Some(Finding::Warning(report(
                "what the ranks are doing",
                &answers,
                ranks,
                roster,
            )));
        }

        let stalled = |rank: usize| {
            let (at, waits) = self.said[rank].as_ref()?;
            Some(Duration::from_millis(waits.stalled_ms?) + now.saturating_duration_since(*at))
        };
        // `None` is the least, so one rank that moves is enough.
        let shortest = active().map(stalled).min()??;
        // A rank's end may be heard before the news that its last message has ended a long wait.
        let shortest = self.active.1.map_or(shortest, |ended| shortest.min(now - ended));
        let fatal = self.fatal_after.is_some_and(|limit| shortest >= limit);
        if !fatal && (self.warned || shortest < WARN_AFTER) {
            return None;
        }
        self.warned = true;
        let mut waits = vec![None; ranks.len()];
        for rank in active() {
            let stalled_ms = stalled(rank).map(|time| time.as_millis() as u64);
            waits[rank] = self.said[rank].clone().map(|(_, said)| Waits { stalled_ms, ..said });
        }
        let title = format!("every rank has waited {} s with nothing moving", shortest.as_secs());
        Some(match fatal {
            true => Finding::Fatal(report(
                &format!("ended by --stall-timeout: {title}"),
                &waits,
                ranks,
                roster,
            )),
            false => Finding::Warning(report(&title, &waits, ranks, roster)),
        })
    }
}

fn report(title: &str, waits: &[Option<Waits>], ranks: &[Rank], roster: &Roster) -> String {
    // The launcher knows better than the runtime why a rank has said nothing.
    let known = stall::report(waits);
    let known = known.lines().filter(|line| !line.ends_with(": did not answer"));
    let mut text = known.fold(format!("{title}:"), |text, line| text + "\n" + line);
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
