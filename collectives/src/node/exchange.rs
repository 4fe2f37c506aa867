//! Collectives that move data within a node.
//!
//! A few bytes travel in the members' slots, in one step. For more, each member says where its
//! buffers are, the others copy to or from there, and a second step lets the owner go. A source that peers
//! cannot map, or that the destination overlaps, is first copied to the pool. No member's buffer is
//! touched before that member has entered the call.

use super::board::PAYLOAD;
use super::island::{Buffers, Island, overlap};
use crate::call::{Call, Kind};
use farside_runtime::Result;
use farside_runtime::memory::LINE;
use farside_runtime::shm::{self, Strided};
use std::ops::Range;

impl Island {
    /// With more PEs than cores, to copy this much once more is quicker than a second step.
    const ONE_STEP: usize = 32 << 10;
    /// From this size on, a root that has no copy of its own to make helps with the others'.
    const SHARED_BROADCAST: usize = 16 << 10;

    /// Has `copy` called once for each pair of members, with the receiver's rank and destination
    /// and the sender's rank and source. No source is longer than `longest`, which all agree on.
    ///
    /// The sender makes the copy if it can: a source is usually still in its cache, and a
    /// destination's lines need not be fetched to be overwritten.
    #[inline]
    unsafe fn exchange(
        &mut self,
        call: Call,
        (dest, dest_len): (*mut u8, usize),
        (source, len, spoilt): (*const u8, usize, bool),
        longest: usize,
        copy: impl Fn((usize, *mut u8), (usize, *const u8)),
    ) -> Result {
        let own = self.own();
        if longest <= PAYLOAD {
            // SAFETY: the caller's promise.
            unsafe { self.post(call, source, len)? };
            self.gather(call)?;
            (0..self.len()).for_each(|member| copy((own, dest), (member, self.payload(member))));
            return Ok(());
        }
        if self.len() > 1
            && longest <= Self::ONE_STEP
            && self.board.job.plan().is_crowded(self.board.pes.pe(0))
        {
            // SAFETY: the caller's promise, and a tray has room.
            self.convey(call, |_, tray| unsafe { shm::copy(tray, source, len) })?;
            self.gather(call)?;
            (0..self.len()).for_each(|member| copy((own, dest), (member, self.tray(member))));
            return Ok(());
        }
        if self.len() == 1 && !spoilt {
            copy((0, dest), (0, source));
            return Ok(());
        }
        // SAFETY: the caller's promise.
        let exposed = unsafe { self.expose(source, len, spoilt)? };
        let source = if spoilt { self.address(own, exposed) } else { source };
        let offered = self.shared(dest, dest_len);
        self.trade(call, Buffers { source: exposed, dest: offered })?;
        copy((own, dest), (own, source));
        // Each member starts at a different peer, so that they do not all turn to one cache.
        for peer in (own + 1..self.len()).chain(0..own) {
            let theirs = self.buffers(peer);
            theirs.dest.inspect(|&dest| copy((peer, self.address(peer, dest)), (own, source)));
            if offered.is_none() {
                copy((own, dest), (peer, self.address(peer, theirs.source)));
            }
        }
        self.release()?;
        self.trim();
        Ok(())
    }

