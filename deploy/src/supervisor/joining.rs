//! Collects the ranks' peer info until the job can form, or clearly cannot.

use std::time::{Duration, Instant};

use rankwire_runtime::control::Order;
use rankwire_runtime::list_ranks;
use rankwire_runtime::random_secret;
use serde_json::Value;

use super::rank::Rank;

const LONG_WAIT: Duration = Duration::from_secs(10);

/// The ranks that are joining. A script may run several programs in turn, so this starts again
/// after each roster.
pub struct Joining {
    infos: Vec<Option<Value>>,
    /// When the first of the waiting ranks said hello.
    since: Option<Instant>,
    formed: bool,
    has_warned: bool,
}

impl Joining {
    pub fn new(size: usize) -> Self {
        Self { infos: vec![None; size], since: None, formed: false, has_warned: false }
    }

    pub fn formed(&self) -> bool {
        self.formed
    }

    /// Returns whether `rank` has sent its peer info, and waits for the others.
    pub fn holds(&self, rank: usize) -> bool {
        self.infos[rank].is_some()
    }

    /// For how long ranks have waited for the others to join.
    pub fn waited(&self, now: Instant) -> Duration {
        self.since.map_or(Duration::ZERO, |since| now - since)
    }

    /// Names the ranks that have not joined.
    pub fn missing(&self, ranks: &[Rank]) -> String {
        match Vec::from_iter((0..ranks.len()).filter(|&rank| !self.holds(rank)))[..] {
            [rank] => ranks[rank].to_string(),
            ref missing => list_ranks(missing.iter().copied()),
        }
    }

    /// Returns true once, when the ranks have waited long enough for a warning.
    pub fn warn(&mut self, now: Instant) -> bool {
        self.waited(now) >= LONG_WAIT && !std::mem::replace(&mut self.has_warned, true)
    }

    pub fn add(&mut self, now: Instant, rank: usize, info: Value) {
        self.infos[rank] = Some(info);
        self.since.get_or_insert(now);
    }

    /// Returns the roster, or the reason why there will be none, once either is known.
    pub fn settle(
        &mut self,
        now: Instant,
        ranks: &[Rank],
        timeout: Option<Duration>,
    ) -> Option<Result<Order, String>> {
        let waited = now.saturating_duration_since(self.since?);
        let outcome = if let Some(gone) = ranks.iter().find(|rank| !rank.is_running()) {
            Err(format!("the job cannot start: {} before all had joined", gone.account()))
        } else if self.infos.iter().any(Option::is_none) {
            let seconds = timeout.filter(|&timeout| waited >= timeout)?.as_secs_f64();
            let who = self.missing(ranks);
            Err(format!(
                "the job cannot start: {who} did not join within {seconds} s of the first. \
                 --join-timeout allows longer"
            ))
        } else {
            self.formed = true;
            let infos = self.infos.iter_mut().filter_map(Option::take).collect();
            Ok(Order::Roster { secret: random_secret(), infos })
        };
        self.since = None;
        Some(outcome)
    }
}
