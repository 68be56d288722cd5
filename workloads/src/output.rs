//! Output files that appear whole or not at all, and paths that name a file per rank.

use std::ffi::OsString;
use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags};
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
/// be replaced and is written directly. Writes are not buffered, and errors do not name the path.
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

    /// What other ranks need to write their parts at offsets; `None` for a device or a pipe.
    pub fn ticket(&self) -> io::Result<Option<Ticket>> {
        let path = match &self.draft {
            Draft::Nameless => descriptor_path(&self.file),
            Draft::Hidden(path) => path.to_path_buf(),
            Draft::InPlace => return Ok(None),
        };
        let identity = identity(&self.file.metadata()?);
        Ok(Some(Ticket { path: path.into_os_string().into_vec(), identity }))
    }

    /// Puts the file in the old one's place, in one step. It does not wait for a local disk.
    pub fn commit(self) -> io::Result<()> {
        let hidden = match self.draft {
            Draft::InPlace => return Ok(()),
            Draft::Hidden(path) => {
                confirm_writes(&self.file)?;
                path
            }
            Draft::Nameless => {
                let source = descriptor_path(&self.file);
                let link = |name: &Path| {
                    rustix::fs::linkat(CWD, &source, CWD, name, AtFlags::SYMLINK_FOLLOW)
                        .map_err(io::Error::from)
                };
                match link(&self.target) {
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                    linked => return linked,
                }
                // A link cannot replace a file, so it takes a rename straight after.
                hidden_names().make_in(folder_of(&self.target), link)?.into_temp_path()
            }
        };
        hidden.persist(&self.target).map_err(|failed| failed.error)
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

/// Unlike `canonicalize`, this also follows a link to a file that does not exist yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    while let Ok(next) = fs::read_link(&path) {
        path = folder_of(&path).join(next);
    }
    Ok(path)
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
    fn folders_are_refused_at_once() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["", "missing/", "missing/out"] {
            assert!(OutputFile::create(&folder.path().join(name)).is_err(), "{name:?}");
        }
    }
}
