//! A host's folder of shipped files, one subfolder for each content hash.
//!
//! A bundle is written under a name of its own and renamed when whole, and the first rename wins.
//! So jobs that run at once, or hosts that share a home, never see half a file or replace one in use.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow, ensure};
use tempfile::TempDir;

use crate::digest::{Digest, PREFIX};
use crate::protocol::Bundle;

/// What no job has used for this long is removed.
const KEEP: Duration = Duration::from_secs(30 * 24 * 3600);

/// Every cached file gets this modification time. Any other time shows that something has written
/// to the file.
const SEALED: Duration = Duration::from_secs(1_000_000_000);

pub struct Cache {
    root: PathBuf,
    arriving: Option<Arriving>,
}

struct Arriving {
    bundle: Bundle,
    folder: TempDir,
    digest: Digest,
    /// How many files have been created.
    created: usize,
    /// The last of them, and how many bytes it lacks.
    open: Option<(File, u64)>,
}

impl Cache {
    pub fn new(root: PathBuf) -> Self {
        Self { root, arriving: None }
    }

    pub fn folder(&self, key: &str) -> PathBuf {
        self.root.join(key)
    }

    /// Says whether the bundle is here. If not, its bytes are to follow.
    pub fn offer(&mut self, bundle: Bundle) -> anyhow::Result<bool> {
        let root = &self.root;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(root).map_err(self.blame())?;
        ensure!(
            fs::metadata(root)?.uid() == rustix::process::geteuid().as_raw(),
            "{} belongs to another user. Choose another folder with --cache",
            root.display()
        );
        let folder = self.folder(&bundle.key);
        if is_intact(&folder, &bundle) {
            let _ = File::open(folder).and_then(|folder| folder.set_modified(SystemTime::now()));
            return Ok(true);
        }
        let prefix = format!("{}.", bundle.key);
        let folder = TempDir::with_prefix_in(prefix, root).map_err(self.blame())?;
        let digest = Digest::new(&bundle.files);
        self.arriving = Some(Arriving { bundle, folder, digest, created: 0, open: None });
        self.store(&[])
    }

    /// Takes the next bytes of the offered bundle, and says whether it is now whole.
    pub fn store(&mut self, bytes: &[u8]) -> anyhow::Result<bool> {
        let mut arriving = self.arriving.take().context("no files were offered")?;
        if !arriving.write(bytes).map_err(self.blame())? {
            self.arriving = Some(arriving);
            return Ok(false);
        }
        let Arriving { bundle, folder, digest, .. } = arriving;
        ensure!(digest.key() == bundle.key, "a file changed while it was being shipped");
        let place = self.folder(&bundle.key);
        let publish = || {
            fs::rename(&folder, &place)
                .or_else(|error| if is_intact(&place, &bundle) { Ok(()) } else { Err(error) })
        };
        if publish().is_err() {
            // A damaged copy is in the way. Another job may be replacing it too.
            let aside = TempDir::with_prefix_in(format!("{}.", bundle.key), &self.root)?;
            let _ = fs::rename(&place, &aside);
            publish().map_err(self.blame())?;
        }
        Ok(true)
    }

    fn blame(&self) -> impl Fn(io::Error) -> anyhow::Error + use<> {
        let root = self.root.display().to_string();
        move |error| anyhow!("cannot store files in {root}: {error}. Choose a folder with --cache")
    }

