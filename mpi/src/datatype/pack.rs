//! Packing by the program itself. The packed form is the data alone, as in a message.

use super::{Datatype, Triple};
use crate::Result;
use crate::communicator::Comm;
use crate::edge::Address;

/// Takes the next `len` bytes of a packed buffer of `size` bytes.
pub(super) fn advance(
    packed: Address,
    size: i64,
    position: &mut i64,
    len: usize,
) -> Result<Address> {
    let at = *position;
    ensure!(at >= 0 && size >= 0, ERR_ARG, "the position {at} or the size {size} is negative");
    ensure!(len == 0 || !packed.is_null(), ERR_ARG, "the packed buffer is a null pointer");
    ensure!(
        len as i64 <= size - at,
        ERR_TRUNCATE,
        "{len} bytes from position {at} on do not fit a buffer of {size}"
    );
    *position += len as i64;
    Ok(packed.offset(at as isize))
}

pub fn pack(data: Triple, packed: Address, size: i64, position: &mut i64, _: &Comm) -> Result<()> {
    let data = data.check()?;
    advance(packed, size, position, data.len())?
        .with_bytes_mut(data.len(), |into| data.pack(0, into));
    Ok(())
}

pub fn unpack(
    packed: Address,
    size: i64,
    position: &mut i64,
    data: Triple,
    _: &Comm,
) -> Result<()> {
    let data = data.check()?;
    advance(packed, size, position, data.len())?
        .with_bytes(data.len(), |from| data.unpack(0, from));
    Ok(())
}

pub fn pack_size(count: i64, datatype: &Datatype, _: &Comm) -> Result<i64> {
    crate::error::count(count)?;
    Ok(count.saturating_mul(datatype.size() as i64))
}
