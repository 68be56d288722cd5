//! libmpi.so.40: the ABI of Open MPI 4 and 5.
//!
//! A handle is a pointer there, which programs never follow. A predefined one is the address of an
//! exported object, or of the executable's copy of that. Here every other handle is an odd number, so
//! it cannot be mistaken for such an address.
#![allow(unsafe_code)]

mod predefined;

rankwire_mpi::face!(status_size: 24, interface: "Open MPI's ABI", is_strict: false);

/// A predefined object. Its first word is the core's handle.
#[repr(C, align(8))]
struct Object<const WORDS: usize>([u32; WORDS]);

impl<const WORDS: usize> Object<WORDS> {
    const fn new(handle: u32) -> Self {
        let mut words = [0; WORDS];
        words[0] = handle;
        Self(words)
    }
}

/// # Safety
/// The handle must be null, or one that the library has exported or given out.
#[inline]
unsafe fn handle_in(handle: usize) -> u32 {
    if handle % 2 == 1 {
        (handle / 2).try_into().unwrap_or(0)
    } else if handle < rankwire_mpi::edge::FIRST_ADDRESS {
        0
    } else {
        // SAFETY: it is the address of an `Object`, which nothing changes.
        unsafe { std::ptr::with_exposed_provenance::<u32>(handle).read() }
    }
}

#[inline]
fn handle_out(handle: u32) -> usize {
    generated::object_of(handle).unwrap_or(2 * handle as usize + 1)
}
