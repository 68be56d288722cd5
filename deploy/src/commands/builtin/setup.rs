//! What a built-in command prepares before its ranks start, on the machine that has the user's files.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rankwire_workloads::internal::{is_per_rank, is_shareable};
use serde::{Deserialize, Serialize};

use super::Reader;
use crate::commands::paths::is_standard;
use crate::launch::PendingOutput;
use crate::stdio;

/// What a command may know of its job before the ranks start.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct JobLayout {
    /// Whether every rank can open the user's paths.
    pub shares_files: bool,
}

impl JobLayout {
    /// Returns whether the ranks open `path` themselves. Otherwise its data travels through rank 0.
    pub fn ranks_open(self, path: &Path) -> bool {
        is_per_rank(path) || self.shares_files && !is_standard(path) && is_shareable(path)
    }

    /// Returns the path for this rank to open. It is made absolute if the rank's working directory
    /// may differ from the user's, so that errors show where the rank looked.
    pub fn locate(self, path: &Path) -> PathBuf {
        let absolute = (!self.shares_files).then(|| std::path::absolute(path).ok());
        absolute.flatten().unwrap_or_else(|| path.to_owned())
    }
}

/// The input, the output and the routes that a command has prepared.
pub struct Setup<R> {
    pub(super) routes: R,
    /// `None` means standard input here, and standard output for `output`.
    pub(super) input: Option<Reader>,
    pub(super) output: Option<PendingOutput>,
    needs_stdout: bool,
    pub(super) needs_workdir: bool,
}

impl<R> Setup<R> {
    /// Every rank gets `routes`. Standard input stays unread, for whatever command runs next.
    pub fn new(routes: R) -> Self {
        let input = Some(Box::new(io::empty()) as _);
        Self { routes, input, output: None, needs_stdout: true, needs_workdir: false }
    }

    /// Changes the routes, and keeps the rest.
    pub fn map<S>(self, change: impl FnOnce(R) -> S) -> Setup<S> {
        let Self { routes, input, output, needs_stdout, needs_workdir } = self;
        Setup { routes: change(routes), input, output, needs_stdout, needs_workdir }
    }

    /// Gives rank 0 standard input to read.
    pub fn standard_input(self) -> Self {
        Self { input: None, ..self }
    }

    /// Gives rank 0 `input` to read.
    pub fn input(self, input: impl Read + Send + 'static) -> Self {
        Self { input: Some(Box::new(input)), ..self }
    }

    /// Sends what rank 0 writes to `output`, instead of to standard output. The output is committed
    /// only if every rank succeeds.
    pub fn output(self, output: PendingOutput) -> Self {
        Self { output: Some(output), needs_stdout: false, ..self }
    }

    /// Declares a path that ranks open themselves. Only a relative one needs the working directory.
    pub fn opens(self, path: impl AsRef<Path>) -> Self {
        Self { needs_workdir: self.needs_workdir || path.as_ref().is_relative(), ..self }
    }

    /// Declares that the ranks write the result to `path` themselves.
    pub fn ranks_write(self, path: &Path) -> Self {
        Self { needs_stdout: false, ..self.opens(path) }
    }

    /// Fails if a standard stream that the command needs is closed.
    pub(super) fn checked(self) -> anyhow::Result<Self> {
        if self.input.is_none() {
            stdio::check_input()?;
        }
        if self.needs_stdout {
            stdio::check_output()?;
        }
        Ok(self)
    }
}
