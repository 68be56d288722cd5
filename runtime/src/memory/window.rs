//! Maps the parts of a pool's file that are in use, so that address space follows use.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::mapping::{Contents, Mapping};

/// A window is the whole cells that a range touches, so small blocks share one.
const CELL: usize = 4 << 20;

/// The mapped windows of one file. They may overlap.
pub(crate) struct Windows {
    file: File,
    contents: Contents,
    /// By their cells, each with the time for which it has been unused.
    mapped: FxHashMap<Range<usize>, (Arc<Mapping>, Duration)>,
}

/// A range of the file, which stays mapped for as long as this lives.
pub(crate) struct View {
    window: Arc<Mapping>,
    /// Where the range starts in the window.
    start: usize,
}

impl Windows {
    pub(crate) fn new(file: File, contents: Contents) -> Self {
        Self { file, contents, mapped: FxHashMap::default() }
    }

    pub(super) fn file(&self) -> &File {
        &self.file
    }

    /// The range must not be empty, and must lie in the file.
    pub(crate) fn view(&mut self, offset: usize, len: usize) -> io::Result<View> {
        let cells = offset / CELL..(offset + len).div_ceil(CELL);
        let (first, start) = (cells.start * CELL, offset % CELL);
        if let Some((window, idle)) = self.mapped.get_mut(&cells) {
            *idle = Duration::ZERO;
            return Ok(View { window: window.clone(), start });
        }
        let map = |windows: &Self| {
            Mapping::new(&windows.file, first, cells.len() * CELL, windows.contents)
        };
        let window = Arc::new(map(self).or_else(|_| {
            self.unmap_idle(Duration::ZERO, Duration::ZERO);
            map(self)
        })?);
        self.mapped.insert(cells, (window.clone(), Duration::ZERO));
        Ok(View { window, start })
    }

    /// Lets time pass, and unmaps the windows that have had no view for `idle`.
    pub(crate) fn unmap_idle(&mut self, passed: Duration, idle: Duration) {
        self.mapped.retain(|_, (window, unused)| {
            let is_viewed = Arc::strong_count(window) > 1;
            *unused = if is_viewed { Duration::ZERO } else { *unused + passed };
            is_viewed || *unused < idle
        });
    }
}

impl View {
    #[inline]
    pub(crate) fn start(&self) -> NonNull<u8> {
        let start = self.window.as_mut_ptr().wrapping_add(self.start);
        NonNull::new(start).expect("a mapping is never null")
    }

    pub(super) fn place(&self) -> (&Mapping, usize) {
        (&self.window, self.start)
    }
}
