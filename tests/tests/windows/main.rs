//! MPI programs that use windows, on one node and across nodes.

mod adoption;
mod coarrays;

use farside_tests::{Program, Route, Run, routes, tool, transports};
use std::sync::{Mutex, MutexGuard};

/// Jobs whose ranks poll starve each other.
fn turn() -> MutexGuard<'static, ()> {
    static ONE_JOB: Mutex<()> = Mutex::new(());
    ONE_JOB.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

fn build(source: &str) -> Program {
    Program::build_with(&mut tool("mpicc"), source, &["-pthread", "-lshmem"])
}

/// Builds one of `tests/programs/windows`.
fn program(name: &str) -> Program {
    build(&format!("tests/programs/windows/{name}.c"))
}

/// One and two ranks per node on each transport. Windows do not use the network's atomics.
fn networks() -> Vec<Route> {
    ["ucx", "ofi"].into_iter().flat_map(|transport| routes(transport).into_iter().take(2)).collect()
}

/// Runs `program` on a node with each of `ranks`, and with three ranks on each of `networks`.
fn passes(program: &Program, ranks: &[usize], networks: impl IntoIterator<Item = Route>) {
    let _turn = turn();
    ranks.iter().for_each(|&ranks| _ = program.on(ranks).run().succeeds());
    networks.into_iter().for_each(|route| _ = program.on(3).envs(route).run().succeeds());
}

#[test]
fn operations_and_epochs_match_their_models() {
    passes(&program("operations"), &[1, 2, 4], networks());
}

#[test]
fn windows_answer_queries_and_refuse_mistakes() {
    let objects = program("objects");
    passes(&objects, &[1, 3], networks());
    let overrun = objects.on(2).arg("failed_creation").env("OVERRUN", "1").run();
    overrun.fails_with(&["PE 0", "MPI_Put", "bytes 6 to 10 of rank 1", "MPI_ERR_RMA_RANGE"]);
}

#[test]
fn many_large_and_empty_things_work_and_nothing_leaks() {
    let limits = program("limits");
    passes(&limits, &[2], []);
    let chosen: [&[&str]; 2] = [&[], &["many_regions", "many_requests", "window_per_thread"]];
    for (route, tests) in transports().into_iter().zip(chosen) {
        let _turn = turn();
        limits.on(2).envs(route).args(tests).run().succeeds();
    }
}

#[test]
fn a_lock_a_few_operations_and_the_unlock_are_one_packet() {
    passes(&program("packets"), &[], transports());
}

#[test]
fn the_examples_are_correct() {
    for name in ["halo_exchange", "work_queue"] {
        passes(&build(&format!("examples/{name}.c")), &[1, 2, 5], networks().into_iter().take(1));
    }
}
