//! A job's settings: the flags, the config file and the environment, merged and checked.

mod config;
mod flags;
mod hosts;
mod layout;
mod placement;
mod signals;
mod slurm;
mod variables;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use config::Config;
pub use config::{Ssh, Tracing};
pub use flags::{Bind, Flags, Place, parse_ranks};
pub use hosts::Host;
pub use layout::{HostSource, Layout, Section};
pub use rankwire_runtime::bootstrap::host_name;
use rankwire_runtime::bootstrap::refuse_cleared_environment;
pub use rankwire_runtime::settings::Ports;
use rankwire_runtime::settings::{Seconds, process_environment};
use rustix::process::Signal;
pub use slurm::in_allocation;
pub use variables::{
    APPNUM, CHANNELS, Env, IDENTITY, REQUEST, RESTARTS, is_srun_task, lookup, parse_variable,
    refuse_mpirun,
};

use crate::Usage;
use crate::notes::Notes;

/// The time between SIGTERM and SIGKILL, unless the user gives another.
pub const GRACE: Duration = Duration::from_secs(1);

/// Everything about a job except its program. A timeout of `None` means no limit.
#[derive(Debug)]
pub struct Settings {
    /// How many ranks there are.
    pub size: usize,
    pub hosts: Vec<Placed>,
    /// The ranks of each of the job's programs.
    pub sections: Vec<Range<usize>>,
    /// Whether every program is offered the MPI library, or none is. By default, a program gets it
    /// if it is linked to MPI.
    pub mpi: Option<bool>,
    /// What every rank gets on top of its host's environment.
    pub env: Env,
    /// Absolute, or starting with `~`. `None` is the launcher's own.
    pub workdir: Option<PathBuf>,
    pub wrapper: Vec<String>,
    pub bind: Bind,
    pub ssh: Ssh,
    pub shared_fs: bool,
    /// Interfaces and subnets. Empty means all.
    pub network: Vec<String>,
    pub ports: Option<Ports>,
    /// The number that the user asked for, or 0. An agent may choose more if the user gave none.
    pub network_threads: usize,
    pub tag_output: bool,
    pub output_dir: Option<PathBuf>,
    pub tracing: Tracing,
    pub profile: bool,
    pub keep_going: bool,
    pub respawn: bool,
    pub peer_timeout: Option<Duration>,
    pub join_timeout: Option<Duration>,
    pub stall_timeout: Option<Duration>,
    pub wait_timeout: Option<Duration>,
    pub timeout: Option<Duration>,
    pub grace: Duration,
    pub forward_signals: Vec<Signal>,
    pub max_restarts: u32,
}

/// A host and the ranks that it runs.
#[derive(Clone, Debug)]
pub struct Placed {
    pub host: Host,
    /// Whether this is the launcher's machine, which needs no login.
    pub local: bool,
    pub ranks: Vec<usize>,
}

impl Placed {
    /// Whether the host runs any of these ranks.
    pub fn has_any(&self, ranks: &Range<usize>) -> bool {
        self.ranks.iter().any(|rank| ranks.contains(rank))
    }
}

impl Flags {
    /// The job's settings. A host that gets no rank is left out.
    pub fn settings(&self) -> anyhow::Result<Settings> {
        let mut settings = self.merge()?;
        settings.hosts.retain(|placed| !placed.ranks.is_empty());
        Ok(settings.confined())
    }

    /// The settings with every listed host, whether it gets a rank or not.
    pub fn cluster(&self) -> anyhow::Result<Settings> {
        self.merge().map(Settings::confined)
    }

    /// Whether the user has said how many ranks there are, or where.
    pub fn gives_a_size(&self) -> bool {
        self.ranks.is_some()
            || self.hosts.is_some()
            || self.hosts_file().is_some()
            || self.layout.gives_a_size()
    }

    fn hosts_file(&self) -> Option<&PathBuf> {
        self.config.as_ref().or(self.hostfile.as_ref())
    }

