//! Everything that a rank needs to join.

use std::sync::Arc;

use super::control::DESCRIPTOR;
use super::{Launcher, Rendezvous, network};
use crate::error::{self, Result};
use crate::settings::Settings;

/// Everything that a rank needs to join.
#[derive(Clone, Debug)]
pub struct Plan {
    /// Its rank in the world.
    pub rank: usize,
    /// The size of the world.
    pub size: usize,
    /// How it finds the others.
    pub way: Way,
    /// How it behaves.
    pub settings: Settings,
}

/// How a rank finds the others.
#[derive(Clone, Debug)]
pub enum Way {
    /// There are none.
    Alone,
    /// Its launcher tells it, on the socket of this name, which the join takes.
    Inherited(String),
    /// Its launcher tells it.
    Launcher(Arc<Launcher>),
    /// It asks rank 0.
    Rendezvous(Rendezvous),
}

impl Plan {
    /// The rank as messages name it: `rank 3 (node4)`.
    pub fn name(&self) -> String {
        format!("rank {} ({})", self.rank, self.host())
    }

    pub(crate) fn host(&self) -> String {
        self.settings.host.clone().unwrap_or_else(network::host_name)
    }

    /// Takes the socket that the process has inherited, which only one plan can do, and gives the
    /// launcher if there is one.
    ///
    /// # Errors
    /// If the socket is not there.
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
