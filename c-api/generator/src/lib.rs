//! Writes Farside's C headers, stubs and entry points from tables.
//!
//! A routine `name` is a Rust function `farside_name` in the core library, and two C stubs that
//! jump to it: `pname`, and `name` as a weak alias that a profiler can replace.

pub mod mpi;
pub mod shmem;
pub mod signature;

/// A generated file: its path in the output folder, and its text.
pub type File = (&'static str, String);

/// The first line of every generated file.
pub const NOTICE: &str = "/* Generated from Farside's tables of routines. Do not edit. */\n";
