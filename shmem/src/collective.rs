//! A team's collective operations.
//!
//! Their buffers are Rust slices, so no peer can be writing them. The group compares each call's
//! kind, length and root among the members before it touches another member's memory.

use crate::agreement::{self, Kind, Request};
use crate::failure::{OrFail, check_range, fail};
use crate::{And, Max, Min, Or, Product, Strides, Sum, Team, Xor};
use bytemuck::Pod;
use farside_collectives::{Prefix, derive_id};
use farside_runtime::observed_call;
use farside_runtime::reduce::{self, Combine, Operation};
use std::marker::PhantomData;

/// How a reduction combines two elements: [`Sum`], [`Product`], [`Min`], [`Max`], [`And`], [`Or`],
/// [`Xor`], or a function.
///
/// It must be associative and the same on all members. It need not be commutative.
///
/// ```
/// # use shmem::*;
/// # Shmem::run(3, |shmem| {
/// let me = shmem.my_pe();
/// assert_eq!(shmem.reduce_value(me, Sum), 3);
///
/// // The least error, and the PE that has it.
/// let error = [0.5, 0.25, 0.75][me];
/// let least = |a: [f64; 2], b: [f64; 2]| if b[0] < a[0] { b } else { a };
/// assert_eq!(shmem.reduce_value([error, me as f64], least), [0.25, 1.0]);
/// # Ok(()) });
/// ```
pub trait Reduction<T> {
    /// Combines them. `left` comes from members with lower numbers.
    fn apply(&self, left: T, right: T) -> T;
}

impl<T, F: Fn(T, T) -> T> Reduction<T> for F {
    #[inline(always)]
    fn apply(&self, left: T, right: T) -> T {
        self(left, right)
    }
}

macro_rules! predefined {
    ($($name:ty),*) => {$(
        impl<T> Reduction<T> for $name where Self: Operation<T> {
            #[inline(always)]
            fn apply(&self, left: T, right: T) -> T {
                <Self as Operation<T>>::apply(left, right)
            }
        }
    )*};
}

predefined!(Sum, Product, Min, Max, And, Or, Xor);

struct Elementwise<T, R>(R, PhantomData<T>);

impl<T: Pod, R: Reduction<T>> Combine for Elementwise<T, R> {
    fn width(&self) -> usize {
        // Members compare 28 bits of it.
        const { assert!(0 < size_of::<T>() && size_of::<T>() < 1 << 28, "unsupported element size") };
        size_of::<T>()
    }

    unsafe fn combine(&self, out: *mut u8, left: *const u8, right: *const u8, count: usize) {
        let apply = |left, right| self.0.apply(left, right);
        // SAFETY: the caller's promise.
        unsafe { reduce::combine(out.cast::<T>(), left.cast(), right.cast(), count, apply) }
    }
}

#[inline]
#[track_caller]
fn check_dest(len: usize, needed: usize) {
    if len != needed {
        fail(format_args!("the destination has {len} elements, and must have {needed}"));
    }
}

