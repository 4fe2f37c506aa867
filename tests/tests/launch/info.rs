//! `farside info`.

use farside_tests::{LOOPBACK, Run, tool};

#[test]
fn info_shows_the_version_the_networks_and_the_settings() {
    let mut info = tool("farside");
    info.arg("info").envs(LOOPBACK);
    let outcome = info.env("FARSIDE_ATOMICS", "CPU").run().succeeds();
    let version = concat!("Farside ", env!("CARGO_PKG_VERSION"));
    for text in [version, "UCX", "libfabric", "FARSIDE_ATOMICS=\"CPU\"", "SHMEM_SYMMETRIC_SIZE"] {
        assert!(outcome.stdout.contains(text), "no {text:?}\n{outcome}");
    }
    info.env("FARSIDE_ATOMICS", "gpu").run().fails_with(&["FARSIDE_ATOMICS", "gpu"]);
}
