//! Atomic updates of window elements.
//!
//! An element is guarded by the stripe of its first byte's address in its owner. A process has one
//! set of stripes for all its windows, in shared memory, and every route takes them. That makes any
//! two accumulates atomic against each other, while long ones still run on vector instructions.

use farside_compat::abi::{self, Handle};
use farside_compat::datatype::Basic;
use farside_runtime::Job;
use farside_runtime::copy_plan::Run;
use farside_runtime::memory::{Anchor, LINE, PoolBlock};
use farside_runtime::reduce::KernelFn;
use farside_runtime::shm;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

/// The bytes that one stripe covers at a stretch.
const GRANULE: usize = 8 << 10;
const STRIPES: usize = 256;

#[repr(C, align(64))]
struct Stripe(AtomicBool);

/// One process's stripes.
#[repr(C)]
pub struct Stripes([Stripe; STRIPES]);

struct Held<'a>(&'a Stripe);

impl Stripes {
    /// Makes this process's, which last as long as the job.
    pub fn publish(job: &'static Job) -> farside_runtime::Result {
        let block = std::mem::ManuallyDrop::new(PoolBlock::new(job, size_of::<Self>(), LINE)?);
        // SAFETY: the block is ours alone so far.
        unsafe { block.start().write_bytes(0, size_of::<Self>()) };
        let control = job.segments().control(job.rank()).expect("own segment is mapped");
        control.anchor(Anchor::Windows).store(block.offsets().start, Ordering::Release); // [stripes]
        Ok(())
    }

    /// Those of `pe`, if it is on this node and has published them.
    pub fn of(job: &'static Job, pe: usize) -> Option<&'static Self> {
        let offset = job.segments().control(pe)?.anchor(Anchor::Windows).load(Ordering::Acquire); // [stripes]
        let stripes = job.segments().address(pe, offset).filter(|_| offset != 0)?;
        // SAFETY: they are all atomics, and are never freed.
        unsafe { stripes.cast::<Self>().as_ref() }
    }

    #[inline(always)]
    fn hold(&self, address: usize) -> Held<'_> {
        let mixed = (address / GRANULE).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let stripe = &self.0[mixed >> (usize::BITS - STRIPES.ilog2())];
        // [stripe]
        if stripe.0.swap(true, Ordering::Acquire) {
            stripe.contend();
        }
        Held(stripe)
    }
}

impl Stripe {
    /// A holder needs nothing but the processor, and a message handler may not poll the network, so
    /// this does not use the job's way of waiting.
    #[cold]
    fn contend(&self) {
        let mut turns = 0_u32;
        // [stripe]
        while self.0.load(Ordering::Relaxed) || self.0.swap(true, Ordering::Acquire) {
            turns = turns.saturating_add(1);
            if turns < 128 { std::hint::spin_loop() } else { std::thread::yield_now() }
        }
    }
}

impl Drop for Held<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.0.store(false, Ordering::Release); // [stripe]
    }
}

/// Stands for compare-and-swap among the operations. Its operand is followed by the value to compare.
pub const COMPARE_SWAP: Handle = abi::NO_OP + 1;

/// Compare-and-swap of `len` bytes, at most 8, that nobody else touches meanwhile.
#[inline(always)]
unsafe fn swap_if_equal(
    target: *mut u8,
    new: *const u8,
    expected: *const u8,
    old: *mut u8,
    len: usize,
) {
    let (mut seen, mut wanted) = (0_u64, 0_u64);
    // SAFETY: the caller's promise.
    unsafe {
        shm::copy((&raw mut seen).cast(), target, len);
        expected.copy_to_nonoverlapping((&raw mut wanted).cast(), len);
        if seen == wanted {
            shm::copy(target, new, len);
        }
        old.copy_from_nonoverlapping((&raw const seen).cast(), len);
    }
}

