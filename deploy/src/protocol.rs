//! The protocol between the launcher and the agent on each host.
//!
//! A frame is two little-endian `u32` lengths, a head in JSON, and a body of raw bytes. Both ends
//! run the same version of this program, so the protocol may change in any release. This file
//! depends only on serde, so that a fuzz target can include it.

use std::ffi::OsString;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Starts each line that a host prints before frames begin. All other lines are login noise.
pub const MARK: &str = "@rankwire ";

/// The first argument of a built-in command's rank. With it, a rank whose wrapper has removed its
/// variables fails, and does not launch the job again.
pub const RANK_WORD: &str = "rank";

/// The longest frame: a rank's longest record, and room for a head.
pub const MAX_FRAME: usize = 65 << 20;

/// The most bytes of a stream that go in one frame.
pub const CHUNK: usize = 256 << 10;

/// The most bytes of a stream that may be unacknowledged. Since a receiver can always hold this
/// much, a stream that nobody reads never holds up the other frames.
pub const WINDOW: usize = 4 << 20;

/// A frame from the launcher to an agent.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Down {
    /// A heartbeat, which asks for [`Up::Clock`]. After `timeout_ms` with no frame, the agent ends
    /// its ranks.
    Beat { sent_ns: i64, timeout_ms: Option<u64> },
    /// Asks whether the host has these files. Answered by [`Up::Stored`] or [`Up::Want`].
    Offer(Bundle),
    /// The body is the next bytes of the wanted bundle.
    Store,
    /// Answered by [`Up::Ready`] if the ranks could start.
    Prepare(Box<Plan>),
    /// Starts the ranks.
    Start,
    /// Starts one rank again, with `restarts` in `RANKWIRE_RESTARTS`. Any process that the rank's
    /// previous run left behind is ended.
    Respawn { rank: usize, restarts: u32 },
    /// Ends one rank by SIGKILL, with the process that has joined for it.
    Kill { rank: usize, pid: Option<u32> },
    /// The body is a record for one rank, or for all.
    Order { to: Option<usize> },
    /// The body is for rank 0's input. An empty one ends it.
    Input,
    /// This much output has left the launcher.
    Written { stream: Stream, bytes: usize },
    /// Stops or continues the ranks, as the launcher itself is suspended or resumed.
    Pause(bool),
    /// Sends a signal to these ranks, each given with the process that has joined for it, if one has.
    Signal { signal: i32, ranks: Vec<(usize, Option<u32>)> },
    /// Asks for the stack of a rank's process. Answered by [`Up::Stack`].
    Stack { rank: usize, pid: u32 },
    /// Ends every process with this signal, and after the plan's grace with SIGKILL. Answered by [`Up::Done`].
    End { signal: i32 },
    /// The job has ended well. Like `End`, once what the ranks left running has had time to end.
    Linger,
    /// Opens a UDP port that answers probes for `token`. Answered by [`Up::Facts`].
    Survey { token: u64, network: Vec<String>, ports: Option<(u16, u16)> },
    /// Tries each host's addresses. Answered by [`Up::Reach`].
    Probe(Vec<Target>),
}

/// A frame from an agent to the launcher.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Up {
    /// The agent is still there.
    Alive,
    /// The host's clock when a beat came.
    Clock {
        sent_ns: i64,
        host_ns: i64,
    },
    /// The offered bundle is not in the cache.
    Want,
    /// The offered bundle is in the cache.
    Stored,
    /// This much of a bundle or of the input has left the agent.
    Taken {
        bytes: usize,
    },
    Ready,
    /// The body is a rank's output. An empty one ends the stream.
    Output {
        rank: usize,
        stream: Stream,
    },
    /// The body is a rank's record, unread.
    Notice {
        rank: usize,
    },
    /// Follows the rank's last notice, but may overtake its output.
    Exited {
        rank: usize,
        exit: Exit,
    },
    /// The agent cannot do what it was asked.
    Fault {
        message: String,
        status: u8,
    },
    /// Something to tell the user.
    Note(String),
    /// The lines for a report, or why there are none.
    Stack {
        rank: usize,
        stack: Result<String, String>,
    },
    /// The agent has heard nothing from the launcher for too long, and ends its ranks.
    TimedOut,
    Facts(Facts),
    /// For each target, the address that answered best.
    Reach(Vec<Option<Route>>),
    /// No process is left and all output is sent.
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Stream {
    Out,
    Err,
    /// The result of a built-in workload, from its rank 0.
    Result,
    /// That rank's confirmation that the result is complete.
    Receipt,
}

impl Stream {
    pub const COUNT: usize = Self::Receipt as usize + 1;
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Status(u8),
    Signal(i32),
    /// The kernel's out-of-memory killer ended it with SIGKILL.
    OutOfMemory,
}

/// Files that are shipped together, under the hash of their names and contents.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bundle {
    pub key: String,
    pub files: Vec<BundleEntry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BundleEntry {
    /// A path within the bundle. That of an empty folder ends with a slash.
    pub name: OsString,
    pub size: u64,
    pub executable: bool,
}

