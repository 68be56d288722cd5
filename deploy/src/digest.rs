//! The content hash under which shipped files are cached.

use std::io;
use std::os::unix::ffi::OsStrExt;

use ring::digest::{Context, SHA256};

use crate::protocol::BundleEntry;

/// Starts every key.
pub const PREFIX: &str = "rankwire-shipped-";

/// Hashes the files' names, sizes and modes, and then the contents that are written to it.
pub struct Digest(Context);

impl Digest {
    pub fn new(files: &[BundleEntry]) -> Self {
        let mut context = Context::new(&SHA256);
        context.update(&files.len().to_le_bytes());
        for file in files {
            context.update(file.name.as_bytes());
            context.update(&[0, u8::from(file.executable)]);
            context.update(&file.size.to_le_bytes());
        }
        Self(context)
    }

    pub fn key(self) -> String {
        let hash = self.0.finish();
        let half = hash.as_ref().first_chunk().expect("SHA-256 has 32 bytes");
        format!("{PREFIX}{:032x}", u128::from_be_bytes(*half))
    }
}

impl io::Write for Digest {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
