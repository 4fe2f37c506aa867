//! Waits and tests on this PE's words.

use crate::failure::{OrFail, check_range};
use crate::{Atomic, Cmp, Integer, Symmetric, raw};
use farside_runtime::observed_call;
use std::marker::PhantomData;

/// Waits for other PEs to change this PE's copy. What they wrote before, with a fence or a signal,
/// is then visible too.
impl<T: Integer> Symmetric<'_, T, Atomic> {
    /// Waits until the word at `index` compares so with `value`, and returns the word.
    #[inline]
    #[track_caller]
    pub fn wait_until(&self, index: usize, cmp: Cmp, value: T) -> T {
        let _call = observed_call!(blocking "Symmetric::wait_until");
        self.watch_range(index, 1, cmp, move |_| Some(value)).raw.wait_first()
    }

    /// Whether the word at `index` compares so with `value` now.
    #[inline]
    #[track_caller]
    pub fn test(&self, index: usize, cmp: Cmp, value: T) -> bool {
        let _call = observed_call!("Symmetric::test");
        self.watch_range(index, 1, cmp, move |_| Some(value)).test_all()
    }

    /// Watches for each word to compare so with `value`.
    pub fn watch(&self, cmp: Cmp, value: T) -> Watch<'_, T, impl Fn(usize) -> Option<T>> {
        self.watch_each(cmp, move |_| Some(value))
    }

    /// Watches for each word `i` to compare so with `value(i)`. `None` leaves a word out.
    pub fn watch_each<V: Fn(usize) -> Option<T>>(&self, cmp: Cmp, value: V) -> Watch<'_, T, V> {
        self.watch_range(0, self.len(), cmp, value)
    }

    #[inline]
    #[track_caller]
    fn watch_range<V: Fn(usize) -> Option<T>>(
        &self,
        first: usize,
        count: usize,
        cmp: Cmp,
        value: V,
    ) -> Watch<'_, T, V> {
        check_range(first, count, self.len());
        // SAFETY: the words are integers of this array, which the watch borrows.
        let raw = unsafe { raw::wait::Watch::new(self.start().add(first), count, cmp, value) };
        Watch { raw: raw.or_fail(), array: PhantomData }
    }
}

/// Words of this PE, and the condition that each is watched for.
///
/// A `test_` method looks once. Its `wait_` twin returns when that would succeed, or at once if
/// every word is left out.
///
/// ```
/// # use shmem::*;
/// # Shmem::run(3, |shmem| {
/// let done = shmem.alloc::<u32, Atomic>(shmem.n_pes())?;
/// done.on(0).store(shmem.my_pe(), 1);
/// if shmem.my_pe() == 0 {
///     let mut pending = vec![true; shmem.n_pes()];
///     while let Some(pe) = { done.watch_each(Cmp::Eq, |pe| pending[pe].then_some(1)).wait_any() } {
///         pending[pe] = false;
///     }
///     assert!(done.watch(Cmp::Eq, 1).test_all());
/// }
/// # Ok(()) });
/// ```
#[must_use]
pub struct Watch<'a, T, V> {
    raw: raw::wait::Watch<T, V>,
    array: PhantomData<&'a [T]>,
}

impl<T: Integer, V: Fn(usize) -> Option<T>> Watch<'_, T, V> {
    /// Whether every condition holds.
    #[inline]
    pub fn test_all(&self) -> bool {
        let _call = observed_call!("Watch::test_all");
        self.raw.test_all()
    }

    /// Waits for each condition in turn.
    #[track_caller]
    pub fn wait_all(&self) {
        let _call = observed_call!(blocking "Watch::wait_all");
        self.raw.wait_all();
    }

    /// The index of a word whose condition holds. Repeated calls reach every such word.
    pub fn test_any(&self) -> Option<usize> {
        let _call = observed_call!("Watch::test_any");
        self.raw.test_any()
    }

    /// Waits for [`test_any`](Self::test_any) to find a word.
    #[track_caller]
    pub fn wait_any(&self) -> Option<usize> {
        let _call = observed_call!(blocking "Watch::wait_any");
        self.raw.wait_any()
    }

    /// The indices of all words whose condition holds.
    pub fn test_some(&self) -> Vec<usize> {
        let _call = observed_call!("Watch::test_some");
        let mut found = Vec::new();
        self.raw.test_some(|_, index| found.push(index));
        found
    }

    /// Waits for [`test_some`](Self::test_some) to find a word.
    #[track_caller]
    pub fn wait_some(&self) -> Vec<usize> {
        let _call = observed_call!(blocking "Watch::wait_some");
        let mut found = Vec::new();
        self.raw.wait_some(|_, index| found.push(index));
        found
    }
}

impl<T, V> std::fmt::Debug for Watch<'_, T, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Watch").finish_non_exhaustive()
    }
}
