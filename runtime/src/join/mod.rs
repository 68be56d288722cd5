//! How ranks become a job: each opens its sockets, and all exchange cards saying where they are.

mod environment;
mod foreign;
mod network;
mod rendezvous;

use std::sync::Arc;
use std::time::Duration;

pub use foreign::{AGENT_NAME, mpirun_variable, refuse_cleared_environment};
pub use network::{host_name, offered};
pub use rendezvous::Rendezvous;
use tokio::sync::oneshot;

use crate::control::DESCRIPTOR;
use crate::endpoint::{Channel, Endpoint, Shared};
use crate::error::{self, Result};
use crate::keys::Keys;
use crate::launcher::Launcher;
use crate::link::Routes;
use crate::link::quic::{self, Quic};
use crate::link::shm::{Listener, Shm};
use crate::memory::Pool;
use crate::roster::{Card, Roster};
use crate::settings::{Settings, Transport};
use crate::trace::record::Root;

/// The most ranks that a job can have.
const MOST_RANKS: usize = 1 << 16;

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

    fn host(&self) -> String {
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

/// Tells the launcher if a join is dropped.
struct Attempt(Option<Arc<Launcher>>);

impl Drop for Attempt {
    fn drop(&mut self) {
        self.0.iter().for_each(|launcher| launcher.give_up());
    }
}

/// Joins a job, on any executor. Dropping the future gives up.
///
/// # Errors
/// If the plan is not valid, or the job does not form.
pub async fn join(mut plan: Plan) -> Result<(Endpoint, Channel)> {
    let mut attempt = Attempt(plan.claim_launcher()?);
    let (rank, (mut answer, answered)) = (plan.rank, oneshot::channel());
    let thread = std::thread::Builder::new().name("rankwire-join".into()).spawn(move || {
        let joined = join_blocking(plan, answer.closed());
        // If nobody waits any more, dropping the endpoint leaves the job.
        let _ = answer.send(joined);
    });
    let joined = match thread {
        Ok(_) => answered.await.map_err(|_| "panicked while joining".to_owned()),
        Err(cause) => Err(format!("cannot start a thread: {cause}")),
    };
    attempt.0 = None;
    joined.map_err(|what| error::join(format!("rank {rank} {what}")))?
}

fn join_blocking(plan: Plan, abandoned: impl Future<Output = ()>) -> Result<(Endpoint, Channel)> {
    let host = plan.host();
    let Plan { rank, size, way, mut settings } = plan;
    if rank >= size || size > MOST_RANKS {
        return Err(error::invalid(format!(
            "there is no rank {rank} in a job of {size}; a job has 1 to {MOST_RANKS} ranks, counted from 0"
        )));
    }
    settings.limits.check()?;
    if settings.join_timeout.is_zero() {
        settings.join_timeout = Duration::MAX;
    }
    if settings.network.is_empty()
        && matches!(&way, Way::Rendezvous(rendezvous) if rendezvous.is_loopback())
    {
        settings.network = vec!["127.0.0.1/32".into()];
    }
    let mut card = Card::new(host, &settings);
    let cannot = |what: &str, cause: std::io::Error| {
        error::join(format!("rank {rank} cannot {what}: {cause}"))
    };
    let mut sockets = None;
    if size > 1 {
        (card.machine, card.addresses) = network::survey(&settings.network, &card.host)?;
        let (first, last) = (settings.ports.start(), settings.ports.end());
        let wanted = if *last == 0 {
            "open a UDP socket".into()
        } else {
            format!("open a UDP port in {first}-{last} on {}, one for each rank", card.host)
        };
        let udp = quic::Socket::new(
            &card.addresses,
            settings.ports.clone(),
            settings.limits.socket_buffer,
        )
        .map_err(|cause| cannot(&wanted, cause))?;
        let listener =
            (settings.transport == Transport::Auto).then(Listener::bind).and_then(Result::ok);
        (card.port, card.socket) =
            (udp.address.port(), listener.as_ref().map(|listener| listener.name));
        sockets = Some((udp, listener));
    }

    let (keys, cards) = match &way {
        Way::Launcher(launcher) => launcher.exchange(&card)?,
        Way::Rendezvous(rendezvous) => {
            rendezvous.exchange(rank, size, card, &settings, abandoned)?
        }
        Way::Inherited(_) => unreachable!("it has been claimed"),
        Way::Alone => (Keys::new(b""), vec![card]),
    };
    if cards.len() != size {
        return Err(error::join(format!(
            "rank {rank} was told of {size} ranks, but the job has {}",
            cards.len()
        )));
    }
    let roster = Arc::new(Roster::new(rank, cards)?);

    let trace = *keys.derive("trace", b"").first_chunk().expect("24 of 32");

    let has_local_peers = (0..size).any(|peer| roster.shares_memory_with(peer));
    let pool = Pool::new(if has_local_peers { settings.limits.shared_pool } else { 0 });
    let (mut routes, mut descriptors) = (Routes::default(), Vec::new());
    if let Some((udp, listener)) = sockets {
        let shm = listener.map(|listener| {
            Shm::new(listener, roster.clone(), keys.clone(), pool.clone(), settings.limits.clone())
        });
        let shm = shm.transpose().map_err(|cause| cannot("watch its sockets", cause))?;
        let quic = Quic::new(udp, roster.clone(), keys, &pool, &settings.limits)?;
        descriptors.extend(shm.iter().map(Shm::descriptor).chain([quic.descriptor()]));
        routes = Routes { shm, quic: Some(quic) };
    }
    let launcher = if let Way::Launcher(launcher) = way { Some(launcher) } else { None };
    let (mut endpoint, world) =
        Endpoint::new(Shared::new(roster, settings, pool, Box::new(routes), launcher));
    if size > 1 {
        endpoint.trace_root = Root::of(trace);
    }
    endpoint.start(descriptors).map_err(|cause| cannot("start its threads", cause))?;
    Ok((endpoint, world))
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::unix::net::UnixStream;

    use futures_lite::future::{block_on, poll_once};

    use super::*;

    #[test]
    fn a_dropped_join_tells_its_launcher() {
        let (mut launchers_end, ranks_end) = UnixStream::pair().unwrap();
        let way = Way::Launcher(Arc::new(Launcher::new(ranks_end)));
        let plan = Plan { rank: 0, size: 1, way, settings: Settings::default() };
        assert!(block_on(poll_once(join(plan.clone()))).is_none());
        launchers_end.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let mut told = String::new();
        launchers_end.read_to_string(&mut told).expect("the socket ends");
        assert!(told.contains("gave_up"), "{told}");
    }
}
