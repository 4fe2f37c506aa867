//! Random programs, random kills, hostile surroundings and debugging tools.
//!
//! CI runs these briefly. `ABUSE_SECONDS` and `ABUSE_KILLS` set how long and how often on each
//! route, and `ABUSE_SEED` picks other random numbers.

mod debuggers;
mod kills;
mod random;
mod surroundings;

use farside_tests::{Program, routes, tool, transports};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Builds one of `tests/programs/abuse`.
fn program(name: &str, flags: &[&str]) -> Program {
    Program::build_with(&mut tool("oshcc"), &format!("tests/programs/abuse/{name}.c"), flags)
}

/// Builds the random program, with its MPI part.
fn random_program(flag: &str) -> Program {
    program("random", &[flag, "-DWINDOWS", "-lmpi"])
}

/// The random program's arguments for a single round.
const ONE_ROUND: [&str; 2] = ["1", "0"];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

/// Shared memory, and then every network route.
fn every_route() -> impl Iterator<Item = Vec<(&'static str, &'static str)>> {
    [Vec::new()].into_iter().chain(routes("ucx").into_iter().chain(routes("ofi")).map(Vec::from))
}

/// Shared memory, and then one route on each transport.
fn each_transport() -> impl Iterator<Item = Vec<(&'static str, &'static str)>> {
    [Vec::new()].into_iter().chain(transports().into_iter().map(Vec::from))
}

/// These tests fill the machine, and some have time limits, so they take turns.
fn alone() -> MutexGuard<'static, ()> {
    static MACHINE: Mutex<()> = Mutex::new(());
    MACHINE.lock().unwrap_or_else(PoisonError::into_inner)
}
