//! Files that go to the hosts, and how they are sent.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::connection::Connection;
use crate::digest::Digest;
use crate::protocol::{Bundle, BundleEntry, CHUNK, Down, Up, WINDOW};

/// The most files in a bundle, which keeps its list within one frame.
const MAX_FILES: usize = 50_000;

/// A bundle, and where its files are on this machine.
pub struct Shipment {
    pub bundle: Bundle,
    sources: Vec<PathBuf>,
}

impl Shipment {
    /// Lists and hashes files and folders. Each is stored under the last component of its path.
    pub fn pack(paths: &[PathBuf]) -> anyhow::Result<Self> {
        let bundle = Bundle { key: String::new(), files: Vec::new() };
        let mut shipment = Self { bundle, sources: Vec::new() };
        let mut names = HashSet::new();
        for path in paths {
            let blame = || format!("cannot ship {}", path.display());
            let name = match path.file_name() {
                Some(name) => name.to_owned(),
                None => {
                    path.canonicalize().with_context(blame)?.file_name().with_context(blame)?.into()
                }
            };
            ensure!(names.insert(name.clone()), "two shipped paths are named {}", name.display());
            shipment.add(path, Path::new(&name))?;
        }
        let mut digest = Digest::new(&shipment.bundle.files);
        for chunk in shipment.chunks() {
            digest.write_all(&chunk?)?;
        }
        shipment.bundle.key = digest.key();
        Ok(shipment)
    }

    /// A loop of symbolic links ends in the kernel's error for too many of them.
    fn add(&mut self, source: &Path, name: &Path) -> anyhow::Result<()> {
        let blame = || format!("cannot ship {}", source.display());
        let about = fs::metadata(source).with_context(blame)?;
        if about.is_dir() {
            let entries = fs::read_dir(source).with_context(blame)?;
            let names = entries.map(|entry| entry.map(|entry| entry.file_name()));
            let mut names = names.collect::<Result<Vec<_>, _>>().with_context(blame)?;
            names.sort();
            if names.is_empty() {
                return self.list(source, BundleEntry::folder(name));
            }
            return names.iter().try_for_each(|n| self.add(&source.join(n), &name.join(n)));
        }
        ensure!(about.is_file(), "{}: it is not a file or a folder", blame());
        let executable = about.mode() & 0o111 != 0;
        self.list(source, BundleEntry { name: name.into(), size: about.len(), executable })
    }

    fn list(&mut self, source: &Path, entry: BundleEntry) -> anyhow::Result<()> {
        ensure!(
            self.sources.len() < MAX_FILES,
            "cannot ship over {MAX_FILES} files; use an archive"
        );
        self.bundle.files.push(entry);
        self.sources.push(source.to_owned());
        Ok(())
    }

    pub fn size(&self) -> u64 {
        self.bundle.files.iter().map(|entry| entry.size).sum()
    }

    /// The files' bytes, one file after another.
    pub fn chunks(&self) -> impl Iterator<Item = anyhow::Result<Vec<u8>>> {
        self.sources.iter().zip(&self.bundle.files).flat_map(|(source, entry)| {
            let mut file = File::open(source);
            (0..entry.size).step_by(CHUNK).map(move |at| {
                let mut chunk = vec![0; (entry.size - at).min(CHUNK as u64) as usize];
                let read = match &mut file {
                    Ok(file) => file.read_exact(&mut chunk),
                    Err(error) => Err(error.kind().into()),
                };
                read.with_context(|| format!("cannot ship {}", source.display())).map(|()| chunk)
            })
        })
    }

    /// Sends the bundle, unless the host has it.
    pub async fn deliver(&self, connection: &mut Connection) -> Result<(), String> {
        connection.down.send(Down::Offer(self.bundle.clone()));
        let (mut chunks, mut in_flight) = (self.chunks(), 0);
        loop {
            match connection.answer().await? {
                Up::Stored => return Ok(()),
                Up::Taken { bytes } => in_flight -= bytes.min(in_flight),
                _ => {}
            }
            while in_flight < WINDOW
                && let Some(chunk) = chunks.next()
            {
                let chunk = chunk.map_err(|error| format!("{error:#}"))?;
                in_flight += chunk.len();
                connection.down.send_with(Down::Store, &chunk);
            }
        }
    }
}

/// The file that a shell here would run for `program`, if there is one.
pub fn locate(program: &OsStr) -> Option<PathBuf> {
    if program.as_bytes().contains(&b'/') {
        return std::path::absolute(program).ok().filter(|path| path.is_file());
    }
    let runs = |path: &PathBuf| path.metadata().is_ok_and(|m| m.is_file() && m.mode() & 0o111 != 0);
    std::env::split_paths(&std::env::var_os("PATH")?).map(|dir| dir.join(program)).find(runs)
}

/// Whether the program came with the operating system, so that each host should run its own.
pub fn is_system(program: &Path) -> bool {
    let program = program.canonicalize().unwrap_or_else(|_| program.to_owned());
    let folders = ["/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/libexec"];
    folders.iter().any(|folder| program.starts_with(folder))
}
