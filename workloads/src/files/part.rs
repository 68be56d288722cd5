//! Writes an output that has a file for each rank. No old file is replaced until every new file is
//! safely stored, since the old files may be the inputs.

use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rankwire::Comm;
use rankwire::op::Max;
use tempfile::NamedTempFile;

use super::compression::OutputFormat;
use super::output::{HIDDEN, OutputFile};
use super::path::folder_of;
use super::per_rank::own_output;
use super::writing;
use crate::fault::{Fault, IoContext};

/// This rank's file of an output whose path contains `{rank}`. Dropping it leaves the old file
/// unchanged.
#[derive(Debug)]
pub struct Part {
    /// The path, with this rank's number in place of `{rank}`.
    pub path: PathBuf,
    /// The format that the file's name asks for.
    pub format: OutputFormat,
    /// The file to write to.
    pub output: OutputFile,
}

impl Part {
    /// Creates this rank's file. All ranks must call this. The other ranks wait for a rank that
    /// fails, so its caller must interrupt them, by revoking `comm` or ending the job.
    ///
    /// It fails if the paths of two ranks lead to the same file, or if files from a job with more
    /// ranks would be mistaken for parts of this output.
    pub async fn create(comm: &mut Comm, pattern: &Path) -> Result<Self, Fault> {
        let path = own_output(comm, pattern).await?.to(writing(pattern))?;
        let format = OutputFormat::of(&path).to(writing(&path))?;
        let output = OutputFile::create(&path).to(writing(&path))?;
        if is_shared(comm, output.target()).await? {
            let cause = "another rank's path leads to the same file. Give each rank a file of its \
                         own, or leave out {rank} to write a single one";
            return Err(io::Error::other(cause)).to(writing(&path));
        }
        comm.barrier().await?;
        Ok(Self { path, format, output })
    }

    /// Replaces the old files with the new ones. All ranks must call this after their last write.
    pub async fn commit(mut self, comm: &mut Comm) -> Result<(), Fault> {
        let action = writing(&self.path);
        // A new part may hold the lines of a file that another rank replaces.
        if comm.allreduce_one(u8::from(self.output.replaces()), Max).await? == 1 {
            self.output.sync().to(&action)?;
        }
        self.output.check_not_changed().to(&action)?;
        comm.barrier().await?;
        self.output.stage().to(&action)?;
        comm.barrier().await?;
        self.output.commit().to(&action)
    }
}

/// Whether this rank has found that another has the same `target`.
async fn is_shared(comm: &mut Comm, target: Option<&Path>) -> rankwire::Result<bool> {
    let hash = |value| BuildHasherDefault::<DefaultHasher>::default().hash_one(value);
    let old = target.and_then(|target| fs::metadata(target).ok()).map(|old| {
        // Hosts number the devices of a shared file system differently.
        let device = if old.nlink() > 1 { 0 } else { old.dev() };
        hash([device, old.ino(), old.ctime() as u64, old.ctime_nsec() as u64])
    });
    let all = comm.allgather([old.unwrap_or(0), RandomState::new().hash_one(0)]).await?;
    let has_twin = all[..comm.rank()].iter().any(|other| Some(other[0]) == old);

    // Only the file system can tell whether two hosts' folders are one, so each rank claims its name.
    let claim = target.map(|target| claim(target, all[0][1]));
    comm.barrier().await?;
    Ok(has_twin
        || matches!(claim, Some(Err(error)) if error.kind() == io::ErrorKind::AlreadyExists))
}

/// Makes an empty file that stands for `target` in this `job`, until it is dropped.
fn claim(target: &Path, job: u64) -> io::Result<NamedTempFile<()>> {
    let key = BuildHasherDefault::<DefaultHasher>::default().hash_one((job, target.file_name()));
    let create = |path: &Path| File::create_new(path).map(drop);
    let name = format!("{HIDDEN}{key:016x}");
    tempfile::Builder::new().prefix(&name).rand_bytes(0).make_in(folder_of(target), create)
}
