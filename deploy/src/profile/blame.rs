//! Traces each wait to its cause.
//!
//! The rank that was waited for directly is often not the cause. In a tree, every rank waits for a
//! parent that is itself waiting. So within each window of time a wait is passed along the chain,
//! and a rank is blamed only for the part that it did not spend waiting for others. Time that goes
//! around a cycle is blamed on no rank.

use std::collections::BTreeMap;

use rankwire_runtime::trace::account::Cause;

use super::timeline::{Timeline, Window};

/// A window is finished once the time that is not yet assigned has fallen to this share of its
/// waits.
const NEGLIGIBLE: f64 = 0.005;
const LONGEST_CHAIN: usize = 2048;

/// Nanoseconds of waiting, summed over all who waited.
#[derive(Debug, Default)]
pub struct Blame {
    pub ranks: Vec<f64>,
    /// For messages on their way between hosts, by the ranks that sent and received them.
    pub paths: BTreeMap<(usize, usize), f64>,
}

/// One rank in one window.
#[derive(Clone, Default)]
struct Waiter {
    /// The rank's waits for other ranks. The index after the last rank means a wait for any rank.
    peers: Vec<(usize, f64)>,
    /// The sum of those waits.
    waited: f64,
    /// Its waits for messages that were on their way, by sender.
    delays: Vec<(usize, f64)>,
}

/// The waits that have reached a rank.
#[derive(Clone, Copy, Default)]
struct Flow {
    time: f64,
    /// The sum of each wait times its level, which is the least that any rank on its chain has waited.
    weighted: f64,
}

/// `ends` has the time at which each rank exited.
pub fn settle(timeline: &Timeline, ends: &[u64]) -> Blame {
    let mut blame = Blame { ranks: vec![0.0; ends.len()], ..Blame::default() };
    for (start, window) in timeline.windows() {
        let living = Vec::from_iter((0..ends.len()).filter(|&rank| ends[rank] > start));
        blame.settle_window(&waiters(window, ends.len()), &living);
    }
    blame
}

fn waiters(window: &Window, size: usize) -> Vec<Waiter> {
    let mut waiters = vec![Waiter::default(); size];
    for (&(rank, cause), &time) in window.iter().filter(|(_, time)| **time > 0) {
        let (waiter, time) = (&mut waiters[rank], time as f64);
        match cause {
            Cause::Network(peer) => waiter.delays.push((peer, time)),
            Cause::Rank(peer) => waiter.peers.push((peer, time)),
            Cause::Any | Cause::Own => waiter.peers.push((size, time)),
        }
    }
    waiters.iter_mut().for_each(|it| it.waited = it.peers.iter().map(|(_, time)| time).sum());
    waiters
}

impl Waiter {
    /// Divides `time` among the ranks that this one waited for.
    fn pass_on(&self, time: f64, level: f64, flows: &mut [Flow]) {
        for &(peer, waited) in &self.peers {
            let part = time * waited / self.waited;
            flows[peer].time += part;
            flows[peer].weighted += part * level;
        }
    }
}

impl Blame {
    fn settle_window(&mut self, waiters: &[Waiter], living: &[usize]) {
        let any = waiters.len();
        let mut flows = vec![Flow::default(); any + 1];
        for (rank, waiter) in waiters.iter().enumerate() {
            waiter.pass_on(waiter.waited, waiter.waited, &mut flows);
            for &(peer, time) in &waiter.delays {
                *self.paths.entry((peer, rank)).or_default() += time;
            }
        }
        let least = living.iter().map(|&rank| waiters[rank].waited).fold(f64::MAX, f64::min);
        let enough = NEGLIGIBLE * waiters.iter().map(|waiter| waiter.waited).sum::<f64>();
        for _ in 0..LONGEST_CHAIN.min(4 * any) {
            let (mut next, mut open) = (vec![Flow::default(); any + 1], 0.0);
            for (rank, flow) in flows.iter().enumerate().filter(|(_, flow)| flow.time > 0.0) {
                let level = flow.weighted / flow.time;
                let beyond = |waited: f64| (level - waited).max(0.0);
                if let Some(waiter) = waiters.get(rank) {
                    let kept = flow.time * beyond(waiter.waited) / level;
                    self.charge(rank, waiter, kept, beyond(waiter.waited));
                    waiter.pass_on(flow.time - kept, level.min(waiter.waited), &mut next);
                    open += (flow.time - kept) * beyond(least) / level;
                } else {
                    // A wait for no particular rank is divided among the ranks that were working
                    // meanwhile.
                    let all: f64 = living.iter().map(|&rank| beyond(waiters[rank].waited)).sum();
                    for &rank in living.iter().filter(|&&rank| waiters[rank].waited < level) {
                        let own = beyond(waiters[rank].waited);
                        let kept = flow.time * beyond(least) / level * own / all;
                        self.charge(rank, &waiters[rank], kept, own);
                    }
                }
            }
            if open <= enough {
                break;
            }
            flows = next;
        }
    }

    /// Blames a rank for being `late`, except for the part that its own delayed messages explain.
    fn charge(&mut self, rank: usize, waiter: &Waiter, time: f64, late: f64) {
        let delayed: f64 = waiter.delays.iter().map(|(_, time)| time).sum();
        self.ranks[rank] += time;
        for &(peer, delay) in &waiter.delays {
            let part = time * delay / late.max(delayed);
            *self.paths.entry((peer, rank)).or_default() += part;
            self.ranks[rank] -= part;
        }
    }
}
