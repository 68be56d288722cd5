//! What the launcher keeps of a running job, if it is asked to: its trace and its profile.

use std::ffi::OsString;

use rankwire_runtime::trace::record::{self, Batch};

use crate::frames::Clock;
use crate::job::Settings;
use crate::protocol::Exit;
use crate::trace::Trace;

/// Only [`Self::finish`] waits for anything.
pub struct Recording {
    trace: Option<Trace>,
    prints_profile: bool,
}

impl Recording {
    pub fn for_job(settings: &Settings, program: Option<&OsString>) -> anyhow::Result<Self> {
        Ok(Self { trace: Trace::for_job(settings, program)?, prints_profile: settings.profile })
    }

    /// Whether the job is traced or profiled.
    pub fn is_on(&self) -> bool {
        self.prints_profile || self.trace.is_some()
    }

    /// What asks a rank for its records.
    pub fn variables(&self) -> impl Iterator<Item = (OsString, OsString)> {
        let profile = self.prints_profile.then(|| (record::PROFILE.into(), "1".into()));
        self.trace.iter().map(Trace::variable).chain(profile)
    }

    /// Takes a better reading of a host's clock.
    pub fn clock(&mut self, host: usize, clock: Clock) {
        self.trace.iter_mut().for_each(|trace| trace.clock(host, clock));
    }

    pub fn add(&mut self, rank: usize, batch: Batch) {
        if let Some(trace) = &mut self.trace {
            trace.add(rank, batch);
        }
    }

    pub fn exited(&mut self, rank: usize, exit: Exit) {
        self.trace.iter_mut().for_each(|trace| trace.exited(rank, exit));
    }

    /// Marks the job as failed, for this reason.
    pub fn failed(&mut self, reason: &str) {
        self.trace.iter_mut().for_each(|trace| trace.failed(reason));
    }

    /// Reports, however the job has ended.
    pub fn finish(self, status: u8) {
        self.trace.into_iter().for_each(|trace| trace.finish(status));
    }
}
