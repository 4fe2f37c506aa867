//! Records from one rank to another on its node.
//!
//! A sender makes a ring in its own pool the first time that it sends to a peer, and enters it in
//! the peer's directory. A ring has a bulk area, and cells of one cache line. Each record takes a
//! cell, which holds its header and, if that fits, its payload; a longer payload takes the next
//! stretch of the bulk area. The sender stamps a cell last with the record's number, so a short
//! message costs the receiver one cache miss. The receiver publishes how far it has got, and the
//! sender looks there only when it thinks that the ring is full.

use super::protocol::Header;
use crate::Result;
use farside_runtime::Job;
use farside_runtime::memory::{Anchor, LINE, PoolBlock};
use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering};

const INLINE: usize = 32;

#[repr(C, align(64))]
struct Cell {
    stamp: AtomicU32,
    len: UnsafeCell<u32>,
    header: UnsafeCell<Header>,
    payload: UnsafeCell<[u8; INLINE]>,
}

const _: () = assert!(size_of::<Cell>() == LINE);

/// The bytes after the cells, where the receiver's position is.
const TAIL: usize = 2 * LINE;

/// Counts of records and of bulk bytes, which wrap.
#[derive(Clone, Copy, Default)]
struct Position {
    records: u32,
    bytes: u32,
}

/// One side's view of a ring.
#[derive(Clone, Copy)]
struct Ring {
    start: *mut u8,
    /// Both are powers of two.
    cells: u32,
    bulk: u32,
    next: Position,
}

// SAFETY: it is shared between processes as it is.
unsafe impl Send for Ring {}

impl Ring {
    /// Rings shrink as a node's ranks grow, since there can be one for each pair.
    fn at(job: &Job, start: *mut u8) -> Self {
        let bulk = Self::bulk_for(job) as u32;
        Self { start, cells: bulk / 1024, bulk, next: Position::default() }
    }

    fn bulk_for(job: &Job) -> usize {
        ((2 << 20) / job.neighbours().len().next_power_of_two()).clamp(32 << 10, 256 << 10)
    }

    #[inline(always)]
    fn consumed(&self) -> &AtomicU64 {
        // SAFETY: this word follows the cells, and the ring stays mapped.
        unsafe { &*self.start.add((self.bulk + self.cells * LINE as u32) as usize).cast() }
    }

    #[inline(always)]
    fn cell(&self, record: u32) -> &Cell {
        // SAFETY: the index is below the number of cells.
        unsafe {
            &*self
                .start
                .add(self.bulk as usize)
                .cast::<Cell>()
                .add((record & (self.cells - 1)) as usize)
        }
    }

    /// Where the next record's payload lies, and the position after it. A payload never wraps.
    #[inline(always)]
    fn place(&self, len: usize) -> (*mut u8, Position) {
        let Position { records, mut bytes } = self.next;
        let mut payload = self.cell(records).payload.get().cast::<u8>();
        if len > INLINE {
            let (len, offset) = (len.next_multiple_of(LINE) as u32, bytes & (self.bulk - 1));
            let skipped = if offset + len > self.bulk { self.bulk - offset } else { 0 };
            let offset = (offset + skipped) & (self.bulk - 1);
            payload = self.start.wrapping_add(offset as usize);
            bytes = bytes.wrapping_add(skipped + len);
        }
        (payload, Position { records: records.wrapping_add(1), bytes })
    }
}

/// The sender's end.
pub(super) struct Writer {
    ring: Ring,
    /// How far the receiver had got when last asked.
    consumed: Position,
}

impl Writer {
    /// Makes a ring to `pe`, unless that has not started MPI yet.
    pub(super) fn connect(job: &'static Job, pe: usize) -> Result<Option<Self>> {
        let Some(directory) = Directory::of(job, pe) else { return Ok(None) };
        let shape = Ring::at(job, std::ptr::null_mut());
        let start = permanent(job, shape.bulk as usize, shape.cells as usize * LINE + TAIL)?;
        let own = job.neighbours().partition_point(|&other| other < job.rank());
        directory.words()[1 + own].store(start, Ordering::Release); // [ring]
        directory.words()[0].fetch_add(1, Ordering::Release); // [rings]
        tracing::debug!("made a ring to rank {pe}");
        Ok(Some(Self {
            ring: Ring::at(job, job.segments().own(start)),
            consumed: Position::default(),
        }))
    }

    /// The longest message that is sent without asking.
    pub(super) fn longest(job: &Job) -> usize {
        Ring::bulk_for(job) / 4
    }

    /// Whether so many `records` fit now, with `len` bytes among them and none over `longest`.
    #[inline(always)]
    pub(super) fn has_room(&mut self, records: usize, len: usize, longest: usize) -> bool {
        let bytes = if len > INLINE { len + records * LINE + longest } else { 0 };
        let Ring { next, cells, bulk, .. } = self.ring;
        let fits = |consumed: Position| {
            next.records.wrapping_sub(consumed.records) as usize + records <= cells as usize
                && next.bytes.wrapping_sub(consumed.bytes) as usize + bytes <= bulk as usize
        };
        fits(self.consumed) || {
            let word = self.ring.consumed().load(Ordering::Acquire); // [consumed]
            self.consumed = Position { records: word as u32, bytes: (word >> 32) as u32 };
            fits(self.consumed)
        }
    }

