//! Where ranks run, and how each side is started there.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::Args;
use crate::programs::{Programs, repository, run};

/// Open MPI's best algorithms for large data on 8 ranks, found by trying them.
const TUNED: [(&str, &str); 7] = [
    ("use_dynamic_rules", "1"),
    ("bcast_algorithm", "3"),
    ("bcast_algorithm_segmentsize", "32768"),
    ("scatter_algorithm", "1"),
    ("gather_algorithm", "1"),
    ("allreduce_algorithm", "4"),
    ("alltoallv_algorithm", "2"),
];

/// Where a cluster's hosts keep the peer.
const SHIPPED: &str = "~/.cache/rankwire-mpi-bench";

/// Seconds after which a run is taken to hang.
const PATIENCE: &str = "600";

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
    /// The cluster that --config describes
    Cluster,
}

impl Place {
    pub const LOCAL: [Self; 4] = [Self::Host, Self::Lab, Self::LabJumbo, Self::LabSlow];
    pub const ALL: [Self; 5] =
        [Self::Host, Self::Lab, Self::LabJumbo, Self::LabSlow, Self::Cluster];

    pub fn title(self) -> &'static str {
        match self {
            Self::Host => "one host",
            Self::Lab => "lab, no rate limit",
            Self::LabJumbo => "lab, MTU 9000",
            Self::LabSlow => "lab, 250 Mbit/s",
            Self::Cluster => "cluster",
        }
    }
}

/// A place that is ready for jobs. Dropping it takes its lab down.
pub struct Site {
    place: Place,
    rankwire: PathBuf,
    /// What tells each side where the hosts are.
    our_hosts: Vec<OsString>,
    their_hosts: Vec<OsString>,
    /// The hosts that do not see this machine's files.
    cluster: Vec<String>,
}

impl Site {
    pub fn open(place: Place, programs: &Programs, args: &Args) -> anyhow::Result<Self> {
        let words = |text: &str| text.split(' ').map(OsString::from).collect::<Vec<_>>();
        let mut site = Self {
            place,
            rankwire: programs.rankwire.clone(),
            our_hosts: vec![],
            their_hosts: vec![],
            cluster: vec![],
        };
        match place {
            Place::Host => site.their_hosts = words("--mca btl self,vader"),
            Place::Cluster => {
                let config = args.config.as_deref().context("the cluster needs --config")?;
                let hostfile = programs.out.join("hostfile");
                site.cluster = cluster_slots(programs, config)?;
                std::fs::write(&hostfile, site.cluster.join("\n") + "\n")?;
                site.cluster.dedup();
                site.our_hosts =
                    vec!["--config".into(), config.into(), "--place".into(), "host".into()];
                site.their_hosts = words("--map-by node --hostfile");
                site.their_hosts.push(hostfile.into());
            }
            Place::Lab | Place::LabJumbo | Place::LabSlow => {
                let size: &[_] = if place == Place::LabSlow { &["8", "250mbit"] } else { &["2"] };
                let mtu = if place == Place::LabJumbo { "9000" } else { "1500" };
                run(lab().env("MTU", mtu).arg("up").args(size)).context("cannot start the lab")?;
                site.our_hosts = words("--hostfile /mnt/hosts");
                // Each lab host believes that it has all the cores to itself.
                site.their_hosts = words(
                    "--hostfile /mnt/hosts --map-by node --bind-to none --mca rtc ^hwloc --mca btl self,tcp",
                );
            }
        }
        site.their_hosts.extend(args.mpirun_arg.iter().map(OsString::from));
        Ok(site)
    }

    /// `rankwire SUBCOMMAND` on this site's hosts, with default settings.
    pub fn rankwire(&self, subcommand: &str, ranks: u64) -> Command {
        let mut command = self.on_head(&self.rankwire);
        command.arg(subcommand).args(&self.our_hosts).args(["-n", &ranks.to_string()]);
        command
    }

    /// `mpirun PROGRAM` on this site's hosts.
    pub fn mpirun(&self, program: &Path, ranks: u64, tuned: bool) -> Command {
        let mut command = self.on_head(Path::new("mpirun"));
        command.args(["--allow-run-as-root", "--oversubscribe", "-n", &ranks.to_string()]);
        if self.place != Place::Cluster {
            command.args(["--mca", "pml", "ob1"]);
        }
        // Open MPI cannot see that lab hosts share cores. Where they need not, both ways are tried.
        let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
        if self.is_lab() && (tuned || ranks > cores) {
            command.args(["--mca", "mpi_yield_when_idle", "1"]);
        }
        for (name, value) in TUNED.iter().filter(|_| tuned) {
            command.args(["--mca", &format!("coll_tuned_{name}"), value]);
        }
        command.args(&self.their_hosts);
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
        command.args(["--foreground", PATIENCE]).arg(program);
        command
    }

    fn is_lab(&self) -> bool {
        !matches!(self.place, Place::Host | Place::Cluster)
    }
}

impl Drop for Site {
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
