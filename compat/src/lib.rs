//! The MPI around one-sided windows: communicators, datatypes, messages and collectives.
//!
//! Arguments arrive as C passes them, and are checked here. Each failure is an [`Error`] with the
//! standard's class, which the C surface hands to [`errhandler::raise`].
//!
//! An `unsafe fn` with no word on safety takes its caller's word for the rules that the standard
//! sets for that routine: a buffer holds what its count and datatype say and is left alone until
//! the operation completes, an array has its documented length, and no object is freed by one
//! thread while another uses it.
#![allow(clippy::missing_safety_doc, reason = "the crate's documentation gives the one contract")]

pub mod abi;
pub mod attribute;
pub mod collective;
pub mod comm;
pub mod datatype;
pub mod errhandler;
pub mod error;
pub mod group;
pub mod info;
pub mod memory;
pub mod message;
pub mod object;
pub mod op;
pub mod world;

pub use abi::{Handle, Status};
pub use comm::Comm;
pub use datatype::{Buffer, Data, Datatype};
pub use error::{Error, Result};
pub use group::Group;
pub use info::Info;
pub use object::{Object, Ref};
pub use op::Op;
