//! A type map as the standard defines it, and the four ways in which every constructor makes one from others.

use std::ops::Range;

use rankwire::untyped::digest;

use super::layout::Layout;
use super::predefined::Basic;
use super::signature::Signature;
use crate::{Error, Result};

#[derive(Clone, Default)]
pub(super) struct Typemap {
    pub layout: Layout,
    pub signature: Signature,
    /// From its first byte of data to the end of its last, if it has any.
    data: Option<Range<isize>>,
    lower: Option<Bound>,
    upper: Option<Bound>,
    /// The strictest of its basic types, or 0.
    align: usize,
    /// Of the steps that have placed its data.
    steps: u64,
}

#[derive(Clone, Copy)]
struct Bound {
    at: isize,
    /// Whether a marker has set it. Such a bound overrides any that follows from data.
    is_marked: bool,
}

fn too_large() -> Error {
    error!(ERR_COUNT, "the datatype would reach over more bytes than an address can tell")
}

fn add(one: isize, other: isize) -> Result<isize> {
    one.checked_add(other).ok_or_else(too_large)
}

/// The distance of so many steps.
pub(super) fn times(count: i64, step: isize) -> Result<isize> {
    step.checked_mul(count as isize).ok_or_else(too_large)
}

impl Bound {
    fn moved(bound: Option<Self>, by: isize) -> Result<Option<Self>> {
        bound.map(|bound| Ok(Self { at: add(bound.at, by)?, ..bound })).transpose()
    }
}

impl Typemap {
    pub(super) fn basic(basic: &'static Basic) -> Self {
        let size = basic.size() as isize;
        Self {
            layout: Layout::run(basic.size()),
            signature: Signature::of(basic),
            data: Some(0..size),
            lower: Some(Bound { at: 0, is_marked: false }),
            upper: Some(Bound { at: size, is_marked: false }),
            align: basic.width,
            steps: basic.handle.into(),
        }
    }

    /// `MPI_LB` or `MPI_UB`.
    pub(super) fn marker(is_upper: bool) -> Self {
        let bound = |is_marked| Some(Bound { at: 0, is_marked });
        Self { lower: bound(!is_upper), upper: bound(is_upper), ..Self::default() }
    }

    #[inline(always)]
    pub(super) fn lb(&self) -> isize {
        self.lower.map_or(0, |bound| bound.at)
    }

    #[inline(always)]
    pub(super) fn ub(&self) -> isize {
        self.upper.map_or(0, |bound| bound.at)
    }

    #[inline(always)]
    pub(super) fn extent(&self) -> isize {
        self.ub().wrapping_sub(self.lb())
    }

    pub(super) fn data(&self) -> Range<isize> {
        self.data.clone().unwrap_or(0..0)
    }

    /// It is equal only for maps with the same types in the same places, and the same bounds.
    pub(super) fn fingerprint(&self) -> u64 {
        digest([self.steps, self.lb() as u64, self.ub() as u64])
    }

    /// Moves the lower bounds by one distance and the upper by another.
    fn stretch(self, down: isize, up: isize) -> Result<Self> {
        let data = self.data.map(|data| Ok::<_, Error>(add(data.start, down)?..add(data.end, up)?));
        let (lower, upper) = (Bound::moved(self.lower, down)?, Bound::moved(self.upper, up)?);
        Ok(Self { data: data.transpose()?, lower, upper, ..self })
    }

    pub(super) fn shift(self, bytes: isize) -> Result<Self> {
        let steps = digest([self.steps, bytes as u64]);
        Self { layout: self.layout.shift(bytes), steps, ..self }.stretch(bytes, bytes)
    }

    /// Copies of it that lie `stride` bytes apart.
    pub(super) fn repeat(&self, count: i64, stride: isize) -> Result<Self> {
        let copies = crate::error::count(count)?;
        if copies == 0 {
            return Ok(Self::default());
        }
        times(count, self.layout.size() as isize)?;
        let last = times(count - 1, stride)?;
        let (layout, signature) =
            (self.layout.repeat(copies, stride), self.signature.repeat(copies));
        let steps = digest([self.steps, count as u64, stride as u64]);
        Self { layout, signature, data: self.data.clone(), steps, ..*self }
            .stretch(last.min(0), last.max(0))
    }

    /// Copies of it that follow each other.
    pub(super) fn contiguous(&self, count: i64) -> Result<Self> {
        self.repeat(count, self.extent())
    }

    pub(super) fn join(parts: impl IntoIterator<Item = Result<Self>>) -> Result<Self> {
        let (mut whole, mut size) = (Self::default(), 0);
        let (mut layouts, mut signatures) = (Vec::new(), Vec::new());
        for part in parts {
            let Self { layout, signature, data, lower, upper, align, steps } = part?;
            if layout.size() > 0 {
                whole.steps = digest([whole.steps, steps, 0, 0]);
            }
            size = add(size, layout.size() as isize)?;
            let union = |one: Range<isize>, other: Range<isize>| {
                one.start.min(other.start)..one.end.max(other.end)
            };
            whole.data = whole.data.into_iter().chain(data).reduce(union);
            whole.lower =
                whole.lower.into_iter().chain(lower).min_by_key(|it| (!it.is_marked, it.at));
            whole.upper =
                whole.upper.into_iter().chain(upper).max_by_key(|it| (it.is_marked, it.at));
            whole.align = whole.align.max(align);
            layouts.push(layout);
            signatures.push(signature);
        }
        Ok(Self { layout: Layout::join(layouts), signature: Signature::join(signatures), ..whole })
    }

    pub(super) fn resize(self, lb: isize, extent: isize) -> Result<Self> {
        let bound = |at| Some(Bound { at, is_marked: true });
        Ok(Self { lower: bound(lb), upper: bound(add(lb, extent)?), ..self })
    }

    /// Rounds the extent up to the alignment, as a C compiler does for a struct, unless a marker has set it.
    pub(super) fn pad(self) -> Result<Self> {
        let padding = match self.upper {
            Some(Bound { is_marked: false, .. }) => {
                self.extent().wrapping_neg().rem_euclid(self.align.max(1) as isize)
            }
            _ => 0,
        };
        Ok(Self { upper: Bound::moved(self.upper, padding)?, ..self })
    }
}