    /// Copies `len` bytes from `source` on `root` to every `dest`. The root's may be its source.
    pub(crate) unsafe fn broadcast(
        &mut self,
        call: Call,
        dest: *mut u8,
        source: *const u8,
        root: usize,
    ) -> Result {
        let (len, is_root) = (call.len, self.own() == root);
        let copies = !is_root || dest.cast_const() != source;
        // SAFETY: all members agree on `len`, so every buffer holds that much.
        unsafe {
            if len <= PAYLOAD {
                self.post(call, source, if is_root { len } else { 0 })?;
                if !is_root {
                    self.steps.await_one(&self.board, root)?;
                    self.check(root, call)?;
                }
                if copies {
                    shm::copy(dest, self.payload(root), len);
                }
                return Ok(());
            }
            if self.len() == 1 {
                if copies {
                    std::ptr::copy(source, dest, len);
                }
                return Ok(());
            }
            if self.conveys() {
                if is_root && copies {
                    std::ptr::copy(source, dest, len);
                }
                return self.convey_broadcast(call, dest, root);
            }
            let spoilt = copies && overlap(dest, len, source, len);
            let source = if is_root { self.expose(source, len, spoilt)? } else { 0 };
            // The root names a destination only to say that it is busy with its own copy.
            let offered = if is_root { copies.then_some(0) } else { self.shared(dest, len) };
            self.trade(call, Buffers { source, dest: offered })?;
            let Buffers { source, dest: root_busy } = self.buffers(root);
            let source = self.address(root, source);
            let helps = root_busy.is_none() && len >= Self::SHARED_BROADCAST;
            let tail = if helps { len / self.len() / LINE * LINE } else { 0 };
            if copies {
                shm::copy(dest, source, if offered.is_some() { len - tail } else { len });
            } else {
                for member in 0..self.len() {
                    if let Some(dest) = self.buffers(member).dest {
                        shm::overwrite(
                            self.address(member, dest + len - tail),
                            source.add(len - tail),
                            tail,
                        );
                    }
                }
            }
        }
        self.release()?;
        self.trim();
        Ok(())
    }

    /// Copies each member's source to `place(member)` of every `dest`, which has `call.len` bytes.
    #[inline]
    pub(crate) unsafe fn all_gather(
        &mut self,
        call: Call,
        dest: *mut u8,
        source: *const u8,
        place: impl Fn(usize) -> Range<usize>,
    ) -> Result {
        let mine = place(self.own());
        let in_place = source == dest.wrapping_add(mine.start);
        let spoilt = !in_place && overlap(dest, call.len, source, mine.len());
        let longest = (0..self.len()).map(|member| place(member).len()).max().unwrap_or(0);
        // SAFETY: each source has the length of its place, and the places lie in `dest`.
        unsafe {
            if longest > PAYLOAD && self.conveys() {
                return self.convey_gather(call, (dest, source), longest, place);
            }
            self.exchange(
                call,
                (dest, call.len),
                (source, mine.len(), spoilt),
                longest,
                |(receiver, to), (sender, from)| {
                    if sender != receiver || !in_place {
                        let copy = if sender == receiver { shm::copy } else { shm::overwrite };
                        copy(to.add(place(sender).start), from, place(sender).len());
                    }
                },
            )
        }
    }

    /// Every buffer is a row of pieces of `shape`, one for each member. Copies piece `i` of member
    /// `j` to piece `j` of member `i`. The strides are positive, and the same on all members.
    pub(crate) unsafe fn all_to_all(
        &mut self,
        dest: *mut u8,
        source: *const u8,
        shape: &Strided,
    ) -> Result {
        let whole = Strided { count: shape.count * self.len(), ..*shape };
        let [dest_len, len] =
            [shape.dest_stride, shape.source_stride].map(|stride| whole.reach(stride).1);
        let [dest_step, source_step] =
            [shape.dest_stride, shape.source_stride].map(|stride| stride as usize * shape.count);
        let call = Call::new(Kind::AllToAll, shape.dest_stride as usize, len);
        let dense = dest_step == shape.block * shape.count && source_step == dest_step;
        if len > PAYLOAD && self.conveys() {
            assert!(dense);
            // SAFETY: all members agree on the shape, which is dense.
            return unsafe { self.convey_all_to_all(call, (dest, source), dest_step) };
        }
        let source = (source, len, overlap(dest, dest_len, source, len));
        // SAFETY: all members agree on the shape, and each piece lies inside its buffer.
        unsafe {
            self.exchange(call, (dest, dest_len), source, len, |(receiver, to), (sender, from)| {
                let (to, from) = (
                    to.wrapping_add(sender * dest_step),
                    from.wrapping_add(receiver * source_step),
                );
                if dense && sender != receiver {
                    shm::overwrite(to, from, dest_step)
                } else {
                    shm::copy_strided(to, from, shape)
                }
            })
        }
    }
}
