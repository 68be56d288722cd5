//! Where C meets Rust. All of the library's raw pointers end here and in the faces.
//!
//! An entry point trusts what the standard demands of its caller: that each pointer that is not null leads to
//! as much memory as the other arguments say, for as long as the operation lasts.
#![allow(unsafe_code)]

mod argument;
pub mod callback;
pub(crate) mod crash;
mod export;
pub(crate) mod long_double;
mod memory;
pub(crate) mod process;
pub mod status;

use std::ffi::c_int;

pub use argument::{Place, Places, array, length_of, narrow, text};
pub use memory::Address;
pub use process::on_load;
use rankwire_runtime::Site;

use crate::{Caller, Error, Handle, Result, environment};

/// No memory lies below this address, so a smaller pointer is null or one of MPI's constants.
pub const FIRST_ADDRESS: usize = 4096;

/// A binary interface, as far as callbacks and statuses need to know it.
pub trait Face: 'static {
    const FACTS: Facts;
    const STATUS_SIZE: usize;

    fn handle_out(handle: u32) -> usize;
    fn rank_in(rank: c_int) -> i32;
    fn rank_out(rank: i32) -> c_int;
    fn tag_in(tag: c_int) -> i32;
    fn tag_out(tag: i32) -> c_int;
    fn error_in(code: c_int) -> i32;
    fn error_out(code: i32) -> c_int;
}

/// What the core must know of a face, since it is not an argument that can be translated.
pub struct Facts {
    pub interface: &'static str,
    pub version: (i32, i32),
    pub proc_null: i32,
    /// `MPI_DISTRIBUTE_DFLT_DARG`. The standard's is a number that Open MPI's programs use as a block size.
    pub default_block: i32,
    pub max_info_key: i32,
    pub max_info_value: i32,
    /// Whether to refuse what the standard forbids and MPICH refuses, but Open MPI mostly accepts: one buffer
    /// for both the data and the result of a collective, and arithmetic on `MPI_BYTE`.
    pub is_strict: bool,
    pub order_out: fn(i32) -> i32,
    pub distribution_out: fn(i32) -> i32,
}

/// Does the work of an MPI function, and gives any error to the handler of `comm`. The bits of `site` are
/// the function's return address.
#[inline(always)]
pub fn enter<F: Face>(
    name: &'static str,
    site: f64,
    comm: u32,
    work: impl FnOnce(Caller) -> Result<()>,
) -> c_int {
    let caller = Caller { name, site: Site::returning_to(site.to_bits() as usize) };
    match work(caller) {
        Ok(()) => 0,
        Err(error) => F::error_out(environment::raise(caller, Handle::new(comm), error)),
    }
}

/// The error of a function that the library does not have.
pub fn missing() -> Error {
    error!(ERR_UNSUPPORTED_OPERATION, "Rankwire does not implement this function")
}
