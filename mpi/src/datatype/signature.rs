//! A datatype's signature: the sequence of its basic types, without their places.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::predefined::Basic;

/// A unit, some number of times.
#[derive(Clone, Default)]
pub(super) struct Signature {
    unit: Unit,
    count: usize,
}

#[derive(Clone, Default)]
enum Unit {
    #[default]
    Nothing,
    Basic(&'static Basic),
    Sequence(Arc<Sequence>),
}

struct Sequence {
    parts: Vec<Signature>,
    size: Size,
}

#[derive(Clone, Copy, Default)]
struct Size {
    bytes: usize,
    elements: usize,
}

impl Unit {
    fn size(&self) -> Size {
        match self {
            Self::Nothing => Size::default(),
            Self::Basic(basic) => Size { bytes: basic.size(), elements: 1 },
            Self::Sequence(sequence) => sequence.size,
        }
    }

    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Basic(one), Self::Basic(other)) => one.handle == other.handle,
            (Self::Sequence(one), Self::Sequence(other)) => Arc::ptr_eq(one, other),
            _ => false,
        }
    }
}

impl Signature {
    pub(super) fn of(basic: &'static Basic) -> Self {
        Self { unit: Unit::Basic(basic), count: 1 }
    }

    /// The caller has checked that the size does not overflow.
    pub(super) fn repeat(&self, count: usize) -> Self {
        match self.count * count {
            0 => Self::default(),
            count => Self { count, ..self.clone() },
        }
    }

    pub(super) fn join(all: impl IntoIterator<Item = Self>) -> Self {
        let (mut parts, mut size) = (Vec::<Self>::new(), Size::default());
        for part in all.into_iter().filter(|part| part.count > 0) {
            size.bytes += part.size().bytes;
            size.elements += part.size().elements;
            match parts.last_mut() {
                Some(last) if last.unit.is(&part.unit) => last.count += part.count,
                _ => parts.push(part),
            }
        }
        match parts.len() {
            0 | 1 => parts.pop().unwrap_or_default(),
            _ => Self { unit: Unit::Sequence(Sequence { parts, size }.into()), count: 1 },
        }
    }

    fn size(&self) -> Size {
        let Size { bytes, elements } = self.unit.size();
        Size { bytes: bytes * self.count, elements: elements * self.count }
    }

    /// The part that it is a repetition of.
    pub(super) fn period(&self) -> Self {
        Self { count: self.count.min(1), ..self.clone() }
    }

    /// Visits each run of one basic type, with its length.
    pub(super) fn for_each_run<B>(
        &self,
        visit: &mut impl FnMut(&'static Basic, usize) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        match &self.unit {
            Unit::Nothing => ControlFlow::Continue(()),
            Unit::Basic(basic) => visit(basic, self.count),
            Unit::Sequence(sequence) => (0..self.count).try_for_each(|_| {
                sequence.parts.iter().try_for_each(|part| part.for_each_run(visit))
            }),
        }
    }

    /// The longest start of its endless repetition whose `measure` is at most `limit`.
    fn start(&self, limit: usize, measure: fn(Size) -> usize) -> Size {
        let unit = self.unit.size();
        let whole = limit.checked_div(measure(unit)).unwrap_or(0);
        let mut size =
            Size { bytes: whole.saturating_mul(unit.bytes), elements: whole * unit.elements };
        let Unit::Sequence(sequence) = &self.unit else { return size };
        for part in &sequence.parts {
            let left = limit - measure(size);
            let is_cut = measure(part.size()) > left;
            let more = if is_cut { part.start(left, measure) } else { part.size() };
            size.bytes = size.bytes.saturating_add(more.bytes);
            size.elements += more.elements;
            if is_cut {
                break;
            }
        }
        size
    }

    pub(super) fn elements_in(&self, bytes: usize) -> Option<usize> {
        let start = self.start(bytes, |size| size.bytes);
        (start.bytes == bytes).then_some(start.elements)
    }

    pub(super) fn bytes_of(&self, elements: usize) -> usize {
        self.start(elements, |size| size.elements).bytes
    }
}
