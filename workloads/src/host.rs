//! What this host can hold.

/// Whether `bytes` fit in this host's memory and swap, were nothing else in them. It lets a hopeless
/// size be refused at once, rather than by the kernel after all memory is taken.
pub(crate) fn could_hold(bytes: u128) -> bool {
    let host = rustix::system::sysinfo();
    bytes <= (u128::from(host.totalram) + u128::from(host.totalswap)) * u128::from(host.mem_unit)
}
