//! Where the bytes of a noncontiguous buffer lie.
//!
//! A plan is a tree of blocks, repetitions and sequences. Its *packed* form is its blocks side by
//! side, in order. The constructors merge whatever is adjacent or evenly spaced, so a regular layout
//! takes a few words however it was described. Any stretch of the packed form can be copied without
//! visiting what comes before it, which lets a transfer go in pieces.

#[cfg(test)]
mod tests;
mod wire;

use crate::shm::{self, Strided};
use std::ops::Range;
use std::sync::Arc;

/// A layout, in bytes from some base address. Clones share their parts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CopyPlan {
    /// Added to every offset in `shape`.
    offset: isize,
    size: usize,
    shape: Shape,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
enum Shape {
    #[default]
    Block,
    /// At least two copies of a plan that is not empty and has offset 0.
    Repeat { stride: isize, inner: Arc<CopyPlan> },
    /// At least two plans that are not empty, each with the packed bytes before it.
    Sequence(Arc<[(usize, CopyPlan)]>),
}

/// Equal blocks at equal distances.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    /// Where the first block starts.
    pub offset: isize,
    /// The length of each block.
    pub block: usize,
    /// The number of blocks.
    pub count: usize,
    /// From the start of one block to the next.
    pub stride: isize,
}

impl CopyPlan {
    /// `len` adjacent bytes at offset 0.
    pub const fn block(len: usize) -> Self {
        Self { offset: 0, size: len, shape: Shape::Block }
    }

    /// The same layout, `by` bytes further on.
    #[must_use]
    pub fn shifted(mut self, by: isize) -> Self {
        self.offset = if self.size == 0 { 0 } else { self.offset.wrapping_add(by) };
        self
    }

    /// `count` copies, `stride` bytes apart. Their size must fit a `usize`.
    #[must_use]
    pub fn repeated(&self, count: usize, stride: isize) -> Self {
        let size = self.size.checked_mul(count).expect("the caller has checked the size");
        let shape = match &self.shape {
            _ if size == 0 => return Self::default(),
            _ if count == 1 => return self.clone(),
            Shape::Block if stride == self.size as isize => Shape::Block,
            Shape::Repeat { stride: step, inner }
                if step.checked_mul((self.size / inner.size) as isize) == Some(stride) =>
            {
                self.shape.clone()
            }
            _ => Shape::Repeat { stride, inner: Arc::new(Self { offset: 0, ..self.clone() }) },
        };
        Self { offset: self.offset, size, shape }
    }

    /// One plan after another. Their size must fit a `usize`.
    pub fn sequence(plans: impl IntoIterator<Item = Self>) -> Self {
        let (mut parts, mut size) = (Vec::<(usize, Self)>::new(), 0);
        for plan in plans.into_iter().filter(|plan| plan.size != 0) {
            let before = size;
            size += plan.size;
            match parts.last_mut() {
                Some((_, last)) if last.runs_into(&plan) => last.size += plan.size,
                _ => parts.push((before, plan)),
            }
        }
        let [(_, first), (_, second), ..] = &parts[..] else {
            return parts.pop().unwrap_or_default().1;
        };
        let stride = second.offset.wrapping_sub(first.offset);
        let regular = parts.windows(2).all(|pair| {
            let (a, b) = (&pair[0].1, &pair[1].1);
            (a.size, a.offset.wrapping_add(stride)) == (b.size, b.offset) && a.shape == b.shape
        });
        if regular {
            return first.repeated(parts.len(), stride);
        }
        Self { offset: 0, size, shape: Shape::Sequence(parts.into()) }
    }

    fn runs_into(&self, next: &Self) -> bool {
        let end = self.as_block().map(|start| start.wrapping_add_unsigned(self.size));
        end.is_some() && end == next.as_block()
    }

    /// The length of the packed form.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// Its offset, if it is a single block.
    #[inline]
    pub fn as_block(&self) -> Option<isize> {
        matches!(self.shape, Shape::Block).then_some(self.offset)
    }

