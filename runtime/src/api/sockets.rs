//! A rank's sockets, from their opening until its job starts on them.

use std::io;
use std::sync::Arc;

use super::{Communicator, Endpoint};
use crate::bootstrap::{self, Door, Formed, Keys, PeerInfo, Plan, Roster, Way};
use crate::error::{self, Error, Result};
use crate::link::quic::{self, Quic};
use crate::link::shm::{Listener, Shm};
use crate::memory::Pool;
use crate::progress::{Links, Shared};
use crate::settings::Transport;
use crate::trace::record::Root;

/// What a rank opens before it tells the others where it is.
pub struct Sockets {
    pub(super) info: PeerInfo,
    udp: Vec<quic::Socket>,
    listener: Option<Listener>,
}

fn cannot(plan: &Plan, what: &str, cause: io::Error) -> Error {
    error::join(format!("rank {} cannot {what}: {cause}", plan.rank))
}

impl Sockets {
    /// A rank that `has_peers` gets a UDP port for itself and for each network thread, and a Unix socket.
    ///
    /// # Errors
    /// If the network that the plan names is not there, or no port is free.
    pub fn open(plan: &Plan, has_peers: bool) -> Result<Self> {
        let (settings, mut info) = (&plan.settings, PeerInfo::new(plan.host(), &plan.settings));
        if !has_peers {
            return Ok(Self { info, udp: Vec::new(), listener: None });
        }
        (info.machine, info.addresses) = bootstrap::survey(settings, &info.host)?;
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
            .map_err(|cause| cannot(plan, &wanted, cause))?;
        let listener =
            (settings.transport == Transport::Auto).then(Listener::bind).and_then(Result::ok);
        info.ports = udp.iter().map(|socket| socket.address.port()).collect();
        info.socket = listener.as_ref().map(|listener| listener.name);
        Ok(Self { info, udp, listener })
    }

    /// What the others need to reach these sockets.
    pub fn info(&self) -> serde_json::Value {
        self.info.to_json()
    }

    /// Starts one generation of the service behind `door`, from the `infos` of its ranks. Its keys are made with `salt`.
    /// `prepare` gets the world before any message can come.
    ///
    /// # Errors
    /// If an info cannot be read, or the rank's threads cannot start.
    pub fn start_generation<T>(
        self,
        (plan, door): (&Plan, &Door),
        (generation, salt): (u64, &[u8]),
        (rank, infos): (usize, Vec<serde_json::Value>),
        prepare: impl FnOnce(Communicator) -> T,
    ) -> Result<(Endpoint, T)> {
        let roster = Roster { generation, ..Roster::new(rank, PeerInfo::read_all(infos)?)? };
        door.set_members(roster.infos.clone());
        self.start(plan, roster, door.keys_of_generation(salt), prepare)
    }

    /// The same for a generation that the launcher has formed.
    ///
    /// # Errors
    /// As for [`start_generation`](Self::start_generation).
    pub fn start_formed<T>(
        self,
        plan: &Plan,
        Formed { number, members, keys, launcher }: Formed,
        prepare: impl FnOnce(Communicator) -> T,
    ) -> Result<(Endpoint, T)> {
        let rank = members.partition_point(|member| member.rank < plan.rank);
        let infos = PeerInfo::read_all(members.into_iter().map(|member| member.info).collect())?;
        let roster = Roster { generation: number, ..Roster::new(rank, infos)? };
        let mut plan = Plan { way: Way::Launcher(launcher), ..plan.clone() };
        // A thread can account to one ledger only.
        plan.settings.is_profiled &= number == 0;
        self.start(&plan, roster, keys, prepare)
    }

    pub(super) fn start<T>(
        self,
        plan: &Plan,
        roster: Roster,
        keys: Keys,
        prepare: impl FnOnce(Communicator) -> T,
    ) -> Result<(Endpoint, T)> {
        let (roster, settings) = (Arc::new(roster), &plan.settings);
        let size = roster.size();
        let trace = *keys.derive("trace", b"").first_chunk().expect("24 of 32");
        let has_local_peers = (0..size).any(|peer| roster.shares_memory_with(peer));
        let pool = Pool::new(if has_local_peers { settings.limits.shared_pool } else { 0 });
        let (mut links, mut descriptors) = (Links::new(None, None), Vec::new());
        if size > 1 {
            let shm = self.listener.map(|listener| {
                let limits = settings.limits.clone();
                Shm::new(listener, roster.clone(), keys.clone(), pool.clone(), limits)
            });
            let shm = shm.transpose().map_err(|cause| cannot(plan, "watch its sockets", cause))?;
            let quic = Quic::new(self.udp, roster.clone(), keys, &pool, settings)?;
            descriptors.extend(shm.iter().map(Shm::descriptor).chain(quic.descriptors.clone()));
            links = Links::new(shm.map(|shm| Box::new(shm) as _), Some(Box::new(quic)));
        }
        let launcher =
            if let Way::Launcher(launcher) = &plan.way { Some(launcher.clone()) } else { None };
        let (mut endpoint, world) =
            Endpoint::new(Shared::new(roster, settings.clone(), pool, links, launcher));
        if size > 1 {
            endpoint.trace_root = Root::of(trace);
        }
        let prepared = prepare(world);
        endpoint.start(descriptors).map_err(|cause| cannot(plan, "start its threads", cause))?;
        Ok((endpoint, prepared))
    }
}
