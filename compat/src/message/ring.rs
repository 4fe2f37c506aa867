//! Records from one rank to another on its node.
//!
//! A sender makes a ring in its own pool the first time that it sends to a peer, and enters it in
//! the peer's directory. Each record takes a cell of one cache line, which holds its header and
//! either its payload or the [`Crate`] of that. The sender stamps a cell last with the record's
//! number, so a short message costs the receiver one cache miss. The receiver publishes how far it
//! has got and which crates it has kept, and the sender looks there only when it runs short.

use super::crates::{Crate, Stock};
use super::protocol::Header;
use farside_runtime::Job;
use farside_runtime::memory::{Anchor, LINE, PoolBlock};
use std::cell::UnsafeCell;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering};

pub(super) const INLINE: usize = 32;
pub(super) const MOST_CELLS: usize = 256;

/// How many cells ahead a sender claims.
const AHEAD: u32 = 8;

#[repr(C, align(64))]
struct Cell {
    stamp: AtomicU32,
    len: UnsafeCell<u32>,
    header: UnsafeCell<Header>,
    payload: UnsafeCell<[u8; INLINE]>,
}

const _: () = assert!(size_of::<Cell>() == LINE);

/// What the receiver writes. It comes before the cells.
#[repr(C, align(128))]
struct Receipt {
    /// A count of records, which wraps.
    consumed: AtomicU32,
    /// A bit for each cell: whether the crate of its last record was kept.
    kept: [AtomicU64; MOST_CELLS / 64],
}

/// One side's view of a ring.
#[derive(Clone, Copy)]
struct Ring {
    job: &'static Job,
    start: *const Receipt,
    /// A power of two.
    cells: u32,
    /// The number of the next record, which wraps.
    next: u32,
}

// SAFETY: it is shared between processes as it is.
unsafe impl Send for Ring {}

/// How many bytes of crates may be under way to one peer. It shrinks as a node's ranks grow, and so
/// do the rings, since there can be one for each pair.
pub(super) fn window(job: &Job) -> usize {
    ((8 << 20) / job.neighbours().len().next_power_of_two()).clamp(32 << 10, 1 << 20)
}

fn cells(job: &Job) -> usize {
    (window(job) >> 10).min(MOST_CELLS)
}

impl Ring {
    fn at(job: &'static Job, start: *mut u8) -> Self {
        Self { job, start: start.cast(), cells: cells(job) as u32, next: 0 }
    }

    #[inline(always)]
    fn receipt(&self) -> &Receipt {
        // SAFETY: the ring stays mapped.
        unsafe { &*self.start }
    }

    #[inline(always)]
    fn index(&self, record: u32) -> usize {
        (record & (self.cells - 1)) as usize
    }

    #[inline(always)]
    fn cell(&self, record: u32) -> &Cell {
        // SAFETY: the index is below the number of cells.
        unsafe { &*self.start.add(1).cast::<Cell>().add(self.index(record)) }
    }

    /// The word and the bit that say whether the crate of `record` was kept.
    #[inline(always)]
    fn kept(&self, record: u32) -> (&AtomicU64, u64) {
        let index = self.index(record) % MOST_CELLS;
        (&self.receipt().kept[index / 64], 1 << (index % 64))
    }
}

/// The sender's end.
pub(super) struct Writer {
    ring: Ring,
    /// How far the receiver had got when last asked.
    consumed: u32,
    /// The records since then that have a crate, and its size.
    lent: VecDeque<(u32, u32, Crate)>,
    /// What those leave of the window.
    room: usize,
}

impl Writer {
    /// Makes a ring to `pe`, unless that has not started MPI yet.
    pub(super) fn connect(job: &'static Job, pe: usize) -> Option<Self> {
        let directory = Directory::of(job, pe)?;
        let start = permanent_zeros(job, size_of::<Receipt>() + cells(job) * LINE);
        let own = job.neighbours().partition_point(|&other| other < job.rank());
        directory.0[1 + own].store(start, Ordering::Release); // [ring]
        directory.0[0].fetch_add(1, Ordering::Release); // [rings]
        tracing::debug!("made a ring to rank {pe}");
        let ring = Ring::at(job, job.segments().own(start));
        Some(Self { ring, consumed: 0, lent: VecDeque::new(), room: window(job) })
    }

    /// The longest message that is sent without asking.
    pub(super) fn longest(job: &Job) -> usize {
        (window(job) / 2).min(96 << 10)
    }

