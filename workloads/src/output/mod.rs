//! Output files that appear whole or not at all.

mod ticket;

use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, PROC_SUPER_MAGIC};
use rustix::io::Errno;
use tempfile::TempPath;

use self::ticket::Ticket;
use crate::nameless;

/// A file that takes the place of the old one on [`commit`](Self::commit), and not before.
///
/// Until then it has no name, so an error, a drop or a kill leaves the old file as it was and
/// nothing beside it. A file system that has no nameless files, such as NFS, gets a hidden
/// `.rankwire-*` file instead, which only a signal can leave behind.
///
/// Symbolic links are followed and the old file's permissions are kept. A device or a pipe cannot
/// be replaced and is written directly, and an open descriptor such as `/dev/stdout` is appended
/// to. Writes are not buffered, and errors do not name the path.
#[derive(Debug)]
pub struct OutputFile {
    file: File,
    target: PathBuf,
    draft: Draft,
}

/// Where the bytes are until the commit.
#[derive(Debug)]
enum Draft {
    Nameless,
    Hidden(TempPath),
    /// Complete, under a hidden name that stays if there is no commit.
    Staged(PathBuf),
    InPlace,
}

impl OutputFile {
    /// Starts a replacement for `path`, which need not exist.
    ///
    /// Fails if `path` is a folder or read-only, or if its folder is missing or read-only.
    pub fn create(path: &Path) -> io::Result<Self> {
        let old = match fs::metadata(path) {
            Ok(old) if !old.is_file() => {
                let file = OpenOptions::new().write(true).open(path)?;
                return Ok(Self { file, target: path.into(), draft: Draft::InPlace });
            }
            Ok(old) => Some(old),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        let target = follow_links(path)?;
        if let Some(old) = old.as_ref().filter(|_| is_descriptor(&target)) {
            return Ok(Self { file: append_to(&target, old)?, target, draft: Draft::InPlace });
        }
        if target.as_os_str().as_bytes().ends_with(b"/") {
            return Err(Errno::ISDIR.into());
        }
        let (file, draft) = create_draft(folder_of(&target))?;
        if let Some(old) = old {
            rustix::fs::access(&target, Access::WRITE_OK)?;
            inherit_access(&file, &old)?;
        }
        Ok(Self { file, target, draft })
    }

    /// Whether the commit to a `path` would discard what is there, rather than add to a stream.
    pub fn would_discard(path: &Path) -> bool {
        fs::metadata(path).is_ok_and(|old| old.is_file() && old.len() > 0)
            && follow_links(path).is_ok_and(|target| !is_descriptor(&target))
    }

    /// The file being written.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// What other ranks need to write their parts at offsets; `None` if it is written directly.
    ///
    /// It is for ranks of this host only: a network file system may mix up several hosts' writes.
    pub(crate) fn ticket(&self) -> io::Result<Option<Ticket>> {
        let path = match &self.draft {
            Draft::Nameless => descriptor_path(&self.file),
            Draft::Hidden(path) => path.to_path_buf(),
            Draft::Staged(_) | Draft::InPlace => return Ok(None),
        };
        Ok(Some(Ticket::new(path, &self.file.metadata()?)))
    }

    /// Does all of the commit but the rename. From here on, nothing deletes what was written.
    pub fn stage(&mut self) -> io::Result<()> {
        let hidden = match &mut self.draft {
            Draft::Staged(_) | Draft::InPlace => return Ok(()),
            Draft::Hidden(path) => {
                confirm_writes(&self.file)?;
                path
            }
            Draft::Nameless => &mut self.link_hidden()?,
        };
        hidden.disable_cleanup(true);
        self.draft = Draft::Staged(hidden.to_path_buf());
        Ok(())
    }

    /// Puts the file in the old one's place, in one step. It does not wait for a local disk.
    pub fn commit(self) -> io::Result<()> {
        let hidden = match self.draft {
            Draft::InPlace => return Ok(()),
            Draft::Staged(path) => {
                return fs::rename(&path, &self.target).map_err(|error| {
                    let kept = format!("{error}; its contents are kept in {}", path.display());
                    io::Error::new(error.kind(), kept)
                });
            }
            Draft::Hidden(path) => {
                confirm_writes(&self.file)?;
                path
            }
            Draft::Nameless => {
                match self.link(&self.target) {
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                    linked => return linked,
                }
                // A link cannot replace a file, so it takes a rename straight after.
                self.link_hidden()?
            }
        };
        hidden.persist(&self.target).map_err(|failed| failed.error)
    }

    fn link(&self, name: &Path) -> io::Result<()> {
        let source = descriptor_path(&self.file);
        Ok(rustix::fs::linkat(CWD, &source, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn link_hidden(&self) -> io::Result<TempPath> {
        let linked = nameless::hidden(folder_of(&self.target), |name| self.link(name))?;
        Ok(linked.into_temp_path())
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

/// Call this on a [`Ticket`]'s file after the last write and before the commit. A network file
/// system reports a full disk only when it is flushed; a nameless draft is not on one.
pub fn confirm_writes(file: &File) -> io::Result<()> {
    let status = file.metadata()?;
    if status.is_file() && status.nlink() > 0 { file.sync_data() } else { Ok(()) }
}

fn create_draft(folder: &Path) -> io::Result<(File, Draft)> {
    match nameless::create(folder, 0o666) {
        Ok((file, name)) => Ok((file, name.map_or(Draft::Nameless, Draft::Hidden))),
        // The old file may well be writable, so the system's reason alone would mislead.
        Err(error) if folder.is_dir() => {
            let cause = format!("no new file can be made in its folder {}", folder.display());
            Err(io::Error::new(error.kind(), format!("{cause}: {error}")))
        }
        Err(error) => Err(error),
    }
}

fn inherit_access(file: &File, old: &Metadata) -> io::Result<()> {
    // Only root may give a file away, and only a member may choose its group.
    let _ = fchown(file, Some(old.uid()), Some(old.gid()))
        .or_else(|_| fchown(file, None, Some(old.gid())));
    file.set_permissions(Permissions::from_mode(old.mode() & 0o777))
}

/// Unlike `canonicalize`, this also follows a link to a file that does not exist yet. It
/// stops at a descriptor.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    while let Ok(next) = fs::read_link(&path)
        && !is_descriptor(&path)
    {
        path = folder_of(&path).join(next);
    }
    Ok(path)
}

/// Whether `path` is a link such as `/proc/self/fd/1`, which stands for a file that is open.
fn is_descriptor(path: &Path) -> bool {
    path.is_symlink()
        && rustix::fs::statfs(folder_of(path)).is_ok_and(|system| system.f_type == PROC_SUPER_MAGIC)
}

/// A standard stream is shared, not opened again, so that its later writes land after these.
fn append_to(descriptor: &Path, status: &Metadata) -> io::Result<File> {
    for stream in [io::stdout().as_fd(), io::stderr().as_fd()] {
        let mut file = File::from(stream.try_clone_to_owned()?);
        let own = file.metadata()?;
        if (own.dev(), own.ino()) == (status.dev(), status.ino()) {
            file.seek(SeekFrom::End(0))?;
            return Ok(file);
        }
    }
    OpenOptions::new().append(true).open(descriptor)
}

fn folder_of(absolute: &Path) -> &Path {
    absolute.parent().unwrap_or(absolute)
}

fn descriptor_path(file: &File) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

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
        replace(&descriptor_path(log.as_file()), "new");
        assert_eq!(fs::read(&log).unwrap(), b"old new");
    }

    #[test]
    fn a_folder_that_takes_no_file_is_named_and_the_draft_is_not() {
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
