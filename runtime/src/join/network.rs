//! Which machine this is, and by which addresses it may be reached.

use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;

use if_addrs::Interface;
use ipnet::IpNet;

use crate::error::{self, Result};

/// A card lists at most this many addresses, since peers try all of them.
const MOST_ADDRESSES: usize = 16;

pub(super) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub(super) fn interfaces() -> Result<Vec<Interface>> {
    let mut interfaces = if_addrs::get_if_addrs()
        .map_err(|cause| error::join(format!("cannot list the network interfaces: {cause}")))?;
    interfaces.retain(|interface| !(interface.ip().is_ipv6() && interface.is_link_local()));
    interfaces.sort_by_key(|interface| (!interface.is_oper_up(), interface.ip()));
    Ok(interfaces)
}

/// A number that is equal for the processes of one host, and the addresses that `network` allows.
pub(super) fn survey(network: &[String], host: &str) -> Result<(u64, Vec<IpAddr>)> {
    let interfaces = interfaces()?;
    let is_allowed = |interface: &&Interface| match network {
        [] => !interface.is_loopback(),
        _ => network.iter().any(|entry| {
            *entry == interface.name
                || entry.parse::<IpNet>().is_ok_and(|net| net.contains(&interface.ip()))
        }),
    };
    let mut addresses: Vec<_> =
        interfaces.iter().filter(is_allowed).map(Interface::ip).take(MOST_ADDRESSES).collect();
    if addresses.is_empty() && network.is_empty() {
        addresses.extend(interfaces.first().map(Interface::ip));
    }
    if addresses.is_empty() {
        let known: Vec<_> = interfaces
            .iter()
            .map(|interface| format!("{} {}", interface.name, interface.ip()))
            .collect();
        return Err(error::join(format!(
            "{host} has no address in the network {:?}; it has: {}",
            network.join(","),
            known.join(", ")
        )));
    }
    // Machines restored from one snapshot have one boot id, but not one name and address.
    let boot = std::fs::read("/proc/sys/kernel/random/boot_id").ok();
    let namespace = std::fs::metadata("/proc/self/ns/net").ok().map(|namespace| namespace.ino());
    let identity = format!(
        "{:?}",
        (
            boot,
            namespace,
            host_name(),
            interfaces.iter().find(|interface| !interface.is_loopback()).map(Interface::ip)
        )
    );
    Ok((xxhash_rust::xxh3::xxh3_64(identity.as_bytes()), addresses))
}
