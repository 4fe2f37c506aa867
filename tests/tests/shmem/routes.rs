//! The programs that test the routines, with their PEs on several nodes.
//!
//! These are the sizes that fit CI. To send all other tests over a route too, set its variables.

use crate::program;
use farside_tests::{Program, Run, routes};
use std::sync::Mutex;

/// Jobs that poll the network starve each other.
static ONE_JOB: Mutex<()> = Mutex::new(());

/// Three PEs are three nodes, or a node of two and a node of one.
fn passes_on_every_route(program: &Program) {
    for route in routes("ucx").into_iter().chain(routes("ofi")) {
        let _turn = ONE_JOB.lock();
        program.on(3).envs(route).run().succeeds();
    }
}

#[test]
fn typed_routines() {
    passes_on_every_route(&program("typed_routines", &["-O0", "-g0"]));
}

#[test]
fn plain_routines() {
    passes_on_every_route(&program("plain_routines", &[]));
}

#[test]
fn threads() {
    passes_on_every_route(&program("threads", &[]));
}

#[test]
fn collectives() {
    let collectives = program("collectives", &[]);
    for (route, pes) in
        routes("ucx").into_iter().take(2).chain(routes("ofi").into_iter().take(2)).zip([5, 7, 3, 4])
    {
        let _turn = ONE_JOB.lock();
        collectives.on(pes).envs(route).run().succeeds();
    }
}