    fn merge(&self) -> anyhow::Result<Settings> {
        let (mut config, hosts) = self.read().map_err(Usage)?;
        let (hosts, sections) = self.place(hosts, &config).map_err(Usage)?;
        let mut warnings = Notes::default();
        for Placed { host, .. } in &hosts {
            host.options.warnings.iter().for_each(|&it| warnings.add(&host.name, Some(it.into())));
        }
        warnings.lines().for_each(|warning| crate::complain(&warning));
        let env = variables::merge(self, &config).map_err(Usage)?;
        let of_ranks = variables::rank_settings(&env).map_err(Usage)?;
        if let Some(command) = &self.ssh {
            config.ssh.command = words("--ssh", command)?;
        }
        config.ssh.cache = self.cache.clone().or(config.ssh.cache);
        for path in config.ssh.cache.iter().chain(&config.ssh.installed) {
            if path.is_empty() || path.contains('\n') {
                return Err(Usage(format!("{path:?} cannot be a path on the hosts")).into());
            }
        }
        let workdir = self.workdir.as_deref().or(config.workdir.as_deref());
        let workdir = workdir.map(absolute_workdir).transpose()?;
        let tracing = self.tracing(&config);
        let settings = Settings {
            size: hosts.iter().map(|placed| placed.ranks.len()).sum(),
            hosts,
            sections,
            mpi: config.mpi,
            workdir,
            wrapper: self.wrapper.as_ref().map_or(Ok(Vec::new()), |w| words("--wrapper", w))?,
            bind: self.bind.or(config.bind).unwrap_or_default(),
            ssh: config.ssh,
            shared_fs: self.shared_fs || config.shared_fs,
            ports: of_ranks.port_range(),
            network: of_ranks.network,
            network_threads: of_ranks.network_threads,
            tag_output: self.tag_output,
            output_dir: self.output_dir.clone(),
            tracing,
            profile: self.profile || config.profile,
            keep_going: self.keep_going,
            respawn: self.respawn || config.respawn,
            peer_timeout: of_ranks.peer_timeout,
            wait_timeout: of_ranks.wait_timeout,
            join_timeout: Seconds(of_ranks.join_timeout).limit(),
            stall_timeout: self.stall_timeout.or(config.stall_timeout).and_then(Seconds::limit),
            timeout: self.timeout.or(config.timeout).and_then(Seconds::limit),
            grace: self.grace.or(config.grace).map_or(GRACE, |grace| grace.0),
            forward_signals: self
                .forward_signals
                .clone()
                .or(config.forward_signals)
                .unwrap_or_default()
                .0,
            max_restarts: self.max_restarts.unwrap_or(config.max_restarts),
            env,
        };
        settings.keep_trace_off(self.hosts_file().into_iter().chain(self.layout.files()))?;
        Ok(settings)
    }

    /// Returns what these flags mean to a rank that a scheduler started: its variables, where its
    /// trace goes, and whether the hosts share their files.
    pub fn for_rank(&self) -> Result<(Env, Tracing, bool), Usage> {
        let (config, _hosts) = self.read().map_err(Usage)?;
        // Only the flag is refused. The config key is ignored, since the same file may also be used
        // with the launcher.
        if self.profile {
            return Err(Usage("--profile needs rankwire as the launcher".into()));
        }
        let env = variables::merge(self, &config).map_err(Usage)?;
        Ok((env, self.tracing(&config), self.shared_fs || config.shared_fs))
    }

    /// Whether a workload is one rank of a job that something else has started, rather than the
    /// launcher of its own.
    pub fn joins_outer_job(&self) -> Result<bool, Usage> {
        let size = variables::outer_size();
        if !variables::is_launched() {
            if process_environment("RANKWIRE_RANK").is_none() {
                refuse_mpirun("for one in each process, unset that variable")?;
                refuse_cleared_environment().map_err(|error| Usage(error.to_string()))?;
            }
            let is_other_size = self.ranks.zip(size).is_some_and(|(asked, size)| asked != size);
            Ok(variables::is_rank() && !is_other_size)
        } else if self.gives_a_size() || size == Some(1) {
            Ok(false)
        } else {
            let advice = "every rank of `rankwire run` would launch this workload. For one job, \
                          leave out `rankwire run`; for one in each rank, give -n";
            Err(Usage(advice.into()))
        }
    }

