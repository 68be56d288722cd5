//! Shows where each rank's time went, and which rank or network link held the job back.
//!
//! The profile is built from the wait times that the ranks report. `--profile` prints it, and a
//! trace includes its verdict.

mod blame;
mod lines;
mod table;
mod timeline;
mod verdict;

use std::collections::BTreeMap;
use std::time::Duration;

use lines::Differences;
use rankwire_runtime::list_ranks;
use rankwire_runtime::trace::account::{Account, CallSite, Cause, Sums, Wait};
use rankwire_runtime::trace::record;
use timeline::Timeline;
pub use verdict::Verdict;

/// Times are nanoseconds on the launcher's clock.
pub struct Profile {
    ranks: Vec<Rank>,
    timeline: Timeline,
    differences: Differences,
}

#[derive(Default)]
struct Rank {
    host: String,
    /// How much time its accounts cover.
    time: u64,
    sites: BTreeMap<CallSite, Totals>,
    /// The wait that it was in at its last account.
    unfinished: Option<(CallSite, Wait)>,
    exited_at: Option<u64>,
}

/// The sums of one call site.
#[derive(Default)]
struct Totals {
    calls: u64,
    sent: u64,
    received: u64,
    waited: BTreeMap<Cause, u64>,
    /// Whether the rank was still waiting there when it ended.
    is_unfinished: bool,
}

impl Totals {
    fn add(&mut self, Sums { calls, sent, received, waited }: Sums) {
        self.calls += calls;
        self.sent += sent;
        self.received += received;
        waited.into_iter().for_each(|(cause, time)| *self.waited.entry(cause).or_default() += time);
    }

    fn waiting(&self) -> u64 {
        self.waited.values().sum()
    }
}

impl Rank {
    fn waiting(&self) -> u64 {
        self.sites.values().map(Totals::waiting).sum()
    }
}

impl Profile {
    /// `hosts` has the name of each rank's host.
    pub fn new(hosts: Vec<String>) -> Self {
        Self {
            timeline: Timeline::new(record::now(), hosts.len()),
            ranks: hosts.into_iter().map(|host| Rank { host, ..Rank::default() }).collect(),
            differences: Differences::default(),
        }
    }

    pub fn add(&mut self, rank: usize, account: Account) {
        let Account { length, sites, waits, unfinished, lines } = account;
        let own = &mut self.ranks[rank];
        (own.time, own.unfinished, own.exited_at) = (own.time + length, unfinished, None);
        sites.into_iter().for_each(|(site, sums)| own.sites.entry(site).or_default().add(sums));
        waits.into_iter().for_each(|wait| self.timeline.add(rank, wait));
        lines.into_iter().for_each(|lines| self.differences.compare(rank, lines));
    }

    /// The ranks have formed a job, perhaps after a restart or as the next program of a script.
    pub fn formed(&mut self) {
        self.differences.start_over();
    }

    /// Counts the wait that a rank was still in.
    pub fn exited(&mut self, rank: usize) {
        let own = &mut self.ranks[rank];
        own.exited_at.get_or_insert_with(record::now);
        if let Some((site, wait)) = own.unfinished.take() {
            let totals = own.sites.entry(site).or_default();
            totals.add(Sums { waited: vec![(wait.cause, wait.waited)], ..Sums::default() });
            totals.is_unfinished = true;
            self.timeline.add(rank, wait);
        }
    }

    /// Ends the accounting, and finds what held the job back.
    pub fn verdict(&mut self) -> Verdict {
        (0..self.ranks.len()).for_each(|rank| self.exited(rank));
        let ends = Vec::from_iter(self.ranks.iter().map(|rank| rank.exited_at.unwrap_or(u64::MAX)));
        Verdict::of(&blame::settle(&self.timeline, &ends), &self.ranks)
    }

    /// What `--profile` prints, as messages.
    pub fn report(&self, verdict: &Verdict) -> Vec<String> {
        let silent = (0..self.ranks.len()).filter(|&rank| self.ranks[rank].time == 0);
        let silent = Vec::from_iter(silent);
        if silent.len() == self.ranks.len() {
            return vec![
                "there is no profile: no rank joined the job and ran for 100 ms or to its end"
                    .into(),
            ];
        }
        let silent =
            (!silent.is_empty()).then(|| format!("{} sent no profile", list_ranks(silent)));
        let table = table::render(&self.ranks, verdict.ranks());
        let notes = [table].into_iter().chain(silent).chain(self.differences.notes());
        notes.chain([verdict.explain()]).collect()
    }
}

fn duration(nanos: u64) -> String {
    format!("{:.1?}", Duration::from_nanos(nanos))
}

fn percent(part: u64, whole: u64) -> String {
    format!("{:.0}%", 100.0 * (part as f64 / whole.max(1) as f64).min(1.0))
}

#[cfg(test)]
mod tests;
