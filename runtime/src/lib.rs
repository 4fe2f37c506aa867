//! The job, its memory and the route to each peer in Farside.
//!
//! Each PE has one *segment*: its globals, a control page, a pool for the library's own use, and
//! its symmetric heap. All segments have one [`Layout`], so a PE and an offset name any byte of the
//! job. The segments of a node are mapped into each of its PEs. A [`Context`] reaches them with
//! loads and stores, and all others through the network.

mod context;
pub mod copy_plan;
mod error;
mod host;
mod job;
mod log;
pub mod memory;
pub mod net;
pub mod observe;
mod plan;
pub mod reduce;
mod route;
pub mod settings;
pub mod wait;

pub use context::{Completion, Context};
pub use error::{Error, ErrorKind, Result, abort, end_job_on_panic, fatal, warn};
pub use farside_transports::shm::{self, Atomic, AtomicOp, Strided, Width};
pub use host::fingerprint;
pub use job::Job;
pub use plan::{Layout, Plan};
pub use route::{check_symmetric, mapped_address};

/// The version of Farside.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
