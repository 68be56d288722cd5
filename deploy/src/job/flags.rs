//! The flags that every command takes to describe its job.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ValueEnum, ValueHint};
use rankwire_runtime::bootstrap::MOST_RANKS;
use rankwire_runtime::settings::{Ports, Seconds, TRANSPORTS, Threads, Transport};
use serde::Deserialize;

use super::layout::Layout;
use super::signals::Signals;

/// Where and how a job runs. A flag overrides the config file.
#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Hosts")]
#[group(id = "job-flags")]
pub struct Flags {
    /// Start this many ranks, up to 65536 [default: the hosts' slots, or this machine's cores]
    ///
    /// If there are more ranks than slots, the slots are filled again, up to each host's max_slots.
    #[arg(short = 'n', long, value_name = "RANKS", value_parser = parse_ranks)]
    pub ranks: Option<u32>,
    /// Run on these hosts, such as node[01-08]:2,big:16 [default: this machine]
    ///
    /// Each entry is [USER@]NAME[:SLOTS]. A slot is room for one rank, and a host has one slot
    /// unless its entry gives more.
    #[arg(long, value_name = "LIST", conflicts_with_all = ["hostfile", "config"])]
    #[arg(value_hint = ValueHint::Hostname)]
    pub hosts: Option<String>,
    /// Read the hosts from this file, in the format of Open MPI or MPICH
    #[arg(long, value_name = "FILE", conflicts_with = "config")]
    pub hostfile: Option<PathBuf>,
    /// Read the hosts, and defaults for these flags, from this TOML file
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Refuse a list of hosts that expands to more than this many
    #[arg(long, value_name = "COUNT", default_value_t = 4096, hide_short_help = true)]
    pub max_hosts: usize,
    /// Choose the order in which ranks are assigned to hosts [default: slot]
    #[arg(long, value_name = "BY")]
    pub place: Option<Place>,
    /// Log in to each host with this command, such as 'ssh -J gateway' [default: ssh]
    #[arg(long, value_name = "CMD", value_hint = ValueHint::CommandString)]
    pub ssh: Option<String>,
    /// Keep shipped files in this folder on each host [default: ~/.cache/rankwire]
    ///
    /// The folder must allow programs to run. A copy that no job has used for 30 days is removed.
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub cache: Option<String>,
    /// Declare that every host can open the paths given to a built-in command, as with NFS
    ///
    /// The ranks then open the files themselves. Otherwise the data of a job on other hosts passes
    /// through the launcher and rank 0.
    #[arg(long)]
    pub shared_fs: bool,
    /// Print where each rank would run, and start nothing
    #[arg(long)]
    pub dry_run: bool,

    /// Set an environment variable for every rank; the flag may be repeated
    ///
    /// Without =VALUE, the ranks get the value that the variable has here.
    #[arg(short = 'x', long = "env", value_name = "NAME[=VALUE]", help_heading = "Ranks")]
    pub env: Vec<OsString>,
    /// Run the ranks in this folder; ~ is the home folder on each host [default: the current
    /// folder]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, help_heading = "Ranks")]
    pub workdir: Option<PathBuf>,
    /// Start each rank under this command, such as 'perf record -o perf.{rank}'
    ///
    /// {rank} is replaced by the rank's number. The wrapper must pass on the RANKWIRE_ variables
    /// and leave inherited file descriptors open.
    #[arg(long, value_name = "CMD", value_hint = ValueHint::CommandString, help_heading = "Ranks")]
    pub wrapper: Option<String>,
    /// Pin each rank to a core or a NUMA node of its host [default: none]
    #[arg(long, value_name = "TO", help_heading = "Ranks")]
    pub bind: Option<Bind>,

    /// Choose how messages travel between ranks [default: auto]
    ///
    /// With auto, ranks use shared memory within a host and QUIC between hosts. With quic, they use
    /// QUIC within a host too.
    #[arg(long, value_parser = transports(), help_heading = "Network")]
    pub transport: Option<Transport>,
    /// Use only these interfaces or subnets, such as eth1,10.1.0.0/16 [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Network")]
    pub network: Vec<String>,
    /// Use only the UDP ports in this range, such as 47000-47100 [default: any port]
    ///
    /// A host needs one port for each rank and one for each network thread.
    #[arg(long, value_name = "RANGE", help_heading = "Network")]
    pub ports: Option<Ports>,
    /// Give each rank this many extra threads, up to 64, for large messages between hosts
    ///
    /// A rank's spare cores are its host's cores divided by the ranks there, less one for the rank
    /// itself. By default a rank with at least 2 spare cores gets a thread for each, up to 8. With
    /// --bind or --ports the default is 0, because each thread needs a core and a port.
    #[arg(long, value_name = "COUNT", help_heading = "Network")]
    pub network_threads: Option<Threads>,

