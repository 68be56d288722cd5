//! The list of a job's ranks, with the peer info of each.

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::executable;
use crate::bootstrap::control::Speaker;
use crate::bootstrap::cores::{CoreShare, Cores};
use crate::error::{self, Result};
use crate::settings::Settings;
use crate::wire;

/// What a rank tells the others when it joins.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PeerInfo {
    #[serde(flatten)]
    pub speaker: Speaker,
    pub archive_format: Vec<u8>,
    pub is_big_endian: bool,
    pub executable: u64,
    pub schema: Option<String>,
    pub host: String,
    /// Equal for ranks that share a kernel and a network.
    pub machine: u64,
    pub addresses: Vec<IpAddr>,
    /// The rank's UDP port, followed by those of its network threads.
    pub ports: Vec<u16>,
    /// The name of the rank's Unix socket, if it allows shared memory.
    pub socket: Option<u64>,
    pub budget: u64,
    pub max_message: usize,
    pub cores: Cores,
}

impl PeerInfo {
    /// Returns the peer info of a rank that has no address yet.
    pub(crate) fn new(host: String, settings: &Settings) -> Self {
        Self {
            speaker: Speaker::this(wire::VERSION),
            archive_format: archive_format(),
            is_big_endian: cfg!(target_endian = "big"),
            executable: executable::identity(),
            schema: settings.schema.clone(),
            host,
            machine: 0,
            addresses: Vec::new(),
            ports: vec![0],
            socket: None,
            budget: settings.limits.budget as u64,
            max_message: settings.limits.max_message.min(wire::MAX_BODY),
            cores: Cores::of_this_thread(),
        }
    }

    /// Reads another rank's peer info. The error is worded to follow that rank's name.
    pub(crate) fn read(info: serde_json::Value) -> Result<Self, String> {
        let unreadable = |cause| format!("sent peer info that cannot be read ({cause})");
        let theirs = Speaker::deserialize(&info).map_err(unreadable)?;
        if theirs.version != wire::VERSION {
            let ours = Speaker::this(wire::VERSION);
            return Err(format!(
                "was built with {theirs}, and another rank with {ours}; build all with one release"
            ));
        }
        Self::deserialize(info).map_err(unreadable)
    }

    /// Reads the peer info of every rank in a job.
    pub(crate) fn read_all(infos: Vec<serde_json::Value>) -> Result<Vec<Self>> {
        let read = |(rank, info)| {
            Self::read(info).map_err(|cause| error::join(format!("rank {rank} {cause}")))
        };
        infos.into_iter().enumerate().map(read).collect()
    }

    pub(crate) fn to_json(&self) -> serde_json::Value {
        serde_json::to_value(self).expect("peer info has only text keys")
    }

    /// Reads the peer info of a process that wants to join this one, or says why it cannot join.
    pub(crate) fn admit(&self, info: serde_json::Value) -> Result<Self, String> {
        let info = Self::read(info).map_err(|objection| format!("it {objection}"))?;
        self.objection_to(&info).map_or(Ok(info), |objection| Err(format!("it {objection}")))
    }

    /// Checks that a process may join a service. Its message types must match those of all
    /// `members`, since a message that cannot be read would fail every member.
    pub(crate) fn admit_among(members: &[Self], info: serde_json::Value) -> Result<(), String> {
        let newcomer = members[0].admit(info)?;
        if !members.iter().any(|member| member.is_foreign(&newcomer)) {
            return Ok(());
        }
        Err("it is another executable and has not the same RANKWIRE_SCHEMA as all members. If the builds define their \
             message types alike, give all members one name there. Otherwise restart them all together"
            .into())
    }

    #[inline]
    fn is_foreign(&self, other: &Self) -> bool {
        self.executable != other.executable
            && (self.schema.is_none() || self.schema != other.schema)
    }

    /// Returns the reason why the rank that sent `other` cannot be in a job with this one, if there
    /// is any.
    pub(crate) fn objection_to(&self, other: &Self) -> Option<&'static str> {
        if other.is_big_endian != self.is_big_endian {
            Some("runs on a processor of another byte order, so its numbers would be misread")
        } else if other.archive_format != self.archive_format {
            Some("was built with other rkyv format features, such as pointer_width_64")
        } else if other.ports.is_empty() {
            Some("has told no UDP port")
        } else {
            None
        }
    }
}

