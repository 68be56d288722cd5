//! ndarray's arrays. A message holds the elements in row-major order, then the length of each axis, and then
//! the number of axes. Those are `u64`s, and come last so that the elements keep their alignment.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use ndarray::{Array, ArrayBase, ArrayRef, ArrayView, ArrayViewMut, Data, Dimension};

use super::{Carried, Element, FromPayload, IntoPayload, Kind, Parcel, Payload};
use crate::error::{self, Result};
use crate::memory::{Bytes, Pool};

const WORD: usize = size_of::<u64>();

/// An immutable array with a shape: the payload that an `ndarray` array or view is sent as.
///
/// It is read in place through [`view`](Self::view) and is cheap to clone. It relates to
/// [`ndarray::Array`] as a [`Buffer`](super::Buffer) relates to a `Vec`.
pub struct ArrayBuffer<T, D> {
    /// Aligned for `T`.
    bytes: Bytes,
    shape: D,
    element: PhantomData<fn() -> T>,
}

impl<T: Element, D: Dimension> ArrayBuffer<T, D> {
    fn copy(array: &ArrayRef<T, D>, pool: &Pool) -> Self {
        const { assert!(size_of::<T>() > 0, "an array's elements need a size") };
        let words = array.shape().iter().copied().chain([array.ndim()]);
        let len = array.len().saturating_mul(size_of::<T>());
        let bytes = pool.allocate(len.saturating_add((array.ndim() + 1) * WORD), align_of::<T>());
        let mut bytes = bytes.unwrap_or_else(|error| panic!("{error}"));
        let (elements, trailer) = bytes.split_at_mut(len);
        if len > 0 {
            ArrayViewMut::from_shape(array.raw_dim(), bytemuck::cast_slice_mut(elements))
                .expect("there is room for every element")
                .assign(array);
        }
        for (place, word) in trailer.as_chunks_mut().0.iter_mut().zip(words) {
            *place = (word as u64).to_le_bytes();
        }
        Self { bytes: bytes.freeze(), shape: array.raw_dim(), element: PhantomData }
    }

    /// Returns a view of the array in standard (row-major) layout, without copying.
    pub fn view(&self) -> ArrayView<'_, T, D> {
        self.try_view().expect("the shape was checked on arrival")
    }

    fn try_view(&self) -> Option<ArrayView<'_, T, D>> {
        let elements = match &self.bytes[..self.bytes.len() - (self.shape.ndim() + 1) * WORD] {
            [] => &[],
            bytes => bytemuck::try_cast_slice(bytes).ok()?,
        };
        ArrayView::from_shape(self.shape.clone(), elements)
            .ok()
            .filter(|view| view.len() == elements.len())
    }
}

fn read_shape<D: Dimension>(bytes: &[u8]) -> Option<D> {
    let words = bytes.as_rchunks::<WORD>().1.iter().rev();
    let mut words = words.map(|&word| usize::try_from(u64::from_le_bytes(word)).ok());
    let axes = words.next()??;
    if axes > words.len() || D::NDIM.is_some_and(|fixed| fixed != axes) {
        return None;
    }
    let mut shape = D::zeros(axes);
    for axis in (0..axes).rev() {
        shape[axis] = words.next()??;
    }
    Some(shape)
}

impl<T, D: Clone> Clone for ArrayBuffer<T, D> {
    fn clone(&self) -> Self {
        Self { bytes: self.bytes.clone(), shape: self.shape.clone(), element: PhantomData }
    }
}

impl<T: Element + fmt::Debug, D: Dimension> fmt::Debug for ArrayBuffer<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

// The shape is never pinned.
impl<T, D> Unpin for ArrayBuffer<T, D> {}

impl<T: Element, D: Dimension + 'static> Payload for ArrayBuffer<T, D> {}

impl<T: Element, D: Dimension> Carried for ArrayBuffer<T, D> {
    fn kind() -> Option<Kind> {
        Some(Kind::array::<T, D>())
    }

    fn into_parcel(self) -> Parcel {
        Parcel { kind: Kind::array::<T, D>(), bytes: self.bytes, trace: None }
    }

    fn parts(&self) -> (Kind, Cow<'_, Bytes>) {
        (Kind::array::<T, D>(), Cow::Borrowed(&self.bytes))
    }

    fn from_parcel(Parcel { bytes, .. }: Parcel, _: usize) -> Result<Self> {
        let array = read_shape(&bytes).map(|shape| Self {
            bytes: bytes.aligned(align_of::<T>()),
            shape,
            element: PhantomData,
        });
        array.filter(|array| array.try_view().is_some()).ok_or_else(|| {
            error::invalid(format!("the shape of an {} does not fit it", Kind::array::<T, D>()))
        })
    }
}

impl<T: Element, D: Dimension + 'static> IntoPayload for ArrayBuffer<T, D> {
    type Payload = Self;

    fn into_payload(self, _: &Pool) -> Self {
        self
    }
}

macro_rules! copied {
    ($([$($storage:ident)?] $array:ty),*) => {$(
        impl<T: Element, D: Dimension + 'static $(, $storage: Data<Elem = T>)?> IntoPayload for $array {
            type Payload = ArrayBuffer<T, D>;

            fn into_payload(self, pool: &Pool) -> ArrayBuffer<T, D> {
                ArrayBuffer::copy(&self, pool)
            }
        }
    )*};
}

copied!([S] ArrayBase<S, D, T>, [S] &ArrayBase<S, D, T>, [] &ArrayRef<T, D>);

impl<T: Element, D: Dimension + 'static> FromPayload for Array<T, D> {
    fn from_payload(array: ArrayBuffer<T, D>) -> Self {
        array.view().to_owned()
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{Ix2, IxDyn};

    use super::*;

    fn shape<D: Dimension>(words: &[u64]) -> Option<Vec<usize>> {
        let bytes = Bytes::from_vec(Vec::from_iter(words.iter().map(|word| word.to_le())));
        let parcel = Parcel { kind: Kind::packed(), bytes, trace: None };
        Some(ArrayBuffer::<u64, D>::from_parcel(parcel, 0).ok()?.view().shape().to_vec())
    }

    #[test]
    fn a_shape_that_does_not_fit_its_elements_is_refused() {
        assert_eq!(shape::<Ix2>(&[7, 7, 1, 2, 2]), Some(vec![1, 2]));
        let huge = u64::MAX;
        let broken: [&[u64]; 6] =
            [&[], &[huge], &[7, 1, 2, 2], &[7, 7, 7, 1, 2, 2], &[huge, huge, 2], &[0, huge, 2]];
        for words in broken {
            assert_eq!((shape::<Ix2>(words), shape::<IxDyn>(words)), (None, None), "{words:?}");
        }
        assert_eq!(shape::<Ix2>(&[7, 1, 1]), None);
    }
}
