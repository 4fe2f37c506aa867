//! The ways in which one machine can stand in for a cluster.

use crate::require;
use std::process::Command;

/// The settings that send a job over the network.
pub type Route = [(&'static str, &'static str); 3];

/// Both atomic domains with one and two PEs per node, on `transport` (`ucx` or `ofi`). If its
/// library is missing there are none, and the test is recorded as skipped.
pub fn routes(transport: &'static str) -> Vec<Route> {
    let library = if transport == "ucx" { "libucp.so.0" } else { "libfabric.so.1" };
    let known = Command::new("/sbin/ldconfig").arg("-p").output();
    if !require(
        known.is_ok_and(|known| String::from_utf8_lossy(&known.stdout).contains(library)),
        library,
    ) {
        return Vec::new();
    }
    let route = |(pes, atomics)| {
        [
            ("FARSIDE_TRANSPORT", transport),
            ("FARSIDE_PES_PER_NODE", pes),
            ("FARSIDE_ATOMICS", atomics),
        ]
    };
    [("1", "cpu"), ("2", "cpu"), ("1", "nic"), ("2", "nic")].map(route).into()
}

/// One PE per node and `cpu` atomics, on each transport.
pub fn transports() -> Vec<Route> {
    ["ucx", "ofi"].into_iter().filter_map(|transport| routes(transport).first().copied()).collect()
}

/// Keeps the network libraries on the loopback device.
pub const LOOPBACK: [(&str, &str); 4] = [
    ("UCX_NET_DEVICES", "lo"),
    ("UCX_TLS", "tcp,self"),
    ("FI_TCP_IFACE", "lo"),
    ("FI_NET_IFACE", "lo"),
];
