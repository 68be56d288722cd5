//! How long the ranks of a lost host may still run. Neither a restart nor a respawn may begin before
//! they have ended, or two processes of one rank could write the same files.

use std::time::Duration;

/// The time that a lost host gets, beyond the grace period, to end its ranks. It is also the pause
/// before another login, in which the host may come back.
pub const HOST_PAUSE: Duration = Duration::from_secs(2);

/// A host that the launcher has lost or could not reach.
#[derive(Clone, Copy)]
pub struct LostHost {
    /// How long its agent may take to notice that the connection is gone.
    pub unnoticed: Duration,
}

impl LostHost {
    /// Returns how long to wait after the loss. A `backoff` longer than [`HOST_PAUSE`] replaces it.
    pub fn wait(self, grace: Duration, backoff: Duration) -> Duration {
        self.unnoticed + grace + backoff.max(HOST_PAUSE)
    }
}
