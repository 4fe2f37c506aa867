//! The memory that peers can reach: segments, the allocator for them, and adopted pages.

mod adopt;
mod allocator;
mod busy;
mod control;
mod fork;
mod globals;
mod hazards;
pub(crate) mod image;
mod pages;
mod pool;
mod procfs;
mod segments;
pub(crate) mod threads;

pub use allocator::Allocator;
pub use busy::Adoption;
pub use control::{Anchor, Control, Offer};
pub use globals::{Globals, expose_globals, globals};
pub use hazards::Refusal;
pub use pool::PoolBlock;
pub use segments::{Segments, View};

pub(crate) use pool::Pool;

/// The size of a transparent huge page where base pages have 4 KiB.
pub const HUGE_PAGE: usize = 2 << 20;

/// The unit of cache coherence, which allocations never share.
pub const LINE: usize = 64;
