//! Generates the face.

use std::path::PathBuf;

use rankwire_mpi_table::{Face, face_source, header};

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    // The library's threads and signal handlers outlive any dlclose.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmpi_abi.so.1,-z,nodelete");
    let folder = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it"));
    std::fs::write(folder.join("mpi.h"), header())?;
    std::fs::write(folder.join("face.rs"), face_source(Face::Standard))
}
