//! One attempt to run a job on its hosts. `--max-restarts` allows several.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;

use super::freight::Freight;
use super::host::{self, Connector};
use super::replay::Replay;
use super::{Event, Events, duplicate, input, standard_input};
use crate::job::{RESTARTS, Settings};
use crate::protocol::Plan;

pub type Reader = Box<dyn Read + Send>;

/// Where rank 0's input comes from.
pub enum Input {
    /// Rank 0 is on this machine, and reads the launcher's standard input directly. If that is a
    /// file, each attempt reads it from this offset.
    Lent(File, Option<u64>),
    /// Only the first attempt gets this input.
    Once(Option<Reader>),
    Replayed(Replay),
}

impl Input {
    /// The launcher's standard input.
    pub fn standard(settings: &Settings, is_workload: bool) -> io::Result<Self> {
        let mut stdin = duplicate(io::stdin())?;
        let kind = stdin.metadata()?.file_type();
        let may_restart = settings.max_restarts > 0;
        let may_lend = settings.hosts[0].local && !input::in_background();
        Ok(if may_lend && (!may_restart || kind.is_file() || kind.is_char_device()) {
            let offset = (may_restart && kind.is_file()).then(|| stdin.stream_position());
            Self::Lent(stdin, offset.transpose()?)
        } else if may_restart {
            Self::Replayed(Replay::new(stdin)?)
        } else if is_workload {
            Self::Once(Some(standard_input()?))
        } else {
            Self::Once(Some(Box::new(input::Stdin(stdin))))
        })
    }
}

/// What every attempt of a job is made from.
pub struct Template<'a> {
    pub settings: &'a Settings,
    pub connector: Arc<Connector>,
    pub freight: Arc<Freight>,
    pub plans: Vec<Plan>,
    pub input: Input,
    /// Whether rank 0 writes a workload's result to the launcher's standard output itself.
    pub lends_stdout: bool,
}

/// A running attempt. Dropping it closes the connections to its hosts.
pub struct Attempt {
    hosts: JoinSet<()>,
    /// What is to be fed to rank 0.
    pub input: Option<Reader>,
}

/// The launcher's own descriptors that rank 0 gets.
#[derive(Default)]
pub struct Lent {
    input: Option<OwnedFd>,
    result: Option<OwnedFd>,
}

impl Template<'_> {
    /// Begins to log in to the hosts after a `pause`. Their events carry the number of `restarts`.
    pub fn start(
        &mut self,
        restarts: u32,
        pause: Duration,
        events: &Events,
    ) -> io::Result<Attempt> {
        let mut lent = Lent::default();
        let input = match &mut self.input {
            Input::Lent(stdin, offset) => {
                offset.map(|offset| stdin.seek(SeekFrom::Start(offset))).transpose()?;
                lent.input = Some(stdin.try_clone()?.into());
                None
            }
            Input::Once(source) => Some(source.take().unwrap_or(Box::new(io::empty()))),
            Input::Replayed(replay) => Some(Box::new(replay.clone()) as Reader),
        };
        if self.lends_stdout {
            lent.result = Some(duplicate(io::stdout())?.into());
        }
        let mut attempt = Attempt { hosts: JoinSet::new(), input };
        // Rank 0 is on the first host.
        for host in 0..self.plans.len() {
            self.attend(&mut attempt, host, (restarts, pause), std::mem::take(&mut lent), events);
        }
        Ok(attempt)
    }

    /// Begins to log in to one host after a `pause`.
    pub fn attend(
        &self,
        attempt: &mut Attempt,
        host: usize,
        (restarts, pause): (u32, Duration),
        Lent { input, result }: Lent,
        events: &Events,
    ) {
        let (placed, mut plan) = (self.settings.hosts[host].clone(), self.plans[host].clone());
        plan.env.push((RESTARTS.into(), restarts.to_string().into()));
        plan.lent_input = input.as_ref().map(AsRawFd::as_raw_fd);
        plan.lent_result = result.as_ref().map(AsRawFd::as_raw_fd);
        let events = events.clone();
        let tell = move |news| drop(events.send(Event::Host { restarts, host, news }));
        let (connector, freight) = (self.connector.clone(), self.freight.clone());
        let lent = input.into_iter().chain(result).collect();
        let attend = host::attend(connector, placed, lent, freight, plan, tell);
        attempt.hosts.spawn(async move {
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            attend.await;
        });
    }
}
