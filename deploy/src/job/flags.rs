//! The flags that every command takes to describe its job.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ValueEnum, ValueHint};
use rankwire_runtime::bootstrap::MOST_RANKS;
use rankwire_runtime::settings::{Ports, Seconds, TRANSPORTS, Threads, Transport};
use serde::Deserialize;

use super::signals::Signals;

/// Where and how a job runs. A flag overrides the config file.
#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Hosts")]
#[group(id = "job-flags")]
pub struct Flags {
    /// How many ranks [default: the hosts' slots, or this machine's cores]
    #[arg(short = 'n', long, value_name = "RANKS", value_parser = parse_ranks)]
    pub ranks: Option<u32>,
    /// Hosts and their slots, such as node[01-08]:2,big:16
    #[arg(long, value_name = "LIST", conflicts_with_all = ["hostfile", "config"])]
    #[arg(value_hint = ValueHint::Hostname)]
    pub hosts: Option<String>,
    /// An Open MPI or MPICH hostfile
    #[arg(long, value_name = "FILE", conflicts_with = "config")]
    pub hostfile: Option<PathBuf>,
    /// A TOML file with the hosts, and with defaults for these flags
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The most hosts that a list may expand to
    #[arg(long, value_name = "COUNT", default_value_t = 4096, hide_short_help = true)]
    pub max_hosts: usize,
    /// The order in which ranks go to hosts [default: slot]
    #[arg(long, value_name = "BY")]
    pub place: Option<Place>,
    /// The command that logs in to a host [default: ssh]
    #[arg(long, value_name = "CMD", value_hint = ValueHint::CommandString)]
    pub ssh: Option<String>,
    /// Where each host keeps what is shipped to it [default: ~/.cache/rankwire]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub cache: Option<String>,
    /// Every host can open the paths that a workload is given
    #[arg(long)]
    pub shared_fs: bool,
    /// Print where each rank would run, and start nothing
    #[arg(long)]
    pub dry_run: bool,

    /// Set a variable for the ranks, or pass on its value here
    #[arg(short = 'x', long = "env", value_name = "NAME[=VALUE]", help_heading = "Ranks")]
    pub env: Vec<OsString>,
    /// The ranks' working directory; ~ is the home on each host [default: this one]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, help_heading = "Ranks")]
    pub workdir: Option<PathBuf>,
    /// Start each rank under this command, such as 'perf record -o perf.{rank}'
    #[arg(long, value_name = "CMD", value_hint = ValueHint::CommandString, help_heading = "Ranks")]
    pub wrapper: Option<String>,
    /// Pin each rank to a part of its host [default: none]
    #[arg(long, value_name = "TO", help_heading = "Ranks")]
    pub bind: Option<Bind>,

    /// How ranks reach each other [default: auto]
    #[arg(long, value_parser = transports(), help_heading = "Network")]
    pub transport: Option<Transport>,
    /// Use only these interfaces or subnets, such as eth1 or 10.1.0.0/16
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Network")]
    pub network: Vec<String>,
    /// Use only these UDP ports, such as 47000-47100
    #[arg(long, value_name = "RANGE", help_heading = "Network")]
    pub ports: Option<Ports>,
    /// Give each rank so many more threads for long messages between hosts [default: its spare cores]
    #[arg(long, value_name = "COUNT", help_heading = "Network")]
    pub network_threads: Option<Threads>,

    /// Start each line of output with its rank
    #[arg(long, help_heading = "Output")]
    pub tag_output: bool,
    /// Also write each rank's output to DIR/rank-N.log
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, help_heading = "Output")]
    pub output_dir: Option<PathBuf>,
    /// Write the job's trace to this file, as JSON that Jaeger's UI opens
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub trace: Option<PathBuf>,
    /// Send the job's trace to this OpenTelemetry collector
    #[arg(long, value_name = "URL", value_hint = ValueHint::Url, help_heading = "Output")]
    pub otlp: Option<String>,
    /// When the job ends, print where each rank's time went and who held the others back
    #[arg(long, help_heading = "Output")]
    pub profile: bool,

    /// Let a program's other ranks carry on when one is lost; a workload always needs them all
    #[arg(long, help_heading = "Failures")]
    pub keep_going: bool,
    /// Give up on a silent rank or host after this long; 0 never does [default: 10]
    #[arg(long, value_name = "SECONDS", help_heading = "Failures")]
    pub peer_timeout: Option<Seconds>,
    /// Give up on a login, or on ranks that have not joined, after this long [default: 60]
    #[arg(long, value_name = "SECONDS", help_heading = "Failures")]
    pub join_timeout: Option<Seconds>,
    /// End the job when every rank has waited this long with nothing moving
    #[arg(long, value_name = "SECONDS", help_heading = "Failures")]
    pub stall_timeout: Option<Seconds>,
    /// End the job when a rank has waited this long for another, whatever that one does
    #[arg(long, value_name = "SECONDS", help_heading = "Failures")]
    pub wait_timeout: Option<Seconds>,
    /// End the job after this long, with status 124
    #[arg(long, value_name = "SECONDS", help_heading = "Failures")]
    pub timeout: Option<Seconds>,
    /// The time between SIGTERM and SIGKILL, in which ranks can save their state [default: 1]
    #[arg(long, value_name = "SECONDS", help_heading = "Failures")]
    pub grace: Option<Seconds>,
    /// Pass these signals on to the ranks, such as USR1,USR2, or none [default: USR2]
    #[arg(long, value_name = "LIST", help_heading = "Failures")]
    pub forward_signals: Option<Signals>,
    /// Start a program's job again when it fails, at most N times; never a workload's [default: 0]
    #[arg(long, value_name = "N", help_heading = "Failures")]
    pub max_restarts: Option<u32>,
    /// Start only the rank that has failed again, for a program that uses rankwire::Member
    #[arg(long, help_heading = "Failures")]
    pub respawn: bool,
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
    /// Fill each host's slots before the next host's
    #[default]
    Slot,
    /// One rank to each host in turn
    Host,
}

/// What a rank is pinned to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Bind {
    /// Leave it to the kernel
    #[default]
    None,
    /// One core, with its hardware threads
    Core,
    /// The cores of one NUMA node
    Numa,
}

fn transports() -> impl TypedValueParser<Value = Transport> {
    PossibleValuesParser::new(TRANSPORTS.map(|(name, _)| name))
        .try_map(|name| name.parse::<Transport>())
}
