//! Opens input files, and detects when they change while they are read.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use rustix::fs::Mode;
use rustix::io::Errno;

use super::compression;
use super::path::check_descriptor;

/// How much of each end of a file must stay the same for its growth to count as appending.
const END: u64 = 4 << 10;

/// An open input file. Reading it to its end fails if it has changed in the meantime, unless data
/// was only appended.
#[derive(Debug)]
pub struct InputFile {
    file: File,
    version: Option<Version>,
}

/// The identity and state of a regular file, by which other ranks recognise it.
///
/// It leaves out the device, whose number differs between the hosts that mount one file system.
#[derive(Clone, Copy, Debug, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Version {
    pub len: u64,
    /// Whether its bytes are the data itself, so that ranks can each read a range of it.
    pub is_plain: bool,
    inode: u64,
    modified: [i64; 2],
    /// A checksum of its first and last bytes.
    ends: u32,
}

impl InputFile {
    /// Opens a file, a pipe or a device. Opening a pipe waits for its writer.
    pub fn open(path: &Path) -> io::Result<Self> {
        check_descriptor(path, Mode::RUSR)?;
        Self::new(File::open(path)?)
    }

    /// Wraps `file`, which is read from its current offset. It fails if `file` is a folder.
    pub fn new(file: File) -> io::Result<Self> {
        let status = file.metadata()?;
        if status.is_dir() {
            return Err(Errno::ISDIR.into());
        }
        let version = Version::of(&file, &status)?;
        Ok(Self { file, version })
    }

    /// Opens the file that had this `version`, here or on another rank.
    pub(crate) fn reopen(path: &Path, version: Version) -> io::Result<Self> {
        let file = File::open(path)?;
        if file.metadata()?.ino() != version.inode {
            return Err(io::Error::other(
                "it was replaced as the job began, or is another file on this rank's host. Run \
                 again, and without --shared-fs if the hosts do not share it",
            ));
        }
        let input = Self { file, version: Some(version) };
        input.check_unchanged().map(|()| input)
    }

    /// Returns `None` for an input such as a pipe, whose length is known only at its end.
    pub(crate) fn version(&self) -> Option<Version> {
        self.version
    }

    /// Returns the file, for reads at offsets. Call [`check_unchanged`](Self::check_unchanged)
    /// afterwards.
    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    /// Fails unless the bytes that the file had at first are still there. A log may grow.
    pub(crate) fn check_unchanged(&self) -> io::Result<()> {
        let Some(version) = self.version else { return Ok(()) };
        let now = self.file.metadata()?;
        let is_untouched = (now.len(), modified(&now)) == (version.len, version.modified);
        let has_grown = || {
            now.len() > version.len
                && read_ends(&self.file, version.len)
                    .is_ok_and(|ends| crc32fast::hash(&ends) == version.ends)
        };
        if is_untouched || has_grown() { Ok(()) } else { Err(changed()) }
    }
}

impl Read for InputFile {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        match self.file.read(bytes)? {
            0 => self.check_unchanged().map(|()| 0),
            read => Ok(read),
        }
    }
}

impl Version {
    /// Files in `/proc` and `/sys` report a length of 0, or more than they hold, so they have no
    /// version.
    fn of(file: &File, status: &Metadata) -> io::Result<Option<Self>> {
        let len = status.len();
        if !status.is_file() || len == 0 {
            return Ok(None);
        }
        match read_ends(file, len) {
            Ok(ends) => Ok(Some(Self {
                len,
                is_plain: compression::is_plain(&ends),
                inode: status.ino(),
                modified: modified(status),
                ends: crc32fast::hash(&ends),
            })),
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
            Err(_) if modified(&file.metadata()?) == modified(status) => Ok(None),
            Err(_) => Err(changed()),
        }
    }
}

/// The first and then the last of a file's first `len` bytes.
fn read_ends(file: &File, len: u64) -> io::Result<Vec<u8>> {
    let mut ends = vec![0; len.min(2 * END) as usize];
    let (first, last) = ends.split_at_mut(len.min(END) as usize);
    file.read_exact_at(first, 0)?;
    file.read_exact_at(last, len - last.len() as u64)?;
    Ok(ends)
}

fn modified(file: &Metadata) -> [i64; 2] {
    [file.mtime(), file.mtime_nsec()]
}

fn changed() -> io::Error {
    io::Error::other("it changed while it was being read. Run again once it is complete")
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;
    use std::time::SystemTime;

    use super::*;

    /// Whether a second reader, and then the first, accept the file after `change`.
    fn accepted_after(change: impl Fn(&Path)) -> [bool; 2] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("in");
        let mut file = File::create(&path).unwrap();
        file.write_all(&[b'a'; 20_000]).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        let mut first = InputFile::open(&path).unwrap();
        change(&path);
        let second = InputFile::reopen(&path, first.version().unwrap());
        [second.is_ok(), io::copy(&mut first, &mut io::sink()).is_ok()]
    }

    #[test]
    fn a_file_may_grow_and_do_nothing_else() {
        let open = |path: &Path| File::options().write(true).open(path).unwrap();
        assert_eq!(accepted_after(|_| {}), [true; 2]);
        assert_eq!(
            accepted_after(|path| open(path).write_all_at(b"b", 20_000).unwrap()),
            [true; 2]
        );
        assert_eq!(accepted_after(|path| open(path).write_all_at(b"b", 9000).unwrap()), [false; 2]);
        assert_eq!(accepted_after(|path| open(path).set_len(19_999).unwrap()), [false; 2]);
        assert_eq!(accepted_after(|path| fs::write(path, [b'b'; 30_000]).unwrap()), [false; 2]);
    }

    #[test]
    fn a_replacement_of_the_same_length_and_age_is_another_file() {
        let replace = |path: &Path| {
            let new = path.with_extension("new");
            fs::copy(path, &new).unwrap();
            File::open(&new).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
            fs::rename(new, path).unwrap();
        };
        assert_eq!(accepted_after(replace), [false, true]);
    }
}
