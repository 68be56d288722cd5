//! What can be chosen about a rank, and the variables that choose it.

mod values;

use std::ops::RangeInclusive;
use std::time::Duration;

pub use values::{
    MOST_NETWORK_THREADS, Ports, Seconds, TRANSPORTS, Threads, Transport, parse_size,
};

use crate::error::{self, Result};

/// The variable for [`Settings::transport`].
pub const TRANSPORT: &str = "RANKWIRE_TRANSPORT";
/// The variable for [`Settings::network`].
pub const NETWORK: &str = "RANKWIRE_NETWORK";
/// The variable for [`Settings::ports`].
pub const PORTS: &str = "RANKWIRE_PORTS";
/// The variable for [`Settings::network_threads`].
pub const NETWORK_THREADS: &str = "RANKWIRE_NETWORK_THREADS";
/// The variable for [`Settings::peer_timeout`].
pub const PEER_TIMEOUT: &str = "RANKWIRE_PEER_TIMEOUT";
/// The variable for [`Settings::join_timeout`].
pub const JOIN_TIMEOUT: &str = "RANKWIRE_JOIN_TIMEOUT";
/// The variable for [`Settings::wait_timeout`].
pub const WAIT_TIMEOUT: &str = "RANKWIRE_WAIT_TIMEOUT";

/// The bounds on what one rank holds. `Config::limits` and `Local::limits` change them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The largest message that this rank accepts; the sender gets the error.
    /// `RANKWIRE_MAX_MESSAGE`, 64 GiB.
    pub max_message: usize,
    /// Bytes that have arrived and are not yet received, divided evenly among the peers, each of
    /// which may overdraw by one message. `RANKWIRE_BUDGET`, 64 MiB.
    pub budget: usize,
    /// Bytes of sends that wait for room; a send past this fails. `RANKWIRE_SEND_QUEUE`, 4 GiB.
    pub send_queue: usize,
    /// How deep a received archive may nest. `RANKWIRE_MAX_DEPTH`, 256.
    pub max_depth: usize,
    /// Incoming handshakes in progress at once. `RANKWIRE_MAX_HANDSHAKES`, 256.
    pub max_handshakes: usize,
    /// Pooled memory that the ranks of this host can read in place. Beyond it messages are
    /// copied. `RANKWIRE_SHARED_POOL`, 4 GiB.
    pub shared_pool: usize,
    /// What is asked for each of the UDP socket's two buffers; Linux grants at most
    /// `net.core.rmem_max` and `wmem_max`. `RANKWIRE_SOCKET_BUFFER`, 8 MiB.
    pub socket_buffer: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_message: 64 << 30,
            budget: 64 << 20,
            send_queue: 4 << 30,
            max_depth: 256,
            max_handshakes: 256,
            shared_pool: 4 << 30,
            socket_buffer: 8 << 20,
        }
    }
}

impl Limits {
    pub(crate) fn check(&self) -> Result<()> {
        for (name, count) in
            [("max_depth", self.max_depth), ("max_handshakes", self.max_handshakes)]
        {
            if count == 0 {
                return Err(error::invalid(format!(
                    "the limit {name} is 0; expected a number above 0"
                )));
            }
        }
        Ok(())
    }
}

/// How one rank behaves, whichever way it joins.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The links to use.
    pub transport: Transport,
    /// How long a peer may be silent, or `None` for ever.
    pub peer_timeout: Option<Duration>,
    /// How long to wait for the others at a rendezvous, or zero for ever.
    pub join_timeout: Duration,
    /// How long this rank may wait for another, or `None` for ever.
    pub wait_timeout: Option<Duration>,
    /// The interfaces and CIDRs to use, or empty for all.
    pub network: Vec<String>,
    /// The UDP ports to choose from.
    pub ports: RangeInclusive<u16>,
    /// How many more threads and UDP ports share the work of long messages between hosts.
    pub network_threads: usize,
    /// How long a waiting thread polls before it sleeps.
    pub spin: Duration,
    /// The host's name in messages, if not its own.
    pub host: Option<String>,
    /// Ranks of different executables with one such name define their message types alike.
    pub schema: Option<String>,
    /// The most spans that a traced rank holds.
    pub max_spans: usize,
    /// Whether the rank accounts for its waits, and tells its launcher.
    pub is_profiled: bool,
    /// Whether other ranks run in this process, so that its CPU time tells nothing of this one.
    pub shares_process: bool,
    /// The bounds on memory.
    pub limits: Limits,
    /// With no launcher, gets the report of a stall or a holdup, on the first living rank.
    pub on_stall: Option<fn(&str)>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            transport: Transport::Auto,
            peer_timeout: Some(Duration::from_secs(10)),
            join_timeout: Duration::from_secs(60),
            wait_timeout: None,
            network: Vec::new(),
            ports: 0..=0,
            network_threads: 0,
            spin: Duration::ZERO,
            host: None,
            schema: None,
            max_spans: 20_000,
            is_profiled: false,
            shares_process: false,
            limits: Limits::default(),
            on_stall: None,
        }
    }
}

