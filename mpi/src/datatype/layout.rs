//! Where a datatype's bytes lie, in a form that can be walked from any offset.
//!
//! It is a tree that is as small as the calls that made it, however many bytes it selects. Neighbouring runs
//! are merged as it is built, so types that select the same bytes in other words are copied equally fast.

use std::sync::Arc;

/// `count` runs of `len` bytes, each `stride` bytes after the one before.
#[derive(Clone, Copy)]
pub(crate) struct Runs {
    pub offset: isize,
    pub len: usize,
    pub stride: isize,
    pub count: usize,
}

#[derive(Clone, Default)]
pub(super) struct Layout {
    offset: isize,
    size: usize,
    shape: Shape,
}

#[derive(Clone, Default)]
enum Shape {
    #[default]
    Run,
    Repeat {
        stride: isize,
        unit: Arc<Layout>,
    },
    /// Each part with the size of all up to its end.
    Sequence(Arc<[(usize, Layout)]>),
}

impl Runs {
    #[inline(always)]
    pub(crate) fn size(self) -> usize {
        self.len * self.count
    }
}

impl Layout {
    pub(super) fn run(size: usize) -> Self {
        Self { size, ..Self::default() }
    }

    #[inline(always)]
    pub(super) fn size(&self) -> usize {
        self.size
    }

    /// Where its bytes start, if they are one run.
    #[inline(always)]
    pub(super) fn start_of_run(&self) -> Option<isize> {
        matches!(self.shape, Shape::Run).then_some(self.offset)
    }

    pub(super) fn shift(self, bytes: isize) -> Self {
        Self { offset: self.offset.wrapping_add(bytes), ..self }
    }

    /// The caller has checked that the size does not overflow.
    pub(super) fn repeat(&self, count: usize, stride: isize) -> Self {
        let size = self.size * count;
        let continues = match &self.shape {
            Shape::Run => Some(self.size as isize),
            Shape::Repeat { stride, unit } => stride.checked_mul((self.size / unit.size) as isize),
            Shape::Sequence(_) => None,
        };
        match size {
            0 => Self::default(),
            _ if count == 1 || continues == Some(stride) => Self { size, ..self.clone() },
            _ => {
                Self { offset: 0, size, shape: Shape::Repeat { stride, unit: self.clone().into() } }
            }
        }
    }

    pub(super) fn join(parts: impl IntoIterator<Item = Self>) -> Self {
        let (mut joined, mut size) = (Vec::<(usize, Self)>::new(), 0);
        for part in parts.into_iter().filter(|part| part.size > 0) {
            size += part.size;
            if !joined.last_mut().is_some_and(|(_, last)| last.absorb(&part)) {
                joined.push((0, part));
            }
            joined.last_mut().expect("it has the part").0 = size;
        }
        match joined.len() {
            0 | 1 => joined.pop().unwrap_or_default().1,
            _ => Self { offset: 0, size, shape: Shape::Sequence(joined.into()) },
        }
    }

    /// Grows by a run that follows it directly, and returns whether it has.
    fn absorb(&mut self, next: &Self) -> bool {
        let end = self.start_of_run().map(|start| start.wrapping_add(self.size as isize));
        let follows = end.is_some() && end == next.start_of_run();
        self.size += if follows { next.size } else { 0 };
        follows
    }

    /// Visits the runs of `len` bytes, after the first `skip`, of copies of this that lie `stride` bytes apart.
    pub(super) fn walk_copies(
        &self,
        (mut base, stride): (isize, isize),
        (skip, mut len): (usize, usize),
        visit: &mut impl FnMut(Runs),
    ) {
        if skip > 0 {
            base = base.wrapping_add((skip / self.size) as isize * stride);
            if let skip @ 1.. = skip % self.size {
                let first = len.min(self.size - skip);
                self.walk(base, (skip, first), visit);
                (base, len) = (base.wrapping_add(stride), len - first);
            }
        }
        if let (Shape::Run, count @ 1..) = (&self.shape, len / self.size) {
            visit(Runs { offset: base.wrapping_add(self.offset), len: self.size, stride, count });
            (base, len) = (base.wrapping_add(count as isize * stride), len - count * self.size);
        }
        while len > 0 {
            self.walk(base, (0, len.min(self.size)), visit);
            (base, len) = (base.wrapping_add(stride), len.saturating_sub(self.size));
        }
    }

    #[inline(always)]
    fn walk(&self, base: isize, (skip, len): (usize, usize), visit: &mut impl FnMut(Runs)) {
        let base = base.wrapping_add(self.offset);
        match &self.shape {
            Shape::Run => {
                visit(Runs { offset: base.wrapping_add(skip as isize), len, stride: 0, count: 1 })
            }
            Shape::Repeat { stride, unit } => unit.walk_copies((base, *stride), (skip, len), visit),
            Shape::Sequence(parts) => walk_sequence(parts, base, (skip, len), visit),
        }
    }
}

fn walk_sequence(
    parts: &[(usize, Layout)],
    base: isize,
    (skip, len): (usize, usize),
    visit: &mut impl FnMut(Runs),
) {
    let first = if skip == 0 { 0 } else { parts.partition_point(|&(end, _)| end <= skip) };
    let (mut at, stop) = (skip, skip + len);
    for (end, part) in &parts[first..] {
        if at >= stop {
            break;
        }
        part.walk(base, (at - (end - part.size), stop.min(*end) - at), visit);
        at = *end;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A layout, and the place of each of its bytes.
    fn random(rng: &mut fastrand::Rng, depth: usize) -> (Layout, Vec<isize>) {
        let shift = rng.isize(-2..3) * 4;
        let (layout, places) = match if depth == 0 { 0 } else { rng.u8(..3) } {
            0 => {
                let size = rng.isize(0..3) * 4;
                (Layout::run(size as usize), (0..size).collect())
            }
            1 => {
                let ((unit, places), count, stride) =
                    (random(rng, depth - 1), rng.isize(0..4), rng.isize(-3..7) * 4);
                let all = (0..count).flat_map(|nth| places.iter().map(move |at| at + nth * stride));
                (unit.repeat(count as usize, stride), all.collect())
            }
            _ => {
                let (parts, places): (Vec<_>, Vec<_>) =
                    (0..rng.u8(..4)).map(|_| random(rng, depth - 1)).unzip();
                (Layout::join(parts), places.concat())
            }
        };
        (layout.shift(shift), places.into_iter().map(|at| at + shift).collect())
    }

    #[test]
    fn any_piece_of_any_layout_is_where_its_definition_puts_it() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let (layout, places) = random(&mut rng, 4);
            assert_eq!(layout.size(), places.len());
            let places =
                Vec::from_iter((0..3).flat_map(|nth| places.iter().map(move |at| at + 100 * nth)));
            let Some(skip) = rng.choice(0..places.len()) else { continue };
            let (len, mut walked) = (rng.usize(1..=places.len() - skip), Vec::new());
            layout.walk_copies((0, 100), (skip, len), &mut |runs: Runs| {
                let starts = (0..runs.count as isize).map(|nth| runs.offset + nth * runs.stride);
                walked.extend(starts.flat_map(|start| start..start + runs.len as isize));
            });
            assert_eq!(walked, places[skip..][..len]);
        }
    }

    #[test]
    fn rows_that_touch_become_one_run() {
        let row = Layout::join([Layout::run(8), Layout::run(4).repeat(2, 4).shift(8)]);
        assert_eq!(row.repeat(1 << 30, 16).start_of_run(), Some(0));
        assert_eq!(row.repeat(2, 20).start_of_run(), None);
    }
}
