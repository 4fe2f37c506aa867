//! Symmetric arrays and their access modes.
//!
//! Each PE has one handle to an array, and every access by that PE borrows it. Changing mode
//! consumes the handle, completes the PE's operations, and waits until all PEs have done the same
//! for the same array and mode. So no access of the old mode can overlap one of the new.

use crate::agreement::{Kind, Request};
use crate::failure::{OrFail, fail};
use crate::heap::Block;
use crate::raw::Ctx;
use crate::{Context, Remote, Shmem};
use bytemuck::Pod;
use farside_collectives::derive_id;
use farside_runtime::observe::counting;
use farside_runtime::{Result, ensure, observed_call};
use std::any::{TypeId, type_name};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

pub(crate) mod sealed {
    pub trait Mode {
        const CODE: u64;
        const NAME: &str;
    }
}

/// Who may access a [`Symmetric`] array, and how.
///
/// | Mode | Any PE may | The owner has |
/// |---|---|---|
/// | [`Shared`] | put and get | the same, through [`local`](Symmetric::local) |
/// | [`Atomic`] | use atomics and signal | the same, and waits |
/// | [`Frozen`] | get | `&[T]` |
/// | [`Private`] | do nothing | `&mut [T]` |
pub trait Mode: sealed::Mode + Send + Sync + 'static {}

/// The modes in which PEs may get: [`Shared`] and [`Frozen`].
pub trait Readable: Mode {}

macro_rules! modes {
    ($($(#[$doc:meta])* $name:ident = $code:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub enum $name {}

        impl sealed::Mode for $name {
            const CODE: u64 = $code;
            const NAME: &str = stringify!($name);
        }

        impl Mode for $name {}
    )*};
}

modes! {
    /// The [`Mode`] in which all PEs put and get. Nobody has a reference, the owner included.
    Shared = 0;
    /// The [`Mode`] in which all PEs use atomic operations, and the owner waits for them.
    Atomic = 1;
    /// The [`Mode`] in which all PEs get, nobody writes, and the owner has `&[T]`.
    Frozen = 2;
    /// The [`Mode`] in which the owner has `&mut [T]`. Collectives use such a buffer without a copy.
    Private = 3;
}

impl Readable for Shared {}
impl Readable for Frozen {}

/// An array of which every PE has its own copy, with the same length, element type and [`Mode`].
///
/// Dropping it is not collective, and peers may go on using this PE's copy. The memory is reused
/// once a later allocation finds that every PE has dropped it.
///
/// ```
/// # use shmem::*;
/// # Shmem::run(2, |shmem| {
/// let mut squares = shmem.alloc::<usize, Private>(10)?;
/// for (index, square) in squares.iter_mut().enumerate() {
///     *square = (10 * shmem.my_pe() + index).pow(2);
/// }
/// let squares = squares.into_mode::<Frozen>(shmem);
/// assert_eq!(squares.on(1).read(2), 144);
/// # Ok(()) });
/// ```
pub struct Symmetric<'s, T, M = Shared> {
    block: Block<'s>,
    len: usize,
    elements: PhantomData<(T, M)>,
}

impl Shmem {
    /// Collective. An array of `len` zeros on every PE.
    ///
    /// All PEs must ask for the same length, type and mode. If the heap has no room, all get an
    /// error of kind [`OutOfMemory`](crate::ErrorKind::OutOfMemory) and can go on.
    ///
    /// ```
    /// # use shmem::*;
    /// # Shmem::run(2, |shmem| {
    /// #[derive(Clone, Copy, Pod, Zeroable)]
    /// #[bytemuck(crate = "shmem::bytemuck")]
    /// #[repr(C)]
    /// struct Particle {
    ///     position: [f32; 3],
    ///     id: u32,
    /// }
    ///
    /// assert!(shmem.alloc::<Particle, Shared>(1 << 50).is_err());
    /// let particles = shmem.alloc::<Particle, Shared>(1000)?;
    /// assert_eq!(particles.on(0).read(999).id, 0);
    /// # Ok(()) });
    /// ```
    #[track_caller]
    pub fn alloc<T: Pod, M: Mode>(&self, len: usize) -> Result<Symmetric<'_, T, M>> {
        let _call = observed_call!(blocking "Shmem::alloc");
        self.allocate(len, 1, &[])
    }

    /// Collective. As [`alloc`](Self::alloc), but each PE's copy starts as its own `values`.
    #[track_caller]
    pub fn alloc_from<T: Pod, M: Mode>(&self, values: &[T]) -> Result<Symmetric<'_, T, M>> {
        let _call = observed_call!(blocking "Shmem::alloc_from");
        self.allocate(values.len(), 1, values)
    }

    /// Collective. As [`alloc`](Self::alloc), at a multiple of `align` bytes, a power of two.
    #[track_caller]
    pub fn alloc_aligned<T: Pod, M: Mode>(
        &self,
        len: usize,
        align: usize,
    ) -> Result<Symmetric<'_, T, M>> {
        let _call = observed_call!(blocking "Shmem::alloc_aligned");
        ensure!(
            align.is_power_of_two(),
            InvalidArgument,
            "alignment {align} is not a power of two"
        );
        self.allocate(len, align, &[])
    }

    #[track_caller]
    fn allocate<T: Pod, M: Mode>(
        &self,
        len: usize,
        align: usize,
        initial: &[T],
    ) -> Result<Symmetric<'_, T, M>> {
        const { assert!(size_of::<T>() > 0, "elements must have a size") };
        let (bytes, align) = (len.saturating_mul(size_of::<T>()), align.max(align_of::<T>()));
        let detail = derive_id(TypeId::of::<T>()) << 8 | u64::from(align.ilog2()) << 2 | M::CODE;
        let (name, mode) = (type_name::<T>(), M::NAME);
        let block = self.take_block(
            Request::new(
                Kind::Allocate,
                bytes,
                detail,
                format_args!("allocates {len} of {name} in {mode} mode, aligned to {align}"),
            ),
            (bytes, align),
            bytemuck::cast_slice(initial),
        )?;
        Ok(Symmetric { block, len, elements: PhantomData })
    }
}

