//! The launcher starts an agent on every host, and then carries out what the supervisor decides.
//!
//! No rank starts until every host is ready. So a job that cannot start has no effects, and its
//! error names every host that is at fault.

mod attempt;
mod clock;
mod connection;
mod freight;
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
use freight::Freight;
pub use host::Connector;
use host::News;
pub use input::standard_input;
pub use login::Refusal;
use output::Output;
pub use output::duplicate;
use restarts::Job;
use result::Delivery;
pub use result::{PendingOutput, Receipt, ResultWriter};
use rustix::process::Signal;
pub use ship::locate;
pub use ssh::{Stage, login_line};
use tokio::sync::mpsc;

use crate::job::{Bind, Env, Placed, Settings};
use crate::process::block_on;
use crate::protocol::{self, Pin, Plan, Program, RANK_WORD};
use crate::recording::Recording;
use crate::supervisor::Verdict;

/// What the ranks run.
pub enum Executable {
    /// The user's programs, one for each of the settings' sections.
    User(Vec<App>),
    /// This program, as the built-in command `name`. Each rank is sent the serialized `request`.
    Builtin { name: &'static str, request: String },
}

/// One of the user's programs.
#[derive(Debug, Default)]
pub struct App {
    pub program: OsString,
    pub args: Vec<OsString>,
    /// These variables override the job's.
    pub env: Env,
    /// This folder overrides the job's. It is absolute, or starts with `~`.
    pub workdir: Option<PathBuf>,
    /// Whether each host has its own copy of the program.
    pub no_ship: bool,
}

/// What a job runs, and what its rank 0 reads and writes.
pub struct Launch {
    pub executable: Executable,
    /// The files that a workload reads and writes, or that a program's command line may name.
    pub files: Vec<PathBuf>,
    /// Extra files and folders for every host.
    pub ship: Vec<PathBuf>,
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
        Executable::User(apps) => &apps[0].program,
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
    let freight = Arc::new(Freight::pack(settings, &launch)?);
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

fn plan(
    settings: &Settings,
    launch: &Launch,
    freight: &Freight,
    placed: &Placed,
) -> anyhow::Result<Plan> {
    let workdir = |own: Option<&PathBuf>| match own.or(settings.workdir.as_ref()) {
        _ if !launch.needs_workdir => Ok(None),
        Some(dir) => Ok(Some(OsString::from(dir))),
        None if placed.local => Ok(None),
        None => working_directory()
            .map(|dir| Some(dir.into()))
            .context("cannot name the working directory"),
    };
    let mut apps = Vec::new();
    match &launch.executable {
        Executable::Builtin { name, request } => apps.push(protocol::App {
            number: None,
            ranks: 0..settings.size,
            program: Program::Builtin { request: request.clone() },
            args: vec![RANK_WORD.into(), (*name).into()],
            env: Vec::new(),
            workdir: workdir(None)?,
            mpi: None,
            sets_mpi_variables: false,
        }),
        Executable::User(all) => {
            for (number, (app, ranks)) in all.iter().zip(&settings.sections).enumerate() {
                if !placed.has_any(ranks) {
                    continue;
                }
                let workdir = workdir(app.workdir.as_ref())?;
                let program = match freight.program(number, placed) {
                    Some(shipped) => shipped,
                    // A path was typed from the launcher's folder, wherever the ranks are to run.
                    None if placed.local && workdir.is_some() && !app.no_ship => {
                        Program::Installed(
                            locate(&app.program)
                                .map_or_else(|| app.program.clone(), OsString::from),
                        )
                    }
                    None => Program::Installed(app.program.clone()),
                };
                apps.push(protocol::App {
                    number: (all.len() > 1).then_some(number),
                    ranks: ranks.clone(),
                    program,
                    args: app.args.clone(),
                    env: app.env.clone().into_iter().collect(),
                    workdir,
                    mpi: freight.mpi(number, placed),
                    sets_mpi_variables: settings.mpi == Some(true),
                });
            }
        }
    }
    Ok(Plan {
        host: placed.host.name.clone(),
        size: settings.size,
        ranks: placed.ranks.clone(),
        wrapper: settings.wrapper.clone(),
        apps,
        env: settings.env.clone().into_iter().collect(),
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
