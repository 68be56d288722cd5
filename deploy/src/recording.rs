//! Records a running job's trace and profile, if the user asked for them.

use std::ffi::{OsStr, OsString};

use rankwire_runtime::trace::record::{self, Batch};

use crate::complain;
use crate::frames::Clock;
use crate::job::Settings;
use crate::profile::Profile;
use crate::protocol::Exit;
use crate::trace::Trace;

/// Only [`Self::finish`] blocks.
pub struct Recording {
    trace: Option<Trace>,
    /// A trace needs it too, for its verdict.
    profile: Option<Profile>,
    prints_profile: bool,
    /// Each rank's index into the settings' hosts.
    host_of: Vec<usize>,
    /// How far each host's clock is ahead, in nanoseconds. `None` for this machine.
    offsets: Vec<Option<i64>>,
}

impl Recording {
    pub fn for_job(settings: &Settings, program: &OsStr) -> anyhow::Result<Self> {
        let host_of = settings.host_of_each_rank();
        let names = Vec::from_iter(host_of.iter().map(|&it| settings.hosts[it].host.name.clone()));
        let trace = Trace::for_job(settings, program, &names)?;
        Ok(Self {
            profile: (settings.profile || trace.is_some()).then(|| Profile::new(names)),
            trace,
            prints_profile: settings.profile,
            host_of,
            offsets: settings.hosts.iter().map(|placed| (!placed.local).then_some(0)).collect(),
        })
    }

    /// Whether the job is traced or profiled.
    pub fn is_on(&self) -> bool {
        self.profile.is_some()
    }

    /// Returns the variables that ask a rank to send its records.
    pub fn variables(&self) -> impl Iterator<Item = (OsString, OsString)> {
        let profile = self.prints_profile.then(|| (record::PROFILE.into(), "1".into()));
        self.trace.iter().map(Trace::variable).chain(profile)
    }

    /// Records a better measurement of a host's clock. An offset within the measurement's error
    /// counts as 0, because synchronised clocks are closer than that error.
    pub fn clock(&mut self, host: usize, Clock { offset_ns, round_trip_ns }: Clock) {
        if let Some(offset) = &mut self.offsets[host] {
            *offset = if offset_ns.abs() > round_trip_ns / 2 { offset_ns } else { 0 };
        }
    }

    pub fn add(&mut self, rank: usize, mut batch: Batch) {
        let offset = self.offsets[self.host_of[rank]].unwrap_or(0);
        batch.times().for_each(|time| *time = time.saturating_sub_signed(offset));
        if let Some((profile, account)) = self.profile.as_mut().zip(batch.account.take()) {
            profile.add(rank, account);
        } else if let Some(trace) = &mut self.trace {
            trace.add(rank, batch);
        }
    }

    pub fn exited(&mut self, rank: usize, exit: Exit) {
        self.profile.iter_mut().for_each(|profile| profile.exited(rank));
        self.trace.iter_mut().for_each(|trace| trace.exited(rank, exit));
    }

    /// The ranks have formed a job. All that they recorded of an earlier one has come.
    pub fn formed(&mut self) {
        self.profile.iter_mut().for_each(Profile::formed);
    }

    /// Prepares for a restart. The ranks of a lost host are recorded as ending now, since their
    /// exits were never reported.
    pub fn restart(&mut self) {
        if let Some(profile) = &mut self.profile {
            (0..self.host_of.len()).for_each(|rank| profile.exited(rank));
        }
        self.trace.iter_mut().for_each(Trace::restart);
    }

    /// Marks the job as failed, for this reason.
    pub fn failed(&mut self, reason: &str) {
        self.trace.iter_mut().for_each(|trace| trace.failed(reason));
    }

    /// Prints the profile and finishes the trace, however the job has ended.
    pub fn finish(self, status: u8) {
        let Some(mut profile) = self.profile else { return };
        let verdict = profile.verdict();
        if self.prints_profile {
            profile.report(&verdict).iter().for_each(|message| complain(message));
        }
        self.trace.into_iter().for_each(|trace| trace.finish(status, &verdict));
    }
}
