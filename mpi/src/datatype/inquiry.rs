//! What a program can ask about a datatype, and about addresses.

use super::{Datatype, Recipe, Type};
use crate::constants::*;
use crate::edge::Facts;
use crate::{Handle, Result};

pub fn type_size(datatype: &Datatype) -> Result<i64> {
    Ok(datatype.size() as i64)
}

pub fn type_get_extent(datatype: &Datatype) -> Result<(i64, i64)> {
    Ok((type_lb(datatype)?, type_extent(datatype)?))
}

pub fn type_get_true_extent(datatype: &Datatype) -> Result<(i64, i64)> {
    let data = datatype.map.data();
    Ok((data.start as i64, data.len() as i64))
}

pub fn type_extent(datatype: &Datatype) -> Result<i64> {
    Ok(datatype.extent() as i64)
}

pub fn type_lb(datatype: &Datatype) -> Result<i64> {
    Ok(datatype.map.lb() as i64)
}

pub fn type_ub(datatype: &Datatype) -> Result<i64> {
    Ok(datatype.map.ub() as i64)
}

pub fn type_get_envelope(datatype: &Datatype) -> Result<(i64, i64, i64, i32)> {
    Ok(datatype.recipe.as_ref().map_or((0, 0, 0, COMBINER_NAMED), |it| {
        (it.integers.len() as i64, it.addresses.len() as i64, it.types.len() as i64, it.combiner)
    }))
}

pub type Contents = (Vec<i32>, Vec<i64>, Vec<Handle<Type>>);

pub fn type_get_contents(
    facts: &Facts,
    datatype: &Datatype,
    max_integers: i32,
    max_addresses: i32,
    max_types: i32,
) -> Result<Contents> {
    let Some(Recipe { combiner, integers, addresses, types }) = &datatype.recipe else {
        return Err(error!(ERR_TYPE, "a predefined datatype has no contents"));
    };
    ensure!(
        integers.len() <= max_integers as usize
            && addresses.len() <= max_addresses as usize
            && types.len() <= max_types as usize,
        ERR_ARG,
        "the arrays are shorter than MPI_Type_get_envelope says"
    );
    let mut integers = Vec::from_iter(integers.iter().map(|&integer| integer as i32));
    if let (COMBINER_SUBARRAY | COMBINER_DARRAY, [.., order]) = (*combiner, &mut integers[..]) {
        *order = (facts.order_out)(*order);
    }
    if let (COMBINER_DARRAY, [_, _, axes, rest @ ..]) = (*combiner, &mut integers[..]) {
        let distributions = &mut rest[*axes as usize..][..*axes as usize];
        distributions.iter_mut().for_each(|it| *it = (facts.distribution_out)(*it));
    }
    Ok((integers, addresses.clone(), types.iter().map(Datatype::hold).collect()))
}

pub fn type_set_name(datatype: &Datatype, name: &[u8]) -> Result<()> {
    *datatype.name.lock() = name.trim_ascii_end().into();
    Ok(())
}

pub fn type_get_name(datatype: &Datatype) -> Result<Vec<u8>> {
    Ok(datatype.name.lock().clone())
}

pub fn get_address(location: usize) -> Result<i64> {
    Ok(location as i64)
}

pub fn aint_add(base: i64, displ: i64) -> i64 {
    base.wrapping_add(displ)
}

pub fn aint_diff(one: i64, other: i64) -> i64 {
    one.wrapping_sub(other)
}
