//! Output files that appear whole or not at all, and paths that name a file per rank.

use std::ffi::OsString;
use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags, PROC_SUPER_MAGIC};
use rustix::io::Errno;
use tempfile::TempPath;

const PLACEHOLDER: &[u8] = b"{rank}";

/// Whether `path` holds `{rank}`, and so names a file of its own for each rank.
pub fn is_per_rank(path: &Path) -> bool {
    memchr::memmem::find(path.as_os_str().as_bytes(), PLACEHOLDER).is_some()
}

/// `path` with every `{rank}` replaced by the number `rank`.
pub fn for_rank(path: &Path, rank: usize) -> PathBuf {
    let mut rest = path.as_os_str().as_bytes();
    let mut expanded = Vec::new();
    while let Some(at) = memchr::memmem::find(rest, PLACEHOLDER) {
        expanded.extend_from_slice(&rest[..at]);
        expanded.extend_from_slice(rank.to_string().as_bytes());
        rest = &rest[at + PLACEHOLDER.len()..];
    }
    expanded.extend_from_slice(rest);
    OsString::from_vec(expanded).into()
}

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

    /// The file being written.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// What other ranks need to write their parts at offsets; `None` if it is written directly.
    ///
    /// It is for ranks of this host only: a network file system may mix up several hosts' writes.
    pub fn ticket(&self) -> io::Result<Option<Ticket>> {
        let path = match &self.draft {
            Draft::Nameless => descriptor_path(&self.file),
            Draft::Hidden(path) => path.to_path_buf(),
            Draft::Staged(_) | Draft::InPlace => return Ok(None),
        };
        let identity = identity(&self.file.metadata()?);
        Ok(Some(Ticket { path: path.into_os_string().into_vec(), identity }))
    }

    /// Does all of the commit but the rename. From here on, nothing deletes what was written.
    pub(crate) fn stage(&mut self) -> io::Result<()> {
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
        let linked = hidden_names().make_in(folder_of(&self.target), |name| self.link(name))?;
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

/// Lets another process open an [`OutputFile`] that is not committed yet. Send it as a `Value`.
#[derive(Clone, Debug, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Ticket {
    path: Vec<u8>,
    identity: [i128; 2],
}

impl Ticket {
    /// Opens the file for writing, or gives `None` if this process cannot reach it.
    ///
    /// Every holder must have opened it before anyone writes to it.
    pub fn open(&self) -> Option<File> {
        let path = PathBuf::from(OsString::from_vec(self.path.clone()));
        // On another host, the same path may well be some other process's file.
        if identity(&fs::metadata(&path).ok()?) != self.identity {
            return None;
        }
        OpenOptions::new().write(true).open(path).ok()
    }
}

/// Call this on a [`Ticket`]'s file after the last write and before the commit. A network file
/// system reports a full disk only when it is flushed; a nameless draft is not on one.
pub fn confirm_writes(file: &File) -> io::Result<()> {
    let status = file.metadata()?;
    if status.is_file() && status.nlink() > 0 { file.sync_data() } else { Ok(()) }
}

fn identity(file: &Metadata) -> [i128; 2] {
    [file.ino().into(), i128::from(file.mtime()) * 1_000_000_000 + i128::from(file.mtime_nsec())]
}

fn create_draft(folder: &Path) -> io::Result<(File, Draft)> {
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    match rustix::fs::open(folder, flags, Mode::from_raw_mode(0o666)) {
        Ok(file) => Ok((file.into(), Draft::Nameless)),
        Err(Errno::OPNOTSUPP) => {
            let named =
                hidden_names().permissions(Permissions::from_mode(0o666)).tempfile_in(folder);
            let (file, path) = named?.into_parts();
            Ok((file, Draft::Hidden(path)))
        }
        Err(error) => Err(error.into()),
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

fn hidden_names() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".rankwire-");
    builder
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{FileExt, symlink};

    use super::*;

    fn replace(path: &Path, text: &str) {
        let mut output = OutputFile::create(path).unwrap();
        output.write_all(text.as_bytes()).unwrap();
        output.commit().unwrap();
    }

    #[test]
    fn every_placeholder_becomes_the_rank() {
        let pattern = Path::new("d{rank}/{rank}.{ran}");
        assert!(is_per_rank(pattern));
        assert_eq!(for_rank(pattern, 12), Path::new("d12/12.{ran}"));
        assert!(!is_per_rank(&for_rank(pattern, 12)));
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
    fn a_ticket_opens_its_own_file_and_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        let mut output = OutputFile::create(&path).unwrap();
        let ticket = output.ticket().unwrap().unwrap();
        assert!(Ticket { identity: [0, 0], ..ticket.clone() }.open().is_none());
        ticket.open().unwrap().write_all_at(b"two", 3).unwrap();
        output.write_all(b"one").unwrap();
        output.commit().unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"onetwo");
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
    fn folders_are_refused_at_once() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["", "missing/", "missing/out"] {
            assert!(OutputFile::create(&folder.path().join(name)).is_err(), "{name:?}");
        }
    }
}
