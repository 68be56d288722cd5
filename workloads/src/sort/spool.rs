//! Holds a rank's sorted share until its offset in the output is known, or until rank 0 asks for
//! it.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use memmap2::MmapMut;
use rankwire::{Buffer, Comm};

use super::temp_dir::TempDir;
use crate::fault::{Fault, IoContext};
use crate::host::reserve;

/// The first bytes stay in memory, and the rest go to a file that has no name.
pub struct Spool {
    memory: MmapMut,
    overflow: Option<File>,
    folder: TempDir,
    len: u64,
}

impl Spool {
    pub fn new(memory: usize, folder: TempDir) -> Result<Self, Fault> {
        let memory = reserve(memory).to(format_args!("reserve {memory} bytes of memory"))?;
        Ok(Self { memory, overflow: None, folder, len: 0 })
    }

    pub fn bytes_on_disk(&self) -> u64 {
        self.len.saturating_sub(self.memory.len() as u64)
    }

    pub fn append(&mut self, text: &[u8]) -> Result<(), Fault> {
        let mut free = self.memory.get_mut(self.len as usize..).unwrap_or_default();
        let rest = &text[free.write(text).expect("a slice takes what fits")..];
        self.len += text.len() as u64;
        if rest.is_empty() {
            return Ok(());
        }
        let file = match &mut self.overflow {
            Some(file) => file,
            none => none.insert(self.folder.create_file()?),
        };
        self.folder.context(file.write_all(rest))
    }

    /// All the bytes, `size` at a time.
    pub fn blocks(
        &self,
        comm: &Comm,
        size: usize,
    ) -> impl Iterator<Item = Result<Buffer<u8>, Fault>> {
        (0..self.len).step_by(size).map(move |offset| {
            let mut block = comm.buffer_for_overwrite(size.min((self.len - offset) as usize));
            self.read_at(&mut block, offset).map(|()| block.freeze())
        })
    }

    fn read_at(&self, mut block: &mut [u8], offset: u64) -> Result<(), Fault> {
        let held = self.memory.get(offset as usize..).unwrap_or_default();
        let copied = block.write(held).expect("a slice takes what fits");
        let Some(file) = self.overflow.as_ref().filter(|_| !block.is_empty()) else {
            return Ok(());
        };
        self.folder
            .context(file.read_exact_at(block, offset + copied as u64 - self.memory.len() as u64))
    }
}
