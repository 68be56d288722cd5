//! The places where ranks run, and how Rankwire and Open MPI start a job in each.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::Args;
use crate::programs::{Programs, repository, run};
use crate::results::Call;

/// Open MPI's best algorithm for a call on 8 slow hosts, found by trying them, as the name of its collective and
/// a number. With 0 it chooses by itself.
fn tuned(call: &Call) -> Option<(&str, u8)> {
    let is_short = call.bytes <= 4 << 10;
    let algorithm = match &*call.op {
        "barrier" => 6,
        "reduce" if call.bytes <= 8 => 1,
        "bcast" | "reduce" => 3,
        "scatter" if is_short => 2,
        "scatter" | "gather" => 1,
        "allgather" | "allreduce" | "reduce_scatter" if is_short => 0,
        "allgather" | "allreduce" => 4,
        "reduce_scatter" => 3,
        "alltoallv" => return Some(("alltoall", if call.bytes <= 512 { 3 } else { 2 })),
        _ => return None,
    };
    Some((&call.op, algorithm))
}

/// Where a cluster's hosts keep the peer.
const SHIPPED: &str = "~/.cache/rankwire-mpi-bench";

/// Seconds after which a run is taken to hang.
const TIMEOUT_SECONDS: &str = "600";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Place {
    /// This machine, over shared memory
    Host,
    /// Two lab hosts with no rate limit
    Lab,
    /// The same with an MTU of 9000
    LabJumbo,
    /// Eight lab hosts on links of 250 Mbit/s
    LabSlow,
    /// Two lab hosts at 400 Mbit/s, with a round trip of 1 ms and every 100th packet 0.3 ms late
    LabLate,
    /// The same round trip with 1 ms of jitter each way
    LabJitter,
    /// A round trip of 20 ms
    Lab20,
    /// The same with that jitter
    Lab20Jitter,
    /// A round trip of 100 ms
    Lab100,
    /// The same with that jitter
    Lab100Jitter,
    /// The cluster that --config describes
    Cluster,
}

impl Place {
    pub const ALL: [Self; 11] = [
        Self::Host,
        Self::Lab,
        Self::LabJumbo,
        Self::LabSlow,
        Self::LabLate,
        Self::LabJitter,
        Self::Lab20,
        Self::Lab20Jitter,
        Self::Lab100,
        Self::Lab100Jitter,
        Self::Cluster,
    ];
    pub const LOCAL: &[Self] = Self::ALL.split_last().expect("the last is the cluster").1;

    /// The lab's variables for a long link.
    pub fn path(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::LabLate => &[("DELAY", "0.5"), ("LATE", "100:0.3")],
            Self::LabJitter => &[("DELAY", "0.5"), ("JITTER", "1")],
            Self::Lab20 => &[("DELAY", "10")],
            Self::Lab20Jitter => &[("DELAY", "10"), ("JITTER", "1")],
            Self::Lab100 => &[("DELAY", "50")],
            Self::Lab100Jitter => &[("DELAY", "50"), ("JITTER", "1")],
            _ => &[],
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Host => "one host",
            Self::Lab => "lab, no rate limit",
            Self::LabJumbo => "lab, MTU 9000",
            Self::LabSlow => "lab, 250 Mbit/s",
            Self::LabLate => "1 ms, every 100th packet 0.3 ms late",
            Self::LabJitter => "1 ms, with 1 ms of jitter",
            Self::Lab20 => "20 ms",
            Self::Lab20Jitter => "20 ms, with 1 ms of jitter",
            Self::Lab100 => "100 ms",
            Self::Lab100Jitter => "100 ms, with 1 ms of jitter",
            Self::Cluster => "cluster",
        }
    }
}

/// The hosts of a place, ready to run jobs. Dropping the layout shuts down its lab, if it has one.
pub struct JobLayout {
    place: Place,
    rankwire: PathBuf,
    /// The arguments that name the hosts to each launcher.
    rankwire_args: Vec<OsString>,
    mpirun_args: Vec<OsString>,
    /// The hosts that do not see this machine's files.
    cluster: Vec<String>,
}

