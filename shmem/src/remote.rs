//! Blocking puts and gets.

use crate::counters::{counted, out_of_line};
use crate::failure::{OrFail, check_range, fail};
use crate::{Atomic, Frozen, Readable, Shared, Signal, Symmetric};
use bytemuck::Pod;
use farside_runtime::{Completion, Context, Strided, shm};
use std::marker::PhantomData;
use std::sync::atomic::{Ordering, fence};

/// One PE's copy of a [`Symmetric`] array, and the context that reaches it.
///
/// Its methods depend on the array's [`Mode`](crate::Mode). An index out of range ends the job.
///
/// A get has its data when it returns. A put has only finished with its source: it is at its
/// target after a [`quiet`](crate::Context::quiet) or a [`barrier`](crate::Team::barrier), and until
/// then puts may overtake each other unless a [`fence`](crate::Context::fence) lies between them.
///
/// ```
/// # shmem::Shmem::run(2, |shmem| {
/// let data = shmem.alloc::<i32, shmem::Shared>(4)?;
/// let peer = data.on(1 - shmem.my_pe());
/// peer.write(0, 5);
/// peer.put(1, &[6, 7, 8]);
/// shmem.quiet();
///
/// let mut middle = [0; 2];
/// peer.get(1, &mut middle);
/// assert_eq!((peer.read(0), middle), (5, [6, 7]));
/// # Ok(()) });
/// ```
pub struct Remote<'a, T, M = Shared> {
    /// This PE's copy, whose address names the array to the context.
    pub(crate) start: *mut T,
    pub(crate) len: usize,
    /// Where the target's heap is mapped, or 0, and the array's offset in it.
    pub(crate) heap: usize,
    pub(crate) offset: usize,
    /// Whether one element is a plain load or store, with nothing to count.
    pub(crate) inline: bool,
    pub(crate) context: &'a Context,
    /// In the world's numbering.
    pub(crate) pe: usize,
    pub(crate) array: PhantomData<&'a Symmetric<'a, T, M>>,
}

// SAFETY: it stands for a reference to the array and one to a context.
unsafe impl<T: Send + Sync, M> Send for Remote<'_, T, M> {}
// SAFETY: as above.
unsafe impl<T: Send + Sync, M> Sync for Remote<'_, T, M> {}

impl<T, M> Clone for Remote<'_, T, M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, M> Copy for Remote<'_, T, M> {}

impl<T, M> std::fmt::Debug for Remote<'_, T, M> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Remote").field("pe", &self.pe).field("len", &self.len).finish()
    }
}

/// The shape of a strided transfer, in elements. Each stride is at least the block.
///
/// ```
/// # use shmem::*;
/// # Shmem::run(2, |shmem| {
/// let matrix = shmem.alloc_from::<u8, Frozen>(&[1, 2, 3, 4, 5, 6, 7, 8, 9])?;
/// let mut column = [0; 3];
/// matrix.on(0).get_strided(1, &mut column, Strides { count: 3, block: 1, source: 3, dest: 1 });
/// assert_eq!(column, [2, 5, 8]);
/// # Ok(()) });
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Strides {
    /// The number of blocks.
    pub count: usize,
    /// The length of each block.
    pub block: usize,
    /// From the start of one block to the next, at the source.
    pub source: usize,
    /// The same at the destination.
    pub dest: usize,
}

impl Strides {
    /// The shape in bytes, and how many elements `pieces` of it in a row span at the source and at
    /// the destination. The shape is right if those spans fit in memory.
    #[inline]
    #[track_caller]
    pub(crate) fn measure<T>(self, pieces: usize) -> (Strided, [usize; 2]) {
        let Self { count, block, source, dest } = self;
        if source < block || dest < block {
            fail(format_args!("strides {source} and {dest} must be at least the block of {block}"));
        }
        let blocks = count.saturating_mul(pieces);
        // A stride that is never taken may be any number, and must not reach the arithmetic below.
        let (count, block, strides) = match blocks.min(block) {
            0 => (0, 1, [1; 2]),
            _ if blocks == 1 => (count, block, [block; 2]),
            _ => (count, block, [source, dest]),
        };
        let span = |stride: usize| match count {
            0 => 0,
            _ => stride.saturating_mul(blocks - 1).saturating_add(block),
        };
        let bytes = |elements: usize| elements.wrapping_mul(size_of::<T>());
        let [source_stride, dest_stride] = strides.map(|stride| bytes(stride) as isize);
        (Strided { block: bytes(block), count, dest_stride, source_stride }, strides.map(span))
    }
}

