//! Versions, names, time and memory.

use std::sync::LazyLock;
use std::time::Instant;

use rankwire_runtime::settings::process_environment;

use super::runtime;
use crate::constants::{ABI_SUBVERSION, ABI_VERSION};
use crate::edge::{Address, Facts, process};
use crate::info::Dictionary;
use crate::{Handle, Result};

pub fn get_version(facts: &Facts) -> Result<(i32, i32)> {
    Ok(facts.version)
}

pub fn abi_get_version() -> Result<(i32, i32)> {
    Ok((ABI_VERSION, ABI_SUBVERSION))
}

pub fn get_library_version(facts: &Facts) -> Result<String> {
    Ok(format!("Rankwire {}, with {}", rankwire_runtime::RELEASE, facts.interface))
}

pub fn get_processor_name() -> Result<String> {
    let roster = runtime()?.roster();
    Ok(roster.host(roster.rank).into())
}

/// Which of the programs of `mpiexec A : B` this is.
pub(crate) fn program_number() -> i32 {
    process_environment("RANKWIRE_APPNUM").and_then(|number| number.parse().ok()).unwrap_or(0)
}

pub fn wtime() -> f64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_secs_f64()
}

pub fn wtick() -> f64 {
    1e-9
}

pub fn alloc_mem(size: i64, _: Handle<Dictionary>) -> Result<usize> {
    ensure!(size >= 0, ERR_ARG, "the size {size} is negative");
    process::allocate(size as usize)
        .ok_or_else(|| error!(ERR_NO_MEM, "there is no memory for {size} bytes"))
}

pub fn free_mem(base: Address) -> Result<()> {
    process::free(base);
    Ok(())
}

/// It is there for profiling tools to intercept.
pub fn pcontrol(_level: i32) -> Result<()> {
    Ok(())
}
