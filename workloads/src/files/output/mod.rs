//! Output files that appear whole or not at all.

mod access;
mod close;
mod handle;
mod pending;
mod writers;

use std::ffi::OsString;
use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, Mode};
use rustix::io::Errno;

pub use self::close::confirm_writes;
use self::handle::SharedHandle;
pub use self::pending::HIDDEN;
use self::pending::PendingOutput;
use super::compression::Compression;
use super::path::{FileId, check_descriptor, folder_of, follow_links, is_descriptor};
use crate::host;

/// An output file that replaces the old file only on [`commit`](Self::commit).
///
/// Until then the output is pending, in a file that has no name. An error, a drop or a kill
/// therefore leaves the old file unchanged and no other file behind. Where a pending output needs a
/// name, as on NFS, it is a hidden `.rankwire-*` file, which only a signal can leave behind.
///
/// Symbolic links are followed. The old file's owner, group, permissions, attributes and hard links
/// are preserved, and a process that has it open for writing keeps writing to it. If a rename would
/// lose any of these, or is not allowed, the finished output is copied into the old file instead.
///
/// A device or a pipe is written directly, and an open descriptor such as `/dev/stdout` is appended
/// to. Writes are not buffered, and errors do not name the path.
#[derive(Debug)]
pub struct OutputFile {
    file: File,
    /// `None` if it is written directly.
    replacement: Option<Replacement>,
}

#[derive(Debug)]
struct Replacement {
    /// An absolute path that is not a link.
    target: PathBuf,
    /// The old file's metadata when the output was created.
    old: Option<Box<Metadata>>,
    pending: PendingOutput,
    /// Whether the pending output is known to be on disk.
    is_synced: bool,
}

impl OutputFile {
    /// Starts a replacement for `path`, which need not exist.
    ///
    /// It fails if `path` is a folder or is read-only, or if it does not exist and its folder is
    /// missing or read-only.
    pub fn create(path: &Path) -> io::Result<Self> {
        check_descriptor(path, Mode::WUSR)?;
        let target = follow_links(path)?;
        let old = existing(path)?;
        let (file, pending) = match &old {
            Some(old) if !old.is_file() => {
                return Ok(Self::direct(OpenOptions::new().write(true).open(path)?));
            }
            Some(old) if is_descriptor(&target) => {
                return Ok(Self::direct(append_to(&target, old)?));
            }
            Some(_) => {
                rustix::fs::access(&target, Access::WRITE_OK)?;
                // The pending output stays private until it gets the old file's access. If the
                // folder allows no new file, as when only the file is mounted into a container, the
                // output is written elsewhere and copied.
                create_pending(folder_of(&target), 0o600).or_else(|error| {
                    PendingOutput::create(&host::temp_dir(), 0o600).map_err(|_| error)
                })?
            }
            None if target.as_os_str().as_bytes().ends_with(b"/") => {
                return Err(Errno::ISDIR.into());
            }
            None => create_pending(folder_of(&target), 0o666)?,
        };
        let old = old.map(Box::new);
        Ok(Self { file, replacement: Some(Replacement { target, old, pending, is_synced: false }) })
    }

    /// Creates an output that writes directly to `file`. Its commit only confirms the writes.
    pub fn direct(file: File) -> Self {
        Self { file, replacement: None }
    }

    /// Returns whether a commit to `path` would discard existing data. Appending to a stream
    /// discards none.
    pub fn would_discard(path: &Path) -> bool {
        fs::metadata(path).is_ok_and(|old| old.is_file() && old.len() > 0)
            && follow_links(path).is_ok_and(|target| !is_descriptor(&target))
    }

    /// Returns the file that is being written.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Returns a note for the user if the old file is compressed and `compression` is `None`.
    pub fn note_on(&self, compression: Option<Compression>) -> Option<String> {
        let (target, mut head) = (self.target().filter(|_| compression.is_none())?, Vec::new());
        File::open(target).ok()?.take(4).read_to_end(&mut head).ok()?;
        let old = Compression::of(&head).ok()??;
        let target = target.display();
        Some(format!(
            "{target} holds {old} data, but its name asks for a result that is uncompressed"
        ))
    }

