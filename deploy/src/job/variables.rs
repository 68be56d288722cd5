//! The environment variables through which a job's settings reach its ranks.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use rankwire_runtime::settings::{
    self, Ports, Seconds, Settings, Threads, Transport, process_environment,
};
use rankwire_runtime::{bootstrap, control, trace};

use super::config::Config;
use super::flags::Flags;
use crate::Usage;

/// Variables and their values.
pub type Env = BTreeMap<OsString, OsString>;

/// Names the descriptor from which each rank of a built-in command reads its request.
pub const REQUEST: &str = "RANKWIRE_REQUEST";
/// Lists the descriptors of a built-in workload's input, result and receipt, for its rank 0.
pub const CHANNELS: &str = "RANKWIRE_CHANNELS";
/// How often the job has been started again.
pub const RESTARTS: &str = "RANKWIRE_RESTARTS";
/// The index of a rank's program, in a job that has several.
pub const APPNUM: &str = "RANKWIRE_APPNUM";
/// Whether the MPI library compares the datatypes of a message and its receive.
const MPI_CHECK: &str = "RANKWIRE_MPI_CHECK";

/// Variables that say which rank of which job a process is. A new job does not inherit them.
pub const IDENTITY: [&str; 17] = [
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
    APPNUM,
    RESTARTS,
    REQUEST,
    CHANNELS,
];

/// Those of [`IDENTITY`] that the launcher always sets, over any value that the user gives.
const SET_FOR_EACH_RANK: [&str; 7] = [
    "RANKWIRE_RANK",
    "RANKWIRE_SIZE",
    "RANKWIRE_LOCAL_RANK",
    "RANKWIRE_LOCAL_SIZE",
    "RANKWIRE_HOST",
    control::DESCRIPTOR,
    RESTARTS,
];

/// Returns whether a scheduler has started this process as a rank. An incomplete set of variables
/// counts, so that the join reports what is missing.
pub fn is_rank() -> bool {
    let names = ["RANKWIRE_RANK", "RANKWIRE_SIZE", "RANKWIRE_RENDEZVOUS"];
    is_srun_task() || names.into_iter().any(|name| process_environment(name).is_some())
}

/// Returns whether this process runs inside a rank that another `rankwire` has launched.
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

/// Returns the variables for the ranks. The config file overrides the launcher's own environment,
/// and the flags override both.
pub fn merge(flags: &Flags, config: &Config) -> Result<Env, String> {
    let travels = |name: &str| {
        let is_forwarded = flags.forwards_environment && !describes_this_host(name);
        (name.starts_with("RANKWIRE_") || is_forwarded) && !IDENTITY.contains(&name)
            || ["RUST_LOG", "RUST_BACKTRACE"].contains(&name)
    };
    let mut env: Env =
        std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(travels)).collect();
    env.extend(config.env.iter().map(|(name, value)| ((&name.0).into(), (&value.0).into())));
    env.extend(Overrides::of_config(config).variables());
    for setting in &flags.env {
        env.extend([parse_variable(setting).map_err(|error| format!("-x{error}"))?]);
    }
    env.extend(Overrides::of_flags(flags).variables());
    Ok(env)
}

/// Reads `NAME=VALUE`, or a `NAME` that is set here. An error reads on from the name of a flag.
pub fn parse_variable(setting: &OsStr) -> Result<(OsString, OsString), String> {
    let mut parts = setting.as_bytes().splitn(2, |&b| b == b'=').map(OsStr::from_bytes);
    let name = parts.next().filter(|name| !name.is_empty()).ok_or(" needs a name")?;
    let value = parts.next().map(OsStr::to_owned).or_else(|| std::env::var_os(name));
    Ok((name.to_owned(), value.ok_or_else(|| format!(": {} is not set here", name.display()))?))
}

/// Whether a variable would be wrong on another host, or in another login.
fn describes_this_host(name: &str) -> bool {
    let names = ["HOST", "HOSTNAME", "PWD", "OLDPWD", "DISPLAY", "KRB5CCNAME", "XDG_RUNTIME_DIR"];
    names.contains(&name) || ["SSH_", "SLURMD_"].iter().any(|start| name.starts_with(start))
}

