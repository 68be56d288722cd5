//! Everything that a rank needs to join.

use std::sync::Arc;
use std::time::Duration;

use super::control::DESCRIPTOR;
use super::{Launcher, Rendezvous, network};
use crate::error::{self, Result};
use crate::settings::{MOST_NETWORK_THREADS, Settings};

/// The most ranks that a job can have.
pub const MOST_RANKS: usize = 1 << 16;

/// Everything that a rank needs to join.
#[derive(Clone, Debug)]
pub struct Plan {
    /// This process's rank in the world.
    pub rank: usize,
    /// The size of the world.
    pub size: usize,
    /// How the rank finds its peers.
    pub way: Way,
    /// The rank's settings.
    pub settings: Settings,
}

/// How a rank finds the others.
#[derive(Clone, Debug)]
pub enum Way {
    /// The job has only this rank.
    Alone,
    /// The launcher sends the roster on an inherited socket. The text names that socket, which the
    /// join has yet to claim.
    Inherited(String),
    /// The launcher sends the roster on this connection.
    Launcher(Arc<Launcher>),
    /// The rank gets the roster from rank 0.
    Rendezvous(Rendezvous),
}

impl Plan {
    /// Returns the rank's name for messages, such as `rank 3 (node4)`.
    pub fn name(&self) -> String {
        format!("rank {} ({})", self.rank, self.host())
    }

    pub(crate) fn host(&self) -> String {
        self.settings.host.clone().unwrap_or_else(network::host_name)
    }

    /// Checks the plan, and fills in the defaults that depend on other settings.
    ///
    /// # Errors
    /// Fails if the rank, the size or a setting is out of range.
    pub fn complete(&mut self) -> Result<()> {
        let Self { rank, size, way, settings } = self;
        if rank >= size || *size > MOST_RANKS {
            return Err(error::invalid(format!(
                "there is no rank {rank} in a job of {size}; a job has 1 to {MOST_RANKS} ranks, counted from 0"
            )));
        }
        settings.limits.check()?;
        if settings.network_threads > MOST_NETWORK_THREADS {
            return Err(error::invalid(format!(
                "{} network threads were asked for, and a rank can have {MOST_NETWORK_THREADS}",
                settings.network_threads
            )));
        }
        if settings.join_timeout.is_zero() {
            settings.join_timeout = Duration::MAX;
        }
        if settings.network.is_empty()
            && matches!(way, Way::Rendezvous(rendezvous) if rendezvous.is_loopback())
        {
            settings.network = vec![network::LOOPBACK.into()];
        }
        Ok(())
    }

    /// Claims the socket that the process has inherited, and returns the launcher if there is one.
    /// Only one plan in a process can claim the socket.
    ///
    /// # Errors
    /// Fails if the socket was not inherited, or has already been claimed.
    pub fn claim_launcher(&mut self) -> Result<Option<Arc<Launcher>>> {
        if let Way::Inherited(name) = &self.way {
            let launcher = Launcher::inherit(name).ok_or_else(|| {
                error::join(format!(
                    "the launcher's socket ({DESCRIPTOR}) is taken or was not inherited; only one \
                     join can use it, and a wrapper must leave descriptors open"
                ))
            })?;
            self.way = Way::Launcher(Arc::new(launcher));
        }
        Ok(if let Way::Launcher(launcher) = &self.way { Some(launcher.clone()) } else { None })
    }
}
