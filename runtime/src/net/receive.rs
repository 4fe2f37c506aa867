//! The target's side: checking packets, putting them in order, and carrying out their requests.
//!
//! A packet without the job's key is dropped. One with the key is checked in full before any of it takes effect,
//! and if it is malformed or reaches outside symmetric memory, it writes nothing and ends the job.

use super::core::Core;
use super::link::LENT_REPLY;
use super::port::Links;
use super::wire::{Blocks, HEADER, Header, REPLIES, Record, Records, URGENT};
use crate::observe::{self, Counter};
use crate::{Width, error, shm};
use farside_transports::fabric::{Endpoint, Events, Local, Token};
use std::ops::Range;
use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

pub(super) struct Receiver<'a> {
    pub core: &'a Core,
    pub links: &'a mut Links,
}

/// Why a packet is refused.
type Verdict<T = ()> = Result<T, &'static str>;

/// This PE's memory, as requests may reach it.
struct Segment<'a> {
    core: &'a Core,
    heap: Range<usize>,
    heap_start: *mut u8,
}

impl Segment<'_> {
    #[inline(always)]
    fn at(&self, offset: usize, len: usize) -> Verdict<*mut u8> {
        if offset >= self.heap.start && offset <= self.heap.end && len <= self.heap.end - offset {
            return Ok(self.heap_start.wrapping_add(offset - self.heap.start));
        }
        self.core.host.resolve(offset, len).ok_or("it reaches outside symmetric memory")
    }

    #[inline(always)]
    fn word(&self, offset: usize, width: Width) -> Verdict<*mut u8> {
        let word = self.at(offset, width as usize)?;
        if word.addr() & (width as usize - 1) == 0 {
            Ok(word)
        } else {
            Err("an atomic is misaligned")
        }
    }

    fn first_block(&self, blocks: &Blocks) -> Verdict<*mut u8> {
        let (below, len) = blocks.gather().reach(blocks.stride);
        Ok(self.at(blocks.first.checked_sub(below).unwrap_or(usize::MAX), len)?.wrapping_add(below))
    }
}

/// Starts fetching a line that is about to be written. Checking a whole batch first lets these misses overlap.
#[inline(always)]
fn prefetch(address: *mut u8) {
    // SAFETY: a prefetch has no effect that a program can see, whatever the address.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetcht1 [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl2keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
}

impl Events for Receiver<'_> {
    fn message(&mut self, packet: &[u8]) {
        let config = &self.core.config;
        let Some(header) = packet
            .get(..HEADER)
            .map(bytemuck::pod_read_unaligned::<Header>)
            .filter(|header| header.key == config.key)
        else {
            return tracing::warn!(
                "dropped a packet of {} bytes that is not of this job",
                packet.len()
            );
        };
        if self.core.failure.get().is_none()
            && let Err(fault) = self.take(header, packet)
        {
            self.core.fail(
                error!(Network, "rejected a malformed message from PE {}: {fault}", header.pe),
                false,
            );
        }
    }

    fn done(&mut self, token: Token, fetched: u64) {
        match token {
            LENT_REPLY => self.links.lent_replies -= 1,
            _ => self.links.finish_ticket(token, fetched),
        }
    }

    fn failed(&mut self, endpoint: Option<Endpoint>, cause: &str) {
        self.links.lose(self.core, endpoint, cause);
    }
}