/// A predefined operation on a predefined datatype.
#[derive(Clone, Copy)]
pub struct Update {
    pub op: Handle,
    pub datatype: Handle,
    /// The packed size of an element.
    pub width: usize,
    kernel: Option<KernelFn>,
}

/// Where the elements are: as mapped here, and for their owner.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub here: *mut u8,
    pub there: usize,
    pub stripes: &'a Stripes,
}

impl Place<'_> {
    /// Whether one stripe covers the `len` bytes here.
    #[inline(always)]
    pub fn is_in_granule(self, len: usize) -> bool {
        self.there % GRANULE + len <= GRANULE
    }

    /// Compare-and-swap of the `len` bytes here, which are at most 8.
    ///
    /// # Safety
    /// They are window memory, and each buffer has as many.
    #[inline(always)]
    pub unsafe fn compare_swap(
        self,
        new: *const u8,
        expected: *const u8,
        old: *mut u8,
        len: usize,
    ) {
        let _held = self.stripes.hold(self.there);
        // SAFETY: the caller's promise.
        unsafe { swap_if_equal(self.here, new, expected, old, len) };
    }
}

impl Update {
    /// `None` if the standard does not define it.
    #[inline(always)]
    pub fn new(op: Handle, basic: &Basic) -> Option<Self> {
        if let Some(known) = Self::recall(op, basic.handle, basic.size) {
            return Some(known).filter(|known| known.width != 0);
        }
        let kernel = farside_compat::op::kernel(op, basic)?.function;
        Self::memo(op, basic.handle)?.store(kernel as *mut (), Ordering::Relaxed);
        Some(Self { op, datatype: basic.handle, width: basic.size, kernel: Some(kernel) })
    }