impl<'s, T: Pod, M: Mode> Symmetric<'s, T, M> {
    /// The number of elements on each PE.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The copy on `pe`, reached through the default context.
    #[inline(always)]
    #[track_caller]
    pub fn on(&self, pe: usize) -> Remote<'_, T, M> {
        self.reach(Ctx::DEFAULT, pe)
    }

    /// The copy on this PE, reached through the default context.
    #[inline(always)]
    pub fn local(&self) -> Remote<'_, T, M> {
        self.on(self.block.my_pe)
    }

    /// The copy on `pe` of the context's team, reached through that context.
    #[inline(always)]
    #[track_caller]
    pub fn via<'a>(&'a self, context: &'a Context<'_>, pe: usize) -> Remote<'a, T, M> {
        self.reach(context.raw(), context.raw().world_pe(pe).or_fail())
    }

    #[inline(always)]
    #[track_caller]
    fn reach<'a>(&'a self, ctx: &'a Ctx, pe: usize) -> Remote<'a, T, M> {
        #[cold]
        #[inline(never)]
        #[track_caller]
        fn refuse(pe: usize, pes: usize) -> ! {
            fail(format_args!("PE {pe} is out of range: the job has PEs 0 to {}", pes - 1))
        }
        let Some(&heap) = self.block.heaps.get(pe) else { refuse(pe, self.block.heaps.len()) };
        Remote {
            start: self.start(),
            len: self.len,
            heap,
            inline: heap != 0 && !counting(),
            offset: self.block.offset,
            context: ctx.context(),
            pe,
            array: PhantomData,
        }
    }

    /// Collective. Changes the mode, and keeps the contents.
    ///
    /// All PEs must name the same array and mode. It completes the operations of every context, so
    /// all that any PE wrote before is visible after.
    #[track_caller]
    #[must_use]
    pub fn into_mode<N: Mode>(self, shmem: &Shmem) -> Symmetric<'s, T, N> {
        let _call = observed_call!(blocking "Symmetric::into_mode");
        let text = format_args!("makes {self:?} {}", N::NAME);
        shmem.settle(Request::new(Kind::ChangeMode, self.block.offset, N::CODE, text));
        Symmetric { block: self.block, len: self.len, elements: PhantomData }
    }

    /// Collective. Changes the length, keeping the elements that remain and adding zeros.
    ///
    /// The array moves, so both sizes must fit the heap at once. After an error it is unchanged.
    ///
    /// ```
    /// # shmem::Shmem::run(2, |shmem| {
    /// let mut data = shmem.alloc_from::<u8, shmem::Frozen>(&[1, 2])?;
    /// data.resize(shmem, 3)?;
    /// assert_eq!(data[..], [1, 2, 0]);
    /// # Ok(()) });
    /// ```
    #[track_caller]
    pub fn resize(&mut self, shmem: &'s Shmem, len: usize) -> Result {
        let _call = observed_call!(blocking "Symmetric::resize");
        let text = format_args!("resizes {self:?}");
        shmem.settle(Request::new(Kind::Resize, self.block.offset, 0, text));
        // SAFETY: every PE is in this call with its only handle, and has completed its operations.
        let old = unsafe { std::slice::from_raw_parts(self.start(), self.len) };
        *self = shmem.allocate(len, self.block.align, old)?;
        Ok(())
    }

    /// This PE's copy.
    #[inline(always)]
    pub(crate) fn start(&self) -> *mut T {
        self.block.start.cast()
    }
}

macro_rules! owner_reads {
    ($($mode:ty),*) => {$(
        impl<T: Pod> Deref for Symmetric<'_, T, $mode> {
            type Target = [T];

            #[inline(always)]
            fn deref(&self) -> &[T] {
                // SAFETY: the elements are initialized, and in this mode no peer writes them.
                unsafe { std::slice::from_raw_parts(self.start(), self.len) }
            }
        }
    )*};
}

owner_reads!(Frozen, Private);

impl<T: Pod> DerefMut for Symmetric<'_, T, Private> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: in this mode no peer reads or writes the elements.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.len) }
    }
}

impl<T, M: Mode> std::fmt::Debug for Symmetric<'_, T, M> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (name, len, offset) = (type_name::<T>(), self.len, self.block.offset);
        write!(f, "the {} [{name}; {len}] at heap offset {offset}", M::NAME)
    }
}