    /// Start each line of output with the number of the rank that wrote it
    #[arg(long, help_heading = "Output")]
    pub tag_output: bool,
    /// Also write each rank's output to DIR/rank-N.log on this machine
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, help_heading = "Output")]
    pub output_dir: Option<PathBuf>,
    /// Write the job's trace to this file, as JSON that Jaeger's UI can open
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub trace: Option<PathBuf>,
    /// Send the job's trace to the OpenTelemetry collector at this URL, such as
    /// http://localhost:4318
    #[arg(long, value_name = "URL", value_hint = ValueHint::Url, help_heading = "Output")]
    pub otlp: Option<String>,
    /// When the job ends, print where each rank's time went and which rank held the others back
    #[arg(long, help_heading = "Output")]
    pub profile: bool,

    /// Let the other ranks continue when one is lost
    ///
    /// Built-in commands ignore this flag, because their result needs every rank.
    #[arg(long, help_heading = "Failures")]
    pub keep_going: bool,
    /// Treat a rank or host as lost when it has been silent for this many seconds [default: 10]
    ///
    /// A rank that is only computing does not count as silent. With 0 there is no limit, which
    /// suits debuggers.
    #[arg(long, value_name = "SECONDS", help_heading = "Failures")]
    pub peer_timeout: Option<Seconds>,
    /// Give up on a login, or on ranks that have not joined, after this many seconds [default: 60]
    ///
    /// The time for joining starts when the first rank joins. With 0 there is no limit, and that is
    /// the default when --peer-timeout is 0.
    #[arg(long, value_name = "SECONDS", help_heading = "Failures")]
    pub join_timeout: Option<Seconds>,
    /// End the job when every rank has waited this many seconds with no progress [default: no
    /// limit]
    #[arg(long, value_name = "SECONDS", help_heading = "Failures")]
    pub stall_timeout: Option<Seconds>,
    /// End the job when any rank has waited this many seconds for another [default: no limit]
    ///
    /// Unlike --stall-timeout, this applies even if the other rank is still computing.
    #[arg(long, value_name = "SECONDS", help_heading = "Failures")]
    pub wait_timeout: Option<Seconds>,
    /// End the job with status 124 after this many seconds [default: no limit]
    ///
    /// Logins and restarts count towards the limit. Time spent suspended by Ctrl-Z does not.
    #[arg(long, value_name = "SECONDS", help_heading = "Failures")]
    pub timeout: Option<Seconds>,
    /// Wait this many seconds between SIGTERM and SIGKILL, so ranks can save their state [default:
    /// 1]
    #[arg(long, value_name = "SECONDS", help_heading = "Failures")]
    pub grace: Option<Seconds>,
    /// Pass these signals on to the ranks, such as USR1,USR2 [default: USR2]
    ///
    /// The list may name USR1, USR2, HUP, INT, QUIT, TERM, ALRM, XCPU, URG, WINCH and CONT. The
    /// word `none` forwards no signal.
    #[arg(long, value_name = "LIST", help_heading = "Failures")]
    pub forward_signals: Option<Signals>,
    /// Restart a failed job at most N times [default: 0]
    ///
    /// Ranks find the number of restarts so far in RANKWIRE_RESTARTS. Built-in commands ignore this
    /// flag, because they can read their input only once.
    #[arg(long, value_name = "N", help_heading = "Failures")]
    pub max_restarts: Option<u32>,
    /// Restart only the rank that failed, while the others keep running
    ///
    /// The program must use rankwire::Member. Built-in commands ignore this flag.
    #[arg(long, help_heading = "Failures")]
    pub respawn: bool,

    /// What mpiexec's flags say about the ranks' places.
    #[arg(skip)]
    pub layout: Layout,
    /// Whether remote ranks get the launcher's whole environment.
    #[arg(skip)]
    pub forwards_environment: bool,
}

pub fn parse_ranks(text: &str) -> Result<u32, String> {
    match text.parse() {
        Ok(ranks @ 1..) if ranks as usize <= MOST_RANKS => Ok(ranks),
        _ if text == "p" => Err("mpirun's -np is -n here".into()),
        _ => Err(format!("-n is the number of ranks, from 1 to {MOST_RANKS}")),
    }
}

/// The order in which ranks go to hosts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Place {
    /// Fill each host's slots before using the next host
    #[default]
    Slot,
    /// Give one rank to each host in turn
    Host,
}

/// What a rank is pinned to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Bind {
    /// Do not pin ranks, so the kernel may move them
    #[default]
    None,
    /// Pin each rank to one core and its hardware threads
    Core,
    /// Pin each rank to the cores of one NUMA node
    Numa,
}

fn transports() -> impl TypedValueParser<Value = Transport> {
    PossibleValuesParser::new(TRANSPORTS.map(|(name, _)| name))
        .try_map(|name| name.parse::<Transport>())
}
