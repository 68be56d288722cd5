//! libmpi_abi.so.1: the standard ABI of MPI 5, whose values are the core's own.
#![allow(unsafe_code)]

rankwire_mpi::face!(status_size: 32, interface: "the standard ABI", is_strict: true);

#[inline]
fn handle_in(handle: usize) -> u32 {
    handle.try_into().unwrap_or(0)
}

#[inline]
fn handle_out(handle: u32) -> usize {
    handle as usize
}

const HEADER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/mpi.h"));

/// `rankwire mpi install` takes mpi.h from this section, so the header always matches the library.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".rankwire.header")]
static RANKWIRE_MPI_HEADER: [u8; HEADER.len()] = *HEADER.first_chunk().unwrap();
