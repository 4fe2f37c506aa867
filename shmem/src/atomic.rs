//! Atomic operations.

use crate::counters::counted;
use crate::failure::OrFail;
use crate::{Atomic, Remote};
use bytemuck::Pod;
use farside_runtime::{AtomicOp, Width};
use std::marker::PhantomData;

mod sealed {
    pub trait Word {}
}

/// The types that have atomic operations: integers and floats of four or eight bytes.
pub trait Word: sealed::Word + Pod {}

/// The [`Word`]s that also have atomic arithmetic, which wraps, and waits.
pub trait Integer: Word + Ord + std::fmt::Display {}

macro_rules! implement {
    ($name:path: $($type:ty),*) => { $(impl $name for $type {})* };
}

implement!(sealed::Word: i32, i64, isize, u32, u64, usize, f32, f64);
implement!(Word: i32, i64, isize, u32, u64, usize, f32, f64);
implement!(Integer: i32, i64, isize, u32, u64, usize);

/// An atomic operation as a value, for [`Remote::update`], [`Remote::fetch`],
/// [`Remote::fetch_nbi`] and the batches of a [`DistArray`](crate::DistArray).
///
/// ```
/// # use shmem::*;
/// # Shmem::run(2, |shmem| {
/// let seen = shmem.alloc::<u32, Atomic>(1)?;
/// seen.on(0).update(0, Op::or(1 << shmem.my_pe()));
/// shmem.barrier();
/// assert_eq!(seen.on(0).fetch(0, Op::load()), 0b11);
/// # Ok(()) });
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Op<T> {
    raw: farside_runtime::Atomic,
    word: PhantomData<T>,
}

impl<T: Word> Op<T> {
    #[inline(always)]
    fn new(op: AtomicOp, operand: T, expected: T) -> Self {
        // The word fills the low bytes, on a little-endian machine.
        let bits = |value: T| {
            let mut bytes = [0; 8];
            bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
            u64::from_le_bytes(bytes)
        };
        let width = if size_of::<T>() == 4 { Width::Four } else { Width::Eight };
        let (operand, expected) = (bits(operand), bits(expected));
        Self { raw: farside_runtime::Atomic { op, width, operand, expected }, word: PhantomData }
    }

    /// The operation without its type. It is not part of the stable interface.
    #[doc(hidden)]
    #[inline(always)]
    pub fn raw(self) -> farside_runtime::Atomic {
        self.raw
    }

    /// Writes `value`, and has no old value to give. It is not part of the stable interface.
    #[doc(hidden)]
    #[inline(always)]
    pub fn set(value: T) -> Self {
        Self::new(AtomicOp::Set, value, T::zeroed())
    }

    /// Leaves the word as it is.
    #[inline(always)]
    pub fn load() -> Self {
        Self::new(AtomicOp::Fetch, T::zeroed(), T::zeroed())
    }

    /// Writes `value`.
    #[inline(always)]
    pub fn swap(value: T) -> Self {
        Self::new(AtomicOp::Swap, value, T::zeroed())
    }

    /// Writes `value` if the word has the bits of `expected`.
    #[inline(always)]
    pub fn compare_swap(expected: T, value: T) -> Self {
        Self::new(AtomicOp::CompareSwap, value, expected)
    }
}

/// What [`Remote::put_signal`] does to its signal once the data has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// Stores to a signal.
    Set {
        /// Which signal of the array.
        index: usize,
        /// What it becomes.
        value: u64,
    },
    /// Adds to a signal.
    Add {
        /// Which signal of the array.
        index: usize,
        /// What it grows by.
        value: u64,
    },
}

impl Signal {
    #[inline(always)]
    pub(crate) fn parts(self) -> (usize, farside_runtime::Atomic) {
        let (op, index, value) = match self {
            Self::Set { index, value } => (AtomicOp::Set, index, value),
            Self::Add { index, value } => (AtomicOp::Add, index, value),
        };
        (index, farside_runtime::Atomic::wide(op, value))
    }
}

/// Atomic operations. Those that return nothing complete as a put does.
///
/// ```
/// # shmem::Shmem::run(2, |shmem| {
/// let words = shmem.alloc::<i64, shmem::Atomic>(2)?;
/// let ticket = words.on(0).fetch_add(0, 1);
/// let won = words.on(0).compare_swap(1, 0, ticket + 1) == 0;
/// assert_eq!(shmem.reduce_value(u8::from(won), shmem::Sum), 1);
/// # Ok(()) });
/// ```
impl<T: Word> Remote<'_, T, Atomic> {
    /// Applies `op` to the word at `index`, without waiting for it.
    #[inline(always)]
    #[track_caller]
    pub fn update(self, index: usize, op: Op<T>) {
        let (word, Self { context, pe, .. }) = (self.address(index, 1), self);
        // SAFETY: in this mode every access to the word is atomic, and of its width.
        counted!("Remote::update", [Atomic(pe, size_of::<T>())], unsafe {
            context.update(word, op.raw, pe)
        })
        .or_fail();
    }

    /// Applies `op` to the word at `index`, and returns what the word was.
    #[inline(always)]
    #[track_caller]
    pub fn fetch(self, index: usize, op: Op<T>) -> T {
        let (word, Self { context, pe, .. }) = (self.address(index, 1), self);
        // SAFETY: as in `update`.
        let old = counted!("Remote::fetch", [Atomic(pe, size_of::<T>())], unsafe {
            context.fetch(word, op.raw, pe)
        });
        bytemuck::pod_read_unaligned(&old.or_fail().to_le_bytes()[..size_of::<T>()])
    }

    /// Reads a word.
    #[inline(always)]
    #[track_caller]
    pub fn load(self, index: usize) -> T {
        self.fetch(index, Op::load())
    }

    /// Writes a word.
    #[inline(always)]
    #[track_caller]
    pub fn store(self, index: usize, value: T) {
        self.update(index, Op::set(value));
    }

    /// Writes a word, and returns what it was.
    #[inline(always)]
    #[track_caller]
    pub fn swap(self, index: usize, value: T) -> T {
        self.fetch(index, Op::swap(value))
    }

    /// Writes a word if it has the bits of `expected`, and returns what it was.
    #[inline(always)]
    #[track_caller]
    pub fn compare_swap(self, index: usize, expected: T, value: T) -> T {
        self.fetch(index, Op::compare_swap(expected, value))
    }
}

macro_rules! arithmetic {
    ($($name:ident, $fetch:ident, $op:ident, $what:literal;)*) => {
        #[allow(clippy::should_implement_trait, reason = "these are the standard's names")]
        impl<T: Integer> Op<T> {$(
            #[doc = concat!("Replaces the word by its ", $what, " with `value`.")]
            #[inline(always)]
            pub fn $name(value: T) -> Self {
                Self::new(AtomicOp::$op, value, T::zeroed())
            }
        )*}

        impl<T: Integer> Remote<'_, T, Atomic> {$(
            #[doc = concat!("Replaces a word by its ", $what, " with `value`.")]
            #[inline(always)]
            #[track_caller]
            pub fn $name(self, index: usize, value: T) {
                self.update(index, Op::$name(value));
            }

            #[doc = concat!("Replaces a word by its ", $what, " with `value`, and returns what it was.")]
            #[inline(always)]
            #[track_caller]
            pub fn $fetch(self, index: usize, value: T) -> T {
                self.fetch(index, Op::$name(value))
            }
        )*}
    };
}

arithmetic! {
    add, fetch_add, Add, "sum";
    and, fetch_and, And, "bitwise and";
    or, fetch_or, Or, "bitwise or";
    xor, fetch_xor, Xor, "bitwise exclusive or";
}