    /// The file to be made or replaced; `None` if this is written directly.
    pub(crate) fn target(&self) -> Option<&Path> {
        self.replacement.as_ref().map(|replacement| &*replacement.target)
    }

    /// Whether there is an old file that the commit will replace.
    pub(crate) fn replaces(&self) -> bool {
        self.target().is_some_and(Path::exists)
    }

    /// Fails if something has written to the old file or replaced it meanwhile, as happens to a log
    /// that is sorted onto itself.
    pub(crate) fn check_not_changed(&self) -> io::Result<()> {
        let Some(Replacement { target, old: Some(old), .. }) = &self.replacement else {
            return Ok(());
        };
        let Some(now) = existing(target)? else { return Ok(()) };
        let what = match FileId::from(&now) == FileId::from(&**old) {
            false => "been replaced",
            true if now.len() > old.len() => "grown",
            true if (now.len(), now.modified()?) != (old.len(), old.modified()?) => "changed",
            true => return Ok(()),
        };
        Err(io::Error::other(format!(
            "it has {what} during the job, and replacing it would lose what was written. Stop \
             whatever writes to it, or give -o another file"
        )))
    }

    /// Returns a handle with which other ranks can write their parts at offsets, or `None` if the
    /// output is written directly.
    ///
    /// It is for ranks of this host only: a network file system may mix up several hosts' writes.
    pub(crate) fn shared_handle(&self) -> io::Result<Option<SharedHandle>> {
        let Some(Replacement { pending, .. }) = &self.replacement else { return Ok(None) };
        Ok(Some(SharedHandle::new(pending.path(&self.file), &self.file.metadata()?)))
    }

    /// Waits until the pending output is on disk. Nothing may be written afterwards.
    pub(crate) fn sync(&mut self) -> io::Result<()> {
        if let Some(replacement) = self.replacement.as_mut().filter(|it| !it.is_synced) {
            self.file.sync_all()?;
            replacement.is_synced = true;
        }
        Ok(())
    }

    /// Stores the pending output under a hidden name. From here on, nothing deletes what was
    /// written.
    pub(crate) fn stage(&mut self) -> io::Result<()> {
        confirm_writes(&self.file)?;
        if self.replaces() {
            self.sync()?;
        }
        let Some(Replacement { pending, is_synced, .. }) = &mut self.replacement else {
            return Ok(());
        };
        pending.keep(&self.file)?;
        if *is_synced {
            // The name must outlast a power cut too, but not every folder can be opened or synced.
            let _ = File::open(pending.folder()).and_then(|folder| folder.sync_all());
        }
        Ok(())
    }

