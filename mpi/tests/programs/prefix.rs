//! An installed prefix, and programs that are built and run with it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

pub const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/c");

pub static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    let command = std::env::current_exe().unwrap().parent().unwrap().with_file_name("rankwire");
    assert!(command.exists(), "there is no {command:?}; run the tests with --workspace");
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("mpi");
    succeeds(Command::new(command).args(["mpi", "install"]).arg(&prefix));
    prefix
});

pub fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[derive(Clone, Copy)]
pub enum Compiler {
    Ours,
    OpenMpi,
}

impl Compiler {
    pub fn command(self) -> Command {
        let mut command = Command::new(match self {
            Self::Ours => PREFIX.join("bin/mpicc"),
            Self::OpenMpi => "mpicc.openmpi".into(),
        });
        command.args(["-g", "-Wall", "-Wextra", "-Werror", "-pthread"]);
        command
    }
}

pub struct Program {
    pub folder: TempDir,
}

pub struct Ended {
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Program {
    pub fn build(name: &str, compiler: Compiler, flags: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let (source, binary) = (format!("{SOURCES}/{name}.c"), folder.path().join("program"));
        succeeds(compiler.command().args(flags).arg(source).arg("-o").arg(binary));
        Self { folder }
    }

    /// Runs `mpiexec FLAGS program CASE`.
    pub fn run(&self, flags: &str, case: &str) -> Ended {
        let [out, err] = ["out", "err"].map(|name| self.folder.path().join(name));
        let mut mpiexec = Command::new(PREFIX.join("bin/mpiexec"));
        mpiexec.args(["--timeout", "120"]).args(flags.split(' ')).arg("./program");
        mpiexec.args(case.split_whitespace()).current_dir(&self.folder);
        mpiexec.stdout(File::create(&out).unwrap()).stderr(File::create(&err).unwrap());
        let status = mpiexec.status().unwrap().code();
        Ended {
            status,
            out: fs::read_to_string(out).unwrap(),
            err: fs::read_to_string(err).unwrap(),
        }
    }
}
