//! MPI programs on every route, and programs that were built for other libraries.

mod building;
mod endings;
mod jobs;
mod outside;

use farside_tests::{Program, tool};

fn build(name: &str, flags: &[&str]) -> Program {
    Program::build_with(&mut tool("mpicc"), &format!("tests/programs/mpi/{name}.c"), flags)
}