    /// Removes old bundles. The user chooses the root, so only folders that this program made for
    /// this user are touched.
    pub fn prune(&self) {
        for entry in fs::read_dir(&self.root).into_iter().flatten().flatten() {
            let ours = entry.file_name().to_str().is_some_and(|name| name.starts_with(PREFIX));
            let Ok(about) = entry.metadata() else { continue };
            let age = about.modified().map(|at| at.elapsed());
            let is_old = matches!(age, Ok(Ok(age)) if age > KEEP);
            if ours && is_old && about.uid() == rustix::process::geteuid().as_raw() {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
    }
}

impl Arriving {
    /// Says whether every file is now whole.
    fn write(&mut self, mut bytes: &[u8]) -> io::Result<bool> {
        self.digest.write_all(bytes)?;
        loop {
            if let Some((file, lacks)) = &mut self.open {
                let (now, later) = bytes.split_at((*lacks).min(bytes.len() as u64) as usize);
                file.write_all(now)?;
                (bytes, *lacks) = (later, *lacks - now.len() as u64);
                if *lacks > 0 {
                    return Ok(false);
                }
                file.set_modified(SystemTime::UNIX_EPOCH + SEALED)?;
            }
            self.open = None;
            let Some(entry) = self.bundle.files.get(self.created) else { return Ok(true) };
            let path = self.folder.path().join(&entry.name);
            self.created += 1;
            if entry.is_folder() {
                fs::create_dir_all(path)?;
                continue;
            }
            fs::create_dir_all(path.parent().unwrap_or(&path))?;
            let mode = if entry.executable { 0o500 } else { 0o400 };
            let file = File::options().write(true).create_new(true).mode(mode).open(path)?;
            self.open = Some((file, entry.size));
        }
    }
}

fn is_intact(folder: &Path, bundle: &Bundle) -> bool {
    folder.is_dir()
        && bundle.files.iter().all(|entry| {
            fs::metadata(folder.join(&entry.name)).is_ok_and(|about| {
                entry.is_folder()
                    || about.len() == entry.size && about.mtime() == SEALED.as_secs() as i64
            })
        })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::BundleEntry;

    fn bundle(contents: &[u8]) -> Bundle {
        let entry = |name: &str, size| BundleEntry { name: name.into(), size, executable: false };
        let files = vec![entry("a", 2), entry("empty", 0), entry("sub/b", 3)];
        let mut digest = Digest::new(&files);
        digest.write_all(contents).unwrap();
        Bundle { key: digest.key(), files }
    }

    #[test]
    fn two_agents_may_store_the_same_bundle_at_once() {
        let root = TempDir::new().unwrap();
        let [mut one, mut two] = [(); 2].map(|()| Cache::new(root.path().into()));
        assert!(!one.offer(bundle(b"aabbb")).unwrap() && !two.offer(bundle(b"aabbb")).unwrap());
        assert!(!one.store(b"aab").unwrap());
        assert!(two.store(b"aabbb").unwrap() && one.store(b"bb").unwrap());
        assert_eq!(fs::read(one.folder(&bundle(b"aabbb").key).join("sub/b")).unwrap(), b"bbb");
        assert_eq!(fs::read_dir(&root).unwrap().count(), 1);
        assert!(one.offer(bundle(b"aabbb")).unwrap());
    }

    #[test]
    fn wrong_bytes_are_not_kept_and_a_changed_copy_is_replaced() {
        let root = TempDir::new().unwrap();
        let mut cache = Cache::new(root.path().into());
        cache.offer(bundle(b"aabbb")).unwrap();
        assert!(cache.store(b"aabbX").is_err());
        let file = cache.folder(&bundle(b"aabbb").key).join("a");
        for _ in 0..2 {
            assert!(!cache.offer(bundle(b"aabbb")).unwrap() && cache.store(b"aabbb").unwrap());
            assert_eq!(fs::read(&file).unwrap(), b"aa");
            fs::remove_file(&file).unwrap();
            fs::write(&file, "zz").unwrap();
        }
    }

    #[test]
    fn only_old_bundles_are_pruned() {
        let root = TempDir::new().unwrap();
        let (old, recent) = (bundle(b"old").key, bundle(b"recent").key);
        for (name, age) in [(&*old, 2 * KEEP), (&*recent, KEEP / 2), ("thesis", 2 * KEEP)] {
            let path = root.path().join(name);
            fs::create_dir(&path).unwrap();
            File::open(path).unwrap().set_modified(SystemTime::now() - age).unwrap();
        }
        Cache::new(root.path().into()).prune();
        let kept = [&*old, &*recent, "thesis"].map(|name| root.path().join(name).exists());
        assert_eq!(kept, [false, true, true]);
    }
}
