//! Who waited for what, and when, in windows of time that grow with the job.

use std::collections::HashMap;

use rankwire_runtime::trace::account::{Cause, Wait};

/// The narrowest window, in nanoseconds. Ranks report short waits only as sums, so narrower windows
/// would be no more exact.
const NARROWEST: u64 = 20_000_000;
/// Beyond either limit, each pair of windows is merged into one.
const MOST_WINDOWS: usize = 4096;
const MOST_ENTRIES: usize = 1 << 17;

/// Nanoseconds, by the rank that waited and what for.
pub type Window = HashMap<(usize, Cause), u64>;

pub struct Timeline {
    origin: u64,
    width: u64,
    size: usize,
    windows: Vec<Window>,
    entries: usize,
}

impl Timeline {
    /// For a job of `size` ranks that starts at `origin`.
    pub fn new(origin: u64, size: usize) -> Self {
        Self { origin, width: NARROWEST, size, windows: Vec::new(), entries: 0 }
    }

    /// Spreads a wait evenly over its time.
    pub fn add(&mut self, rank: usize, Wait { cause, start, end, mut waited }: Wait) {
        match cause {
            Cause::Rank(peer) | Cause::Network(peer) if peer >= self.size || peer == rank => return,
            Cause::Own => return,
            _ => {}
        }
        let mut start = start.saturating_sub(self.origin);
        let end = end.saturating_sub(self.origin).max(start + 1);
        while end / self.width >= MOST_WINDOWS as u64
            || self.entries > MOST_ENTRIES && self.windows.len() > 1
        {
            self.widen();
        }
        while start < end {
            let index = (start / self.width) as usize;
            let next = end.min((index as u64 + 1).saturating_mul(self.width));
            let part = u128::from(waited) * u128::from(next - start) / u128::from(end - start);
            self.windows.resize_with(self.windows.len().max(index + 1), Window::new);
            let entry = self.windows[index].entry((rank, cause));
            *entry.or_insert_with(|| {
                self.entries += 1;
                0
            }) += part as u64;
            (start, waited) = (next, waited - part as u64);
        }
    }

    fn widen(&mut self) {
        let merge = |pair: &mut [Window]| {
            let mut merged = Window::new();
            for (key, time) in pair.iter_mut().flat_map(std::mem::take) {
                *merged.entry(key).or_default() += time;
            }
            merged
        };
        self.windows = self.windows.chunks_mut(2).map(merge).collect();
        self.entries = self.windows.iter().map(Window::len).sum();
        self.width *= 2;
    }

    /// Each window in which some rank waited, with the time of its start.
    pub fn windows(&self) -> impl Iterator<Item = (u64, &Window)> {
        let starts = (0..).map(|index| self.origin.saturating_add(index * self.width));
        starts.zip(&self.windows).filter(|(_, window)| !window.is_empty())
    }
}
