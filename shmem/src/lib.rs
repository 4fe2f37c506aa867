//! One-sided communication between processes: OpenSHMEM in Rust.

pub mod raw;
