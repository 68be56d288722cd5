//! The launcher starts an agent on every host, and then carries out what the supervisor decides.
//!
//! No rank starts until every host is ready. So a job that cannot start has no effects, and its
//! error names every host that is at fault.

mod attempt;
mod clock;
mod connection;
mod host;
mod input;
mod lines;
mod login;
mod logs;
mod lost_host;
mod output;
mod replay;
mod restarts;
mod result;
mod session;
mod ship;
mod signals;
mod ssh;

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use attempt::{Input, Template};
pub use connection::Connection;
pub use host::Connector;
use host::{Freight, News};
pub use input::standard_input;
pub use login::Refusal;
use output::Output;
pub use output::duplicate;
use restarts::Job;
use result::Delivery;
pub use result::{PendingOutput, Receipt, ResultWriter};
use rustix::process::Signal;
use ship::Shipment;
pub use ssh::{Stage, login_line};
use tokio::sync::mpsc;

use crate::job::{Bind, Placed, Settings};
use crate::process::block_on;
use crate::protocol::{Pin, Plan, Program, RANK_WORD};
use crate::recording::Recording;
use crate::supervisor::Verdict;

/// What the ranks run.
pub enum Executable {
    /// The user's program.
    User { program: OsString, args: Vec<OsString> },
    /// This program, as the built-in command `name`. Each rank is sent the serialized `request`.
    Builtin { name: &'static str, request: String },
}

/// What a job runs, and what its rank 0 reads and writes.
pub struct Launch {
    pub executable: Executable,
    /// The files that a workload reads and writes, or that a program's command line may name.
    pub files: Vec<PathBuf>,
    /// Extra files and folders for every host.
    pub ship: Vec<PathBuf>,
    /// Whether each host has its own copy of the program.
    pub no_ship: bool,
    /// Whether it is an error if a host lacks the working directory.
    pub needs_workdir: bool,
    /// Stands in for the launcher's standard input.
    pub input: Option<Box<dyn Read + Send>>,
    /// Stands in for the launcher's standard output, for a workload's result.
    pub output: Option<PendingOutput>,
}

/// Something that the event loop must act on.
enum Event {
    /// An event from a host, in the attempt that followed `restarts` restarts.
    Host { restarts: u32, host: usize, news: News },
    /// A signal that ends the job.
    Interrupt(Signal),
    /// A signal for the ranks.
    Forward(Signal),
    /// The user asks what the ranks are doing.
    Report,
    /// Ctrl-Z.
    Suspend,
    /// The launcher's own input or output has failed.
    Fault(String),
    /// The output is not quite what the ranks wrote.
    Warning(String),
    /// Nobody reads the output any more.
    OutputClosed,
    /// One of the output's threads has finished.
    Flushed,
}

type Events = mpsc::UnboundedSender<Event>;

/// Runs a job to its end and gives its exit status. What went wrong in it has been printed.
pub fn run(settings: &Settings, launch: Launch) -> anyhow::Result<u8> {
    let program = match &launch.executable {
        Executable::User { program, .. } => program,
        Executable::Builtin { name, .. } => OsStr::new(name),
    };
    let mut recording = Recording::for_job(settings, program)?;
    let status = block_on(start(settings, launch, &mut recording))??;
    if recording.is_on() { block_on(flush(settings, recording, status))? } else { Ok(status) }
}

/// Prints the profile and finishes the trace. That may wait for a reader or a collector, unless a
/// signal ends the command first.
async fn flush(settings: &Settings, recording: Recording, status: u8) -> anyhow::Result<u8> {
    let (events, mut queue) = mpsc::unbounded_channel();
    signals::listen(&events, &settings.forward_signals).context("cannot handle signals")?;
    let (done, mut flushed) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().spawn(move || {
        recording.finish(status);
        let _ = done.send(());
    })?;
    loop {
        tokio::select! {
            biased;
            Some(event) = queue.recv() => {
                if let Event::Interrupt(signal) = event {
                    return Ok(128 + signal.as_raw() as u8);
                }
            }
            _ = &mut flushed => return Ok(status),
        }
    }
}

async fn start(
    settings: &Settings,
    mut launch: Launch,
    recording: &mut Recording,
) -> anyhow::Result<u8> {
    let freight = Arc::new(freight(settings, &launch)?);
    let connector = Arc::new(Connector::new(settings)?);
    let mut plans = Vec::new();
    for placed in &settings.hosts {
        plans.push(plan(settings, &launch, &freight, placed)?);
    }

    plans.iter_mut().for_each(|plan| plan.env.extend(recording.variables()));

    let is_workload = matches!(launch.executable, Executable::Builtin { .. });
    let input = match launch.input {
        None => Input::standard(settings, is_workload).context("cannot read standard input")?,
        source => Input::Once(source),
    };
    // Rank 0 is on the first host. If that is this one, it can use the launcher's descriptors.
    let lends_stdout = is_workload && launch.output.is_none() && settings.hosts[0].local;
    if is_workload && launch.output.is_none() && !lends_stdout {
        launch.output = Some(PendingOutput::standard()?);
    }
    let delivery = is_workload.then(|| Delivery::new(launch.output));

    let (events, queue) = mpsc::unbounded_channel();
    let output = Output::open(settings, delivery.as_ref(), &launch.files, &events)?;
    signals::listen(&events, &settings.forward_signals).context("cannot handle signals")?;
    let template = Template { settings, connector, freight, plans, input, lends_stdout };
    let status = Job::new(template, is_workload, output, recording, events).run(queue).await;
    if let Some(Err(error)) = delivery.filter(|_| status == 0).map(Delivery::accept) {
        if error.downcast_ref().is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::BrokenPipe)
        {
            return Ok(Verdict::CLOSED_OUTPUT.status);
        }
        let message = format!("{error:#}");
        crate::complain(&message);
        recording.failed(&message);
        return Ok(1);
    }
    Ok(status)
}

