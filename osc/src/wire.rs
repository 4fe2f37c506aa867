//! The messages between an origin and a target.
//!
//! A message's head is a [`Head`], and its body is a row of [`Record`]s, each followed by its data.
//! The reply is a [`Status`], if the head asks for one, and then what the records fetched, in order.
//! A long message has its one record in the head and only data in its body, which is not copied.

use crate::lock::Mode;
use bytemuck::{Pod, Zeroable};
use farside_compat::{Handle, abi};
use farside_runtime::copy_plan::Run;
use farside_runtime::memory::Adoption;

/// Our kind of message.
pub const KIND: u8 = 8;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Head {
    pub window: u64,
    /// The length of the [`Status`] in the reply: all of it, or 0.
    pub status_len: usize,
}

/// What a record asks for.
pub mod ask {
    pub const PUT: u8 = 0;
    pub const GET: u8 = 1;
    pub const ACCUMULATE: u8 = 2;
    pub const GET_ACCUMULATE: u8 = 3;
    /// If these blocks are not attached, refuse the rest of the operation.
    pub const CHECK: u8 = 4;
    /// Advance the claim in `offset`. Unless that takes the lock, ignore the rest of the message.
    pub const LOCK: u8 = 5;
    pub const UNLOCK: u8 = 6;
    /// The rank in `offset` has posted `count` times.
    pub const POST: u8 = 7;
    pub const COMPLETE: u8 = 8;
    /// Fetch the [`Whereabouts`](super::Whereabouts) of the region at `offset`.
    pub const LOCATE: u8 = 9;
}

/// One request. An access concerns `count` blocks of `block` bytes, `stride` apart.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Record {
    pub ask: u8,
    /// Not 0 in an operation's first record.
    pub first: u8,
    /// The low half of an operation's handle, or a lock's mode.
    pub op: u16,
    pub datatype: Handle,
    /// An address in the target.
    pub offset: usize,
    pub block: usize,
    pub count: usize,
    pub stride: isize,
}

pub const RECORD: usize = size_of::<Record>();

impl Record {
    pub fn new(ask: u8, offset: usize) -> Self {
        Self { ask, offset, ..Self::default() }
    }

    pub fn of_lock(ask: u8, mode: Mode, claim: u64) -> Self {
        Self { op: mode as u16, ..Self::new(ask, claim as usize) }
    }

    /// The whole handle of an accumulate's operation.
    pub fn operation(&self) -> Handle {
        abi::NO_OP & !0xffff | Handle::from(self.op)
    }

    pub fn mode(&self) -> Mode {
        if self.op == Mode::Shared as u16 { Mode::Shared } else { Mode::Exclusive }
    }

    pub fn with_run(self, Run { offset, block, count, stride }: Run) -> Self {
        let (block, count) =
            if stride == block as isize { (block * count, 1) } else { (block, count) };
        Self { offset: offset as usize, block, count, stride, ..self }
    }

    pub fn run(&self) -> Run {
        Run {
            offset: self.offset as isize,
            block: self.block,
            count: self.count,
            stride: self.stride,
        }
    }
}

/// All zeros if all went well.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Status {
    /// How far a claim has come that has not got the lock.
    pub claim: u64,
    /// A block that is not attached.
    pub address: usize,
    pub len: usize,
}

pub const STATUS: usize = size_of::<Status>();

/// Where a region is. Each pair is a start and an end. All zeros if there is no such region.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Whereabouts {
    pub region: [usize; 2],
    /// The addresses that the target's node can map. They may reach past the region.
    pub shared: [usize; 2],
    /// Their offsets in the target's segment, up to the first empty one.
    pub pieces: [[usize; 2]; Adoption::MOST_PIECES],
}
