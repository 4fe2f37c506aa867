//! Nonblocking operations, which borrow their buffers until their scope ends.

use crate::counters::counted;
use crate::failure::{OrFail, check_range, fail, without_unwinding};
use crate::{Atomic, Context, Op, Readable, Remote, Shared, Signal, Symmetric, Word};
use bytemuck::Pod;
use farside_runtime::Completion::Nonblocking;
use std::marker::PhantomData;
use std::ops::Range;

/// A time in which nonblocking operations may be under way. All are complete when it ends.
///
/// Their buffers stay borrowed until then. A program never owns the scope, so it cannot forget to
/// wait. An operation's [`Remote`] must use the context that made the scope.
///
/// ```
/// # shmem::Shmem::run(2, |shmem| {
/// let data = shmem.alloc_from::<_, shmem::Frozen>(&[shmem.my_pe(); 100])?;
/// let mut rows = vec![[0; 100]; shmem.n_pes()];
/// shmem.scope(|scope| {
///     for (pe, row) in rows.iter_mut().enumerate() {
///         data.on(pe).get_nbi(scope, 0, row);
///     }
///     // Other work overlaps the gets here.
/// });
/// assert_eq!(rows[1], [1; 100]);
/// # Ok(()) });
/// ```
pub struct Scope<'env> {
    context: &'env Context<'env>,
    /// Invariant, so that it cannot pass for the scope of a shorter borrow.
    borrows: PhantomData<fn(&'env ()) -> &'env ()>,
}

impl<'env> Scope<'env> {
    #[inline(always)]
    #[track_caller]
    pub(crate) fn run<R>(context: &'env Context<'env>, body: impl FnOnce(&Self) -> R) -> R {
        let scope = Self { context, borrows: PhantomData };
        let value = without_unwinding("a scope of nonblocking operations", || body(&scope));
        context.quiet();
        value
    }

    #[inline(always)]
    #[track_caller]
    fn check_completes<T, M>(&self, remote: &Remote<'_, T, M>) {
        if !std::ptr::eq(self.context.raw().context(), remote.context) {
            fail("the scope belongs to another context than the operation");
        }
    }
}

impl std::fmt::Debug for Scope<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

/// A buffer that nonblocking gets fill, and that nothing can read meanwhile.
///
/// Any `&mut` slice, array or vector converts to one. Unlike those it can be copied, so that gets
/// can fill its parts in any order. Where parts overlap, each byte comes from one of the gets.
///
/// ```
/// # shmem::Shmem::run(2, |shmem| {
/// let data = shmem.alloc_from::<_, shmem::Frozen>(&[shmem.my_pe(); 2])?;
/// let mut both = [9; 4];
/// let landing = shmem::Landing::from(&mut both);
/// shmem.scope(|scope| {
///     data.on(0).get_nbi(scope, 0, landing.part(2..4));
///     data.on(1).get_nbi(scope, 0, landing.part(0..2));
/// });
/// assert_eq!(both, [1, 1, 0, 0]);
/// # Ok(()) });
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Landing<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

impl<'a, T, B: AsMut<[T]> + ?Sized> From<&'a mut B> for Landing<'a, T> {
    #[inline(always)]
    fn from(buffer: &'a mut B) -> Self {
        let buffer = buffer.as_mut();
        Self { start: buffer.as_mut_ptr(), len: buffer.len(), borrow: PhantomData }
    }
}

impl<T> Landing<'_, T> {
    /// The elements in `range`.
    #[inline(always)]
    #[track_caller]
    #[must_use]
    pub fn part(self, range: Range<usize>) -> Self {
        let len = range.end.wrapping_sub(range.start);
        check_range(range.start, len, self.len);
        Self { start: self.start.wrapping_add(range.start), len, ..self }
    }
}

impl<T: Pod, M: Readable> Remote<'_, T, M> {
    /// Starts a [`get`](Self::get), which is complete when `scope` ends.
    #[inline(always)]
    #[track_caller]
    pub fn get_nbi<'env>(self, scope: &Scope<'env>, at: usize, dest: impl Into<Landing<'env, T>>) {
        let dest = dest.into();
        scope.check_completes(&self);
        // SAFETY: only gets can reach the buffer until the scope has completed this one.
        unsafe { self.get_as(at, dest.start, dest.len, Nonblocking) }
    }
}

impl<T: Pod> Remote<'_, T, Shared> {
    /// Starts a [`put`](Self::put), which is complete when `scope` ends.
    #[inline(always)]
    #[track_caller]
    pub fn put_nbi<'env>(self, scope: &Scope<'env>, at: usize, source: &'env [T]) {
        scope.check_completes(&self);
        // SAFETY: the source is borrowed until the scope has completed the put.
        unsafe { self.put_as(at, source, Nonblocking) }
    }

    /// Starts a [`put_signal`](Self::put_signal), which is complete when `scope` ends.
    #[inline(always)]
    #[track_caller]
    pub fn put_signal_nbi<'env>(
        self,
        scope: &Scope<'env>,
        at: usize,
        source: &'env [T],
        signals: &Symmetric<'_, u64, Atomic>,
        signal: Signal,
    ) {
        scope.check_completes(&self);
        // SAFETY: the source is borrowed until the scope has completed the put.
        unsafe { self.put_signal_as(at, source, (signals, signal), Nonblocking) }
    }
}

impl<T: Word> Remote<'_, T, Atomic> {
    /// Starts a [`fetch`](Self::fetch), whose result is in `old` when `scope` ends.
    ///
    /// ```
    /// # use shmem::*;
    /// # Shmem::run(2, |shmem| {
    /// let next = shmem.alloc::<u64, Atomic>(1)?;
    /// let mut tickets = [0; 2];
    /// shmem.scope(|scope| {
    ///     for (pe, ticket) in tickets.iter_mut().enumerate() {
    ///         next.on(pe).fetch_nbi(scope, 0, Op::add(1), ticket);
    ///     }
    /// });
    /// assert!(tickets.iter().all(|&ticket| ticket < 2));
    /// # Ok(()) });
    /// ```
    #[inline(always)]
    #[track_caller]
    pub fn fetch_nbi<'env>(self, scope: &Scope<'env>, index: usize, op: Op<T>, old: &'env mut T) {
        scope.check_completes(&self);
        let (old, word) = (std::ptr::from_mut(old).cast(), self.address(index, 1));
        let Self { context, pe, .. } = self;
        // SAFETY: the word is in atomic mode, and `old` is borrowed until the scope has filled it.
        counted!("Remote::fetch_nbi", [Atomic(pe, size_of::<T>())], unsafe {
            context.fetch_into(old, word, op.raw(), pe)
        })
        .or_fail();
    }
}