impl<T, M> Remote<'_, T, M> {
    /// Whether this process reaches the copy with loads and stores, as it does within a node.
    #[inline(always)]
    pub fn is_mapped(self) -> bool {
        self.heap != 0
    }

    /// The symmetric address of `count` elements from `at` on, which must exist.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn address(self, at: usize, count: usize) -> *mut u8 {
        check_range(at, count, self.len);
        self.start.wrapping_add(at).cast()
    }

    /// Where element `index` is, if the copy is mapped.
    #[inline(always)]
    fn mapped(self, index: usize) -> *mut T {
        std::ptr::with_exposed_provenance_mut::<T>(self.heap + self.offset).wrapping_add(index)
    }
}

impl<T: Pod, M: Readable> Remote<'_, T, M> {
    /// Gets one element.
    #[inline(always)]
    #[track_caller]
    pub fn read(self, index: usize) -> T {
        let (source, Self { context, pe, .. }) = (self.address(index, 1).cast::<T>(), self);
        // SAFETY: the element exists, any bits are a `T`, and in this mode nobody has `&mut` to it.
        unsafe {
            if !self.inline {
                let get = move || {
                    counted!(
                        "Remote::read",
                        [Get(pe, size_of::<T>())],
                        context.get_value(source, pe)
                    )
                };
                return out_of_line(get).or_fail();
            }
            let value = shm::load(self.mapped(index));
            // As after any get, no later access may pass the load.
            fence(Ordering::Acquire);
            value
        }
    }

    /// Fills `dest` with the elements from `at` on.
    #[inline(always)]
    #[track_caller]
    pub fn get(self, at: usize, dest: &mut [T]) {
        // SAFETY: a blocking get is done with the buffer when it returns.
        unsafe { self.get_as(at, dest.as_mut_ptr(), dest.len(), Completion::Blocking) }
    }

    /// Gets all elements.
    #[track_caller]
    pub fn to_vec(self) -> Vec<T> {
        let mut all = vec![T::zeroed(); self.len];
        self.get(0, &mut all);
        all
    }

    /// Gets blocks, of which the first is at `at` and goes to the start of `dest`.
    #[inline]
    #[track_caller]
    pub fn get_strided(self, at: usize, dest: &mut [T], strides: Strides) {
        let (shape, [source_span, dest_span]) = strides.measure::<T>(1);
        check_range(0, dest_span, dest.len());
        let source = self.address(at, source_span);
        // SAFETY: every block lies in its buffer, and in this mode nobody has `&mut` to the source.
        counted!("Remote::get_strided", [Get(self.pe, shape.block * shape.count)], unsafe {
            self.context.get_strided(dest.as_mut_ptr().cast(), source, &shape, self.pe)
        })
        .or_fail();
    }

    /// # Safety
    /// `dest` is valid for writes of `count` elements, and has no reference to it, until `when`.
    #[inline(always)]
    #[track_caller]
    pub(crate) unsafe fn get_as(self, at: usize, dest: *mut T, count: usize, when: Completion) {
        let (source, len) = (self.address(at, count), count * size_of::<T>());
        let Self { context, pe, .. } = self;
        // SAFETY: the caller's promise, and in this mode nobody has `&mut` to the source.
        counted!("Remote::get" or when, [Get(pe, len)], unsafe {
            context.get(dest.cast(), source, len, pe, when)
        })
        .or_fail();
    }
}

impl<'a, T: Pod> Remote<'a, T, Frozen> {
    /// The elements themselves, if the copy [is mapped](Self::is_mapped) and aligned here.
    ///
    /// ```
    /// # shmem::Shmem::run(2, |shmem| {
    /// let table = shmem.alloc_from::<_, shmem::Frozen>(&[shmem.my_pe(); 3])?;
    /// if let Some(theirs) = table.on(1).as_slice() {
    ///     assert_eq!(theirs, [1; 3]);
    /// }
    /// # Ok(()) });
    /// ```
    pub fn as_slice(self) -> Option<&'a [T]> {
        let start = self.mapped(0);
        // SAFETY: nobody writes the elements, or frees them, while this PE holds the array frozen.
        (self.is_mapped() && start.is_aligned())
            .then(|| unsafe { std::slice::from_raw_parts(start, self.len) })
    }
}