    /// From its lowest byte to past its highest, unless that overflows. It visits the whole tree.
    pub fn bounds(&self) -> Option<Range<isize>> {
        let (low, high) = match &self.shape {
            Shape::Block => (0, isize::try_from(self.size).ok()?),
            Shape::Repeat { stride, inner } => {
                let last = stride.checked_mul(isize::try_from(self.size / inner.size - 1).ok()?)?;
                let one = inner.bounds()?;
                (one.start.checked_add(last.min(0))?, one.end.checked_add(last.max(0))?)
            }
            Shape::Sequence(parts) => {
                parts.iter().try_fold((isize::MAX, isize::MIN), |(low, high), (_, part)| {
                    part.bounds().map(|part| (low.min(part.start), high.max(part.end)))
                })?
            }
        };
        Some(low.checked_add(self.offset)?..high.checked_add(self.offset)?)
    }

    /// Visits, in order, the places of these bytes of the packed form.
    #[inline]
    pub fn for_each_run(&self, bytes: Range<usize>, mut visit: impl FnMut(Run)) {
        assert!(bytes.end <= self.size);
        if !bytes.is_empty() {
            self.walk(0, bytes, &mut visit);
        }
    }

    #[inline(always)]
    fn walk(&self, base: isize, bytes: Range<usize>, visit: &mut impl FnMut(Run)) {
        let base = base.wrapping_add(self.offset);
        if matches!(self.shape, Shape::Block) {
            let offset = base.wrapping_add_unsigned(bytes.start);
            return visit(Run { offset, block: bytes.len(), count: 1, stride: 0 });
        }
        self.descend(base, bytes, visit);
    }

    fn descend(
        &self,
        base: isize,
        Range { start, end }: Range<usize>,
        visit: &mut impl FnMut(Run),
    ) {
        match &self.shape {
            Shape::Block => unreachable!("`walk` visits blocks"),
            &Shape::Repeat { stride, ref inner } => {
                let (block, mut index) = (inner.size, start / inner.size);
                while index * block < end {
                    let offset = base.wrapping_add(stride.wrapping_mul(index as isize));
                    let part = start.saturating_sub(index * block)..block.min(end - index * block);
                    if part.len() == block && matches!(inner.shape, Shape::Block) {
                        let count = end / block - index;
                        visit(Run { offset, block, count, stride });
                        index += count;
                    } else {
                        inner.walk(offset, part, visit);
                        index += 1;
                    }
                }
            }
            Shape::Sequence(parts) => {
                let first = parts.partition_point(|&(before, _)| before <= start) - 1;
                for (before, part) in parts[first..].iter().take_while(|(before, _)| *before < end)
                {
                    let bytes = start.saturating_sub(*before)..part.size.min(end - before);
                    part.walk(base, bytes, visit);
                }
            }
        }
    }

    /// Copies these bytes of the packed form from the buffer at `base` to `packed`.
    ///
    /// # Safety
    /// Their places are valid for reads, and `packed` for writes of `bytes.len()`.
    pub unsafe fn pack(&self, base: *const u8, bytes: Range<usize>, mut packed: *mut u8) {
        self.for_each_run(bytes, |run| {
            let strides = (run.block as isize, run.stride);
            // SAFETY: the caller's promise.
            unsafe { run.copy(packed, base.wrapping_offset(run.offset), strides) };
            packed = packed.wrapping_add(run.block * run.count);
        });
    }

    /// The reverse of [`pack`](Self::pack).
    ///
    /// # Safety
    /// The places are valid for writes, and `packed` for reads of `bytes.len()`.
    pub unsafe fn unpack(&self, base: *mut u8, bytes: Range<usize>, mut packed: *const u8) {
        self.for_each_run(bytes, |run| {
            let strides = (run.stride, run.block as isize);
            // SAFETY: the caller's promise.
            unsafe { run.copy(base.wrapping_offset(run.offset), packed, strides) };
            packed = packed.wrapping_add(run.block * run.count);
        });
    }
}

impl Run {
    /// Copies blocks of this length and number, with the strides of `dest` and of `source`.
    ///
    /// # Safety
    /// As for [`shm::copy_strided`].
    #[inline(always)]
    pub unsafe fn copy(&self, dest: *mut u8, source: *const u8, strides: (isize, isize)) {
        let (Self { block, count, .. }, (dest_stride, source_stride)) = (*self, strides);
        // SAFETY: the caller's promise.
        unsafe {
            if count == 1 {
                return shm::copy(dest, source, block);
            }
            shm::copy_strided(dest, source, &Strided { block, count, dest_stride, source_stride });
        }
    }
}
