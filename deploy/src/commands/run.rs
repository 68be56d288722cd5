//! `rankwire run`: the user's own program as a job.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use crate::Usage;
use crate::job::{self, Flags};
use crate::launch::{self, Executable, Launch};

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
    /// Copy this file or folder into $RANKWIRE_SHIPPED on every host; the flag may be repeated
    #[arg(long, value_name = "PATH")]
    ship: Vec<PathBuf>,
    /// Run the copy of the program that each host already has, instead of sending it there
    #[arg(long)]
    no_ship: bool,
    /// Do not read standard input, which otherwise goes to rank 0
    ///
    /// Use this in a `while read` loop, where the launcher could consume the loop's input.
    #[arg(long)]
    no_stdin: bool,
    #[command(flatten)]
    job: Flags,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let Self { mut command, ship, no_ship, no_stdin, job } = self;
        let program = command.remove(0);
        let settings = job.settings()?;
        settings.keep_trace_off(ship.iter().chain([&program.clone().into()]))?;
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
        let named = command.iter().chain([&program]).flat_map(|word| paths_in(word));
        let launch = Launch {
            files: named.chain(ship.iter().cloned()).collect(),
            executable: Executable::User { program, args: command },
            ship,
            no_ship,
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