impl BundleEntry {
    pub fn folder(name: &std::path::Path) -> Self {
        Self { name: name.join("").into(), size: 0, executable: false }
    }

    pub fn is_folder(&self) -> bool {
        self.name.as_encoded_bytes().ends_with(b"/")
    }
}

/// One host's part of a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub host: String,
    pub size: usize,
    pub ranks: Vec<usize>,
    pub wrapper: Vec<String>,
    /// The programs that have a rank on this host.
    pub apps: Vec<App>,
    pub env: Vec<(OsString, OsString)>,
    /// The key of the bundle of extra files.
    pub extras: Option<String>,
    pub pin: Option<Pin>,
    /// The time from the signal that ends the job to SIGKILL.
    pub grace: Duration,
    /// Descriptors that a local agent inherited from the launcher. Rank 0 uses them directly, which
    /// saves a copy.
    pub lent_input: Option<i32>,
    pub lent_result: Option<i32>,
}

/// One program of a job, and how its ranks start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct App {
    /// The program's index, if the job has several.
    pub number: Option<usize>,
    /// Its ranks on all hosts.
    pub ranks: Range<usize>,
    pub program: Program,
    pub args: Vec<OsString>,
    /// These variables override the plan's.
    pub env: Vec<(OsString, OsString)>,
    /// `None` leaves the ranks where the agent is.
    pub workdir: Option<OsString>,
    pub mpi: Option<Mpi>,
    /// Whether the ranks also get their numbers in the variables of other MPIs' launchers.
    pub sets_mpi_variables: bool,
}

/// The MPI libraries that a program gets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mpi {
    pub libraries: Vec<Library>,
    pub loading: Loading,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Library {
    pub face: Face,
    /// The key of the bundle that holds it, if it was shipped.
    pub key: Option<String>,
    /// Its path within that bundle, or else on the host.
    pub path: OsString,
}

/// A binary interface of the MPI library.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Face {
    Standard,
    OpenMpi,
}

/// How the dynamic loader is led to the MPI libraries.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Loading {
    /// `LD_PRELOAD` overrides the program's own search path, and does not reach its children.
    Preload,
    /// A preloaded library answers only to its soname, so its other names need the library path.
    PreloadAndPath,
    /// `LD_LIBRARY_PATH` reaches the programs that a script or a wrapper starts.
    Path,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Program {
    /// The agent's own binary, as a built-in command. The agent passes `request` to each rank unread.
    Builtin { request: String },
    /// The one file of a bundle.
    Shipped { key: String, name: OsString },
    /// A path on the host, or a name to look up there.
    Installed(OsString),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Pin {
    Core,
    Numa,
}

/// What a host knows of its own network.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    pub interfaces: Vec<Interface>,
    pub port: u16,
    /// The largest receive buffer that a socket can have, in bytes.
    pub buffer: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interface {
    pub name: String,
    pub address: IpAddr,
    pub mtu: Option<u32>,
}

/// A host to probe.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub token: u64,
    pub addresses: Vec<SocketAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub address: IpAddr,
    pub round_trip_us: u64,
    /// The share of round trips that were lost, if that was measured.
    pub loss: Option<f64>,
}

/// Makes a frame.
pub fn encode(head: &impl Serialize, body: &[u8]) -> Vec<u8> {
    let head = serde_json::to_vec(head).expect("heads have only text keys");
    let lengths = [head.len(), body.len()].map(|len| (len as u32).to_le_bytes());
    [lengths.as_flattened(), &head, body].concat()
}

/// Takes the first frame off `bytes`, or gives `None` if it is not all there yet.
pub fn decode<'a, T: DeserializeOwned>(bytes: &mut &'a [u8]) -> io::Result<Option<(T, &'a [u8])>> {
    let Some((lengths, rest)) = bytes.split_first_chunk::<8>() else { return Ok(None) };
    let lengths = u64::from_le_bytes(*lengths);
    let (head, body) = (lengths & 0xffff_ffff, lengths >> 32);
    if head + body > MAX_FRAME as u64 {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "stray bytes on the connection"));
    }
    let Some((frame, rest)) = rest.split_at_checked((head + body) as usize) else {
        return Ok(None);
    };
    let (head, body) = frame.split_at(head as usize);
    let head = serde_json::from_slice(head)?;
    *bytes = rest;
    Ok(Some((head, body)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_taken_only_when_whole() {
        let frame = encode(&Up::Notice { rank: 3 }, b"\xff\n");
        for cut in 0..frame.len() {
            assert_eq!(decode::<Up>(&mut &frame[..cut]).unwrap(), None);
        }
        let two = frame.repeat(2);
        let mut rest = &two[..];
        assert_eq!(decode(&mut rest).unwrap(), Some((Up::Notice { rank: 3 }, &b"\xff\n"[..])));
        assert_eq!(rest, frame);
    }

    #[test]
    fn text_is_refused_without_waiting_for_more() {
        assert!(decode::<Up>(&mut &b"You have mail."[..]).is_err());
        assert!(decode::<Up>(&mut &encode(&"Nonsense", b"")[..]).is_err());
    }
}