impl JobLayout {
    pub fn open(place: Place, programs: &Programs, args: &Args) -> anyhow::Result<Self> {
        let words = |text: &str| text.split(' ').map(OsString::from).collect::<Vec<_>>();
        let mut layout = Self {
            place,
            rankwire: programs.rankwire.clone(),
            rankwire_args: vec![],
            mpirun_args: vec![],
            cluster: vec![],
        };
        match place {
            Place::Host => layout.mpirun_args = words("--mca btl self,vader"),
            Place::Cluster => {
                let config = args.config.as_deref().context("the cluster needs --config")?;
                let hostfile = programs.out.join("hostfile");
                layout.cluster = cluster_slots(programs, config)?;
                std::fs::write(&hostfile, layout.cluster.join("\n") + "\n")?;
                layout.cluster.dedup();
                layout.rankwire_args =
                    vec!["--config".into(), config.into(), "--place".into(), "host".into()];
                layout.mpirun_args = words("--map-by node --hostfile");
                layout.mpirun_args.push(hostfile.into());
            }
            _ => {
                let size: &[_] = match place {
                    Place::Lab | Place::LabJumbo => &["2"],
                    Place::LabSlow => &["8", "250mbit"],
                    _ => &["2", "400mbit"],
                };
                let mtu = if place == Place::LabJumbo { "9000" } else { "1500" };
                run(lab().env("MTU", mtu).envs(place.path().iter().copied()).arg("up").args(size))
                    .context("cannot start the lab")?;
                layout.rankwire_args = words("--hostfile /mnt/hosts");
                // Each lab host believes that it has all the cores to itself.
                layout.mpirun_args = words(
                    "--hostfile /mnt/hosts --map-by node --bind-to none --mca rtc ^hwloc --mca btl self,tcp",
                );
            }
        }
        layout.mpirun_args.extend(args.mpirun_arg.iter().map(OsString::from));
        Ok(layout)
    }

    /// `rankwire SUBCOMMAND` on this layout's hosts, with default settings.
    pub fn rankwire(&self, subcommand: &str, ranks: u64) -> Command {
        let mut command = self.on_head(&self.rankwire);
        command.arg(subcommand).args(&self.rankwire_args).args(["-n", &ranks.to_string()]);
        command
    }

    /// `mpirun PROGRAM` on this layout's hosts, with its defaults or tuned for a call.
    pub fn mpirun(&self, program: &Path, ranks: u64, tuned_for: Option<&Call>) -> Command {
        let mut command = self.on_head(Path::new("mpirun"));
        command.args(["--allow-run-as-root", "--oversubscribe", "-n", &ranks.to_string()]);
        if self.place != Place::Cluster {
            command.args(["--mca", "pml", "ob1"]);
        }
        // Open MPI cannot see that lab hosts share cores. Where they need not, both ways are tried.
        let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
        if self.is_lab() && (tuned_for.is_some() || ranks > cores) {
            command.args(["--mca", "mpi_yield_when_idle", "1"]);
        }
        if let Some((name, algorithm)) = tuned_for.and_then(tuned) {
            let setting = format!("coll_tuned_{name}_algorithm");
            command.args(["--mca", "coll_tuned_use_dynamic_rules", "1"]);
            command.args(["--mca", &setting, &algorithm.to_string()]);
            command.args(["--mca", &format!("{setting}_segmentsize"), "32768"]);
        }
        command.args(&self.mpirun_args);
        match self.place {
            Place::Cluster => command.args(["sh", "-c", &format!(r#"exec {SHIPPED} "$@""#), "sh"]),
            _ => command.arg(program),
        };
        command
    }

    /// Copies the peer to a cluster's hosts, since mpirun expects to find it there.
    pub fn ship(&self, program: &Path) -> anyhow::Result<()> {
        let receive =
            format!("mkdir -p ~/.cache && rm -f {SHIPPED} && cat >{SHIPPED} && chmod +x {SHIPPED}");
        for host in &self.cluster {
            let mut copy = Command::new("sh");
            copy.args(["-c", r#"ssh -o BatchMode=yes -- "$0" "$1" <"$2""#, host, &receive]);
            run(copy.arg(program)).with_context(|| format!("cannot copy the peer to {host}"))?;
        }
        Ok(())
    }

    fn on_head(&self, program: &Path) -> Command {
        let mut command = if self.is_lab() { lab() } else { Command::new("timeout") };
        if self.is_lab() {
            command.args(["run", "timeout"]);
        }
        command.args(["--foreground", TIMEOUT_SECONDS]).arg(program);
        command
    }

    fn is_lab(&self) -> bool {
        !matches!(self.place, Place::Host | Place::Cluster)
    }
}

impl Drop for JobLayout {
    fn drop(&mut self) {
        if self.is_lab()
            && let Err(error) = run(lab().arg("down"))
        {
            eprintln!("cannot take the lab down: {error:#}");
        }
    }
}

fn lab() -> Command {
    let mut command = Command::new(repository().join("deploy/lab/cluster"));
    command.env("LAB", std::env::var_os("LAB").unwrap_or("compare".into()));
    command
}

/// The host of each of a cluster's slots, as the launcher reads its config.
pub fn cluster_slots(programs: &Programs, config: &Path) -> anyhow::Result<Vec<String>> {
    let mut dry_run = Command::new(&programs.rankwire);
    dry_run.args(["run", "--dry-run", "--config"]).arg(config).arg("true");
    let placement = run(&mut dry_run)?.output;
    let mut hosts = Vec::new();
    for line in placement.lines().skip(1) {
        let mut words = line.split_whitespace();
        let (host, slots) = words.next().zip(words.next()).context("--dry-run printed no host")?;
        hosts.extend(std::iter::repeat_n(host.to_owned(), slots.parse()?));
    }
    Ok(hosts)
}