    /// Whether so many `records` fit now, with up to `len` bytes each.
    #[inline(always)]
    pub(super) fn has_room(&mut self, stock: &mut Stock, records: usize, len: usize) -> bool {
        let bytes = if len > INLINE { records * Crate::size_for(len) } else { 0 };
        let fits = |Self { ring, consumed, room, .. }: &Self| {
            ring.next.wrapping_sub(*consumed) as usize + records <= ring.cells as usize
                && bytes <= *room
        };
        fits(self) || {
            self.settle(stock);
            fits(self)
        }
    }

    /// Finds out how far the receiver has got, and takes back the crates that it has not kept.
    #[inline(never)]
    fn settle(&mut self, stock: &mut Stock) {
        let before = self.consumed;
        self.consumed = self.ring.receipt().consumed.load(Ordering::Acquire); // [consumed]
        let passed = self.consumed.wrapping_sub(before);
        while let Some((record, size, lent)) =
            self.lent.pop_front_if(|(record, ..)| record.wrapping_sub(before) < passed)
        {
            let (word, bit) = self.ring.kept(record);
            if word.load(Ordering::Relaxed) & bit == 0 {
                stock.of(size as usize).push(lent);
            }
            self.room += size as usize;
        }
    }

    /// Gives the next record a crate for `len` bytes.
    #[inline(never)]
    fn lend(&mut self, stock: &mut Stock, len: usize) -> Crate {
        let size = Crate::size_for(len);
        if stock.of(size).is_empty() {
            self.settle(stock);
            stock.top_up(self.ring.job, size);
        }
        let lent = stock.of(size).pop().expect("it was topped up");
        self.lent.push_back((self.ring.next, size as u32, lent));
        self.room -= size;
        // In a stream the next crate comes back from the receiver's cache.
        if let Some(next) = stock.of(size).last().filter(|_| len < 16 * LINE) {
            let start = next.start(self.ring.job);
            (0..len).step_by(LINE).for_each(|offset| claim(start.wrapping_add(offset)));
        }
        lent
    }

    /// Sends a record whose `len` bytes `fill` writes.
    ///
    /// # Safety
    /// [`has_room`](Self::has_room) has allowed for it, and it fits a crate.
    #[inline(always)]
    pub(super) unsafe fn write(
        &mut self,
        stock: &mut Stock,
        header: Header,
        len: usize,
        fill: impl FnOnce(*mut u8),
    ) {
        let ring = self.ring;
        let cell = ring.cell(ring.next);
        // SAFETY: the receiver is done with the cell, and does not look inside before the stamp.
        // It polls the line, and would take that back during any pause between these stores.
        unsafe {
            if len <= INLINE {
                (*cell.header.get(), *cell.len.get()) = (header, len as u32);
                fill(cell.payload.get().cast());
            } else {
                let lent = self.lend(stock, len);
                fill(lent.start(self.ring.job));
                (*cell.header.get(), *cell.len.get()) = (header, len as u32);
                cell.payload.get().cast::<Crate>().write(lent);
            }
        }
        let after = self.ring.next.wrapping_add(1);
        cell.stamp.store(after, Ordering::Release); // [stamp]
        self.ring.next = after;
        // Stores leave in order, so a burst would wait for each cell's line in turn.
        claim(self.ring.cell(after.wrapping_add(AHEAD)));
    }
}

/// Starts to fetch a line for writing.
#[inline(always)]
fn claim<T>(line: *const T) {
    // SAFETY: a prefetch has no effect on memory.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, preserves_flags, readonly));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) line, options(nostack, preserves_flags, readonly));
    }
}

/// The receiver's end.
pub(super) struct Reader {
    ring: Ring,
    pub(super) pe: usize,
}

impl Reader {
    /// Whether the record `ahead` after the next one has come.
    #[inline(always)]
    pub(super) fn has(&self, ahead: u32) -> bool {
        let record = self.ring.next.wrapping_add(ahead);
        self.ring.cell(record).stamp.load(Ordering::Acquire) == record.wrapping_add(1) // [stamp]
    }

