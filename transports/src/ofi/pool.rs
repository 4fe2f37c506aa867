//! The memory that a worker lends to the provider: contexts and buffers, which never move.
//!
//! Every operation in flight holds a *slot*, which is a context and a small buffer. A long message holds a large
//! buffer as well. Both are bounded, and running out of either is the worker's back-pressure. Each posted receive
//! has a context and a large buffer of its own. It is all one mapping, so one registration covers it.

use memmap2::{MmapOptions, MmapRaw};

use super::sys::{Pointer, fi_context2};
use crate::fabric::{Error, Result};

/// The length of a slot's buffer.
pub const SMALL: usize = 256;

/// How much a worker has of everything.
#[derive(Clone, Copy)]
pub struct Sizes {
    /// The length of a large buffer, and of the longest message.
    pub message: usize,
    pub slots: usize,
    pub receives: usize,
}

impl Sizes {
    fn large_sends(&self) -> usize {
        ((1 << 20) / self.message).min(self.slots)
    }
}

/// A slot, and the large buffer that goes with it, if any.
#[derive(Clone, Copy)]
pub struct Slot {
    pub index: usize,
    large: Option<usize>,
}

/// Whose a context is.
pub enum Owner {
    Slot(usize),
    Receive(usize),
}

/// In order: contexts (slots, then receives), small buffers, large buffers (receives, then sends), and a spare word.
pub struct Pool {
    pub memory: MmapRaw,
    sizes: Sizes,
    small: usize,
    large: usize,
    free_slots: Vec<usize>,
    free_large: Vec<usize>,
}

impl Pool {
    pub fn new(sizes: Sizes) -> Result<Self> {
        let buffers = sizes.receives + sizes.large_sends();
        let small = (sizes.slots + sizes.receives) * size_of::<fi_context2>();
        let large = small + sizes.slots * SMALL;
        let memory = MmapOptions::new()
            .len(large + buffers * sizes.message + size_of::<u64>())
            .map_anon()
            .map_err(|error| Error::Failed(format!("cannot map libfabric's buffers: {error}")))?;
        Ok(Self {
            memory: memory.into(),
            sizes,
            small,
            large,
            free_slots: (0..sizes.slots).rev().collect(),
            free_large: (sizes.receives..buffers).rev().collect(),
        })
    }

    /// A slot whose buffer holds `len` bytes, at most a message's length.
    pub fn take(&mut self, len: usize) -> Option<Slot> {
        assert!(len <= self.sizes.message, "{len} bytes are too many for one message");
        let index = *self.free_slots.last()?;
        let large = if len > SMALL { Some(self.free_large.pop()?) } else { None };
        self.free_slots.pop();
        Some(Slot { index, large })
    }

    pub fn give_back(&mut self, slot: Slot) {
        self.free_slots.push(slot.index);
        self.free_large.extend(slot.large);
    }

    pub fn is_idle(&self) -> bool {
        self.free_slots.len() == self.sizes.slots
    }

    fn at(&self, offset: usize) -> *mut u8 {
        self.memory.as_mut_ptr().wrapping_add(offset)
    }

    pub fn buffer(&self, slot: Slot) -> *mut u8 {
        slot.large
            .map_or(self.at(self.small + slot.index * SMALL), |index| self.large_buffer(index))
    }

    /// The first of these belong to the receives with the same index.
    pub fn large_buffer(&self, index: usize) -> *mut u8 {
        self.at(self.large + index * self.sizes.message)
    }

    /// Eight bytes that nothing writes.
    pub fn spare_word(&self) -> *mut u8 {
        self.at(self.memory.len() - size_of::<u64>())
    }

    pub fn context(&self, owner: Owner) -> Pointer {
        let index = match owner {
            Owner::Slot(index) => index,
            Owner::Receive(index) => self.sizes.slots + index,
        };
        self.at(index * size_of::<fi_context2>()).cast()
    }

    /// `None` for a context that the provider made for its own traffic.
    pub fn owner(&self, context: Pointer) -> Option<Owner> {
        let offset = context.addr().wrapping_sub(self.at(0).addr());
        let index = offset / size_of::<fi_context2>();
        (offset < self.small)
            .then(|| index.checked_sub(self.sizes.slots).map_or(Owner::Slot(index), Owner::Receive))
    }
}
