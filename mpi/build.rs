//! Generates the constants, and compiles the arithmetic that Rust has no type for.

use std::path::Path;

fn main() -> std::io::Result<()> {
    const SOURCE: &str = "src/edge/long_double.c";
    println!("cargo::rerun-if-changed={SOURCE}");
    cc::Build::new().file(SOURCE).compile("long_double");
    let folder = std::env::var_os("OUT_DIR").expect("cargo sets it");
    std::fs::write(Path::new(&folder).join("constants.rs"), rankwire_mpi_table::core_source())
}