    /// Moves the output to its path. If an old file exists, the new data is on disk before that
    /// file is replaced. If a later step fails, the pending output is kept, and the error gives its
    /// path.
    pub fn commit(mut self) -> io::Result<()> {
        confirm_writes(&self.file)?;
        if let Some(Replacement { target, pending, .. }) = &self.replacement
            && pending.link_if_nameless(&self.file, target)
        {
            return Ok(());
        }
        self.stage()?;
        let unchanged = self.check_not_changed();
        let Some(Replacement { target, mut pending, .. }) = self.replacement else { return Ok(()) };
        let mut staged = pending.keep(&self.file)?;
        unchanged.and_then(|()| replace(&self.file, &mut staged, &target)).map_err(|error| {
            let kept = format!("{error}; the whole result is kept in {}", staged.display());
            io::Error::new(error.kind(), kept)
        })
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Moves `pending`, which has the name `staged`, to `target`.
fn replace(mut pending: &File, staged: &mut PathBuf, target: &Path) -> io::Result<()> {
    let Some(old) = existing(target)? else { return fs::rename(staged, target) };
    // Only the rename can tell that the old file is a mount point. A pending output in another
    // folder must stay private, since the old file may rely on its own folder to keep people out.
    if old.nlink() == 1
        && staged.parent() == target.parent()
        && !writers::are_present(target)
        && access::inherit(pending, target, &old).is_ok()
        && fs::rename(&staged, target).is_ok()
    {
        return Ok(());
    }
    let mut old = OpenOptions::new().write(true).open(target)?;
    // A kill during the copy leaves a short file, never new lines among old ones, and no message
    // that says where the full result is. So the pending output gets a visible name first, unless
    // that name would be too long.
    let names = [target, staged].map(|path| path.file_name().unwrap_or_default());
    let visible = staged.with_file_name(OsString::from_iter(names));
    if fs::rename(&staged, &visible).is_ok() {
        *staged = visible;
    }
    old.set_len(0)?;
    pending.rewind()?;
    io::copy(&mut pending, &mut old)?;
    old.sync_all()?;
    // The result is in place, so a failure to remove its copy is not an error.
    let _ = fs::remove_file(staged);
    Ok(())
}

fn existing(path: &Path) -> io::Result<Option<Metadata>> {
    match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        status => status.map(Some),
    }
}

fn create_pending(folder: &Path, mode: u32) -> io::Result<(File, PendingOutput)> {
    PendingOutput::create(folder, mode).map_err(|error| {
        if !folder.is_dir() {
            return error;
        }
        let cause = format!("no new file can be made in its folder {}", folder.display());
        io::Error::new(error.kind(), format!("{cause}: {error}"))
    })
}

/// A standard stream is shared, not opened again, so that its later writes land after these.
fn append_to(descriptor: &Path, status: &Metadata) -> io::Result<File> {
    for stream in [io::stdout().as_fd(), io::stderr().as_fd()] {
        let mut file = File::from(stream.try_clone_to_owned()?);
        if FileId::from(&file.metadata()?) == FileId::from(status) {
            file.seek(SeekFrom::End(0))?;
            return Ok(file);
        }
    }
    OpenOptions::new().append(true).open(descriptor)
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    fn replace(path: &Path, text: &str) {
        let mut output = OutputFile::create(path).unwrap();
        output.write_all(text.as_bytes()).unwrap();
        output.commit().unwrap();
    }

    #[test]
    fn nothing_shows_before_the_commit() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        replace(&path, "old");
        let mut output = OutputFile::create(&path).unwrap();
        output.write_all(b"new").unwrap();
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
        drop(output);
        assert_eq!(fs::read(&path).unwrap(), b"old");
    }

    #[test]
    fn links_and_permissions_survive() {
        let folder = tempfile::tempdir().unwrap();
        let (link, real) = (folder.path().join("link"), folder.path().join("real"));
        symlink("real", &link).unwrap();
        replace(&link, "a longer old text");
        fs::set_permissions(&real, Permissions::from_mode(0o640)).unwrap();
        replace(&link, "new");
        assert!(link.is_symlink());
        assert_eq!(fs::read(&real).unwrap(), b"new");
        assert_eq!(fs::metadata(&real).unwrap().mode() & 0o777, 0o640);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
    }

    #[test]
    fn a_staged_file_that_cannot_be_renamed_is_kept_and_named() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        let mut output = OutputFile::create(&path).unwrap();
        output.write_all(b"share").unwrap();
        output.stage().unwrap();
        fs::create_dir(&path).unwrap();
        let error = output.commit().unwrap_err().to_string();
        assert_eq!(fs::read(error.split_once("kept in ").unwrap().1).unwrap(), b"share");
    }

    #[test]
    fn a_descriptor_is_appended_to() {
        let mut log = tempfile::NamedTempFile::new().unwrap();
        log.write_all(b"old ").unwrap();
        replace(Path::new(&format!("/dev/fd/{}", log.as_raw_fd())), "new");
        assert_eq!(fs::read(&log).unwrap(), b"old new");
    }

    #[test]
    fn a_folder_that_takes_no_file_is_named_and_the_pending_output_is_not() {
        let error = OutputFile::create(Path::new("/proc/out")).unwrap_err().to_string();
        assert!(error.starts_with("no new file can be made in its folder /proc: "), "{error}");
        assert!(!error.contains(".rankwire"), "{error}");
    }

    #[test]
    fn folders_are_refused_at_once() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["", "missing/", "missing/out"] {
            assert!(OutputFile::create(&folder.path().join(name)).is_err(), "{name:?}");
        }
    }
}
