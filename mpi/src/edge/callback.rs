//! Turns the program's functions into Rust closures, which translate for their face.

use std::ffi::c_int;
use std::mem::transmute;

use super::{Address, FIRST_ADDRESS, Face, status};
use crate::caching::{Copier, Deleter};
use crate::collective::UserFunction;
use crate::datatype::Buffer;
use crate::environment::UserHandler;
use crate::request::{Cancel, Free, Query};
use crate::{Error, Result};

/// `MPI_COMM_DUP_FN` and its kin in the standard ABI. The null functions are 0.
const DUPLICATE: usize = 1;

fn check(function: usize) -> Result<()> {
    ensure!(function >= FIRST_ADDRESS, ERR_ARG, "the function is a null pointer");
    Ok(())
}

/// # Safety
/// It must be null, or an `MPI_User_function`.
pub unsafe fn operator<F: Face>(function: usize) -> Result<UserFunction> {
    type Function = extern "C" fn(*mut u8, *mut u8, &mut c_int, &mut usize);
    check(function)?;
    // SAFETY: the caller vouches for it.
    let function = unsafe { transmute::<usize, Function>(function) };
    Ok(Box::new(move |datatype, left, right| {
        // The function expects its operands as the datatype lays them out, and may write to both.
        let mut count = (left.len() / datatype.size()) as c_int;
        let (first, len) = datatype.span(count as usize);
        let padding = first.rem_euclid(size_of::<u128>() as isize);
        let mut memory = [(); 2].map(|()| vec![0_u128; len.div_ceil(size_of::<u128>()) + 1]);
        let starts = memory
            .each_mut()
            .map(|it| it.as_mut_ptr().cast::<u8>().wrapping_offset(padding - first));
        // SAFETY: each vector holds the span of the elements, and outlives its buffer.
        let addresses = starts.map(|start| unsafe { Address::new(start.expose_provenance()) });
        let buffers = addresses.map(|at| Buffer::unchecked(at, count as usize, datatype.clone()));
        buffers[0].unpack(0, left);
        buffers[1].unpack(0, right);
        function(starts[0], starts[1], &mut count, &mut F::handle_out(datatype.handle().number()));
        buffers[1].pack(0, right);
    }))
}

/// # Safety
/// It must be null, or an `MPI_Comm_errhandler_function`.
pub unsafe fn error_handler<F: Face>(function: usize) -> Result<UserHandler> {
    // A C++ program may throw an exception from it.
    type Function = unsafe extern "C-unwind" fn(&mut usize, &mut c_int, ...);
    check(function)?;
    // SAFETY: the caller vouches for it.
    let function = unsafe { transmute::<usize, Function>(function) };
    Ok(Box::new(move |comm, code| {
        let (mut comm, mut code) = (F::handle_out(comm.number()), F::error_out(code));
        // SAFETY: the further arguments are each library's own. Open MPI's are a message and a null pointer.
        unsafe { function(&mut comm, &mut code, c"".as_ptr(), std::ptr::null::<u8>()) }
    }))
}

/// # Safety
/// It must be a predefined function or an `MPI_Comm_copy_attr_function`, or the same for datatypes.
pub unsafe fn copy<F: Face>(function: usize) -> Result<Copier> {
    type Function = extern "C" fn(usize, c_int, usize, usize, &mut usize, &mut c_int) -> c_int;
    if function < FIRST_ADDRESS {
        return Ok(Box::new(move |_, _, _, value| Ok((function == DUPLICATE).then_some(value))));
    }
    // SAFETY: the caller vouches for it.
    let function = unsafe { transmute::<usize, Function>(function) };
    Ok(Box::new(move |object, keyval, state, value| {
        let (mut copy, mut is_copied) = (0, 0);
        let code = function(F::handle_out(object), keyval, state, value, &mut copy, &mut is_copied);
        Error::from_callback(F::error_in(code), "copy").map(|()| (is_copied != 0).then_some(copy))
    }))
}

/// # Safety
/// It must be null or an `MPI_Comm_delete_attr_function`, or the same for datatypes.
pub unsafe fn delete<F: Face>(function: usize) -> Result<Deleter> {
    type Function = extern "C" fn(usize, c_int, usize, usize) -> c_int;
    // SAFETY: the caller vouches for it.
    let function = unsafe { transmute::<usize, Option<Function>>(function) };
    Ok(Box::new(move |object, keyval, state, value| {
        let code = function.map_or(0, |it| it(F::handle_out(object), keyval, value, state));
        Error::from_callback(F::error_in(code), "delete")
    }))
}

/// # Safety
/// It must be null, or an `MPI_Grequest_query_function`.
pub unsafe fn query<F: Face>(function: usize) -> Result<Query> {
    type Function = extern "C" fn(usize, *mut u8) -> c_int;
    // SAFETY: the caller vouches for it.
    let function = unsafe { transmute::<usize, Option<Function>>(function) };
    Ok(Box::new(move |state, status| {
        let mut memory = [status::Fields::default(); 2];
        const { assert!(F::STATUS_SIZE <= 2 * size_of::<status::Fields>()) };
        let place = memory.as_mut_ptr().cast();
        // SAFETY: the memory holds a status.
        unsafe { status::Places::<F>::new(place, 1) }.put([*status]);
        let code = function.map_or(0, |function| function(state, place));
        // SAFETY: it still does.
        *status = unsafe { status::read::<F>(place) }?;
        Error::from_callback(F::error_in(code), "query")
    }))
}

/// # Safety
/// It must be null, or an `MPI_Grequest_free_function`.
pub unsafe fn free<F: Face>(function: usize) -> Result<Free> {
    // SAFETY: the caller vouches for it.
    let function = unsafe { transmute::<usize, Option<extern "C" fn(usize) -> c_int>>(function) };
    Ok(Box::new(move |state| {
        Error::from_callback(F::error_in(function.map_or(0, |function| function(state))), "free")
    }))
}

/// # Safety
/// It must be null, or an `MPI_Grequest_cancel_function`.
pub unsafe fn cancel<F: Face>(function: usize) -> Result<Cancel> {
    type Function = extern "C" fn(usize, c_int) -> c_int;
    // SAFETY: the caller vouches for it.
    let function = unsafe { transmute::<usize, Option<Function>>(function) };
    Ok(Box::new(move |state, is_complete| {
        let code = function.map_or(0, |function| function(state, is_complete.into()));
        Error::from_callback(F::error_in(code), "cancel")
    }))
}
