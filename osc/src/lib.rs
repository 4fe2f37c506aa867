//! MPI windows and their epochs.
//!
//! An operation takes one of two routes. Where the target's memory is mapped here (`route`), it is
//! loads and stores. Otherwise it becomes records (`wire`) in an `outbox`, which the target's engine
//! carries out (`serve`) whatever the program there is doing. Both routes share the `lock`, the
//! counters of a window's `control` block and the `update` of accumulated elements, so they can be
//! mixed freely. A target whose private memory gets many messages from its own node has it adopted
//! (`region`), and its neighbours then change route.
//!
//! As in the compatibility layer, an `unsafe fn` with no word on safety takes its caller's word for
//! the rules that the standard sets for that routine.
#![allow(clippy::missing_safety_doc, reason = "the crate's documentation gives the one contract")]

mod active;
mod control;
mod create;
mod hints;
mod lock;
mod operations;
mod outbox;
mod passive;
mod peer;
mod region;
mod route;
mod serve;
mod transfer;
mod update;
mod window;
mod wire;

pub use create::Memory;
pub use operations::{Call, request};
pub use transfer::Target;
pub use window::Window;
