//! How ranks become a job: each opens its sockets, and all tell each other where they are.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::{Communicator, Endpoint};
use crate::bootstrap::{self, Keys, Launcher, PeerInfo, Plan, Roster, Way};
use crate::error::{self, Result};
use crate::link::quic::{self, Quic};
use crate::link::shm::{Listener, Shm};
use crate::memory::Pool;
use crate::progress::{Links, Shared};
use crate::settings::{MOST_NETWORK_THREADS, Transport};
use crate::trace::record::Root;

/// The most ranks that a job can have.
const MOST_RANKS: usize = 1 << 16;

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
pub async fn join(mut plan: Plan) -> Result<(Endpoint, Communicator)> {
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

fn join_blocking(
    plan: Plan,
    abandoned: impl Future<Output = ()>,
) -> Result<(Endpoint, Communicator)> {
    let host = plan.host();
    let Plan { rank, size, way, mut settings } = plan;
    if rank >= size || size > MOST_RANKS {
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
        && matches!(&way, Way::Rendezvous(rendezvous) if rendezvous.is_loopback())
    {
        settings.network = vec![bootstrap::LOOPBACK.into()];
    }
    let mut info = PeerInfo::new(host, &settings);
    let cannot = |what: &str, cause: std::io::Error| {
        error::join(format!("rank {rank} cannot {what}: {cause}"))
    };
    let mut sockets = None;
    if size > 1 {
        (info.machine, info.addresses) = bootstrap::survey(&settings, &info.host)?;
        let (first, last) = (settings.ports.start(), settings.ports.end());
        let wanted = if *last == 0 {
            "open a UDP socket".into()
        } else {
            let threads = if settings.network_threads > 0 { " and network thread" } else { "" };
            format!(
                "open a UDP port in {first}-{last} on {}, one for each rank{threads}",
                info.host
            )
        };
        let (ports, buffer) = (&settings.ports, settings.limits.socket_buffer);
        let open = |_| quic::Socket::new(&info.addresses, ports.clone(), buffer);
        let udp: Vec<_> = (0..=settings.network_threads)
            .map(open)
            .collect::<Result<_, _>>()
            .map_err(|cause| cannot(&wanted, cause))?;
        let listener =
            (settings.transport == Transport::Auto).then(Listener::bind).and_then(Result::ok);
        info.ports = udp.iter().map(|socket| socket.address.port()).collect();
        info.socket = listener.as_ref().map(|listener| listener.name);
        sockets = Some((udp, listener));
    }

    let (keys, infos) = match &way {
        Way::Launcher(launcher) => launcher.exchange(&info)?,
        Way::Rendezvous(rendezvous) => {
            rendezvous.exchange(rank, size, info, &settings, abandoned)?
        }
        Way::Inherited(_) => unreachable!("it has been claimed"),
        Way::Alone => (Keys::new(b""), vec![info]),
    };
    if infos.len() != size {
        return Err(error::join(format!(
            "rank {rank} was told of {size} ranks, but the job has {}",
            infos.len()
        )));
    }
    let roster = Arc::new(Roster::new(rank, infos)?);

    let trace = *keys.derive("trace", b"").first_chunk().expect("24 of 32");

    let has_local_peers = (0..size).any(|peer| roster.shares_memory_with(peer));
    let pool = Pool::new(if has_local_peers { settings.limits.shared_pool } else { 0 });
    let (mut links, mut descriptors) = (Links::new(None, None), Vec::new());
    if let Some((udp, listener)) = sockets {
        let shm = listener.map(|listener| {
            Shm::new(listener, roster.clone(), keys.clone(), pool.clone(), settings.limits.clone())
        });
        let shm = shm.transpose().map_err(|cause| cannot("watch its sockets", cause))?;
        let quic = Quic::new(udp, roster.clone(), keys, &pool, &settings)?;
        descriptors.extend(shm.iter().map(Shm::descriptor).chain(quic.descriptors.clone()));
        links = Links::new(shm.map(|shm| Box::new(shm) as _), Some(Box::new(quic)));
    }
    let launcher = if let Way::Launcher(launcher) = way { Some(launcher) } else { None };
    let (mut endpoint, world) = Endpoint::new(Shared::new(roster, settings, pool, links, launcher));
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
    use crate::settings::Settings;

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
