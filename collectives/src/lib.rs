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

/// An id for a group, from what its members all know: its parent's id and a count, for example.
pub use farside_runtime::fingerprint as derive_id;
pub use group::{Group, Habits};
pub use members::Members;
pub use presence::HasLeft;
pub use schedule::Prefix;