impl Receiver<'_> {
    /// More packets than any window admits.
    const FAR_AHEAD: u32 = 1 << 20;

    fn take(&mut self, header: Header, packet: &[u8]) -> Verdict {
        if header.pe as usize >= self.core.config.size {
            return Err("there is no such PE");
        }
        let index = self.links.index(header.pe as usize, header.port);
        let link = &mut self.links.all[index];
        link.silence = Duration::ZERO;
        if header.sequence != link.expected {
            let plausible = header.sequence.wrapping_sub(link.expected) < Self::FAR_AHEAD;
            let kept = plausible && link.early.insert(header.sequence, packet.to_vec()).is_none();
            observe::count(Counter::OutOfSequence, 1);
            observe::peak(Counter::OutOfSequencePeak, || link.early.len());
            return if kept { Ok(()) } else { Err("its sequence number is wrong") };
        }
        self.take_in_turn(index, packet)?;
        loop {
            let link = &mut self.links.all[index];
            let next = (!link.early.is_empty()).then(|| link.early.remove(&link.expected));
            let Some(packet) = next.flatten() else { break };
            self.take_in_turn(index, &packet)?;
        }
        self.links.stir(index);
        Ok(())
    }

    fn take_in_turn(&mut self, index: usize, packet: &[u8]) -> Verdict {
        let (header, payload) = packet.split_at(HEADER);
        let header: Header = bytemuck::pod_read_unaligned(header);
        let link = &mut self.links.all[index];
        link.expected = link.expected.wrapping_add(1);
        if !link.acknowledge(header.acknowledged) {
            return Err("it acknowledges what was never sent");
        }
        if header.flags & REPLIES != 0 {
            return link
                .accept_replies(payload)
                .then_some(())
                .ok_or("it answers what was never asked");
        }
        if header.flags & URGENT != 0 {
            link.report();
        }
        let (heap, heap_start) = self.core.host.heap();
        let segment = Segment { core: self.core, heap, heap_start };
        self.check(index, &segment, Records(payload))?;
        // SAFETY: they have just been checked, and symmetric memory never shrinks.
        unsafe { self.execute(index, &segment, Records(payload)) }?;
        self.links.all[index].finish_packet();
        Ok(())
    }

    fn check(&self, index: usize, segment: &Segment, mut records: Records) -> Verdict {
        let limits = &self.core.config.limits;
        let in_one_piece =
            |len| if len <= limits.piece { Ok(len) } else { Err("a reply would be too long") };
        let (mut replies, mut gathered) = (0, self.links.all[index].next_piece);
        while !records.0.is_empty() {
            replies += match records.next().ok_or("a record is unknown or cut short")? {
                Record::Put { offset, data } => {
                    segment.at(offset, data.len()).map(prefetch).map(|()| 0)?
                }
                Record::Get { offset, len } => segment.at(offset, len).map(|_| len)?,
                Record::Atomic { offset, atomic, fetching } => {
                    prefetch(segment.word(offset, atomic.width)?);
                    if fetching { atomic.width as usize } else { 0 }
                }
                Record::Updates(updates) => {
                    for (offset, atomic) in updates.iter() {
                        prefetch(segment.word(offset, atomic.width)?);
                    }
                    0
                }
                Record::PutStrided { blocks, .. } => segment.first_block(&blocks).map(|_| 0)?,
                Record::GetStrided { blocks } => {
                    segment.first_block(&blocks).and(in_one_piece(blocks.bytes()))?
                }
                Record::Message { envelope, head, body } => {
                    self.core.check_message(envelope, head, body, &mut gathered)?;
                    in_one_piece(envelope.reply_len)?
                }
            };
        }
        if replies <= limits.window { Ok(()) } else { Err("it asks for more than its window") }
    }

    /// # Safety
    /// The records have passed [`check`](Self::check).
    unsafe fn execute(&mut self, index: usize, segment: &Segment, mut records: Records) -> Verdict {
        let limits = &self.core.config.limits;
        while let Some(record) = records.next() {
            // The origin may have called `fence` between any two records.
            fence(Ordering::Release);
            let Links { all, buffers, lent_replies, .. } = &mut *self.links;
            // SAFETY: every range is symmetric memory, every word is aligned, and every reply fits a packet.
            unsafe {
                match record {
                    Record::Put { offset, data } => {
                        shm::copy(segment.at(offset, data.len())?, data.as_ptr(), data.len())
                    }
                    Record::Get { offset, len } if len < limits.long => {
                        shm::copy(all[index].reply(len, buffers), segment.at(offset, len)?, len);
                    }
                    Record::Get { offset, len } => {
                        let source = segment.at(offset, len)?;
                        for at in (0..len).step_by(limits.piece) {
                            let len = limits.piece.min(len - at);
                            all[index].lend_reply(Local {
                                start: source.add(at),
                                len,
                                region: None,
                            });
                            *lent_replies += 1;
                        }
                    }
                    Record::Atomic { offset, atomic, fetching } => {
                        let old = atomic.apply(segment.at(offset, atomic.width as usize)?);
                        if fetching {
                            atomic
                                .width
                                .store(all[index].reply(atomic.width as usize, buffers), old);
                        }
                    }
                    Record::Updates(updates) => {
                        for (offset, atomic) in updates.iter() {
                            atomic.apply(segment.at(offset, atomic.width as usize)?);
                        }
                    }
                    Record::PutStrided { blocks, data } => {
                        shm::copy_strided(
                            segment.first_block(&blocks)?,
                            data.as_ptr(),
                            &blocks.scatter(),
                        );
                    }
                    Record::GetStrided { blocks } => {
                        let packed = all[index].reply(blocks.bytes(), buffers);
                        shm::copy_strided(packed, segment.first_block(&blocks)?, &blocks.gather());
                    }
                    Record::Message { envelope, head, body } => {
                        self.links.deliver(self.core, index, envelope, head, body)
                    }
                }
            }
        }
        Ok(())
    }
}
