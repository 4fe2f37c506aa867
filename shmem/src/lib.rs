//! One-sided communication between processes: OpenSHMEM in safe Rust.
//!
//! A job is a number of processes, called PEs, that run the same program. They allocate
//! [`Symmetric`] arrays together, and each can then read and write any PE's copy without that PE's
//! help.
//!
//! ```
//! use shmem::{Shared, Shmem};
//!
//! Shmem::run(4, |shmem| {
//!     let (me, pes) = (shmem.my_pe(), shmem.n_pes());
//!     let inbox = shmem.alloc::<usize, Shared>(1)?;
//!     inbox.on((me + 1) % pes).write(0, me);
//!     shmem.barrier();
//!     assert_eq!(inbox.local().read(0), (me + pes - 1) % pes);
//!     Ok(())
//! });
//! ```
//!
//! | To | See |
//! |---|---|
//! | Start PEs from `main` or a test | [`Shmem::run`], [`Launch`] |
//! | Allocate, and choose who may access the memory | [`Shmem::alloc`], [`Symmetric`], [`Mode`] |
//! | Put, get, signal and use atomics | [`Remote`], [`Op`] |
//! | Overlap transfers with work | [`Scope`], [`Context`] |
//! | Wait for a peer | [`Symmetric::wait_until`], [`Watch`], [`Lock`] |
//! | Broadcast, gather and reduce | [`Team`], [`Reduction`] |
//! | Index one array that is spread over all PEs | [`DistArray`] |
//!
//! # Mistakes
//! Safe code has no undefined behaviour, even when PEs race or disagree. A race may read a mix of
//! old and new bytes. An index or a PE out of range, a collective call on which PEs disagree, a
//! failed network, and a panic on any thread each end the whole job, with a line that names the PE,
//! the place in the source and the cause. What a program can recover from is a [`Result`].

mod agreement;
mod array;
mod atomic;
mod collective;
mod context;
pub mod counters;
mod failure;
mod heap;
mod launch;
mod lock;
#[doc(hidden)]
pub mod raw;
mod remote;
mod scope;
mod symmetric;
mod team;
mod watch;
mod world;

pub use array::{DistArray, Distribution};
pub use atomic::{Integer, Op, Signal, Word};
pub use bytemuck::{self, Pod, Zeroable};
pub use collective::Reduction;
pub use context::Context;
pub use farside_runtime::reduce::{And, Complex, Max, Min, Or, Product, Sum, Xor};
pub use farside_runtime::{Error, ErrorKind, Result};
pub use launch::{Launch, Outcome};
pub use lock::{Lock, LockGuard};
pub use raw::wait::Cmp;
pub use raw::{STANDARD, VENDOR};
pub use remote::{Remote, Strides};
pub use scope::{Landing, Scope};
pub use symmetric::{Atomic, Frozen, Mode, Private, Readable, Shared, Symmetric};
pub use team::Team;
pub use watch::Watch;
pub use world::Shmem;

#[cfg(doctest)]
#[doc = include_str!("../../docs/rust.md")]
struct Guide;
