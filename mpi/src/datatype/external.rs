//! The portable representation external32: big-endian numbers of fixed widths.

use std::ops::ControlFlow;

use super::pack::advance;
use super::predefined::Basic;
use super::{Buffer, Datatype, Number, Triple};
use crate::Result;
use crate::edge::{Address, long_double};

fn external_size(datarep: &[u8], count: usize, datatype: &Datatype) -> Result<usize> {
    ensure!(
        datarep == b"external32",
        ERR_UNSUPPORTED_DATAREP,
        "the only representation is external32"
    );
    let mut size = 0;
    let _ = datatype.map.signature.for_each_run(&mut |basic, count| {
        size += count * basic.numbers() * basic.external_width;
        ControlFlow::<()>::Continue(())
    });
    Ok(size.saturating_mul(count))
}

/// Visits the type of each number of a buffer.
fn for_each_number(data: &Buffer, mut visit: impl FnMut(&Basic) -> Result<()>) -> Result<()> {
    let signature = data.datatype().map.signature.repeat(data.count());
    let visited = signature.for_each_run(&mut |basic, count| {
        let run = (0..count * basic.numbers()).try_for_each(|_| visit(basic));
        run.err().map_or(ControlFlow::Continue(()), ControlFlow::Break)
    });
    visited.break_value().map_or(Ok(()), Err)
}

/// A little-endian number in 16 bytes, with its sign extended.
fn widen(basic: &Basic, bytes: impl Iterator<Item = u8> + Clone) -> [u8; 16] {
    let is_negative = basic.number == Number::Signed && bytes.clone().last() >= Some(0x80);
    let mut wide = [if is_negative { 0xff } else { 0 }; 16];
    wide.iter_mut().zip(bytes).for_each(|(place, byte)| *place = byte);
    wide
}

pub fn pack_external(
    datarep: &[u8],
    data: Triple,
    packed: Address,
    size: i64,
    position: &mut i64,
) -> Result<()> {
    let data = data.check()?;
    let mut external = Vec::with_capacity(external_size(datarep, data.count(), data.datatype())?);
    let mut native = vec![0; data.len()];
    data.pack(0, &mut native);
    let mut native = native.iter().copied();
    for_each_number(&data, |basic| {
        let mut wide = widen(basic, native.clone().take(basic.width));
        native.nth(basic.width - 1);
        if basic.number == Number::LongDouble {
            long_double::to_quad(&mut wide);
        }
        let kept = &wide[..basic.external_width];
        let fits = widen(basic, kept.iter().copied()) == wide;
        ensure!(
            fits,
            ERR_CONVERSION,
            "an {} does not fit the {} bytes that external32 has for it",
            basic.name(),
            kept.len()
        );
        external.extend(kept.iter().rev());
        Ok(())
    })?;
    let place = advance(packed, size, position, external.len())?;
    place.with_bytes_mut(external.len(), |into| into.copy_from_slice(&external));
    Ok(())
}

pub fn unpack_external(
    datarep: &[u8],
    packed: Address,
    size: i64,
    position: &mut i64,
    data: Triple,
) -> Result<()> {
    let data = data.check()?;
    let (len, mut native) = (external_size(datarep, data.count(), data.datatype())?, Vec::new());
    advance(packed, size, position, len)?.with_bytes(len, |mut external| {
        for_each_number(&data, |basic| {
            let number = external.split_off(..basic.external_width).expect("it has that size");
            let mut wide = widen(basic, number.iter().rev().copied());
            if basic.number == Number::LongDouble {
                long_double::from_quad(&mut wide);
            }
            native.extend(&wide[..basic.width]);
            Ok(())
        })
    })?;
    data.unpack(0, &native);
    Ok(())
}

pub fn pack_external_size(datarep: &[u8], count: i64, datatype: &Datatype) -> Result<i64> {
    Ok(external_size(datarep, crate::error::count(count)?, datatype)?
        .try_into()
        .unwrap_or(i64::MAX))
}
