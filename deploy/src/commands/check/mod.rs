//! `rankwire check`: tests whether each host can take part in a job, and measures the network
//! between each pair.

mod quality;
mod rate;
mod report;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

pub use rate::Trial;
use report::{Findings, Outcome};
use tokio::sync::{Barrier, watch};
use tokio::task::JoinSet;

use crate::job::{Placed, Ports, Settings};
use crate::launch::{self, Connection, Connector};
use crate::process;
use crate::protocol::{App, Down, Plan, Program, Target, Up};

const EXAMPLES: &str = "\
Examples:
  rankwire check
  rankwire check --hosts 'node[01-08]' --ports 47000-47100";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_args = |flag| reword(hide_idle(flag)))]
pub struct Args {
    #[command(flatten)]
    job: crate::job::Flags,
}

/// Hides the flags that only affect running ranks. They are still accepted, so a job's flags can be
/// reused as they are.
fn hide_idle(flag: clap::Arg) -> clap::Arg {
    let idle = [
        "bind",
        "forward_signals",
        "grace",
        "keep_going",
        "max_restarts",
        "otlp",
        "output_dir",
        "profile",
        "respawn",
        "shared_fs",
        "stall_timeout",
        "tag_output",
        "timeout",
        "trace",
        "transport",
        "wait_timeout",
        "wrapper",
    ];
    let is_idle = idle.contains(&flag.get_id().as_str());
    flag.hide(is_idle)
}

/// Says what a flag means to a check, where its usual help speaks of starting ranks.
fn reword(flag: clap::Arg) -> clap::Arg {
    let help = match flag.get_id().as_str() {
        "ranks" => "Check that --ports has room for this many ranks [default: the hosts' slots]",
        "workdir" => {
            "Check that each host can enter this folder; ~ is its home folder [default: the \
             current folder]"
        }
        _ => return flag,
    };
    flag.help(help).long_help(None)
}

/// What the hosts' tasks share.
struct Check {
    settings: Settings,
    connector: Connector,
    /// Each host's addresses, as they become known.
    targets: watch::Sender<Vec<Target>>,
    /// All hosts pass this before probing, and again before closing their ports.
    together: Barrier,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let settings = self.job.cluster()?;
        if self.job.dry_run {
            return super::dry_run::print(&settings);
        }
        let count = settings.hosts.len();
        // The tokens are not secret. They only tell these hosts from each other, and from those of
        // another check.
        let first = crate::frames::clock_ns() as u64;
        let targets = (first..).take(count).map(|token| Target { token, addresses: Vec::new() });
        let check = Arc::new(Check {
            connector: Connector::new(&settings)?,
            targets: watch::Sender::new(targets.collect()),
            together: Barrier::new(count),
            settings,
        });
        let mut outcomes = process::block_on(async {
            let tasks: JoinSet<_> = (0..count).map(|host| check.clone().examine(host)).collect();
            tasks.join_all().await
        })?;
        outcomes.sort_by_key(|(host, _)| *host);
        let mut outcomes: Vec<Outcome> = outcomes.into_iter().map(|(_, outcome)| outcome).collect();
        let has_ports = |placed| report::ports_fault(&check.settings, placed).is_none();
        if count > 1
            && check.settings.hosts.iter().all(has_ports)
            && outcomes.iter().all(Outcome::reaches_all)
        {
            let routes = outcomes.iter().flat_map(|outcome| outcome.routes.iter().flatten());
            let longest = routes.map(|route| route.round_trip_us).max().unwrap_or(0);
            match rate::measure(&self.job, Duration::from_micros(longest))? {
                Some(rates) => {
                    outcomes.iter_mut().zip(rates).for_each(|(it, rate)| it.rate = Some(rate))
                }
                None => outcomes.iter_mut().for_each(|outcome| {
                    outcome.fault = Some("a trial job has failed, for the reason above".into());
                }),
            }
        }
        let findings = Findings::new(&check.settings, &outcomes);
        let printed = super::print(&findings.text)?;
        Ok(if findings.is_ready { printed } else { ExitCode::FAILURE })
    }
}

impl Check {
    async fn examine(self: Arc<Self>, host: usize) -> (usize, Outcome) {
        let mut outcome = Outcome::default();
        let placed = &self.settings.hosts[host];
        let mut connection = match self.connector.connect(placed, Vec::new()).await {
            Ok(connection) => Some(connection),
            Err(refusal) => {
                outcome.refusal = Some(refusal);
                None
            }
        };
        if let Some(connection) = &mut connection {
            connection.down.send(Down::Prepare(Box::new(self.plan(placed))));
            outcome.unprepared = connection.answer().await.err();
            let token = self.targets.borrow()[host].token;
            let ports = self.settings.ports.map(|Ports(first, last)| (first, last));
            connection.down.send(Down::Survey {
                token,
                network: self.settings.network.clone(),
                ports,
            });
            match connection.answer().await {
                Ok(Up::Facts(facts)) => {
                    let addresses =
                        facts.interfaces.iter().map(|i| SocketAddr::new(i.address, facts.port));
                    self.targets
                        .send_modify(|targets| targets[host].addresses = addresses.collect());
                    outcome.facts = Some(facts);
                }
                other => outcome.fault = other.err(),
            }
        }
        self.wait_for_all(connection.as_mut()).await;
        if let (Some(connection), Some(_)) = (&mut connection, &outcome.facts) {
            connection.down.send(Down::Probe(self.targets.borrow().clone()));
            match connection.answer().await {
                Ok(Up::Reach(routes)) => outcome.routes = routes,
                other => outcome.fault = other.err(),
            }
        }
        self.wait_for_all(connection.as_mut()).await;
        outcome.clock = connection.and_then(|connection| connection.clock);
        (host, outcome)
    }

    /// Waits at the barrier, and keeps the connection's heartbeat going meanwhile.
    async fn wait_for_all(&self, connection: Option<&mut Connection>) {
        let beat = async {
            if let Some(connection) = connection {
                while connection.next().await.is_ok() {}
            }
            std::future::pending().await
        };
        tokio::select! {
            _ = self.together.wait() => {}
            () = beat => {}
        }
    }

    /// A plan with no ranks, which tries the working directory and variables that `rankwire run` would use.
    fn plan(&self, placed: &Placed) -> Plan {
        let workdir = self.settings.workdir.clone().or_else(|| launch::working_directory().ok());
        let app = App {
            number: None,
            ranks: 0..0,
            program: Program::Installed(OsString::new()),
            args: Vec::new(),
            env: Vec::new(),
            workdir: workdir.map(Into::into),
            mpi: None,
            sets_mpi_variables: false,
        };
        Plan {
            host: placed.host.name.clone(),
            env: self.settings.env.clone().into_iter().collect(),
            apps: vec![app],
            ..Plan::default()
        }
    }
}
