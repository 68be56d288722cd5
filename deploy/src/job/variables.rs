//! The environment variables through which a job's settings reach its ranks.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use rankwire_runtime::settings::{NETWORK_THREADS, Settings, process_environment};
use rankwire_runtime::{bootstrap, control, trace};

use super::config::Config;
use super::flags::{Flags, Ports, Seconds, Threads, Transport};
use crate::Usage;

/// Variables and their values.
pub type Env = BTreeMap<OsString, OsString>;

/// Carries what the ranks of a built-in workload cannot tell from its arguments.
pub const REQUEST: &str = "RANKWIRE_REQUEST";
/// Lists the descriptors of a built-in workload's input, result and receipt, for its rank 0.
pub const CHANNELS: &str = "RANKWIRE_CHANNELS";
/// How often the job has been started again.
pub const RESTARTS: &str = "RANKWIRE_RESTARTS";
const NETWORK: &str = "RANKWIRE_NETWORK";
const PORTS: &str = "RANKWIRE_PORTS";
const JOIN_TIMEOUT: &str = "RANKWIRE_JOIN_TIMEOUT";

/// Variables that say which rank of which job a process is. A new job does not inherit them.
pub const IDENTITY: [&str; 16] = [
    "RANKWIRE_RANK",
    "RANKWIRE_SIZE",
    "RANKWIRE_LOCAL_RANK",
    "RANKWIRE_LOCAL_SIZE",
    "RANKWIRE_HOST",
    "RANKWIRE_RENDEZVOUS",
    "RANKWIRE_SECRET",
    "RANKWIRE_SECRET_FILE",
    "RANKWIRE_JOB",
    "RANKWIRE_SHIPPED",
    control::DESCRIPTOR,
    trace::record::ROOT,
    trace::record::PROFILE,
    RESTARTS,
    REQUEST,
    CHANNELS,
];

/// Whether something else has started this process as a rank. A half-set environment counts, so
/// that joining reports it.
pub fn is_rank() -> bool {
    let names = ["RANKWIRE_RANK", "RANKWIRE_SIZE", "RANKWIRE_RENDEZVOUS"];
    is_srun_task() || names.into_iter().any(|name| process_environment(name).is_some())
}

/// Whether this process is in a rank of another `rankwire`.
pub fn is_launched() -> bool {
    process_environment(control::DESCRIPTOR).is_some()
}

/// The size of the job that this process is in.
pub fn outer_size() -> Option<u32> {
    process_environment("RANKWIRE_SIZE").or_else(srun_tasks)?.trim().parse().ok()
}

fn srun_tasks() -> Option<String> {
    process_environment("SLURM_STEP_NUM_TASKS")
        .filter(|_| bootstrap::is_srun_task(&process_environment))
}

/// Whether this is one of several tasks of an `srun`.
pub fn is_srun_task() -> bool {
    srun_tasks().is_some_and(|tasks| tasks != "1")
}

/// Refuses to be one of several processes that `mpirun` has started with the same command.
pub fn refuse_mpirun(advice: &str) -> Result<(), Usage> {
    let variable = bootstrap::mpirun_variable(&process_environment).filter(|_| !is_launched());
    variable.map_or(Ok(()), |name| {
        let what = "mpirun has started several processes, and each would launch a job of its own";
        Err(Usage(format!("{name} shows that {what}. For one job, leave out mpirun; {advice}")))
    })
}

