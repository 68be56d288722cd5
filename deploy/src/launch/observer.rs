//! The one place where something other than the supervisor can watch a job.

use super::link::Clock;
use crate::job::Settings;

/// Called from the launcher's event loop, so a call must not block, except for [`Self::finish`].
pub trait Observer {
    /// A rank's record, as the line that it wrote, whether or not the launcher knows its kind.
    fn record(&mut self, rank: usize, line: &[u8]);

    /// A better reading of a host's clock. `host` is an index into the settings' hosts.
    fn clock(&mut self, host: usize, clock: Clock);

    /// The job has ended with this status, and every record has been passed on.
    fn finish(self: Box<Self>, status: u8) -> anyhow::Result<()>;
}

/// The observer that the settings ask for, if any.
pub fn for_job(settings: &Settings) -> anyhow::Result<Option<Box<dyn Observer>>> {
    if settings.tracing.file.is_some() || settings.tracing.otlp.is_some() {
        return Err(crate::Usage("this build does not export traces".into()).into());
    }
    Ok(None)
}
