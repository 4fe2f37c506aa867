//! Collectives among PEs that share memory.

mod board;
mod conveyor;
mod exchange;
mod island;
mod reduce;
mod steps;

pub(crate) use island::{Island, overlap};