/// Looks up a variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The process's own variables. One that is empty counts as not set.
pub fn process_environment(name: &str) -> Option<String> {
    std::env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(|value| value.to_string_lossy().into_owned())
}

/// Reads a variable, with an error that names it and says what was `expected`.
pub(crate) fn variable<T>(
    environment: Environment,
    name: &str,
    expected: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>> {
    let parse = |text: String| {
        parse(text.trim())
            .ok_or_else(|| error::invalid(format!("{name} is {text:?}; expected {expected}")))
    };
    environment(name).map(parse).transpose()
}

impl Settings {
    /// Returns the range of UDP ports, or `None` if the kernel may choose any port.
    pub fn port_range(&self) -> Option<Ports> {
        (*self.ports.end() != 0).then(|| Ports(*self.ports.start(), *self.ports.end()))
    }

    /// The defaults, changed by the `RANKWIRE_` variables.
    ///
    /// # Errors
    /// Names a variable that cannot be read.
    pub fn from_environment(environment: Environment) -> Result<Self> {
        let seconds =
            |name| variable(environment, name, "seconds", |text| text.parse::<Seconds>().ok());
        let size = |name| {
            variable(environment, name, "a size such as 64MiB", |text| {
                parse_size(text).ok()?.try_into().ok()
            })
        };
        let count = |name| {
            variable(environment, name, "a number above 0", |text| {
                text.parse().ok().filter(|&count| count > 0)
            })
        };
        let transport = variable(environment, TRANSPORT, "auto or quic", |text| text.parse().ok())?;
        let ports = variable(environment, PORTS, "a range of ports such as 47000-47100", |text| {
            text.parse().ok()
        })?;
        let threads = variable(environment, NETWORK_THREADS, "a number from 0 to 64", |text| {
            text.parse().ok()
        })?;
        let default = Self::default();
        Ok(Self {
            transport: transport.unwrap_or(default.transport),
            peer_timeout: seconds(PEER_TIMEOUT)?.map_or(default.peer_timeout, Seconds::limit),
            join_timeout: seconds(JOIN_TIMEOUT)?.map_or(default.join_timeout, |Seconds(time)| time),
            wait_timeout: seconds(WAIT_TIMEOUT)?.map_or(default.wait_timeout, Seconds::limit),
            network: environment(NETWORK)
                .iter()
                .flat_map(|list| list.split(','))
                .map(|entry| entry.trim().to_owned())
                .collect(),
            ports: ports.map_or(default.ports, |Ports(first, last)| first..=last),
            network_threads: threads.map_or(default.network_threads, |Threads(count)| count),
            spin: default.spin,
            on_stall: default.on_stall,
            is_profiled: default.is_profiled,
            shares_process: default.shares_process,
            host: environment("RANKWIRE_HOST"),
            schema: environment("RANKWIRE_SCHEMA"),
            max_spans: variable(environment, "RANKWIRE_MAX_SPANS", "a whole number", |text| {
                text.parse().ok()
            })?
            .unwrap_or(default.max_spans),
            limits: Limits {
                max_message: size("RANKWIRE_MAX_MESSAGE")?.unwrap_or(default.limits.max_message),
                budget: size("RANKWIRE_BUDGET")?.unwrap_or(default.limits.budget),
                send_queue: size("RANKWIRE_SEND_QUEUE")?.unwrap_or(default.limits.send_queue),
                max_depth: count("RANKWIRE_MAX_DEPTH")?.unwrap_or(default.limits.max_depth),
                max_handshakes: count("RANKWIRE_MAX_HANDSHAKES")?
                    .unwrap_or(default.limits.max_handshakes),
                socket_buffer: size("RANKWIRE_SOCKET_BUFFER")?
                    .unwrap_or(default.limits.socket_buffer),
                shared_pool: size("RANKWIRE_SHARED_POOL")?.unwrap_or(default.limits.shared_pool),
            },
        })
    }
}