fn freight(settings: &Settings, launch: &Launch) -> anyhow::Result<Freight> {
    let ships = !launch.no_ship && settings.hosts.iter().any(|placed| !placed.local);
    let program = match &launch.executable {
        Executable::User { program, .. } if ships => ship::locate(program),
        _ => None,
    };
    let program = program.filter(|program| !ship::is_system(program));
    Ok(Freight {
        program: program.map(|program| Shipment::pack(&[program])).transpose()?,
        extras: (!launch.ship.is_empty()).then(|| Shipment::pack(&launch.ship)).transpose()?,
    })
}

fn plan(
    settings: &Settings,
    launch: &Launch,
    freight: &Freight,
    placed: &Placed,
) -> anyhow::Result<Plan> {
    let workdir = match &settings.workdir {
        _ if !launch.needs_workdir => None,
        Some(dir) => Some(dir.clone()),
        None if placed.local => None,
        None => Some(working_directory().context("cannot name the working directory")?),
    };
    let program = match (&launch.executable, &freight.program) {
        (Executable::Builtin { request, .. }, _) => Program::Builtin { request: request.clone() },
        (_, Some(Shipment { bundle, .. })) if !placed.local => {
            Program::Shipped { key: bundle.key.clone(), name: bundle.files[0].name.clone() }
        }
        // A path was typed from the launcher's folder, wherever the ranks are to run.
        (Executable::User { program: name, .. }, _)
            if placed.local && workdir.is_some() && !launch.no_ship =>
        {
            Program::Installed(ship::locate(name).map_or_else(|| name.clone(), OsString::from))
        }
        (Executable::User { program: name, .. }, _) => Program::Installed(name.clone()),
    };
    Ok(Plan {
        host: placed.host.name.clone(),
        size: settings.size,
        ranks: placed.ranks.clone(),
        wrapper: settings.wrapper.clone(),
        program,
        args: match &launch.executable {
            Executable::User { args, .. } => args.clone(),
            Executable::Builtin { name, .. } => vec![RANK_WORD.into(), (*name).into()],
        },
        env: settings.env.clone().into_iter().collect(),
        workdir: workdir.map(OsString::from),
        extras: freight.extras.as_ref().map(|extras| extras.bundle.key.clone()),
        pin: match settings.bind {
            Bind::None => None,
            Bind::Core => Some(Pin::Core),
            Bind::Numa => Some(Pin::Numa),
        },
        grace: settings.grace,
        lent_input: None,
        lent_result: None,
    })
}

/// Returns the working directory as `$PWD` names it, if that is still correct. The resolved path of
/// a mount may differ on other hosts.
pub fn working_directory() -> io::Result<PathBuf> {
    let real = std::env::current_dir()?;
    let named = std::env::var_os("PWD").map(PathBuf::from).filter(|dir| dir.is_absolute());
    Ok(named.filter(|dir| dir.canonicalize().is_ok_and(|dir| dir == real)).unwrap_or(real))
}