    /// Where the kernel of a reduction is kept once it has been looked up.
    #[inline(always)]
    fn memo(op: Handle, datatype: Handle) -> Option<&'static AtomicPtr<()>> {
        const REDUCTIONS: usize = (abi::REPLACE - abi::MAX) as usize;
        static KERNELS: [[AtomicPtr<()>; REDUCTIONS]; abi::FIRST_INDEX] =
            [const { [const { AtomicPtr::new(std::ptr::null_mut()) }; REDUCTIONS] };
                abi::FIRST_INDEX];
        KERNELS.get(abi::index_of(datatype))?.get(op.wrapping_sub(abi::MAX) as usize)
    }

    /// As [`new`](Self::new), if that has succeeded before or needs no kernel. The datatype exists.
    #[inline(always)]
    pub fn recall(op: Handle, datatype: Handle, width: usize) -> Option<Self> {
        let kernel = match op {
            abi::REPLACE | abi::NO_OP => None,
            // SAFETY: the pointer is null or a kernel.
            _ => Some(unsafe {
                std::mem::transmute::<*mut (), Option<KernelFn>>(
                    Self::memo(op, datatype)?.load(Ordering::Relaxed),
                )
            }?),
        };
        Some(Self { op, datatype, width, kernel })
    }

    /// `None` unless `basic` is an integer, logical or byte type of at most 8 bytes.
    #[inline(always)]
    pub fn compare_swap(basic: &Basic) -> Option<Self> {
        use abi::Element::{Byte, Logical, Signed, Unsigned};
        let fits = matches!(basic.element, Signed | Unsigned | Logical | Byte) && basic.size <= 8;
        fits.then_some(Self {
            op: COMPARE_SWAP,
            datatype: basic.handle,
            width: basic.size,
            kernel: None,
        })
    }

    /// Whether an element has padding inside. Each block of a [`Run`] is then one element, whose
    /// length is given as packed.
    #[inline(always)]
    pub fn has_gap(&self) -> bool {
        self.datatype == abi::SHORT_INT
    }

    /// The bytes of operand that go with `len` at the target.
    #[inline(always)]
    pub fn operand_len(&self, len: usize) -> usize {
        match self.op {
            abi::NO_OP => 0,
            COMPARE_SWAP => 2 * len,
            _ => len,
        }
    }

    /// Updates `count` packed elements that nobody else touches meanwhile. `old` may be null.
    #[inline(always)]
    unsafe fn change(&self, target: *mut u8, operand: *const u8, old: *mut u8, count: usize) {
        let len = count * self.width;
        // SAFETY: the caller's promise.
        unsafe {
            if self.op == COMPARE_SWAP {
                return swap_if_equal(target, operand, operand.add(len), old, len);
            }
            if !old.is_null() {
                shm::copy(old, target, len);
            }
            match self.kernel {
                Some(kernel) => kernel(target, target, operand, count),
                None if self.op == abi::REPLACE => shm::copy(target, operand, len),
                None => {}
            }
        }
    }

    /// Updates `count` adjacent elements without a gap, which all start in one granule.
    ///
    /// # Safety
    /// As for [`apply`](Self::apply).
    #[inline(always)]
    pub unsafe fn apply_in_granule(
        &self,
        place: Place,
        operand: *const u8,
        old: *mut u8,
        count: usize,
    ) {
        let _held = place.stripes.hold(place.there);
        // SAFETY: the caller's promise.
        unsafe { self.change(place.here, operand, old, count) };
    }

    /// Updates the elements of `run`, whose offset counts from `place`.
    ///
    /// # Safety
    /// They are window memory. `operand` holds their [packed operands](Self::operand_len), and `old`
    /// is null or has room for their packed values.
    pub unsafe fn apply(&self, place: Place, run: Run, mut operand: *const u8, mut old: *mut u8) {
        let mut held: Option<(usize, Held)> = None;
        for index in 0..run.count as isize {
            let mut offset = run.offset.wrapping_add(index.wrapping_mul(run.stride));
            let mut left = run.block / self.width;
            while left > 0 {
                let there = place.there.wrapping_add_signed(offset);
                if held.as_ref().is_none_or(|held| held.0 != there / GRANULE) {
                    drop(held.take());
                    held = Some((there / GRANULE, place.stripes.hold(there)));
                }
                let room = GRANULE - there % GRANULE;
                let count =
                    if left * self.width <= room { left } else { room.div_ceil(self.width) };
                let (target, len) = (place.here.wrapping_offset(offset), count * self.width);
                // SAFETY: the caller's promise, and all these elements start in the held granule.
                unsafe {
                    if self.has_gap() {
                        self.change_short_int(target, operand, old);
                    } else {
                        self.change(target, operand, old, count);
                    }
                }
                operand = operand.wrapping_add(len);
                old = if old.is_null() { old } else { old.wrapping_add(len) };
                (offset, left) = (offset.wrapping_add_unsigned(len), left - count);
            }
        }
    }

    #[cold]
    unsafe fn change_short_int(&self, target: *mut u8, operand: *const u8, old: *mut u8) {
        let mut packed = [0_u8; 6];
        let (packed, parts) = (packed.as_mut_ptr(), [(0, 0, 2), (2, 4, 4)]);
        // SAFETY: the caller's promise, and the parts are those of the element.
        unsafe {
            parts
                .iter()
                .for_each(|&(at, from, len)| shm::copy(packed.add(at), target.add(from), len));
            self.change(packed, operand, old, 1);
            if self.op != abi::NO_OP {
                parts
                    .iter()
                    .for_each(|&(at, to, len)| shm::copy(target.add(to), packed.add(at), len));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn disjoint_stretches_rarely_share_a_stripe_whatever_their_distance() {
        let stripes = Stripes([const { Stripe(AtomicBool::new(false)) }; STRIPES]);
        for distance in (0..20).map(|shift| GRANULE << shift) {
            let stripe_of = |i| std::ptr::from_ref(stripes.hold(0x7f12_3456_7000 + i * distance).0);
            let distinct: std::collections::HashSet<_> = (0..32).map(stripe_of).collect();
            assert!(distinct.len() >= 16, "{} stripes at a distance of {distance}", distinct.len());
        }
    }
}
