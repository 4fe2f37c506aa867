//! Puts, gets, atomics and signals: from C's types to bytes and widths.

use farside_runtime::observe::{self, Counter, Flow, check_block};
use farside_runtime::{Atomic, AtomicOp, Completion, Context, Error, Job, Result, Strided};
use farside_runtime::{ensure, error};
use shmem::raw::{Ctx, CtxHandle};
use shmem::{Op, Word};
use std::ffi::c_int;

/// `SHMEM_SIGNAL_SET` and `SHMEM_SIGNAL_ADD`.
const SIGNAL_SET: c_int = 0;
const SIGNAL_ADD: c_int = 1;

/// A context, and a PE in the world's numbering. If `OBSERVED`, transfers are checked and counted.
pub(super) struct Target<const OBSERVED: bool> {
    context: &'static Context,
    pe: usize,
}

#[inline(always)]
pub(super) fn bytes<T>(count: usize) -> usize {
    // A length that saturates is refused as too long.
    count.saturating_mul(size_of::<T>())
}

/// `count` blocks of `block` elements, with the destination's and the source's strides in elements.
#[inline(always)]
pub(super) fn shape<T>(strides: [isize; 2], block: usize, count: usize) -> Strided {
    let [dest_stride, source_stride] =
        strides.map(|stride| stride.saturating_mul(size_of::<T>() as isize));
    Strided { block: bytes::<T>(block), count, dest_stride, source_stride }
}

// Each method hands the crate's contract on to the context's.
#[allow(unsafe_op_in_unsafe_fn)]
impl<const OBSERVED: bool> Target<OBSERVED> {
    #[inline(always)]
    pub(super) unsafe fn new(ctx: CtxHandle, pe: c_int) -> Result<Self> {
        if ctx == CtxHandle::DEFAULT {
            return Ok(Self { context: Ctx::DEFAULT.context(), pe: pe as usize });
        }
        let ctx = ctx.get()?;
        Ok(Self { context: ctx.context(), pe: ctx.world_pe(pe as usize)? })
    }

    /// Notes a transfer of `len` bytes at each of `places`, of which the local one may be in the heap too.
    #[inline(always)]
    fn note<T>(&self, flow: Flow, places: &[*const T], len: usize) -> Result {
        if OBSERVED {
            for place in places {
                check_block(place.cast(), len)?;
            }
            observe::transfer(flow, self.pe, len);
        }
        Ok(())
    }

