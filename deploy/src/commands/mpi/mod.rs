//! `rankwire mpi`: the commands that an MPI comes with.

mod compiler;
mod exec;
mod install;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use compiler::Language;

const EXAMPLES: &str = "\
Examples:
  rankwire mpi install ~/mpi
  rankwire mpi exec -n 4 ./program";

/// The names under which this executable acts as one of MPI's commands.
const TOOLS: [(&str, Tool); 5] = [
    ("mpicc", |words| compiler::run(Language::C, words)),
    ("mpicxx", |words| compiler::run(Language::Cxx, words)),
    ("mpic++", |words| compiler::run(Language::Cxx, words)),
    ("mpiexec", exec::run),
    ("mpirun", exec::run),
];

type Tool = fn(Vec<OsString>) -> anyhow::Result<ExitCode>;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Install mpicc, mpicxx, mpiexec, mpirun, mpi.h and the libraries in a folder
    Install {
        /// The files go into DIR/bin, DIR/include and DIR/lib
        #[arg(value_hint = clap::ValueHint::DirPath)]
        dir: PathBuf,
    },
    /// Run a job, as mpiexec
    Exec(Words),
    /// Compile a C program, as mpicc
    Cc(Words),
    /// Compile a C++ program, as mpicxx
    Cxx(Words),
}

/// A command line that follows MPI's conventions, which are not clap's.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
struct Words {
    /// The command's own arguments
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    words: Vec<OsString>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {
            Command::Install { dir } => install::run(&dir),
            Command::Exec(Words { words }) => exec::run(words),
            Command::Cc(Words { words }) => compiler::run(Language::C, words),
            Command::Cxx(Words { words }) => compiler::run(Language::Cxx, words),
        }
    }
}

/// Runs one of MPI's commands, if this process was started under its name.
pub fn run_mpi_tool() -> Option<anyhow::Result<ExitCode>> {
    let mut words = std::env::args_os();
    let path = words.next()?;
    let (_, tool) = TOOLS.iter().find(|(name, _)| Path::new(&path).ends_with(name))?;
    Some(tool(words.collect()))
}
