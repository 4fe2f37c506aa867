//! OpenSHMEM on raw pointers, with the standard's own rules for what is allowed.
//!
//! The C routines and the safe API are both built on this module. It is not a stable interface.

mod active_set;
pub mod collective;
mod ctx;
mod handles;
mod heap;
mod library;
pub mod lock;
mod team;
pub mod wait;

pub use active_set::ActiveSet;
pub use ctx::Ctx;
pub use handles::{CtxHandle, TeamHandle};
pub use heap::Heap;
pub use library::{Library, ThreadLevel};
pub use team::Team;

/// The version of the standard that is implemented.
pub const STANDARD: (i32, i32) = (1, 6);

/// The name of this implementation.
pub const VENDOR: &str = concat!("Farside ", env!("CARGO_PKG_VERSION"));