    /// Sends a record whose `len` bytes `fill` writes.
    ///
    /// # Safety
    /// [`has_room`](Self::has_room) has allowed for it.
    #[inline(always)]
    pub(super) unsafe fn write(&mut self, header: Header, len: usize, fill: impl FnOnce(*mut u8)) {
        let (payload, after) = self.ring.place(len);
        let cell = self.ring.cell(self.ring.next.records);
        fill(payload);
        // SAFETY: the receiver is done with the cell, and does not look inside before the stamp.
        unsafe { (*cell.header.get(), *cell.len.get()) = (header, len as u32) };
        cell.stamp.store(after.records, Ordering::Release); // [stamp]
        self.ring.next = after;
        // Stores leave in order, so a burst would wait for each cell's line in turn.
        claim(self.ring.cell(after.records.wrapping_add(AHEAD)));
    }
}

/// How many cells ahead a sender claims.
const AHEAD: u32 = 8;

/// Starts to fetch a cell's line for writing.
#[inline(always)]
fn claim(cell: *const Cell) {
    // SAFETY: a prefetch has no effect on memory.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) cell, options(nostack, preserves_flags, readonly));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) cell, options(nostack, preserves_flags, readonly));
    }
}

/// The receiver's end.
#[derive(Clone, Copy)]
pub(super) struct Reader {
    ring: Ring,
    pub(super) pe: usize,
}

impl Reader {
    /// Whether the record `ahead` after the next one has come.
    #[inline(always)]
    pub(super) fn has(&self, ahead: u32) -> bool {
        let record = self.ring.next.records.wrapping_add(ahead);
        self.ring.cell(record).stamp.load(Ordering::Acquire) == record.wrapping_add(1) // [stamp]
    }

    /// The next record. Its payload lasts until [`release`](Self::release).
    ///
    /// # Safety
    /// It [`has`](Self::has) come.
    #[inline(always)]
    pub(super) unsafe fn read<'a>(&mut self) -> (Header, &'a [u8]) {
        let cell = self.ring.cell(self.ring.next.records);
        // SAFETY: the stamp has published all of these.
        unsafe {
            let (header, len) = (*cell.header.get(), *cell.len.get() as usize);
            let (payload, after) = self.ring.place(len);
            self.ring.next = after;
            (header, std::slice::from_raw_parts(payload, len))
        }
    }

    /// Lets the sender reuse what has been read.
    #[inline(always)]
    pub(super) fn release(&self) {
        let Position { records, bytes } = self.ring.next;
        self.ring.consumed().store(u64::from(bytes) << 32 | u64::from(records), Ordering::Release); // [consumed]
    }
}

/// The offset of pool memory that lasts as long as the job, with `raw` bytes and then `cleared` zeros.
fn permanent(job: &'static Job, raw: usize, cleared: usize) -> Result<usize> {
    let block = std::mem::ManuallyDrop::new(PoolBlock::new(job, raw + cleared, 4096)?);
    // SAFETY: the block is ours alone so far.
    unsafe { block.start().add(raw).write_bytes(0, cleared) };
    Ok(block.offsets().start)
}

/// A count of the rings that lead to a rank, and then each neighbour's, as an offset or 0.
pub(super) struct Directory(&'static [AtomicUsize]);

impl Directory {
    /// Makes this rank's.
    pub(super) fn publish(job: &'static Job) -> Result<Self> {
        let len = (1 + job.neighbours().len()) * size_of::<usize>();
        let control = job.segments().control(job.rank()).expect("own segment is mapped");
        control.anchor(Anchor::Messages).store(permanent(job, 0, len)?, Ordering::Release); // [directory]
        Ok(Self::of(job, job.rank()).expect("it was just published"))
    }

    fn of(job: &'static Job, pe: usize) -> Option<Self> {
        let offset = job.segments().control(pe)?.anchor(Anchor::Messages).load(Ordering::Acquire); // [directory]
        let start = job.segments().address(pe, offset).filter(|_| offset != 0)?;
        // SAFETY: `publish` made that many words there, for as long as the job lasts.
        Some(Self(unsafe { std::slice::from_raw_parts(start.cast(), 1 + job.neighbours().len()) }))
    }

    #[inline(always)]
    fn words(&self) -> &[AtomicUsize] {
        self.0
    }

    /// Adds the rings that are new to `readers`.
    #[inline(always)]
    pub(super) fn update(&self, job: &Job, readers: &mut Vec<Reader>) {
        if self.0[0].load(Ordering::Acquire) > readers.len() {
            self.discover(job, readers); // [rings]
        }
    }

    #[cold]
    fn discover(&self, job: &Job, readers: &mut Vec<Reader>) {
        for (word, &pe) in self.0[1..].iter().zip(job.neighbours()) {
            let offset = word.load(Ordering::Acquire); // [ring]
            if offset != 0 {
                word.store(0, Ordering::Relaxed);
                let start = job.segments().address(pe, offset).expect("a neighbour is mapped");
                readers.push(Reader { ring: Ring::at(job, start), pe });
            }
        }
    }
}
