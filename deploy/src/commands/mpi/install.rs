//! `rankwire mpi install`: makes a prefix that build systems take for an MPI.
//!
//! No file holds the prefix's path, so the folder can be moved. There is no `libmpi.so`: with it,
//! `-lmpi` would link Open MPI's face to code that was compiled with the standard's header. mpi4py
//! also looks for `libmpi.so.40`, so it does not need that name.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};

use super::TOOLS;
use crate::mpi::elf;
use crate::protocol::Face;

/// Each text file that is installed holds this word, by which a later install knows it.
const MARK: &str = "Rankwire";

const EXTENSIONS: &str = "\
/* Open MPI declares its MPIX_ calls in this header. Rankwire's are in mpi.h. */
#include <mpi.h>
";

/// pkgconf does not escape a space in `-Wl` flags that follow each other, so these are kept apart.
const PKG_CONFIG: &str = concat!(
    "prefix=${pcfiledir}/../..
includedir=${prefix}/include
libdir=${prefix}/lib

Name: Rankwire MPI
Description: MPI for C and C++, with the standard ABI
Version: ",
    env!("CARGO_PKG_VERSION"),
    "
Cflags: -I${includedir}
Libs: -Wl,--enable-new-dtags -L${libdir} -Wl,-rpath,${libdir} -lmpi_abi
"
);

enum Content {
    /// A copy of this program or library.
    Binary(PathBuf),
    Text(Vec<u8>),
    /// A symbolic link to this name in the same folder.
    Link(&'static str),
}

pub fn run(prefix: &Path) -> anyhow::Result<ExitCode> {
    let files = files()?;
    let foreign = files.iter().filter(|(name, content)| is_foreign(&prefix.join(name), content));
    let foreign = Vec::from_iter(foreign.map(|(name, _)| name.as_str()));
    ensure!(
        foreign.is_empty(),
        "{} has files that are not Rankwire's, so nothing was installed: {}. Choose another \
         folder, or remove the other MPI first",
        prefix.display(),
        foreign.join(", ")
    );
    for (name, content) in &files {
        let path = prefix.join(name);
        write(&path, content).with_context(|| format!("cannot install {}", path.display()))?;
    }
    let bin = std::path::absolute(prefix.join("bin"))?;
    crate::commands::print(format!("Installed. Put {} first on your PATH.\n", bin.display()))
}

/// What a prefix holds. A link comes after its target.
fn files() -> anyhow::Result<Vec<(String, Content)>> {
    let mut files = Vec::new();
    for face in Face::ALL {
        let [soname, other] = face.names();
        files.push((format!("lib/{soname}"), Content::Binary(face.find()?)));
        files.push((format!("lib/{other}"), Content::Link(soname)));
    }
    files.push(("lib/libmpi_abi.so".into(), Content::Link(Face::Standard.soname())));
    let standard = Face::Standard.find()?;
    let header = elf::section(&standard, ".rankwire.header");
    let header = header.with_context(|| format!("{} does not hold mpi.h", standard.display()))?;
    files.push(("include/mpi.h".into(), Content::Text(header)));
    files.push(("include/mpi-ext.h".into(), Content::Text(EXTENSIONS.into())));
    for package in ["mpi", "mpi-c", "mpi-cxx"] {
        files.push((format!("lib/pkgconfig/{package}.pc"), Content::Text(PKG_CONFIG.into())));
    }
    files.push(("bin/rankwire".into(), Content::Binary("/proc/self/exe".into())));
    files.extend(TOOLS.map(|(name, _)| (format!("bin/{name}"), Content::Link("rankwire"))));
    Ok(files)
}

fn is_foreign(path: &Path, content: &Content) -> bool {
    if path.symlink_metadata().is_err() {
        return false;
    }
    if let Content::Link(target) = content
        && fs::read_link(path).is_ok_and(|known| known == Path::new(target))
    {
        return false;
    }
    let is_marked = || fs::read_to_string(path).is_ok_and(|text| text.contains(MARK));
    // A link to one of Rankwire's files is Rankwire's too.
    !(path.is_file() && (elf::has_runtime(path) || is_marked()))
}

/// Replaces the file in one step, so that running programs keep the old one.
fn write(path: &Path, content: &Content) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let file = |mode| {
        tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)
    };
    let temporary = match content {
        Content::Binary(source) => {
            let mut copy = file(0o755)?;
            io::copy(&mut File::open(source)?, copy.as_file_mut())?;
            copy.into_temp_path()
        }
        Content::Text(text) => {
            let mut copy = file(0o644)?;
            copy.write_all(text)?;
            copy.into_temp_path()
        }
        Content::Link(target) => {
            tempfile::Builder::new().make_in(folder, |link| symlink(target, link))?.into_temp_path()
        }
    };
    Ok(temporary.persist(path)?)
}
