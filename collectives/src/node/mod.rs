//! Collectives among PEs that share memory.

mod board;
mod conveyor;
mod exchange;
mod reduce;
mod steps;

pub(crate) use exchange::{Island, overlap};
