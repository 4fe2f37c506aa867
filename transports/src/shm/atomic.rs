//! Fixed-width atomic operations, as the CPU performs them.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

/// What an atomic operation does to its word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum AtomicOp {
    /// Reads it.
    Fetch,
    /// Writes the operand, and reports no old value.
    Set,
    /// Writes the operand.
    Swap,
    /// Writes the operand if the word equals `expected`.
    CompareSwap,
    /// Adds the operand, wrapping.
    Add,
    /// Bitwise and.
    And,
    /// Bitwise or.
    Or,
    /// Bitwise exclusive or.
    Xor,
}

impl AtomicOp {
    /// The operation's memory ordering. Programs build locks and flags out of atomics, so each one
    /// acquires what it reads and releases what it writes.
    #[inline(always)]
    pub const fn ordering(self) -> Ordering {
        match self {
            Self::Fetch => Ordering::Acquire,
            Self::Set => Ordering::Release,
            _ => Ordering::AcqRel,
        }
    }
}

/// The size of an atomic word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Width {
    /// Four bytes.
    Four = 4,
    /// Eight bytes.
    Eight = 8,
}

impl Width {
    /// Writes this many low bytes of `value`.
    ///
    /// # Safety
    /// `dest` is valid for writes of that many bytes.
    #[inline(always)]
    pub unsafe fn store(self, dest: *mut u8, value: u64) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Four => super::store(dest.cast(), value as u32),
                Self::Eight => super::store(dest.cast(), value),
            }
        }
    }
}

/// One atomic operation. A four-byte word uses the low halves of the values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atomic {
    /// What it does.
    pub op: AtomicOp,
    /// The size of the word.
    pub width: Width,
    /// The value to write or combine.
    pub operand: u64,
    /// The value that `CompareSwap` looks for.
    pub expected: u64,
}

impl Atomic {
    /// An operation on eight bytes that expects no value.
    #[inline(always)]
    pub const fn wide(op: AtomicOp, operand: u64) -> Self {
        Self { op, width: Width::Eight, operand, expected: 0 }
    }

    /// Performs the operation and returns the old value, zero-extended. `Set` returns 0.
    ///
    /// # Safety
    /// `word` is aligned to the width, and valid for reads and writes.
    #[inline(always)]
    pub unsafe fn apply(self, word: *mut u8) -> u64 {
        macro_rules! on {
            ($cell:ty, $int:ty) => {{
                // SAFETY: the caller vouches for the word.
                let cell = unsafe { <$cell>::from_ptr(word.cast()) };
                let (operand, order) = (self.operand as $int, self.op.ordering());
                match self.op {
                    AtomicOp::Fetch => cell.load(order),
                    AtomicOp::Set => {
                        cell.store(operand, order);
                        0
                    }
                    AtomicOp::Swap => cell.swap(operand, order),
                    AtomicOp::CompareSwap => cell
                        .compare_exchange(self.expected as $int, operand, order, Ordering::Acquire)
                        .unwrap_or_else(|old| old),
                    AtomicOp::Add => cell.fetch_add(operand, order),
                    AtomicOp::And => cell.fetch_and(operand, order),
                    AtomicOp::Or => cell.fetch_or(operand, order),
                    AtomicOp::Xor => cell.fetch_xor(operand, order),
                }
            }};
        }
        match self.width {
            Width::Four => on!(AtomicU32, u32).into(),
            Width::Eight => on!(AtomicU64, u64),
        }
    }
}