    fn note_strided(
        &self,
        flow: Flow,
        dest: *const u8,
        source: *const u8,
        shape: &Strided,
    ) -> Result {
        if OBSERVED {
            for (first, stride) in [(dest, shape.dest_stride), (source, shape.source_stride)] {
                let (below, len) = shape.reach(stride);
                check_block(first.wrapping_sub(below), len)?;
            }
            observe::transfer(flow, self.pe, shape.block.saturating_mul(shape.count));
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) unsafe fn put<T>(
        self,
        dest: *mut T,
        source: *const T,
        count: usize,
        when: Completion,
    ) -> Result {
        self.note(Flow::Put, &[dest, source], bytes::<T>(count))?;
        self.context.put(dest.cast(), source.cast(), bytes::<T>(count), self.pe, when)
    }

    #[inline(always)]
    pub(super) unsafe fn get<T>(
        self,
        dest: *mut T,
        source: *const T,
        count: usize,
        when: Completion,
    ) -> Result {
        self.note(Flow::Get, &[source, dest], bytes::<T>(count))?;
        self.context.get(dest.cast(), source.cast(), bytes::<T>(count), self.pe, when)
    }

    #[inline(always)]
    pub(super) unsafe fn put_value<T: Copy>(self, dest: *mut T, value: T) -> Result {
        self.note(Flow::Put, &[dest], size_of::<T>())?;
        self.context.put_value(dest, value, self.pe)
    }

    #[inline(always)]
    pub(super) unsafe fn get_value<T: Copy>(self, source: *const T) -> Result<T> {
        self.note(Flow::Get, &[source], size_of::<T>())?;
        self.context.get_value(source, self.pe)
    }

    pub(super) unsafe fn put_strided<T>(
        self,
        dest: *mut T,
        source: *const T,
        strides: [isize; 2],
        block: usize,
        count: usize,
    ) -> Result {
        let shape = shape::<T>(strides, block, count);
        self.note_strided(Flow::Put, dest.cast(), source.cast(), &shape)?;
        self.context.put_strided(dest.cast(), source.cast(), &shape, self.pe)
    }

    pub(super) unsafe fn get_strided<T>(
        self,
        dest: *mut T,
        source: *const T,
        strides: [isize; 2],
        block: usize,
        count: usize,
    ) -> Result {
        let shape = shape::<T>(strides, block, count);
        self.note_strided(Flow::Get, dest.cast(), source.cast(), &shape)?;
        self.context.get_strided(dest.cast(), source.cast(), &shape, self.pe)
    }

    #[inline(always)]
    pub(super) unsafe fn update<T: Word>(self, word: *mut T, op: Op<T>) -> Result {
        self.note(Flow::Atomic, &[word], size_of::<T>())?;
        self.context.update(word.cast(), op.raw(), self.pe)
    }

    #[inline(always)]
    pub(super) unsafe fn fetch<T: Word>(self, word: *mut T, op: Op<T>) -> Result<T> {
        self.note(Flow::Atomic, &[word], size_of::<T>())?;
        Ok(std::mem::transmute_copy(&self.context.fetch(word.cast(), op.raw(), self.pe)?))
    }

    #[inline(always)]
    pub(super) unsafe fn fetch_into<T: Word>(self, old: *mut T, word: *mut T, op: Op<T>) -> Result {
        self.note(Flow::Atomic, &[word, old], size_of::<T>())?;
        self.context.fetch_into(old.cast(), word.cast(), op.raw(), self.pe)
    }

    #[inline(always)]
    pub(super) unsafe fn put_signal<T>(
        self,
        dest: *mut T,
        source: *const T,
        count: usize,
        signal: (*mut u64, u64, c_int),
        when: Completion,
    ) -> Result {
        let (word, value, op) = signal;
        let data = (dest.cast(), source.cast(), bytes::<T>(count));
        self.note(Flow::Put, &[dest, source], data.2)?;
        self.note(Flow::Atomic, &[word], size_of::<u64>())?;
        // Each arm is compiled for its own operation.
        let signal = |op| (word.cast(), Atomic::wide(op, value));
        match op {
            SIGNAL_SET => self.context.put_signal(data, signal(AtomicOp::Set), self.pe, when),
            SIGNAL_ADD => self.context.put_signal(data, signal(AtomicOp::Add), self.pe, when),
            _ => Err(not_a_signal_operation(op)),
        }
    }
}

#[cold]
#[inline(never)]
fn not_a_signal_operation(op: c_int) -> Error {
    error!(InvalidArgument, "{op} is not a SHMEM_SIGNAL_ operation")
}

#[inline(always)]
pub(super) unsafe fn quiet<const OBSERVED: bool>(ctx: CtxHandle) -> Result {
    if OBSERVED {
        observe::count(Counter::Flushes, 1);
    }
    // SAFETY: the crate's contract.
    if ctx == CtxHandle::INVALID { Ok(()) } else { unsafe { ctx.get()? }.context().quiet() }
}

/// Checks the PEs, and completes the operations to all of them and to the rest.
pub(super) unsafe fn pe_quiet(ctx: CtxHandle, pes: *const c_int, count: usize) -> Result {
    let job = Job::current()?;
    observe::count(Counter::Flushes, 1);
    if count == 0 || ctx == CtxHandle::INVALID {
        return Ok(());
    }
    ensure!(!pes.is_null(), InvalidArgument, "the list of {count} PEs is NULL");
    // SAFETY: the crate's contract.
    let (ctx, pes) = unsafe { (ctx.get()?, std::slice::from_raw_parts(pes, count)) };
    pes.iter().try_for_each(|&pe| job.check_pe(ctx.world_pe(pe as usize)?))?;
    ctx.context().quiet()
}
