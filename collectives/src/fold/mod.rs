//! The local work of collectives, done in slices so that no poll holds its thread for long.

mod sink;

use futures_lite::future::yield_now;
use rankwire_runtime::error;
use rankwire_runtime::memory::{BytesMut, Pool};
use rankwire_runtime::payload::{Parcel, even_part};
pub(crate) use sink::{Side, fold_from};

use crate::{Payload, Result};

/// A task gives up its thread after touching this many bytes.
const SLICE: usize = 256 << 10;
/// Many inputs are folded this many bytes at a time, so that the result stays in the cache.
const BLOCK: usize = 16 << 10;

/// An operator on arrays whose element type is known only at run time.
pub trait Kernel: Send + Sync {
    /// The size and the alignment of an element.
    fn layout(&self) -> (usize, usize);
    /// Whether its operands may be swapped.
    fn commutes(&self) -> bool;
    /// Whether every order of combining gives the same bits.
    fn is_exact(&self) -> bool;
    /// A copy that a link may run, unless this is an operator of the user's.
    fn for_link(&self) -> Option<Box<dyn Kernel>>;
    /// `out = left op right`.
    fn combine(&self, out: &mut [u8], left: &[u8], right: &[u8]);
    /// `left = left op right`.
    fn absorb(&self, left: &mut [u8], right: &[u8]);
}

/// An operator together with the type of the arrays that its reductions take and give.
pub(crate) trait Reducer: Send + Sync + 'static {
    type Array: Payload;

    fn kernel(&self) -> &dyn Kernel;
    /// Combines two arrays that are too short to hold a thread up, in the place of the first if it is not shared.
    fn absorb_short(&self, left: Self::Array, right: &Self::Array) -> Self::Array;
}

/// Counts bytes, and yields after each slice.
#[derive(Default)]
struct Pace(usize);

impl Pace {
    async fn did(&mut self, bytes: usize) {
        self.0 += bytes;
        if self.0 >= SLICE {
            self.0 = 0;
            yield_now().await;
        }
    }
}

/// Other bytes of the same type.
pub(crate) fn like(model: &Parcel, bytes: impl Into<rankwire_runtime::memory::Bytes>) -> Parcel {
    Parcel { kind: model.kind, bytes: bytes.into(), trace: None }
}

/// Part `part` of an array, as `split_even` cuts it.
pub(crate) fn part(kernel: &dyn Kernel, array: &Parcel, part: usize, parts: usize) -> Parcel {
    let (size, _) = kernel.layout();
    let elements = even_part(array.bytes.len() / size, part, parts);
    like(array, array.bytes.slice(elements.start * size..elements.end * size))
}

/// Checks that an array has the length of the others, and aligns it.
#[inline(always)]
fn prepare(array: &mut Parcel, len: usize, align: usize) -> Result<()> {
    check_length(array.bytes.len(), len)?;
    array.bytes = std::mem::take(&mut array.bytes).aligned(align);
    Ok(())
}

#[inline(always)]
pub(crate) fn check_length(sent: usize, len: usize) -> Result<()> {
    if sent == len { Ok(()) } else { Err(other_length(sent, len)) }
}

#[cold]
fn other_length(sent: usize, len: usize) -> crate::Error {
    error::invalid(format!("a rank sent {sent} bytes to be combined with {len}"))
}

/// Combines two arrays that are too short to hold a thread up. The first is this rank's own.
#[inline(always)]
fn fold_short(
    pool: &Pool,
    kernel: &dyn Kernel,
    mut mine: Parcel,
    mut other: Parcel,
    theirs: Side,
) -> Result<Parcel> {
    let ((_, align), len) = (kernel.layout(), mine.bytes.len());
    prepare(&mut other, len, align)?;
    if len > 0 {
        prepare(&mut mine, len, align)?;
        let (mut result, [left, right]) = (
            pool.allocate(len, align)?,
            if theirs == Side::Left { [&other, &mine] } else { [&mine, &other] },
        );
        kernel.combine(&mut result, &left.bytes, &right.bytes);
        mine.bytes = result.freeze();
    }
    mine.trace = None;
    Ok(mine)
}

/// Combines arrays element by element, from left to right.
pub(crate) async fn fold(
    pool: &Pool,
    kernel: &dyn Kernel,
    arrays: &mut [Parcel],
) -> Result<Parcel> {
    let ((size, align), len) = (kernel.layout(), arrays[0].bytes.len());
    arrays.iter_mut().try_for_each(|array| prepare(array, len, align))?;
    let [first, second, rest @ ..] = &*arrays else { return Ok(arrays[0].clone()) };
    let (mut result, mut pace, block) =
        (pool.allocate(len, align)?, Pace::default(), (BLOCK / size).max(1) * size);
    for start in (0..len).step_by(block) {
        let range = start..len.min(start + block);
        kernel.combine(
            &mut result[range.clone()],
            &first.bytes[range.clone()],
            &second.bytes[range.clone()],
        );
        for array in rest {
            kernel.absorb(&mut result[range.clone()], &array.bytes[range.clone()]);
        }
        pace.did(range.len() * arrays.len()).await;
    }
    Ok(like(first, result))
}

pub(crate) async fn copy(target: &mut [u8], source: &[u8]) {
    let mut pace = Pace::default();
    for (target, source) in target.chunks_mut(SLICE).zip(source.chunks(SLICE)) {
        target.copy_from_slice(source);
        pace.did(source.len()).await;
    }
}

/// Joins parts in pooled memory.
pub(crate) async fn concat(pool: &Pool, parts: &[Parcel]) -> Result<BytesMut> {
    let mut whole = pool.allocate(parts.iter().map(|part| part.bytes.len()).sum(), 1)?;
    let (mut at, mut pace) = (0, Pace::default());
    for part in parts {
        copy(&mut whole[at..][..part.bytes.len()], &part.bytes).await;
        at += part.bytes.len();
        pace.did(part.bytes.len() % SLICE).await;
    }
    Ok(whole)
}

/// Copies a large parcel into the pool if it is not there, so that many can read the one copy.
#[inline(always)]
pub(crate) async fn shareable(pool: &Pool, parcel: Parcel) -> Parcel {
    if pool.would_share(&parcel.bytes)
        && let Ok(copy) = Box::pin(concat(pool, std::slice::from_ref(&parcel))).await
    {
        return like(&parcel, copy);
    }
    parcel
}
