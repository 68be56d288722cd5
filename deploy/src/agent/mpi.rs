//! Leads a rank's dynamic loader to the MPI libraries.
//!
//! The loader is given a temporary folder of links, not the libraries' own folder. That one may hold
//! unrelated libraries, lack the names that programs ask for, or have a space in its path, at which
//! `LD_PRELOAD` would be split.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use anyhow::Context;
use tempfile::TempDir;

use super::cache::Cache;
use crate::mpi::UNSUPPORTED;
use crate::protocol::{Face, Library, Loading, Mpi, Plan};

/// This subfolder has an empty file for each unsupported library. The loader stops there with an
/// error that shows the path. A program that a script starts would otherwise run as a job of one.
const REFUSALS: &str = "not-supported-by-rankwire";

/// The links to a program's libraries. Dropping this removes them.
pub struct Libraries {
    folder: TempDir,
    faces: Vec<Face>,
    loading: Loading,
}

impl Libraries {
    pub fn link(mpi: &Mpi, cache: &Cache) -> anyhow::Result<Self> {
        let is_plain =
            |dir: &PathBuf| !dir.as_os_str().as_bytes().iter().any(|b| b" :;$".contains(b));
        let parent = std::path::absolute(std::env::temp_dir()).ok().filter(is_plain);
        let parent = parent.unwrap_or_else(|| "/tmp".into());
        let folder = make_links(&parent, mpi, cache).with_context(|| {
            format!("cannot make links to the MPI library in {} (TMPDIR)", parent.display())
        })?;
        let faces = mpi.libraries.iter().map(|library| library.face).collect();
        Ok(Self { folder, faces, loading: mpi.loading })
    }

    /// Adds the libraries to the variables that `command` has so far.
    pub fn give_to(&self, command: &mut Command) {
        let folder = self.folder.path();
        let file = |face: Face| folder.join(face.soname());
        if self.loading != Loading::Path {
            // A profiling tool that the user preloads must come before the library.
            let ours = self.faces.iter().map(|&face| file(face).into());
            let list = join(value(command, "LD_PRELOAD").into_iter().chain(ours));
            command.env("LD_PRELOAD", list);
        }
        if self.loading != Loading::Preload {
            let ours = [folder.into(), folder.join(REFUSALS).into()];
            let list = join(ours.into_iter().chain(value(command, "LD_LIBRARY_PATH")));
            command.env("LD_LIBRARY_PATH", list);
        }
        if self.loading == Loading::Path && self.faces.contains(&Face::OpenMpi) {
            command.env("MPI4PY_LIBMPI", file(Face::OpenMpi));
        }
        if self.loading == Loading::Path {
            // A program's RPATH overrides the library path, and may lead to another MPI. These make
            // its MPI_Init fail instead of running a job of one: Open MPI has no such component, and
            // MPICH cannot read it as HOST:PORT.
            command.envs(["OMPI_MCA_pml", "PMI_PORT"].map(|name| (name, "rpath-hides-rankwire")));
        }
    }
}

fn make_links(parent: &Path, mpi: &Mpi, cache: &Cache) -> io::Result<TempDir> {
    let folder = TempDir::with_prefix_in("rankwire-mpi.", parent)?;
    for Library { face, key, path } in &mpi.libraries {
        let file = key.as_ref().map_or_else(|| path.into(), |key| cache.folder(key).join(path));
        for name in face.names() {
            std::os::unix::fs::symlink(&file, folder.path().join(name))?;
        }
    }
    if mpi.loading != Loading::Preload {
        let refusals = folder.path().join(REFUSALS);
        fs::create_dir(&refusals)?;
        for name in UNSUPPORTED.iter().flat_map(|(_, names)| *names) {
            fs::write(refusals.join(name), "")?;
        }
    }
    Ok(folder)
}

/// The value that a variable would have in `command`, unless that is empty.
fn value(command: &Command, name: &str) -> Option<OsString> {
    let set = command.get_envs().find(|(set, _)| *set == name).map(|(_, value)| value);
    let value = set.map_or_else(|| std::env::var_os(name), |value| value.map(OsString::from));
    value.filter(|value| !value.is_empty())
}

fn join(entries: impl Iterator<Item = OsString>) -> OsString {
    Vec::from_iter(entries).join(":".as_ref())
}

/// The variables from which scripts written for Open MPI and MPICH read a rank's place. Neither
/// library looks for its own launcher because of these.
pub fn rank_variables(plan: &Plan, local: usize) -> impl Iterator<Item = (&'static str, String)> {
    let numbers = [
        ("OMPI_COMM_WORLD_RANK", plan.ranks[local]),
        ("OMPI_COMM_WORLD_SIZE", plan.size),
        ("OMPI_COMM_WORLD_LOCAL_RANK", local),
        ("OMPI_COMM_WORLD_NODE_RANK", local),
        ("OMPI_COMM_WORLD_LOCAL_SIZE", plan.ranks.len()),
        ("PMI_RANK", plan.ranks[local]),
        ("PMI_SIZE", plan.size),
        ("MPI_LOCALRANKID", local),
        ("MPI_LOCALNRANKS", plan.ranks.len()),
    ];
    numbers.into_iter().map(|(name, number)| (name, number.to_string()))
}