/// Serializes a sample, so that ranks can tell whether they were built with the same rkyv format
/// features.
fn archive_format() -> Vec<u8> {
    let sample = (1_u8, 0x0102_0304_u32, 5_usize);
    rkyv::to_bytes::<rkyv::rancor::Failure>(&sample).expect("numbers serialise").to_vec()
}

/// The ranks of a job, as one of them sees them.
#[derive(Debug)]
pub struct Roster {
    /// This process's rank in the world.
    pub rank: usize,
    /// In a service that changes its members, the number of generations before this one.
    pub generation: u64,
    pub(crate) infos: Arc<[PeerInfo]>,
}

impl Roster {
    pub(crate) fn new(rank: usize, infos: impl Into<Arc<[PeerInfo]>>) -> Result<Self> {
        let roster = Self { rank, generation: 0, infos: infos.into() };
        let mine = roster.infos.get(rank).ok_or_else(|| {
            error::join(format!("rank {rank} is not in a job of {}", roster.size()))
        })?;
        for (other, info) in roster.infos.iter().enumerate() {
            if let Some(objection) = mine.objection_to(info) {
                return Err(error::join(format!("{} {objection}", roster.name(other))));
            }
        }
        Ok(roster)
    }

    /// Returns the number of ranks.
    pub fn size(&self) -> usize {
        self.infos.len()
    }

    /// Returns a rank's name for messages, such as `rank 3 (node4)`.
    pub fn name(&self, rank: usize) -> String {
        format!("rank {rank} ({})", self.host(rank))
    }

    /// Returns the name of a rank's host.
    pub fn host(&self, rank: usize) -> &str {
        &self.infos[rank].host
    }

    /// Returns a number that is equal for all ranks of one host.
    pub fn machine(&self, rank: usize) -> u64 {
        self.infos[rank].machine
    }

    /// Returns how many threads this rank can run without taking a core from another rank. It is at
    /// least 1.
    pub fn own_cores(&self) -> usize {
        self.core_share().cores_per_rank.max(1)
    }

    pub(crate) fn core_share(&self) -> CoreShare {
        let host = (0..self.size()).filter(|&other| self.machine(other) == self.machine(self.rank));
        let cores: Vec<_> = host.clone().map(|rank| self.infos[rank].cores).collect();
        CoreShare::new(&cores, host.take_while(|&other| other != self.rank).count())
    }

    pub(crate) fn shares_memory_with(&self, peer: usize) -> bool {
        let place = |rank: usize| self.infos[rank].socket.map(|_| self.machine(rank));
        peer != self.rank && place(peer).is_some() && place(peer) == place(self.rank)
    }

    /// Whether a peer is on another host.
    pub(crate) fn is_remote(&self, peer: usize) -> bool {
        self.machine(peer) != self.machine(self.rank)
    }

    /// Whether a type of the user's own may be defined differently on a peer.
    #[inline]
    pub(crate) fn is_foreign(&self, peer: usize) -> bool {
        self.infos[self.rank].is_foreign(&self.infos[peer])
    }

    /// Returns each sender's share of the receiver's budget, in bytes.
    pub(crate) fn share(&self, receiver: usize) -> u64 {
        self.infos[receiver].budget / (self.size() as u64 - 1).max(1)
    }
}

/// Formats ascending ranks as `rank 3` or `ranks 0-2, 5`.
pub fn list_ranks(ranks: impl IntoIterator<Item = usize>) -> String {
    let ranks: Vec<_> = ranks.into_iter().collect();
    format!("{} {}", if ranks.len() == 1 { "rank" } else { "ranks" }, runs(&ranks, ", "))
}

/// Formats ascending ranks as runs, such as `0-2` and `5`, joined by `separator`.
pub fn runs(ranks: &[usize], separator: &str) -> String {
    let run = |run: &[usize]| {
        if let [first, .., last] = run { format!("{first}-{last}") } else { run[0].to_string() }
    };
    Vec::from_iter(ranks.chunk_by(|before, after| before + 1 == *after).map(run)).join(separator)
}
