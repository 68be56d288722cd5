//! What the user asked for: the flags, the config file and the environment, merged and checked.

mod config;
mod flags;
mod hosts;
mod placement;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use config::Config;
pub use config::{Ssh, Tracing};
pub use flags::{Bind, Flags, Ports};
use flags::{MAX_RANKS, Seconds, Transport};
pub use hosts::Host;
use placement::ranges;

use crate::Usage;

/// Variables that say which rank of which job a process is. A new job does not inherit them.
pub const IDENTITY: [&str; 12] = [
    "RANKWIRE_RANK",
    "RANKWIRE_SIZE",
    "RANKWIRE_LOCAL_RANK",
    "RANKWIRE_LOCAL_SIZE",
    "RANKWIRE_HOST",
    "RANKWIRE_CONTROL",
    "RANKWIRE_RENDEZVOUS",
    "RANKWIRE_SECRET",
    "RANKWIRE_SECRET_FILE",
    "RANKWIRE_JOB",
    "RANKWIRE_SHIPPED",
    "RANKWIRE_BRIEF",
];

/// Variables and their values.
pub type Env = BTreeMap<OsString, OsString>;

/// Everything about a job but its program. A timeout of `None` never passes.
#[derive(Debug)]
pub struct Settings {
    /// How many ranks there are.
    pub size: usize,
    pub hosts: Vec<Placed>,
    /// What every rank gets on top of its host's environment.
    pub env: Env,
    /// Absolute, or starting with `~`. `None` is the launcher's own.
    pub workdir: Option<PathBuf>,
    pub wrapper: Vec<String>,
    pub bind: Bind,
    pub ssh: Ssh,
    pub ship: Vec<PathBuf>,
    pub no_ship: bool,
    pub shared_fs: bool,
    /// Interfaces and subnets. Empty means all.
    pub network: Vec<String>,
    pub ports: Option<Ports>,
    pub tag_output: bool,
    pub output_dir: Option<PathBuf>,
    pub tracing: Tracing,
    pub keep_going: bool,
    pub peer_timeout: Option<Duration>,
    pub start_timeout: Option<Duration>,
    pub stall_timeout: Option<Duration>,
}

/// A host and the ranks that it runs.
#[derive(Clone, Debug)]
pub struct Placed {
    pub host: Host,
    /// Whether this is the launcher's machine, which needs no login.
    pub local: bool,
    pub ranks: Vec<usize>,
}