impl<T: Pod> Remote<'_, T, Shared> {
    /// Puts one element.
    #[inline(always)]
    #[track_caller]
    pub fn write(self, index: usize, value: T) {
        let (dest, Self { context, pe, .. }) = (self.address(index, 1).cast::<T>(), self);
        // SAFETY: the element exists, and in this mode nobody has a reference to it.
        unsafe {
            if !self.inline {
                let put = move || {
                    counted!(
                        "Remote::write",
                        [Put(pe, size_of::<T>())],
                        context.put_value(dest, value, pe)
                    )
                };
                return out_of_line(put).or_fail();
            }
            shm::store(self.mapped(index), value);
        }
    }

    /// Copies `source` to the elements from `at` on.
    #[inline(always)]
    #[track_caller]
    pub fn put(self, at: usize, source: &[T]) {
        // SAFETY: a blocking put is done with the buffer when it returns.
        unsafe { self.put_as(at, source, Completion::Blocking) }
    }

    /// Puts blocks, of which the first is at the start of `source` and goes to `at`.
    #[inline]
    #[track_caller]
    pub fn put_strided(self, at: usize, source: &[T], strides: Strides) {
        let (shape, [source_span, dest_span]) = strides.measure::<T>(1);
        check_range(0, source_span, source.len());
        let dest = self.address(at, dest_span);
        // SAFETY: every block lies in its buffer, and nobody has a reference to the destination.
        counted!("Remote::put_strided", [Put(self.pe, shape.block * shape.count)], unsafe {
            self.context.put_strided(dest, source.as_ptr().cast(), &shape, self.pe)
        })
        .or_fail();
    }

    /// A [`put`](Self::put), and then an update of one of `signals` on the same PE. Whoever sees
    /// the update sees the data.
    ///
    /// ```
    /// # use shmem::*;
    /// # Shmem::run(2, |shmem| {
    /// let (data, arrived) = (shmem.alloc::<u8, Shared>(5)?, shmem.alloc::<u64, Atomic>(1)?);
    /// let signal = Signal::Add { index: 0, value: 1 };
    /// data.on(1 - shmem.my_pe()).put_signal(0, b"hello", &arrived, signal);
    ///
    /// arrived.wait_until(0, Cmp::Eq, 1);
    /// assert_eq!(data.local().to_vec(), b"hello");
    /// # Ok(()) });
    /// ```
    #[inline(always)]
    #[track_caller]
    pub fn put_signal(
        self,
        at: usize,
        source: &[T],
        signals: &Symmetric<'_, u64, Atomic>,
        signal: Signal,
    ) {
        // SAFETY: a blocking put is done with the buffer when it returns.
        unsafe { self.put_signal_as(at, source, (signals, signal), Completion::Blocking) }
    }

    /// # Safety
    /// `source` stays borrowed until `when`.
    #[inline(always)]
    #[track_caller]
    pub(crate) unsafe fn put_as(self, at: usize, source: &[T], when: Completion) {
        let (dest, len) = (self.address(at, source.len()), size_of_val(source));
        let Self { context, pe, .. } = self;
        // SAFETY: the caller's promise, and nobody has a reference to the destination.
        counted!("Remote::put" or when, [Put(pe, len)], unsafe {
            context.put(dest, source.as_ptr().cast(), len, pe, when)
        })
        .or_fail();
    }

    /// # Safety
    /// `source` stays borrowed until `when`.
    #[inline(always)]
    #[track_caller]
    pub(crate) unsafe fn put_signal_as(
        self,
        at: usize,
        source: &[T],
        (signals, signal): (&Symmetric<'_, u64, Atomic>, Signal),
        when: Completion,
    ) {
        let (index, update) = signal.parts();
        let data = (self.address(at, source.len()), source.as_ptr().cast(), size_of_val(source));
        let word = signals.on(self.pe).address(index, 1);
        let Self { context, pe, .. } = self;
        // SAFETY: as in `put_as`, and the signal is in atomic mode.
        counted!("Remote::put_signal" or when, [Put(pe, data.2), Atomic(pe, 8)], unsafe {
            context.put_signal(data, (word, update), pe, when)
        })
        .or_fail();
    }
}
