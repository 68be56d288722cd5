//! The memory that holds a rank's cells.

use std::fmt;
use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

use super::Error;
use crate::host;

/// An array of stencil cells, which dereferences to `[i64]`.
///
/// The array uses huge pages where Linux grants them, because the page faults of small pages take
/// longer than a hundred steps.
pub struct Cells {
    memory: MmapMut,
    len: usize,
}

impl Cells {
    /// Creates the array `A[i] = i` of `len` cells, or fails with [`Error::TooLarge`].
    pub fn generated(len: usize) -> Result<Self, Error> {
        let _span = tracing::info_span!("generate", len).entered();
        let mut cells = Self::zeroed(len)?;
        cells.iter_mut().zip(0..).for_each(|(cell, value)| *cell = value);
        Ok(cells)
    }

    /// Creates a copy of `values`, or fails with [`Error::TooLarge`].
    pub fn copy_of(values: &[i64]) -> Result<Self, Error> {
        let mut cells = Self::zeroed(0)?;
        cells.extend(values)?;
        Ok(cells)
    }

    pub(super) fn zeroed(len: usize) -> Result<Self, Error> {
        let bytes = len.checked_mul(size_of::<i64>());
        let memory = (bytes.filter(|&bytes| host::could_hold(bytes as u128)))
            .and_then(|bytes| host::reserve(bytes.max(size_of::<i64>())).ok())
            .ok_or(Error::TooLarge { cells: len })?;
        Ok(Self { memory, len })
    }

    /// Changes the length and keeps the memory. The values of new cells are unspecified.
    pub(super) fn set_len(&mut self, len: usize) -> Result<(), Error> {
        if len > self.memory.len() / size_of::<i64>() {
            // Pages cost nothing until they are written, so room to spare is free.
            let mut larger = Self::zeroed(len.max(4 * self.len)).or_else(|_| Self::zeroed(len))?;
            larger[..self.len].copy_from_slice(self);
            *self = larger;
        }
        self.len = len;
        Ok(())
    }

    pub(super) fn extend(&mut self, values: &[i64]) -> Result<(), Error> {
        let old = self.len;
        self.set_len(old + values.len())?;
        self[old..].copy_from_slice(values);
        Ok(())
    }
}

impl Deref for Cells {
    type Target = [i64];

    fn deref(&self) -> &[i64] {
        &bytemuck::cast_slice(&self.memory)[..self.len]
    }
}

impl DerefMut for Cells {
    fn deref_mut(&mut self) -> &mut [i64] {
        &mut bytemuck::cast_slice_mut(&mut self.memory)[..self.len]
    }
}

impl fmt::Debug for Cells {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.deref().fmt(f)
    }
}