impl Flags {
    /// Refuses a `--trace` that would replace one of a command's own files.
    pub fn keep_trace_off<'a>(
        &self,
        files: impl IntoIterator<Item = &'a PathBuf>,
    ) -> anyhow::Result<()> {
        let real = |path: &PathBuf| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
        let Some(trace) = self.trace.as_ref().and_then(real) else { return Ok(()) };
        match files.into_iter().find(|file| real(file).as_ref() == Some(&trace)) {
            Some(file) => {
                Err(crate::Usage(format!("--trace would replace {}", file.display())).into())
            }
            None => Ok(()),
        }
    }

    /// The job's settings. A host that gets no rank is left out.
    pub fn settings(&self) -> anyhow::Result<Settings> {
        let mut settings = self.cluster()?;
        settings.hosts.retain(|placed| !placed.ranks.is_empty());
        if settings.hosts.len() == 1 && settings.network.is_empty() {
            settings.env.insert("RANKWIRE_NETWORK".into(), "lo".into());
        }
        Ok(settings)
    }

    /// The settings with every listed host, whether it gets a rank or not.
    pub fn cluster(&self) -> anyhow::Result<Settings> {
        let (mut config, hosts) = self.read().map_err(Usage)?;
        let hosts = self.place(hosts, &config).map_err(Usage)?;
        let env = self.merge_env(&config).map_err(Usage)?;
        let peer_timeout = variable(&env, "RANKWIRE_PEER_TIMEOUT")?;
        let peer_timeout = timeout(peer_timeout, 10);
        let network = variable::<String>(&env, "RANKWIRE_NETWORK")?.unwrap_or_default();
        if let Some(command) = &self.ssh {
            config.ssh.command = words("--ssh", command)?;
        }
        config.ssh.cache = self.cache.clone().or(config.ssh.cache);
        for path in config.ssh.cache.iter().chain(&config.ssh.installed) {
            if path.is_empty() || path.contains('\n') {
                return Err(Usage(format!("{path:?} cannot be a path on the hosts")).into());
            }
        }
        let workdir = match self.workdir.as_ref().or(config.workdir.as_ref()) {
            Some(dir) if dir.starts_with("~") => Some(dir.clone()),
            Some(dir) => Some(std::path::absolute(dir).context("cannot use that workdir")?),
            None => None,
        };
        // A rank that waits in a debugger has not joined yet either.
        let start_default = if peer_timeout.is_some() { 60 } else { 0 };
        let tracing = self.tracing(&config);
        Ok(Settings {
            size: hosts.iter().map(|placed| placed.ranks.len()).sum(),
            hosts,
            workdir,
            wrapper: self.wrapper.as_ref().map_or(Ok(Vec::new()), |w| words("--wrapper", w))?,
            bind: self.bind.or(config.bind).unwrap_or_default(),
            ssh: config.ssh,
            ship: self.ship.clone(),
            no_ship: self.no_ship,
            shared_fs: self.shared_fs || config.shared_fs,
            network: network.split_terminator(',').map(|net| net.trim().to_owned()).collect(),
            ports: variable(&env, "RANKWIRE_PORTS")?,
            tag_output: self.tag_output,
            output_dir: self.output_dir.clone(),
            tracing,
            keep_going: self.keep_going,
            peer_timeout,
            start_timeout: timeout(self.start_timeout.or(config.start_timeout), start_default),
            stall_timeout: timeout(self.stall_timeout.or(config.stall_timeout), 0),
            env,
        })
    }

    /// What these flags mean to a rank that some other launcher started: its variables, and
    /// whether the hosts share their files.
    pub fn for_rank(&self) -> anyhow::Result<(Env, bool)> {
        let (config, _hosts) = self.read().map_err(Usage)?;
        let mut env = self.merge_env(&config).map_err(Usage)?;
        env.extend(crate::trace::without_launcher(&self.tracing(&config))?);
        Ok((env, self.shared_fs || config.shared_fs))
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

    fn place(&self, hosts: Option<Vec<Host>>, config: &Config) -> Result<Vec<Placed>, String> {
        if let (Some(file), None) = (&self.config, &hosts) {
            let file = file.display();
            return Err(format!("{file} has no `hosts`; for this machine, list \"localhost\""));
        }
        let here = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let hosts = hosts.unwrap_or_else(|| {
            let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
            vec![Host { name: here.clone(), slots: cores, options: hosts::Options::default() }]
        });
        let slots = hosts.iter().map(|host| host.slots as usize).sum();
        let size = self.ranks.map_or(slots, |ranks| ranks as usize);
        if size > MAX_RANKS {
            return Err(format!("the hosts have {size} slots, but a job has {MAX_RANKS} at most"));
        }
        let ranks =
            placement::place(&hosts, size, self.place.or(config.place).unwrap_or_default())?;
        let placed = hosts.into_iter().zip(ranks).map(|(host, ranks)| {
            let names = ["localhost", "127.0.0.1", "::1", &here];
            let local = names.iter().any(|name| name.eq_ignore_ascii_case(&host.name))
                && host.options.user.is_none()
                && host.options.port.is_none();
            Placed { host, local, ranks }
        });
        Ok(placed.collect())
    }

    /// Later sources win: the launcher's own variables, the config file, then the flags.
    fn merge_env(&self, config: &Config) -> Result<Env, String> {
        let travels = |name: &str| {
            name.starts_with("RANKWIRE_") && !IDENTITY.contains(&name)
                || ["RUST_LOG", "RUST_BACKTRACE"].contains(&name)
        };
        let mut env: Env =
            std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(travels)).collect();
        env.extend(config.env.iter().map(|(name, value)| ((&name.0).into(), (&value.0).into())));
        let network = &config.network;
        tune(&mut env, network.transport, &network.interfaces, network.ports, config.peer_timeout);
        for setting in &self.env {
            let mut parts = setting.as_bytes().splitn(2, |&b| b == b'=').map(OsStr::from_bytes);
            let name = parts.next().filter(|name| !name.is_empty()).ok_or("-x needs a name")?;
            let value = parts.next().map(OsStr::to_owned).or_else(|| std::env::var_os(name));
            let value = value.ok_or_else(|| format!("-x: {} is not set here", name.display()))?;
            env.insert(name.to_owned(), value);
        }
        tune(&mut env, self.transport, &self.network, self.ports, self.peer_timeout);
        Ok(env)
    }
}

