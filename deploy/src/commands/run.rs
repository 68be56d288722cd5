//! `rankwire run`: the user's own program as a job.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use crate::Usage;
use crate::job::{self, Flags};
use crate::launch::{self, App, Executable, Launch};

const EXAMPLES: &str = "\
Examples:
  rankwire run -n 4 ./program --its-own-flag
  rankwire run --hosts 'node[01-08]:2' --workdir '~' --ship words.txt ./program
  rankwire run --config cluster.toml --trace trace.json ./program";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Every rank runs this program with the arguments that follow it
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    options: Options,
}

/// The flags for a job of the user's programs. mpiexec takes them too.
#[derive(clap::Args)]
pub struct Options {
    /// Copy this file or folder into $RANKWIRE_SHIPPED on every host; the flag may be repeated
    #[arg(long, value_name = "PATH")]
    ship: Vec<PathBuf>,
    /// Run the copy of the program that each host already has, instead of sending it there
    #[arg(long)]
    pub no_ship: bool,
    /// Do not read standard input, which otherwise goes to rank 0
    ///
    /// Use this in a `while read` loop, where the launcher could consume the loop's input.
    #[arg(long)]
    no_stdin: bool,
    /// Offer Rankwire's MPI library to any program, such as python or a script
    ///
    /// Without this flag, a program gets the library only if it is linked to MPI.
    #[arg(long, overrides_with = "no_mpi")]
    pub mpi: bool,
    /// Leave a program that is linked to MPI with its own library
    #[arg(long)]
    pub no_mpi: bool,
    #[command(flatten)]
    pub job: Flags,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let Self { mut command, options } = self;
        let (program, no_ship) = (command.remove(0), options.no_ship);
        options.launch(vec![App { program, args: command, no_ship, ..App::default() }])
    }
}

impl Options {
    /// Runs one program for each section of the job's layout.
    pub fn launch(self, apps: Vec<App>) -> anyhow::Result<ExitCode> {
        let Self { ship, no_stdin, mpi, no_mpi, job, .. } = self;
        let mut settings = job.settings()?;
        if mpi || no_mpi {
            settings.mpi = Some(mpi);
        }
        let programs = Vec::from_iter(apps.iter().map(|app| PathBuf::from(&app.program)));
        settings.keep_trace_off(ship.iter().chain(&programs))?;
        if job.dry_run {
            return super::dry_run::print(&settings);
        }
        if !job.gives_a_size() {
            job::refuse_mpirun("for one in each process, give -n")?;
        }
        if job::is_srun_task() && !job.gives_a_size() {
            let advice = "srun has started several tasks, and each would launch a job of its own. \
                          For one job, leave out `rankwire run`; for one in each task, give -n";
            return Err(Usage(advice.into()).into());
        }
        let words = apps.iter().flat_map(|app| app.args.iter().chain([&app.program]));
        let named = words.flat_map(|word| paths_in(word));
        let launch = Launch {
            files: named.chain(ship.iter().cloned()).collect(),
            executable: Executable::User(apps),
            ship,
            needs_workdir: true,
            input: no_stdin.then(|| Box::new(std::io::empty()) as _),
            output: None,
        };
        launch::run(&settings, launch).map(ExitCode::from)
    }
}

/// Returns the paths that a program's argument may name: the whole argument, and the value in
/// `--flag=value`.
fn paths_in(word: &OsStr) -> impl Iterator<Item = PathBuf> {
    let value = word.as_bytes().splitn(2, |&byte| byte == b'=').nth(1);
    value.map(OsStr::from_bytes).into_iter().chain([word]).map(PathBuf::from)
}