/// The ranks' settings that a config file or the flags give. A user's program can only receive them
/// as variables, so that is the form in which all sources are merged.
struct Overrides<'a> {
    transport: Option<Transport>,
    network: &'a [String],
    ports: Option<Ports>,
    network_threads: Option<Threads>,
    peer_timeout: Option<Seconds>,
    join_timeout: Option<Seconds>,
    wait_timeout: Option<Seconds>,
}

impl<'a> Overrides<'a> {
    fn of_config(config: &'a Config) -> Self {
        Self {
            transport: config.network.transport.as_ref().map(|transport| transport.value),
            network: &config.network.interfaces,
            ports: config.network.ports,
            network_threads: config.network.threads,
            peer_timeout: config.peer_timeout,
            join_timeout: config.join_timeout,
            wait_timeout: config.wait_timeout,
        }
    }

    fn of_flags(flags: &'a Flags) -> Self {
        Self {
            transport: flags.transport,
            network: &flags.network,
            ports: flags.ports,
            network_threads: flags.network_threads,
            peer_timeout: flags.peer_timeout,
            join_timeout: flags.join_timeout,
            wait_timeout: flags.wait_timeout,
        }
    }

    fn variables(self) -> impl Iterator<Item = (OsString, OsString)> {
        fn variable(name: &str, value: Option<impl ToString>) -> Option<(OsString, OsString)> {
            Some((name.into(), value?.to_string().into()))
        }
        let network = (!self.network.is_empty()).then(|| self.network.join(","));
        let variables = [
            variable(settings::TRANSPORT, self.transport),
            variable(settings::NETWORK, network),
            variable(settings::PORTS, self.ports),
            variable(settings::NETWORK_THREADS, self.network_threads),
            variable(settings::PEER_TIMEOUT, self.peer_timeout),
            variable(settings::JOIN_TIMEOUT, self.join_timeout),
            variable(settings::WAIT_TIMEOUT, self.wait_timeout),
        ];
        variables.into_iter().flatten()
    }
}

/// Looks up a variable as a rank would see it whose environment is this process's with `env` added.
pub fn lookup(env: &Env, name: &str) -> Option<String> {
    match env.get(OsStr::new(name)) {
        Some(value) => (!value.is_empty()).then(|| value.to_string_lossy().into_owned()),
        None => process_environment(name),
    }
}

/// Reads `env` as a rank would, so that the launcher refuses a bad value once, before any rank
/// starts. It warns of each `RANKWIRE_` variable that no setting reads, or that the launcher
/// will replace.
pub fn rank_settings(env: &Env) -> Result<Settings, String> {
    let is_ours = |name: &&str| name.starts_with("RANKWIRE_") && !IDENTITY.contains(name);
    let unread: Vec<_> = env.keys().filter_map(|name| name.to_str()).filter(is_ours).collect();
    let unread = RefCell::new(unread);
    let value = |name: &str| {
        unread.borrow_mut().retain(|other| *other != name);
        lookup(env, name)
    };
    let mut settings = Settings::from_environment(&value).map_err(|error| error.to_string())?;
    if let Some(other) = value(MPI_CHECK).filter(|value| !["on", "off"].contains(&&**value)) {
        return Err(format!("{MPI_CHECK} is {other:?}; expected on or off"));
    }
    for name in unread.take() {
        crate::complain(&format!("{name} is no setting of Rankwire's; is it misspelt?"));
    }
    for name in SET_FOR_EACH_RANK.into_iter().filter(|name| env.contains_key(OsStr::new(name))) {
        crate::complain(&format!(
            "the value given for {name} is ignored, because the launcher sets it for each rank"
        ));
    }
    // A peer timeout of 0 is meant for debuggers, and a rank may wait in one before it joins.
    if settings.peer_timeout.is_none() && value(settings::JOIN_TIMEOUT).is_none() {
        settings.join_timeout = std::time::Duration::ZERO;
    }
    Ok(settings)
}