    fn tracing(&self, config: &Config) -> Tracing {
        Tracing {
            otlp: self.otlp.as_ref().or(config.tracing.otlp.as_ref()).cloned(),
            file: self.trace.as_ref().or(config.tracing.file.as_ref()).cloned(),
        }
    }

    fn read(&self) -> Result<(Config, Option<Vec<Host>>), String> {
        let hosts = if let Some(path) = &self.config {
            return config::parse(&path.to_string_lossy(), &read_text(path)?, self.max_hosts);
        } else if let Some(path) = &self.hostfile {
            Some(hosts::parse_file(&path.to_string_lossy(), &read_text(path)?, self.max_hosts)?)
        } else if let Some(list) = &self.hosts {
            Some(hosts::parse_list(list, self.max_hosts).map_err(|e| format!("--hosts: {e}"))?)
        } else {
            None
        };
        Ok((Config::default(), hosts))
    }

    fn place(
        &self,
        hosts: Option<Vec<Host>>,
        config: &Config,
    ) -> Result<layout::Placement, String> {
        if let (Some(file), None) = (&self.config, &hosts) {
            let file = file.display();
            return Err(format!("{file} has no `hosts`; for this machine, list \"localhost\""));
        }
        let by = self.place.or(config.place).unwrap_or_default();
        self.layout.place(hosts, self.ranks, by, self.max_hosts)
    }
}

impl Settings {
    /// Each rank's index into `hosts`.
    pub fn host_of_each_rank(&self) -> Vec<usize> {
        let mut host_of = vec![0; self.size];
        for (host, placed) in self.hosts.iter().enumerate() {
            placed.ranks.iter().for_each(|&rank| host_of[rank] = host);
        }
        host_of
    }

    /// Whether every rank can open the launcher's paths.
    pub fn shares_files(&self) -> bool {
        self.shared_fs || self.hosts.iter().all(|placed| placed.local)
    }

    /// Refuses a trace file that would replace one of the command's own `files`.
    pub fn keep_trace_off<'a>(
        &self,
        files: impl IntoIterator<Item = &'a PathBuf>,
    ) -> Result<(), Usage> {
        let real = |path: &PathBuf| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
        let Some(trace) = self.tracing.file.as_ref().and_then(real) else { return Ok(()) };
        match files.into_iter().find(|file| real(file).as_ref() == Some(&trace)) {
            Some(file) => Err(Usage(format!("the trace would replace {}", file.display()))),
            None => Ok(()),
        }
    }

    /// Ranks that are all on one host offer only its loopback address.
    fn confined(mut self) -> Self {
        if self.hosts.len() == 1 && self.network.is_empty() {
            self.network.push(rankwire_runtime::bootstrap::LOOPBACK.into());
        }
        self
    }
}

/// Makes a working directory absolute, unless it starts with `~`, which each host reads itself.
pub fn absolute_workdir(dir: &Path) -> anyhow::Result<PathBuf> {
    match dir.starts_with("~") {
        true => Ok(dir.to_owned()),
        false => std::path::absolute(dir).context("cannot use that workdir"),
    }
}

fn words(flag: &str, command: &str) -> Result<Vec<String>, Usage> {
    let words = shlex::split(command).filter(|words| !words.is_empty());
    words.ok_or_else(|| Usage(format!("{flag}: `{command}` is empty or has an open quote")))
}

/// Reads UTF-8, or UTF-16 with a byte-order mark. Invalid bytes are replaced. They can matter only
/// in a name, and the check of names refuses them there.
pub fn read_text(path: &Path) -> Result<String, String> {
    use std::io::Read;
    const LIMIT: u64 = 4 << 20;
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(LIMIT + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    if bytes.len() as u64 > LIMIT {
        return Err(format!(
            "{} is over 4 MiB, too long for a list of hosts or programs",
            path.display()
        ));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
