//! The semantics of MPI, over Rankwire's runtime and collectives. **Link to one of the faces instead**:
//! nothing here is stable.
//!
//! The modules follow the chapters of the standard. A public function has the name of the MPI function
//! that it implements, takes Rust values with the constants of the standard ABI, and returns its results.
//! The table in `table/` says how each is called from C. Raw pointers end in [`edge`], and the rest
//! is safe code.
#![expect(missing_docs, reason = "the standard documents the functions that have its names")]

#[macro_use]
mod error;

pub mod caching;
pub mod collective;
pub mod communicator;
pub mod datatype;
pub mod edge;
pub mod environment;
mod handle;
pub mod info;
pub mod point_to_point;
pub mod request;
mod site;
mod slots;
pub mod tools;
pub mod topology;

/// The constants and the predefined handles, with their values in the standard ABI.
pub mod constants {
    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}

pub use error::{Error, Result};
pub use handle::Handle;
pub use site::Caller;

/// The elements of an array argument. Most are few.
pub type List<T> = smallvec::SmallVec<[T; 8]>;
