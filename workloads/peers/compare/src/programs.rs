//! Building the programs, and running one to its end.

use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, ensure};
use wait4::Wait4;

use crate::Args;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(3).expect("this package is three deep")
}

pub struct Programs {
    pub rankwire: PathBuf,
    pub out: PathBuf,
}

impl Programs {
    pub fn new(args: &Args, out: &Path) -> anyhow::Result<Self> {
        let rankwire = match &args.rankwire {
            Some(path) => path.canonicalize().with_context(|| path.display().to_string())?,
            None => build_rankwire()?,
        };
        Ok(Self { rankwire, out: out.into() })
    }

    /// Builds a peer in C, for this machine's processor unless it is to run on others.
    pub fn peer(&self, name: &str, native: bool) -> anyhow::Result<PathBuf> {
        let program = self.out.join(name);
        let mut mpicc = Command::new("mpicc");
        mpicc.arg("-O3").args(native.then_some("-march=native")).arg("-o").arg(&program);
        run(mpicc.arg(repository().join(format!("workloads/peers/{name}.c"))))
            .context("the peers need Open MPI: on Debian, openmpi-bin and libopenmpi-dev")?;
        Ok(program)
    }
}

fn build_rankwire() -> anyhow::Result<PathBuf> {
    eprintln!("Building rankwire");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(repository()).args([
        "build",
        "--release",
        "--workspace",
        "--bin",
        "rankwire",
    ]);
    let messages = run(cargo.arg("--message-format=json-render-diagnostics"))?.output;
    let executable = |line| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        message["executable"].as_str().map(PathBuf::from)
    };
    messages.lines().rev().find_map(executable).context("cargo built no executable")
}

/// A command that ended well.
pub struct Finished {
    pub output: String,
    pub seconds: f64,
    /// The most resident memory of it or any one of its descendants.
    pub peak_bytes: u64,
}

pub fn run(command: &mut Command) -> anyhow::Result<Finished> {
    // Files rather than pipes, so that no reader competes with what is timed.
    let [mut output, mut errors] = [tempfile::tempfile()?, tempfile::tempfile()?];
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(errors.try_clone()?);
    let start = Instant::now();
    let program = command.get_program().display().to_string();
    let end = command.spawn().with_context(|| format!("cannot start {program}"))?.wait4()?;
    let seconds = start.elapsed().as_secs_f64();
    let text = |file: &mut std::fs::File| -> std::io::Result<String> {
        let mut bytes = Vec::new();
        file.rewind()?;
        file.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    ensure!(end.status.success(), "{command:?} ended with {}:\n{}", end.status, text(&mut errors)?);
    Ok(Finished { output: text(&mut output)?, seconds, peak_bytes: end.rusage.maxrss })
}

/// The hardware and the version of Open MPI.
pub fn machine() -> String {
    let cpus = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model =
        cpus.lines().find_map(|line| Some(line.strip_prefix("model name")?.split_once(": ")?.1));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mpirun =
        run(Command::new("mpirun").arg("--version")).map(|run| run.output).unwrap_or_default();
    let mpi = mpirun.lines().next().unwrap_or("no mpirun");
    format!("{cores} cores of {}; {mpi}", model.unwrap_or(std::env::consts::ARCH))
}
