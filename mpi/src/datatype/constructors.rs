//! The constructors of derived datatypes, apart from those for arrays.

use std::iter::zip;
use std::sync::atomic::Ordering::Relaxed;

use super::typemap::{Typemap, times};
use super::{Datatype, Recipe, Type};
use crate::constants::*;
use crate::handle::Ref;
use crate::{Handle, Result};

pub(super) fn derive(
    map: Typemap,
    combiner: i32,
    integers: &[&[i64]],
    addresses: &[i64],
    types: &[Datatype],
) -> Result<Datatype> {
    let mut elements = types.iter().filter(|it| it.size() > 0).map(|it| it.element);
    let element = elements.next().flatten();
    let element =
        element.filter(|first| elements.all(|it| it.is_some_and(|it| it.handle == first.handle)));
    let recipe = Recipe {
        combiner,
        integers: integers.concat(),
        addresses: addresses.into(),
        types: types.into(),
    };
    Ref::new(Type::new(map.pad()?, element, Some(recipe)))
}

/// A type that is made from one other.
pub(super) fn derive_from(
    old: &Datatype,
    map: Typemap,
    combiner: i32,
    integers: &[&[i64]],
    addresses: &[i64],
) -> Result<Handle<Type>> {
    Ok(derive(map, combiner, integers, addresses, std::slice::from_ref(old))?.hold())
}

fn block(old: &Type, length: i64) -> Result<Typemap> {
    ensure!(length >= 0, ERR_ARG, "the block length {length} is negative");
    old.map.contiguous(length)
}

/// Blocks of one type, at displacements that count in `unit` bytes.
fn blocks(
    old: &Type,
    lengths: impl Iterator<Item = i64>,
    displs: &[i64],
    unit: isize,
) -> Result<Typemap> {
    Typemap::join(
        zip(lengths, displs).map(|(length, &displ)| block(old, length)?.shift(times(displ, unit)?)),
    )
}

pub fn type_dup(old: &Datatype) -> Result<Handle<Type>> {
    let new = derive(old.map.clone(), COMBINER_DUP, &[], &[], std::slice::from_ref(old))?;
    new.is_committed.store(old.is_committed.load(Relaxed), Relaxed);
    old.attributes.copy(old.handle().number(), &new.attributes, new.handle().number())?;
    Ok(new.hold())
}

pub fn type_contiguous(count: i64, old: &Datatype) -> Result<Handle<Type>> {
    derive_from(old, old.map.contiguous(count)?, COMBINER_CONTIGUOUS, &[&[count]], &[])
}

pub fn type_vector(count: i64, length: i64, stride: i64, old: &Datatype) -> Result<Handle<Type>> {
    let map = block(old, length)?.repeat(count, times(stride, old.extent())?)?;
    derive_from(old, map, COMBINER_VECTOR, &[&[count, length, stride]], &[])
}

pub fn type_create_hvector(
    count: i64,
    length: i64,
    stride: i64,
    old: &Datatype,
) -> Result<Handle<Type>> {
    let map = block(old, length)?.repeat(count, stride as isize)?;
    derive_from(old, map, COMBINER_HVECTOR, &[&[count, length]], &[stride])
}

pub fn type_indexed(lengths: &[i64], displs: &[i64], old: &Datatype) -> Result<Handle<Type>> {
    let map = blocks(old, lengths.iter().copied(), displs, old.extent())?;
    derive_from(old, map, COMBINER_INDEXED, &[&[displs.len() as i64], lengths, displs], &[])
}

pub fn type_create_hindexed(
    lengths: &[i64],
    displs: &[i64],
    old: &Datatype,
) -> Result<Handle<Type>> {
    let map = blocks(old, lengths.iter().copied(), displs, 1)?;
    derive_from(old, map, COMBINER_HINDEXED, &[&[displs.len() as i64], lengths], displs)
}

pub fn type_create_indexed_block(
    length: i64,
    displs: &[i64],
    old: &Datatype,
) -> Result<Handle<Type>> {
    let map = blocks(old, std::iter::repeat(length), displs, old.extent())?;
    derive_from(old, map, COMBINER_INDEXED_BLOCK, &[&[displs.len() as i64, length], displs], &[])
}

pub fn type_create_hindexed_block(
    length: i64,
    displs: &[i64],
    old: &Datatype,
) -> Result<Handle<Type>> {
    let map = blocks(old, std::iter::repeat(length), displs, 1)?;
    derive_from(old, map, COMBINER_HINDEXED_BLOCK, &[&[displs.len() as i64, length]], displs)
}

pub fn type_create_struct(
    lengths: &[i64],
    displs: &[i64],
    types: &[Datatype],
) -> Result<Handle<Type>> {
    let parts = zip(lengths, displs).zip(types);
    let map = Typemap::join(
        parts.map(|((&length, &displ), old)| block(old, length)?.shift(displ as isize)),
    )?;
    Ok(derive(map, COMBINER_STRUCT, &[&[types.len() as i64], lengths], displs, types)?.hold())
}

pub fn type_create_resized(old: &Datatype, lb: i64, extent: i64) -> Result<Handle<Type>> {
    let map = old.map.clone().resize(lb as isize, extent as isize)?;
    derive_from(old, map, COMBINER_RESIZED, &[], &[lb, extent])
}
