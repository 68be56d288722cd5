//! Identifies this machine, and finds the addresses at which peers can reach it.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::MetadataExt;

use if_addrs::Interface;
use ipnet::IpNet;
use socket2::{Domain, Type};

use crate::error::{self, Result};
use crate::settings::{Settings, Transport};

/// The `network` of a job on one host.
pub const LOOPBACK: &str = "127.0.0.1/32";

/// A rank offers at most this many addresses, since peers try all of them.
const MOST_ADDRESSES: usize = 16;

/// Returns this machine's host name.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub(super) fn interfaces() -> Result<Vec<Interface>> {
    let mut interfaces = if_addrs::get_if_addrs()
        .map_err(|cause| error::join(format!("cannot list the network interfaces: {cause}")))?;
    interfaces.retain(|interface| !(interface.ip().is_ipv6() && interface.is_link_local()));
    interfaces.sort_by_key(|interface| (!interface.is_oper_up(), interface.ip()));
    Ok(interfaces)
}

/// Returns the interfaces that `network` allows. A rank offers their addresses to its peers.
///
/// # Errors
/// Fails if no interface is allowed. The error lists the interfaces that `host` has.
pub fn offered(network: &[String], host: &str) -> Result<Vec<Interface>> {
    choose(&interfaces()?, network, host)
}

fn choose(interfaces: &[Interface], network: &[String], host: &str) -> Result<Vec<Interface>> {
    let is_allowed = |interface: &&Interface| match network {
        [] => !interface.is_loopback(),
        _ => network.iter().any(|entry| {
            *entry == interface.name
                || entry.parse::<IpNet>().is_ok_and(|net| net.contains(&interface.ip()))
        }),
    };
    let mut chosen: Vec<_> =
        interfaces.iter().filter(is_allowed).take(MOST_ADDRESSES).cloned().collect();
    if chosen.is_empty() && network.is_empty() {
        chosen.extend(interfaces.first().cloned());
    }
    if chosen.is_empty() && (interfaces.is_empty() || network == [LOOPBACK]) {
        return Err(loopback_is_down(host));
    } else if chosen.is_empty() {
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
    Ok(chosen)
}

fn loopback_is_down(host: &str) -> error::Error {
    error::join(format!("the loopback interface of {host} is down. Try: ip link set lo up"))
}

/// Returns a number that is equal for all processes of one host, and the addresses that the
/// settings allow.
pub(crate) fn survey(settings: &Settings, host: &str) -> Result<(u64, Vec<IpAddr>)> {
    let interfaces = interfaces()?;
    let chosen = choose(&interfaces, &settings.network, host)?;
    // An interface that is taken down keeps its address, and shared memory does not need it.
    let is_down = |interface: &Interface| interface.is_loopback() && !interface.is_oper_up();
    if settings.transport == Transport::Quic && chosen.iter().all(is_down) {
        return Err(loopback_is_down(host));
    }
    let addresses = chosen.iter().map(Interface::ip).collect();
    // Machines restored from one snapshot share a boot id, so the name and an address are hashed
    // too.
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

/// Binds a UDP socket that can be reached at all of `addresses`. If they are all loopback
/// addresses, it binds only the first.
pub(crate) fn bind_udp(addresses: &[IpAddr], port: u16) -> io::Result<socket2::Socket> {
    let address = match addresses {
        [first, ..] if addresses.iter().all(IpAddr::is_loopback) => *first,
        _ if addresses.iter().any(IpAddr::is_ipv6) => Ipv6Addr::UNSPECIFIED.into(),
        _ => Ipv4Addr::UNSPECIFIED.into(),
    };
    let address = SocketAddr::new(address, port);
    let socket = socket2::Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    Ok(socket)
}
