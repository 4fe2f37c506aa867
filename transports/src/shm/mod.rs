//! Shared memory: files that the PEs of a node map, and the instructions that reach into them.

mod atomic;
mod copy;
mod handover;
mod memory;
mod strided;

pub use atomic::{Atomic, AtomicOp, Width};
pub use copy::{copy, copy_part, fetch, fetch_part, load, overwrite, store};
pub use handover::{Hub, Ticket, visit};
pub use memory::{MemoryFile, Reservation};
pub use strided::{Strided, copy_strided};
