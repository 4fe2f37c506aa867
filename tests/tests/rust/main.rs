//! The safe Rust API. Most of these tests start their own PEs, as a user's would.
#![forbid(unsafe_code)]

mod memory;
mod mistakes;
mod operations;
mod programs;

use farside_tests::LOOPBACK;
use shmem::{Launch, Outcome, Shmem};
use std::time::Duration;

/// Runs `body` on `pes` PEs with `settings`, under a time limit.
fn run(pes: usize, settings: &[(&str, &str)], body: impl FnOnce(&Shmem) -> Outcome) {
    let launch = Launch::new(pes).env("RUST_BACKTRACE", "0");
    let set = |launch: Launch, &(name, value): &(&str, &str)| launch.env(name, value);
    LOOPBACK.iter().chain(settings).fold(launch, set).run(|shmem| {
        std::thread::spawn(|| {
            std::thread::sleep(Duration::from_secs(120));
            panic!("the job is stuck");
        });
        body(shmem)
    });
}

/// Makes each function a test on one node, and lists them in `CHECKS` for the network routes.
macro_rules! checks {
    ($($name:ident),* $(,)?) => {
        pub const CHECKS: &[fn(&Shmem) -> Outcome] = &[$($name),*];

        mod on_one_node {$(
            #[test]
            fn $name() {
                [1, 3, 4].into_iter().for_each(|pes| crate::run(pes, &[], super::$name));
            }
        )*}
    };
}
use checks;

fn run_all_checks(settings: &[(&str, &str)]) {
    let mut checks = operations::CHECKS.iter().chain(memory::CHECKS);
    run(3, settings, |shmem| checks.try_for_each(|check| check(shmem)));
}

#[test]
fn all_checks_hold_over_ucx() {
    farside_tests::routes("ucx").iter().for_each(|route| run_all_checks(route));
}

#[test]
fn all_checks_hold_over_libfabric() {
    farside_tests::routes("ofi").iter().for_each(|route| run_all_checks(route));
}

#[test]
fn all_checks_hold_while_the_job_is_checked_and_counted() {
    run_all_checks(&[("FARSIDE_CHECK", "1"), ("FARSIDE_STATS", "1")]);
}

/// The PEs before and after this one in a ring.
fn neighbours(shmem: &Shmem) -> (usize, usize) {
    let (me, pes) = (shmem.my_pe(), shmem.n_pes());
    ((me + pes - 1) % pes, (me + 1) % pes)
}