impl Settings {
    /// Whether every rank can open the launcher's paths.
    pub fn shares_files(&self) -> bool {
        self.shared_fs || self.hosts.iter().all(|placed| placed.local)
    }

    /// What `--dry-run` prints: a line for each host.
    pub fn describe(&self) -> String {
        let width = self.hosts.iter().map(|placed| placed.host.name.len()).fold(4, usize::max);
        let mut text = format!("{:width$}  slots  {:12}  start\n", "host", "ranks");
        for Placed { host, local, ranks } in &self.hosts {
            let login = crate::launch::login_words(&self.ssh, host);
            let login = shlex::try_join(login.iter().map(String::as_str)).unwrap_or_default();
            let start = if *local { "here" } else { &login };
            let ranks = ranges(ranks);
            let _ = writeln!(text, "{:width$}  {:5}  {ranks:12}  {start}", host.name, host.slots);
        }
        text
    }
}

/// Sets the variables through which these settings reach the runtime.
fn tune(
    env: &mut Env,
    transport: Option<Transport>,
    network: &[String],
    ports: Option<Ports>,
    peer_timeout: Option<Seconds>,
) {
    let transport = transport.map(|link| if link == Transport::Quic { "quic" } else { "auto" });
    let values = [
        ("RANKWIRE_TRANSPORT", transport.map(str::to_owned)),
        ("RANKWIRE_NETWORK", (!network.is_empty()).then(|| network.join(","))),
        ("RANKWIRE_PORTS", ports.map(|Ports(first, last)| format!("{first}-{last}"))),
        ("RANKWIRE_PEER_TIMEOUT", peer_timeout.map(|time| time.0.as_secs_f64().to_string())),
    ];
    env.extend(values.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))));
}

fn variable<T>(env: &Env, name: &str) -> Result<Option<T>, Usage>
where
    T: std::str::FromStr<Err: std::fmt::Display>,
{
    let value = env.get(OsStr::new(name)).filter(|value| !value.is_empty());
    let value = value.map(|value| value.to_string_lossy().parse()).transpose();
    value.map_err(|error| Usage(format!("{name}: {error}")))
}

fn timeout(given: Option<Seconds>, default: u64) -> Option<Duration> {
    Some(given.map_or(Duration::from_secs(default), |time| time.0)).filter(|time| !time.is_zero())
}

fn words(flag: &str, command: &str) -> Result<Vec<String>, Usage> {
    let words = shlex::split(command).filter(|words| !words.is_empty());
    words.ok_or_else(|| Usage(format!("{flag}: `{command}` is empty or has an open quote")))
}

/// Reads UTF-8, or UTF-16 with a byte-order mark. Other bytes can only matter in a name, whose
/// check refuses them.
fn read_text(path: &Path) -> Result<String, String> {
    use std::io::Read;
    const LIMIT: u64 = 4 << 20;
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(LIMIT + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    if bytes.len() as u64 > LIMIT {
        return Err(format!("{} is over 4 MiB, too long for a list of hosts", path.display()));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
