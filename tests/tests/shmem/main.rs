//! OpenSHMEM programs in C and C++, built with the wrappers and run as jobs.

mod building;
mod failures;
mod memory;
mod release;
mod routes;
mod routines;

use farside_tests::{Program, tool};

/// Builds one of `tests/programs/shmem`.
fn program(name: &str, flags: &[&str]) -> Program {
    Program::build_with(&mut tool("oshcc"), &source(name), flags)
}

fn source(name: &str) -> String {
    format!("tests/programs/shmem/{name}.c")
}
