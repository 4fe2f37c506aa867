//! Shared memory, UCX and libfabric transports for Farside.

pub mod fabric;
pub mod library;
pub mod mailbox;
pub mod ofi;
pub mod shm;
pub mod strict;
pub mod ucx;
