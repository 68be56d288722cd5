//! How a process learns its own rank and its peers' addresses, before any link exists.

pub mod control;
mod cores;
mod environment;
mod executable;
mod foreign;
mod generations;
mod keys;
mod launcher;
mod members;
mod network;
mod plan;
mod rendezvous;
mod roster;
mod slurm;
pub mod stall;

pub(crate) use cores::CoreShare;
pub use foreign::{AGENT_NAME, mpirun_variable, refuse_cleared_environment};
pub use generations::{Formed, Generations, MemberOrder};
pub use keys::random_secret;
pub(crate) use keys::{Keys, Tls};
pub use launcher::Launcher;
pub use network::{LOOPBACK, host_name, offered};
pub(crate) use network::{bind_udp, survey};
pub use plan::{MOST_RANKS, Plan, Way};
pub use rendezvous::{Caller, Door, Rendezvous, Session, Trouble};
pub(crate) use roster::PeerInfo;
pub use roster::{Roster, list_ranks, runs};
pub use slurm::is_srun_task;
