//! The datatypes that stand for Fortran's kinds of numbers.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::predefined::BASIC;
use super::{Datatype, Recipe, Type};
use crate::constants::*;
use crate::handle::Ref;
use crate::{Handle, Result};

pub fn type_match_size(class: i32, size: i32) -> Result<Handle<Type>> {
    let sized: &[u32] = match class {
        TYPECLASS_INTEGER => &[INTEGER1, INTEGER2, INTEGER4, INTEGER8],
        TYPECLASS_REAL => &[REAL4, REAL8, REAL16],
        TYPECLASS_COMPLEX => &[COMPLEX8, COMPLEX16, COMPLEX32],
        _ => return Err(error!(ERR_ARG, "the class of types is not valid")),
    };
    let found = BASIC.iter().find(|it| sized.contains(&it.handle) && it.size() as i32 == size);
    found
        .map(|it| Handle::new(it.handle))
        .ok_or_else(|| error!(ERR_ARG, "no type of this class has {size} bytes"))
}

pub fn type_create_f90_integer(range: i32) -> Result<Handle<Type>> {
    let kinds = [(2, INTEGER1), (4, INTEGER2), (9, INTEGER4), (18, INTEGER8)];
    let kind = kinds.into_iter().find(|&(digits, _)| range <= digits);
    of_kind(COMBINER_F90_INTEGER, vec![range.into()], kind.map(|(_, handle)| handle))
}

pub fn type_create_f90_real(precision: i32, range: i32) -> Result<Handle<Type>> {
    floating(COMBINER_F90_REAL, precision, range, [REAL4, REAL8])
}

pub fn type_create_f90_complex(precision: i32, range: i32) -> Result<Handle<Type>> {
    floating(COMBINER_F90_COMPLEX, precision, range, [COMPLEX8, COMPLEX16])
}

fn floating(combiner: i32, precision: i32, range: i32, handles: [u32; 2]) -> Result<Handle<Type>> {
    let mut kinds = [(6, 37), (15, 307)].into_iter().zip(handles);
    let kind = kinds.find(|&((digits, exponent), _)| precision <= digits && range <= exponent);
    let kind = kind.filter(|_| (precision, range) != (UNDEFINED, UNDEFINED));
    of_kind(combiner, vec![precision.into(), range.into()], kind.map(|(_, handle)| handle))
}

/// The program never frees such a type, so equal requests share one.
fn of_kind(combiner: i32, integers: Vec<i64>, like: Option<u32>) -> Result<Handle<Type>> {
    static KNOWN: Mutex<BTreeMap<(i32, Vec<i64>), Datatype>> = Mutex::new(BTreeMap::new());
    let like = like.ok_or_else(|| error!(ERR_ARG, "no type has this precision and range"))?;
    let (like, key) = (Handle::<Type>::new(like).get()?, (combiner, integers.clone()));
    let recipe = Recipe { combiner, integers, addresses: Vec::new(), types: Vec::new() };
    let new = Ref::new(Type {
        is_committed: true.into(),
        ..Type::new(like.map.clone(), like.element, Some(recipe))
    })?;
    Ok(KNOWN.lock().entry(key).or_insert(new).hold())
}
