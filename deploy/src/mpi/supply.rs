//! Decides which MPI libraries a program gets, from the libraries that it is linked to.

use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail};

use super::{UNSUPPORTED, elf};
use crate::protocol::{Face, Loading};

/// A program, and how it is to be started.
pub struct Request<'a> {
    /// `None` if the program is not on this machine.
    pub program: Option<&'a Path>,
    /// The ranks' `LD_LIBRARY_PATH`.
    pub library_path: Option<String>,
    /// Whether the program gets the libraries even if it is linked to none.
    pub is_offered: bool,
    /// Whether another command starts the program.
    pub is_wrapped: bool,
}

/// The libraries that a program gets, as they lie on this machine.
pub struct Supply {
    pub libraries: Vec<(Face, PathBuf)>,
    pub loading: Loading,
}

/// Returns `None` for a program that is to be left as it is.
pub fn supply(request: &Request) -> anyhow::Result<Option<Supply>> {
    let Some(program) = request.program else { return offer(request) };
    let names = elf::dependencies(program, request.library_path.as_deref());
    let named = |wanted: &[&'static str]| wanted.iter().copied().find(|&name| names.contains(name));
    let faces =
        Vec::from_iter(Face::ALL.into_iter().filter_map(|it| Some((it, named(&it.names())?))));
    let unsupported = UNSUPPORTED.iter().find_map(|(what, names)| Some((what, named(names)?)));
    if faces.is_empty() && unsupported.is_none() {
        return offer(request);
    }
    // Such a program joins the job by itself, and a process can join only once.
    if elf::has_runtime(program) {
        return Ok(None);
    }
    let program = program.display();
    if let Some((what, name)) = unsupported {
        let problem = format!("{program} is linked to {name}, and Rankwire does not have {what}");
        if request.is_offered {
            bail!(
                "{problem}. Start it with its own MPI's launcher, or build it with Rankwire's mpicc \
                 if it is in C or C++"
            );
        }
        crate::complain(&format!("{problem}, so each rank will be an MPI job of its own"));
        return Ok(None);
    }
    let [(face, name)] = faces[..] else {
        let (one, other) = (faces[0].1, faces[1].1);
        bail!("{program} is linked to both {one} and {other}. Build all its parts for one MPI");
    };
    let file = face.find().map_err(|error| {
        anyhow!("{program} is linked to {name}, but {error}. With --no-mpi, it keeps its own MPI")
    })?;
    // A wrapper would take the preloaded library for itself, and AddressSanitizer refuses to start
    // unless it is loaded first.
    let loading = if request.is_wrapped || names.iter().any(|name| name.starts_with("libasan.")) {
        Loading::Path
    } else if named(&face.names()[1..]).is_some() {
        Loading::PreloadAndPath
    } else {
        Loading::Preload
    };
    Ok(Some(Supply { libraries: vec![(face, file)], loading }))
}

/// Nothing shows which face a script will load, so it gets them all, and none is preloaded.
fn offer(request: &Request) -> anyhow::Result<Option<Supply>> {
    if !request.is_offered {
        return Ok(None);
    }
    let libraries = Face::ALL.into_iter().map(|face| Ok((face, face.find()?)));
    Ok(Some(Supply {
        libraries: libraries.collect::<anyhow::Result<_>>()?,
        loading: Loading::Path,
    }))
}
