//! Delivers a built-in command's result to the user.
//!
//! Rank 0 writes the result to a descriptor of its own, so no wrapper's output can get into it.
//! Once every rank has succeeded, rank 0 writes a [`Receipt`] to another descriptor. Nothing is
//! committed without the receipt. An exit status is not enough, because a wrapper may hide it or
//! never run the rank.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context, ensure};
use rankwire_workloads::internal::{OutputFile, confirm_writes};
use serde::{Deserialize, Serialize};

use super::duplicate;

/// Rank 0's confirmation that the result is complete.
#[derive(Serialize, Deserialize)]
pub struct Receipt {
    /// The length of the result.
    pub bytes: u64,
    /// For standard output, once the result is in its file.
    pub summary: String,
}

/// Where a result goes. Dropping this leaves an old file as it was.
pub struct PendingOutput {
    file: OutputFile,
    /// `None` is standard output.
    name: Option<String>,
    written: Arc<AtomicU64>,
}

impl PendingOutput {
    /// A replacement for the file at `path`.
    pub fn file(path: &Path) -> anyhow::Result<Self> {
        let name = path.display().to_string();
        let file = OutputFile::create(path).with_context(|| format!("cannot write {name}"))?;
        Ok(Self { file, name: Some(name), written: Arc::default() })
    }

    /// This process's standard output.
    pub fn standard() -> io::Result<Self> {
        Ok(Self::direct(duplicate(io::stdout())?))
    }

    /// Writes straight to `file`.
    pub fn direct(file: File) -> Self {
        Self { file: OutputFile::direct(file), name: None, written: Arc::default() }
    }

    pub fn output_file(&self) -> &OutputFile {
        &self.file
    }

    pub fn writer(&self) -> io::Result<ResultWriter> {
        let file = Arc::new(self.file.file().try_clone()?);
        Ok(ResultWriter { file, name: self.name.clone(), written: self.written.clone() })
    }

    /// Commits the output, if as many bytes have been written to it as the `receipt` gives.
    pub fn commit(self, receipt: &Receipt) -> anyhow::Result<()> {
        let (written, whole) = (self.written.load(Ordering::Relaxed), receipt.bytes);
        let failed = format!("cannot write {}", self.name.as_deref().unwrap_or("the output"));
        ensure!(written == whole, "{failed}: {written} bytes have arrived of a result of {whole}");
        self.file.commit().context(failed)?;
        receipt.print_summary()
    }
}

impl Receipt {
    fn print_summary(&self) -> anyhow::Result<()> {
        io::stdout().write_all(self.summary.as_bytes()).context("cannot write the output")
    }
}

/// Writes a result, unbuffered, and counts its bytes. Its errors say which file it is.
#[derive(Clone)]
pub struct ResultWriter {
    file: Arc<File>,
    name: Option<String>,
    written: Arc<AtomicU64>,
}

impl ResultWriter {
    pub fn new(file: File) -> Self {
        Self { file: Arc::new(file), name: None, written: Arc::default() }
    }

    /// Returns a receipt for what this writer and its clones have written.
    pub fn receipt(&self, summary: String) -> io::Result<Receipt> {
        confirm_writes(&self.file).map_err(|error| self.named(error))?;
        Ok(Receipt { bytes: self.written.load(Ordering::Relaxed), summary })
    }

    fn named(&self, error: io::Error) -> io::Error {
        match &self.name {
            Some(name) => io::Error::new(error.kind(), format!("{name}: {error}")),
            None => error,
        }
    }
}

impl Write for ResultWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes).map_err(|error| self.named(error))?;
        self.written.fetch_add(written as u64, Ordering::Relaxed);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The launcher's side of a result: the output and the receipt.
pub struct Delivery {
    /// `None` if rank 0 was lent standard output, and writes there itself.
    pub output: Option<PendingOutput>,
    /// The bytes of the receipt.
    pub receipt: Arc<Mutex<Vec<u8>>>,
}

impl Delivery {
    pub fn new(output: Option<PendingOutput>) -> Self {
        Self { output, receipt: Arc::default() }
    }

    /// Commits the result of a job whose processes have all ended well.
    pub fn accept(self) -> anyhow::Result<()> {
        let bytes = self.receipt.lock().expect("nothing panics with this lock");
        let receipt: Receipt = serde_json::from_slice(&bytes).ok().context(
            "rank 0 ended without finishing its result. A --wrapper must run the command that it \
             is given; if it did, look above for that command's error",
        )?;
        match self.output {
            Some(output) => output.commit(&receipt),
            None => receipt.print_summary(),
        }
    }
}