    /// The next record. It lasts until [`consume`](Self::consume).
    ///
    /// # Safety
    /// It [`has`](Self::has) come.
    #[inline(always)]
    pub(super) unsafe fn peek<'a>(&self) -> (&'a Header, &'a [u8]) {
        let cell = self.ring.cell(self.ring.next);
        // SAFETY: the stamp has published all of these.
        unsafe {
            let (len, mut payload) = (*cell.len.get() as usize, cell.payload.get().cast::<u8>());
            if len > INLINE {
                payload = payload.cast::<Crate>().read().start(self.ring.job);
            }
            (&*cell.header.get(), std::slice::from_raw_parts(payload, len))
        }
    }

    /// Moves past the next record, and lets the sender reuse its cell.
    ///
    /// # Safety
    /// It [`has`](Self::has) come, and its payload is no longer in use.
    #[inline(always)]
    pub(super) unsafe fn consume(&mut self, stock: &mut Stock) {
        // SAFETY: the caller's promise.
        unsafe {
            self.pass(
                #[inline(always)]
                |emptied, size| stock.keep(emptied, size),
            )
        }
    }

    /// The same, and `keep` says whether the record's crate, of a size, stays here.
    ///
    /// # Safety
    /// It [`has`](Self::has) come, and its payload is no longer in use unless the crate stays.
    #[inline(always)]
    pub(super) unsafe fn pass(&mut self, keep: impl FnOnce(Crate, usize) -> bool) {
        let cell = self.ring.cell(self.ring.next);
        // SAFETY: the stamp has published the cell.
        let (len, lent) =
            unsafe { (*cell.len.get() as usize, cell.payload.get().cast::<Crate>().read()) };
        if len > INLINE {
            let (word, bit) = self.ring.kept(self.ring.next);
            let kept = if keep(lent, Crate::size_for(len)) { bit } else { 0 };
            word.store(word.load(Ordering::Relaxed) & !bit | kept, Ordering::Relaxed);
        }
        self.ring.next = self.ring.next.wrapping_add(1);
        self.ring.receipt().consumed.store(self.ring.next, Ordering::Release); // [consumed]
    }
}

/// The offset of pool memory that lasts as long as the job. Without it no message could move, so
/// the job ends if there is none.
pub(super) fn permanent(job: &'static Job, len: usize, align: usize) -> usize {
    let block = PoolBlock::new(job, len, align);
    let block =
        block.unwrap_or_else(|cause| farside_runtime::fatal("making room for messages", cause));
    std::mem::ManuallyDrop::new(block).offsets().start
}

/// The same for `len` zeros.
fn permanent_zeros(job: &'static Job, len: usize) -> usize {
    let offset = permanent(job, len, align_of::<Receipt>());
    // SAFETY: the block is ours alone so far.
    unsafe { job.segments().own(offset).write_bytes(0, len) };
    offset
}

/// A count of the rings that lead to a rank, and then each neighbour's, as an offset or 0.
pub(super) struct Directory(&'static [AtomicUsize]);

impl Directory {
    /// Makes this rank's.
    pub(super) fn publish(job: &'static Job) -> Self {
        let len = (1 + job.neighbours().len()) * size_of::<usize>();
        let control = job.segments().control(job.rank()).expect("own segment is mapped");
        control.anchor(Anchor::Messages).store(permanent_zeros(job, len), Ordering::Release); // [directory]
        Self::of(job, job.rank()).expect("it was just published")
    }

    fn of(job: &'static Job, pe: usize) -> Option<Self> {
        let offset = job.segments().control(pe)?.anchor(Anchor::Messages).load(Ordering::Acquire); // [directory]
        let start = job.segments().address(pe, offset).filter(|_| offset != 0)?;
        // SAFETY: `publish` made that many words there, for as long as the job lasts.
        Some(Self(unsafe { std::slice::from_raw_parts(start.cast(), 1 + job.neighbours().len()) }))
    }

    /// Whether there are more rings than so many.
    #[inline(always)]
    pub(super) fn has_more_than(&self, known: usize) -> bool {
        self.0[0].load(Ordering::Acquire) > known // [rings]
    }

    /// The rings that are new since the last call.
    pub(super) fn discover(&self, job: &'static Job) -> impl Iterator<Item = Reader> {
        self.0[1..].iter().zip(job.neighbours()).filter_map(move |(word, &pe)| {
            let offset = Some(word.load(Ordering::Acquire)).filter(|&offset| offset != 0)?; // [ring]
            word.store(0, Ordering::Relaxed);
            let start = job.segments().address(pe, offset).expect("a neighbour is mapped");
            Some(Reader { ring: Ring::at(job, start), pe })
        })
    }
}
