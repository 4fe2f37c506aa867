//! Groups and collective algorithms, written once for every interface.
//!
//! A [`Group`] has two levels. Its members on a node work with loads and stores, and one member of
//! each node runs a [`schedule`] over the network. Types have vanished by here: there are bytes,
//! widths and operations.

mod call;
mod group;
mod link;
mod members;
mod node;
mod presence;
pub mod schedule;

pub use group::{Group, Habits, derive_id};
pub use members::Members;
pub use presence::HasLeft;
pub use schedule::Prefix;
