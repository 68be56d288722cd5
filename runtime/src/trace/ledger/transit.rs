//! How long a message from another host was held up on its way.
//!
//! The sender stamps it by its own clock. The least difference to this rank's clock stands for the
//! clocks' offset and the path's latency together, and whatever a message takes beyond that is its delay.

use rustc_hash::FxHashMap;

/// The least difference is let rise by one part in this many of the time that passes. Clocks drift less.
const DRIFT: u64 = 4096;

/// A shorter delay, in nanoseconds, is any network's jitter. It takes longer to find that a last packet is lost.
const JITTER: u64 = 1_000_000;

/// For each sender, the least difference and when that was reckoned.
#[derive(Default)]
pub(super) struct Transit(FxHashMap<usize, (i64, u64)>);

impl Transit {
    pub(super) fn delay(&mut self, from: usize, sent: u64, now: u64) -> u64 {
        let difference = now.wrapping_sub(sent) as i64;
        let (least, at) = self.0.entry(from).or_insert((difference, now));
        let drift = (now.saturating_sub(*at) / DRIFT) as i64;
        (*least, *at) = (least.saturating_add(drift).min(difference), now);
        Some(difference.abs_diff(*least)).filter(|&delay| delay >= JITTER).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delay_is_told_from_the_offset_and_the_drift_of_the_clocks() {
        const SECOND: u64 = 1_000_000_000;
        let mut transit = Transit::default();
        // The sender's clock is an hour ahead, and loses 100 µs in each second.
        let mut delay = |second: u64, late: u64| {
            transit.delay(1, 3600 * SECOND + second * (SECOND - 100_000), second * SECOND + late)
        };
        assert!((0..1000).all(|second| delay(second, 50_000 + second % 2 * 500_000) == 0));
        assert!((4_700_000..=5_000_000).contains(&delay(1000, 5_050_000)));
    }
}
