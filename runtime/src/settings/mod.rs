//! A rank's settings, and the environment variables that set them.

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

/// The limits on one rank's memory and connections. `Config::limits` and `Local::limits` change
/// them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The size in bytes of the largest message that this rank accepts. The sender of a larger one
    /// gets the error. The default is 64 GiB, and the variable is `RANKWIRE_MAX_MESSAGE`.
    pub max_message: usize,
    /// How many bytes of messages may have arrived that the program has not yet received. The
    /// budget is divided evenly among the peers, and each peer may exceed its share by one message.
    /// The default is 64 MiB, and the variable is `RANKWIRE_BUDGET`.
    pub budget: usize,
    /// How many bytes of sends may wait for room at their receivers. A send that would exceed this
    /// fails. The default is 4 GiB, and the variable is `RANKWIRE_SEND_QUEUE`.
    pub send_queue: usize,
    /// How many levels deep a received rkyv archive may nest. The default is 256, and the variable
    /// is `RANKWIRE_MAX_DEPTH`.
    pub max_depth: usize,
    /// How many incoming handshakes may be in progress at once. The default is 256, and the
    /// variable is `RANKWIRE_MAX_HANDSHAKES`.
    pub max_handshakes: usize,
    /// The size in bytes of the memory pool that other ranks of this host can read in place.
    /// Messages that do not fit in it are copied. The default is 4 GiB, and the variable is
    /// `RANKWIRE_SHARED_POOL`.
    pub shared_pool: usize,
    /// The size in bytes to request for the UDP socket's send buffer and for its receive buffer.
    /// Linux grants at most `net.core.wmem_max` and `net.core.rmem_max`. The default is 8 MiB, and
    /// the variable is `RANKWIRE_SOCKET_BUFFER`.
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

/// The settings of one rank. They apply however the rank joins its job.
#[derive(Clone, Debug)]
pub struct Settings {
    /// How messages travel between ranks.
    pub transport: Transport,
    /// How long a peer may be silent before it counts as lost. `None` means no limit.
    pub peer_timeout: Option<Duration>,
    /// How long to wait for the other ranks at a rendezvous. Zero means no limit.
    pub join_timeout: Duration,
    /// How long this rank may wait for another. `None` means no limit.
    pub wait_timeout: Option<Duration>,
    /// The interfaces and subnets to use. An empty list allows all of them.
    pub network: Vec<String>,
    /// The UDP ports to choose from. `0..=0` lets the kernel choose.
    pub ports: RangeInclusive<u16>,
    /// The number of extra threads, each with its own UDP port, that share the work of large
    /// messages between hosts.
    pub network_threads: usize,
    /// How long a waiting thread polls before it sleeps.
    pub spin: Duration,
    /// The name that error messages use for this host. `None` means the host's own name.
    pub host: Option<String>,
    /// A name for the program's message types. Different executables with the same schema name
    /// promise that they define those types alike.
    pub schema: Option<String>,
    /// The largest number of spans that a traced rank buffers.
    pub max_spans: usize,
    /// Whether the rank measures its waits and reports them to its launcher.
    pub is_profiled: bool,
    /// Whether other ranks run in this process. If so, the process's CPU time says nothing about
    /// this rank.
    pub shares_process: bool,
    /// Whether a user's operator runs only on threads that are in a blocking call, or that test a request.
    pub ties_operators: bool,
    /// How long a thread that has nothing else to do polls before it sleeps, if `spin` is not longer.
    pub idle_spin: Duration,
    /// The limits on memory and connections.
    pub limits: Limits,
    /// If there is no launcher, the first living rank calls this with the report of a stall or a
    /// holdup.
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
            ties_operators: false,
            idle_spin: Duration::from_micros(100),
            limits: Limits::default(),
            on_stall: None,
        }
    }
}

/// A function that looks up an environment variable by name.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Looks up a variable in this process's environment. An empty variable counts as not set.
pub fn process_environment(name: &str) -> Option<String> {
    std::env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(|value| value.to_string_lossy().into_owned())
}

/// Reads and parses a variable. The error names the variable and says what was `expected`.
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

    /// Returns the default settings, overridden by the `RANKWIRE_` variables.
    ///
    /// # Errors
    /// Fails if a variable has a value that is not valid. The error names the variable.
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
            ties_operators: default.ties_operators,
            idle_spin: default.idle_spin,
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
