//! The names of MPI libraries, and where this build's own are.

use std::path::PathBuf;

use anyhow::Context;

use super::elf;
use crate::protocol::Face;

/// Interfaces that no face offers, each with the names of its libraries.
pub const UNSUPPORTED: [(&str, &[&str]); 4] = [
    ("MPICH's binary interface", &["libmpi.so.12", "libmpich.so.12"]),
    (
        "Open MPI's Fortran interface",
        &["libmpi_mpifh.so.40", "libmpi_usempif08.so.40", "libmpi_usempi_ignore_tkr.so.40"],
    ),
    ("the standard's Fortran interface", &["libmpifort_abi.so.0", "libmpifort_abi.so.1"]),
    ("the binary interface of Open MPI 2", &["libmpi.so.20"]),
];

impl Face {
    pub const ALL: [Self; 2] = [Self::Standard, Self::OpenMpi];

    /// The names by which programs ask for this face. The first is its soname.
    pub fn names(self) -> [&'static str; 2] {
        match self {
            Self::Standard => ["libmpi_abi.so.1", "libmpi_abi.so.0"],
            Self::OpenMpi => ["libmpi.so.40", "libmpi_cxx.so.40"],
        }
    }

    pub fn soname(self) -> &'static str {
        self.names()[0]
    }

    /// Finds the library that was built or installed with the running executable.
    pub fn find(self) -> anyhow::Result<PathBuf> {
        let built = match self {
            Self::Standard => "libmpi_abi.so",
            Self::OpenMpi => "libmpi_openmpi.so",
        };
        let executable = std::env::current_exe().context("cannot find rankwire")?;
        let bin = executable.parent().unwrap_or(&executable);
        // Every build renews the copy in deps, but a build of the tests renews no other.
        let places = [
            bin.join("deps").join(built),
            bin.join(built),
            bin.with_file_name("lib").join(self.soname()),
        ];
        // A prefix such as /usr/local may hold another MPI's library of the same name.
        places.into_iter().find(|file| elf::has_runtime(file)).with_context(|| {
            format!(
                "Rankwire's MPI library {} is not installed with {}. In a checkout, run `cargo \
                 build --release --workspace` and `target/release/rankwire mpi install DIR`, and \
                 then use the commands in DIR/bin",
                self.soname(),
                executable.display()
            )
        })
    }
}