/// Later sources win: the launcher's own variables, the config file, then the flags.
pub fn merge(flags: &Flags, config: &Config) -> Result<Env, String> {
    let travels = |name: &str| {
        name.starts_with("RANKWIRE_") && !IDENTITY.contains(&name)
            || ["RUST_LOG", "RUST_BACKTRACE"].contains(&name)
    };
    let mut env: Env =
        std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(travels)).collect();
    env.extend(config.env.iter().map(|(name, value)| ((&name.0).into(), (&value.0).into())));
    let (network, timeouts) =
        (&config.network, [config.peer_timeout, config.join_timeout, config.wait_timeout]);
    tune(
        &mut env,
        network.transport,
        &network.interfaces,
        network.ports,
        network.threads,
        timeouts,
    );
    for setting in &flags.env {
        let mut parts = setting.as_bytes().splitn(2, |&b| b == b'=').map(OsStr::from_bytes);
        let name = parts.next().filter(|name| !name.is_empty()).ok_or("-x needs a name")?;
        let value = parts.next().map(OsStr::to_owned).or_else(|| std::env::var_os(name));
        let value = value.ok_or_else(|| format!("-x: {} is not set here", name.display()))?;
        env.insert(name.to_owned(), value);
    }
    let timeouts = [flags.peer_timeout, flags.join_timeout, flags.wait_timeout];
    tune(&mut env, flags.transport, &flags.network, flags.ports, flags.network_threads, timeouts);
    Ok(env)
}

fn tune(
    env: &mut Env,
    transport: Option<Transport>,
    network: &[String],
    ports: Option<Ports>,
    threads: Option<Threads>,
    [peer_timeout, join_timeout, wait_timeout]: [Option<Seconds>; 3],
) {
    let transport = transport.map(|link| if link == Transport::Quic { "quic" } else { "auto" });
    let seconds = |time: Seconds| time.0.as_secs_f64().to_string();
    let values = [
        ("RANKWIRE_TRANSPORT", transport.map(str::to_owned)),
        (NETWORK, (!network.is_empty()).then(|| network.join(","))),
        (PORTS, ports.map(|Ports(first, last)| format!("{first}-{last}"))),
        (NETWORK_THREADS, threads.map(|Threads(count)| count.to_string())),
        ("RANKWIRE_PEER_TIMEOUT", peer_timeout.map(seconds)),
        (JOIN_TIMEOUT, join_timeout.map(seconds)),
        ("RANKWIRE_WAIT_TIMEOUT", wait_timeout.map(seconds)),
    ];
    env.extend(values.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))));
}

/// The ranks' settings that the launcher acts on too.
pub struct Tuning {
    pub network: Vec<String>,
    pub ports: Option<Ports>,
    pub network_threads: usize,
    pub peer_timeout: Option<Duration>,
    pub join_timeout: Option<Duration>,
    pub wait_timeout: Option<Duration>,
}

impl Tuning {
    /// Reads all of `env` as a rank would, so that a bad value is refused once and not by each rank.
    pub fn read(env: &Env) -> Result<Self, String> {
        let is_ours = |name: &&str| name.starts_with("RANKWIRE_") && !IDENTITY.contains(name);
        let unread: Vec<_> = env.keys().filter_map(|name| name.to_str()).filter(is_ours).collect();
        let unread = RefCell::new(unread);
        let value = |name: &str| {
            unread.borrow_mut().retain(|other| *other != name);
            let value = env.get(OsStr::new(name)).filter(|value| !value.is_empty());
            value.map(|value| value.to_string_lossy().into_owned())
        };
        let Settings { network, network_threads, peer_timeout, join_timeout, wait_timeout, .. } =
            Settings::from_environment(&value).map_err(|error| error.to_string())?;
        let ports = value(PORTS).map(|text| text.parse()).transpose();
        for name in unread.take() {
            crate::complain(&format!("{name} is no setting of Rankwire's; is it misspelt?"));
        }
        // A rank that waits in a debugger has not joined yet either.
        let is_debugged = peer_timeout.is_none() && value(JOIN_TIMEOUT).is_none();
        Ok(Self {
            network,
            network_threads,
            ports: ports.map_err(|error| format!("{PORTS}: {error}"))?,
            peer_timeout,
            wait_timeout,
            join_timeout: Seconds(join_timeout).limit().filter(|_| !is_debugged),
        })
    }
}
