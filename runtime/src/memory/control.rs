//! The block at a fixed place in each segment, through which a node's PEs find all else.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

/// A PE's control block. It starts as zeros. The second half of its huge page is the PE's mailbox.
#[repr(C)]
pub struct Control {
    /// Set once the PE has begun its last finalize, and so joins no more collectives.
    pub leaving: AtomicBool,
    /// In the block of a node's first PE: the bytes in use in all pools of the node.
    pub(crate) pooled: AtomicUsize,
    anchors: [AtomicUsize; 8],
    /// Structures in this PE's pool that others are to find by a key.
    pub offers: [Offer; 64],
}

/// A structure of which each PE has at most one.
#[derive(Clone, Copy, Debug)]
pub enum Anchor {
    /// Where two-sided messages arrive.
    Messages,
    /// What one-sided windows share.
    Windows,
}

impl Control {
    /// Where the owner publishes a structure's offset in its segment. It is 0 until then.
    pub fn anchor(&self, anchor: Anchor) -> &AtomicUsize {
        &self.anchors[anchor as usize]
    }
}

/// A slot that names a structure for as long as it takes the others to find it.
#[repr(C)]
pub struct Offer {
    /// Not 0 while a thread of the owner has the slot.
    pub offset: AtomicUsize,
    /// Not 0 while the offer stands.
    pub key: AtomicU64,
}
