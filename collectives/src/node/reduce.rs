//! Reductions and scans within a node.
//!
//! Operands are always combined in the order of their ranks, so every member gets the same bits,
//! run after run. A short array is reduced by every member from the slots. A long one is cut into a
//! slice for each member, which reads that slice of every source and writes it to every
//! destination, a cache-sized piece at a time. Only one member touches a slice, so in place is safe.

use super::board::PAYLOAD;
use super::island::{Buffers, Island, overlap};
use crate::Prefix;
use crate::call::Call;
use farside_runtime::Result;
use farside_runtime::memory::LINE;
use farside_runtime::reduce::Combine;
use farside_runtime::shm::{copy, overwrite};
use std::mem::MaybeUninit;

/// The bytes that are combined at a time. A few such pieces fit the first-level cache.
const PIECE: usize = 8 << 10;
/// How much of a private buffer passes through the pool at a time.
const STAGED: usize = 1 << 20;

impl Island {
    /// Combines the members' sources into every `dest`: all of them, or with a `prefix` those up to
    /// its own. The first member's `dest` is left alone by an exclusive prefix.
    #[inline]
    pub(crate) unsafe fn reduce(
        &mut self,
        call: Call,
        (dest, source): (*mut u8, *const u8),
        operation: &dyn Combine,
        prefix: Option<Prefix>,
    ) -> Result {
        let operands = prefix
            .map_or(self.len(), |prefix| self.own() + usize::from(prefix == Prefix::Inclusive));
        // SAFETY: all members agree on the length, so every buffer and payload holds that much.
        unsafe {
            if call.len > PAYLOAD && self.len() > 1 {
                if self.conveys() && prefix.is_none() && operation.width() <= self.share() {
                    return self.convey_reduction(call, (dest, source), operation);
                }
                let width = operation.width();
                let most = if self.conveys() { (STAGED / width).max(1) * width } else { call.len };
                return (0..call.len).step_by(most).try_for_each(|start| {
                    let buffers = (dest.wrapping_add(start), source.add(start));
                    let len = most.min(call.len - start);
                    self.reduce_in_slices(call, buffers, len, operation, prefix)
                });
            }
            if self.len() > 1 {
                self.post(call, source, call.len)?;
                self.gather(call)?;
                self.combine_payloads(dest, operands, call.len, operation);
            } else if operands == 1 && source != dest {
                std::ptr::copy(source, dest, call.len);
            }
        }
        Ok(())
    }

    /// Whether [`reduce_to`](Self::reduce_to) suits. With more members a tree shares the work better.
    #[inline]
    pub(crate) fn can_reduce_to_one(&self, len: usize, width: usize) -> bool {
        self.conveys() && (len <= PAYLOAD || self.len() <= 4 && width <= self.share())
    }

    /// Combines the members' sources into the `dest` of `root`, for whom nobody waits.
    #[inline]
    pub(crate) unsafe fn reduce_to(
        &mut self,
        call: Call,
        (dest, source): (*mut u8, *const u8),
        operation: &dyn Combine,
        root: usize,
    ) -> Result {
        // SAFETY: all members agree on the length, so every buffer and payload holds that much.
        unsafe {
            if call.len > PAYLOAD {
                return self.convey_to_root(call, (dest, source), operation, root);
            }
            self.post(call, source, call.len)?;
            if self.own() == root {
                self.gather(call)?;
                self.combine_payloads(dest, self.len(), call.len, operation);
            }
        }
        Ok(())
    }

    /// Sets `dest` to the combination of the first so many `operands` in this step's payloads.
    #[inline]
    unsafe fn combine_payloads(
        &self,
        dest: *mut u8,
        operands: usize,
        len: usize,
        operation: &dyn Combine,
    ) {
        let mut so_far = self.payload(0);
        // SAFETY: the caller has gathered payloads of `len` bytes, for which `dest` has room.
        unsafe {
            if operands == 1 {
                copy(dest, so_far, len);
            }
            for member in 1..operands {
                operation.combine(dest, so_far, self.payload(member), len / operation.width());
                so_far = dest;
            }
        }
    }

    unsafe fn reduce_in_slices(
        &mut self,
        call: Call,
        (dest, source): (*mut u8, *const u8),
        len: usize,
        operation: &dyn Combine,
        prefix: Option<Prefix>,
    ) -> Result {
        let (width, own, members) = (operation.width(), self.own(), self.len());
        let spoilt = source != dest && overlap(dest, len, source, len);
        // SAFETY: the caller's promise.
        let source = unsafe { self.expose(source, len, spoilt)? };
        // If both are staged they share the block, which makes it a reduction in place.
        let shared_dest = self.shared(dest, len);
        let result = shared_dest.map_or_else(|| self.staging(len), Ok)?;
        self.trade(call, Buffers { source, dest: Some(result) })?;

        let slice = (len / width).div_ceil(members).next_multiple_of(LINE.div_ceil(width)) * width;
        let piece = (PIECE / width).max(1) * width;
        let (mut small, mut large) = ([MaybeUninit::<u128>::uninit(); 2 * PIECE / 16], Vec::new());
        let room = piece.next_multiple_of(16);
        let scratch: *mut u8 = if piece <= PIECE {
            small.as_mut_ptr().cast()
        } else {
            large.resize(2 * room / 16, 0_u128);
            large.as_mut_ptr().cast()
        };
        let end = len.min((own + 1) * slice);
        for start in (own * slice..end).step_by(piece) {
            let source = |member| self.address(member, self.buffers(member).source + start);
            let dest =
                |member| self.address(member, self.buffers(member).dest.unwrap_or(0) + start);
            let bytes = piece.min(end - start);
            // SAFETY: the piece lies inside every buffer, and only this member touches it.
            unsafe {
                let combine =
                    |out, left, member| operation.combine(out, left, source(member), bytes / width);
                let mut so_far = source(0);
                match prefix {
                    None => {
                        for member in 1..members {
                            let out = if member + 1 == members { dest(own) } else { scratch };
                            combine(out, so_far, member);
                            so_far = out;
                        }
                        (0..members)
                            .filter(|&member| member != own)
                            .for_each(|member| overwrite(dest(member), so_far, bytes));
                    }
                    Some(Prefix::Inclusive) => {
                        copy(dest(0), so_far, bytes);
                        (1..members)
                            .for_each(|member| combine(dest(member), dest(member - 1), member));
                    }
                    Some(Prefix::Exclusive) => {
                        for member in 1..members {
                            let next = scratch.add(member % 2 * room);
                            if member + 1 < members {
                                combine(next, so_far, member);
                            }
                            copy(dest(member), so_far, bytes);
                            so_far = next;
                        }
                    }
                }
            }
        }
        self.release()?;
        if shared_dest.is_none() && (own, prefix) != (0, Some(Prefix::Exclusive)) {
            // SAFETY: the staging block holds the whole result.
            unsafe { copy(dest, self.address(own, result), len) };
        }
        self.trim();
        Ok(())
    }
}
