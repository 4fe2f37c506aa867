//! The C entry points of Farside. They convert and forward, nothing more.
//!
//! # Safety
//! Every unsafe function here serves a C routine, whose caller keeps the rules that the standard
//! sets for it: pointers are valid, handles are live, and collectives take turns.
#![allow(clippy::missing_safety_doc, reason = "the crate's documentation gives the one contract")]

mod kernels;
mod mpi;
mod shmem;
mod startup;