/// Collective operations. Any slice will do as a buffer. Within a node, a large one is copied once
/// less if it is part of a [`Private`](crate::Private) or [`Frozen`](crate::Frozen) array.
impl Team<'_> {
    /// Completes the default context's operations, and waits for all members to do the same.
    #[inline]
    #[track_caller]
    pub fn barrier(&self) {
        let _call = observed_call!(blocking "Team::barrier");
        // SAFETY: this call has the team's turn.
        self.take_turn(|team| unsafe { team.barrier() }).or_fail();
    }

    /// Waits for all members. It completes no operation.
    #[inline]
    #[track_caller]
    pub fn sync(&self) {
        let _call = observed_call!(blocking "Team::sync");
        self.with_group(|group| group.barrier());
    }

    /// Copies the `data` of member `root` to that of all others.
    ///
    /// ```
    /// # shmem::Shmem::run(2, |shmem| {
    /// let mut data = [shmem.my_pe(); 3];
    /// shmem.broadcast(&mut data, 1);
    /// assert_eq!(data, [1; 3]);
    /// # Ok(()) });
    /// ```
    #[inline]
    #[track_caller]
    pub fn broadcast<T: Pod>(&self, data: &mut [T], root: usize) {
        let _call = observed_call!(blocking "Team::broadcast");
        let (len, data) = (size_of_val(data), data.as_mut_ptr().cast());
        // SAFETY: the buffer is borrowed for the call.
        self.with_group(|group| unsafe { group.broadcast(data, data, len, root) });
    }

    /// Fills `dest` with all members' sources, in their order. The sources have one length.
    ///
    /// ```
    /// # shmem::Shmem::run(2, |shmem| {
    /// let mut all = [0; 4];
    /// shmem.all_gather(&[shmem.my_pe(), 7], &mut all);
    /// assert_eq!(all, [0, 7, 1, 7]);
    /// # Ok(()) });
    /// ```
    #[inline]
    #[track_caller]
    pub fn all_gather<T: Pod>(&self, source: &[T], dest: &mut [T]) {
        let _call = observed_call!(blocking "Team::all_gather");
        check_dest(dest.len(), source.len().saturating_mul(self.n_pes()));
        // SAFETY: the buffers are borrowed for the call, and `dest` has room for all.
        self.with_group(|group| unsafe {
            group.all_gather(dest.as_mut_ptr().cast(), source.as_ptr().cast(), size_of_val(source))
        });
    }

    /// All members' sources, in their order. The sources may differ in length.
    ///
    /// ```
    /// # shmem::Shmem::run(3, |shmem| {
    /// let me = shmem.my_pe();
    /// assert_eq!(shmem.collect(&vec![me; me]), [1, 2, 2]);
    /// # Ok(()) });
    /// ```
    #[track_caller]
    pub fn collect<T: Pod>(&self, source: &[T]) -> Vec<T> {
        let _call = observed_call!(blocking "Team::collect");
        let size = size_of::<T>();
        self.with_group(|group| {
            Request::new(Kind::Collect, size, 0, format_args!("collects elements of {size} bytes"))
                .agree(group, 0)?;
            agreement::collect(group, source)
        })
    }

    /// Cuts both buffers into one equal piece for each member. Piece `i` of the source of member `j`
    /// goes to piece `j` of the destination of member `i`.
    ///
    /// ```
    /// # shmem::Shmem::run(2, |shmem| {
    /// let (me, mut received) = (shmem.my_pe(), [0; 2]);
    /// shmem.all_to_all(&[10 * me, 10 * me + 1], &mut received);
    /// assert_eq!(received, [me, 10 + me]);
    /// # Ok(()) });
    /// ```
    #[inline]
    #[track_caller]
    pub fn all_to_all<T: Pod>(&self, source: &[T], dest: &mut [T]) {
        let _call = observed_call!(blocking "Team::all_to_all");
        let (len, pes) = (source.len(), self.n_pes());
        if !len.is_multiple_of(pes) {
            fail(format_args!("{len} elements cannot be cut into {pes} equal pieces"));
        }
        check_dest(dest.len(), len);
        self.swap_pieces(source, dest, Strides { count: len / pes, block: 1, source: 1, dest: 1 });
    }

    /// As [`all_to_all`](Self::all_to_all), where each piece is `strides.count` blocks, and the next
    /// piece starts one stride after its last. All members give the same `strides`.
    #[inline]
    #[track_caller]
    pub fn all_to_all_strided<T: Pod>(&self, source: &[T], dest: &mut [T], strides: Strides) {
        let _call = observed_call!(blocking "Team::all_to_all_strided");
        // A member reaches the others' buffers by its own strides, and the group compares too
        // little of a shape that is not dense.
        let (size, shape) = (size_of::<T>(), derive_id(strides));
        let text = format_args!("exchanges elements of {size} bytes by {strides:?}");
        self.with_group(|group| Request::new(Kind::Exchange, size, shape, text).agree(group, 0));
        self.swap_pieces(source, dest, strides);
    }

    /// The shape is dense, or all members have agreed on it.
    #[inline]
    #[track_caller]
    fn swap_pieces<T: Pod>(&self, source: &[T], dest: &mut [T], strides: Strides) {
        let (shape, [source_span, dest_span]) = strides.measure::<T>(self.n_pes());
        check_range(0, source_span, source.len());
        check_range(0, dest_span, dest.len());
        // SAFETY: every member's buffers are borrowed for the call, and hold every block.
        self.with_group(|group| unsafe {
            group.all_to_all(dest.as_mut_ptr().cast(), source.as_ptr().cast(), &shape)
        });
    }

    /// Sets each element of `dest` to the combination of that element of all members' sources.
    /// Every member gets the same bits, run after run.
    ///
    /// ```
    /// # shmem::Shmem::run(3, |shmem| {
    /// let mut greatest = [0; 2];
    /// shmem.reduce(&[shmem.my_pe(), 9 - shmem.my_pe()], &mut greatest, shmem::Max);
    /// assert_eq!(greatest, [2, 9]);
    /// # Ok(()) });
    /// ```
    #[inline]
    #[track_caller]
    pub fn reduce<T: Pod>(&self, source: &[T], dest: &mut [T], operation: impl Reduction<T>) {
        let _call = observed_call!(blocking "Team::reduce");
        self.combine(Some(source), dest, operation, None);
    }

    /// [`reduce`](Self::reduce), with `data` as both source and destination.
    #[inline]
    #[track_caller]
    pub fn reduce_in_place<T: Pod>(&self, data: &mut [T], operation: impl Reduction<T>) {
        let _call = observed_call!(blocking "Team::reduce_in_place");
        self.combine(None, data, operation, None);
    }

    /// [`reduce`](Self::reduce) for one value.
    #[inline]
    #[track_caller]
    #[must_use]
    pub fn reduce_value<T: Pod>(&self, mut value: T, operation: impl Reduction<T>) -> T {
        self.reduce_in_place(std::slice::from_mut(&mut value), operation);
        value
    }

    /// [`reduce`](Self::reduce) over the members up to and including this one.
    #[track_caller]
    pub fn inclusive_scan<T: Pod>(
        &self,
        source: &[T],
        dest: &mut [T],
        operation: impl Reduction<T>,
    ) {
        let _call = observed_call!(blocking "Team::inclusive_scan");
        self.combine(Some(source), dest, operation, Some(Prefix::Inclusive));
    }

    /// [`reduce`](Self::reduce) over the members before this one. Member 0 keeps its `dest`.
    ///
    /// ```
    /// # shmem::Shmem::run(3, |shmem| {
    /// let mut offset = [0];
    /// shmem.exclusive_scan(&[10], &mut offset, shmem::Sum);
    /// assert_eq!(offset, [10 * shmem.my_pe()]);
    /// # Ok(()) });
    /// ```
    #[track_caller]
    pub fn exclusive_scan<T: Pod>(
        &self,
        source: &[T],
        dest: &mut [T],
        operation: impl Reduction<T>,
    ) {
        let _call = observed_call!(blocking "Team::exclusive_scan");
        self.combine(Some(source), dest, operation, Some(Prefix::Exclusive));
    }

    /// Without a source, it works in place.
    #[inline]
    #[track_caller]
    fn combine<T: Pod>(
        &self,
        source: Option<&[T]>,
        dest: &mut [T],
        operation: impl Reduction<T>,
        prefix: Option<Prefix>,
    ) {
        let (count, dest) = (dest.len(), dest.as_mut_ptr().cast::<u8>());
        check_dest(count, source.map_or(count, <[T]>::len));
        let source = source.map_or(dest.cast_const(), |source| source.as_ptr().cast());
        let operation = Elementwise(operation, PhantomData);
        // SAFETY: the buffers are borrowed for the call, equal or disjoint, and of one length.
        self.with_group(|group| unsafe {
            match prefix {
                None => group.all_reduce(dest, source, count, &operation),
                Some(prefix) => group.scan(dest, source, count, &operation, prefix),
            }
        });
    }
}
