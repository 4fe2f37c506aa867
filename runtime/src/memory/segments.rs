//! Maps the segments of a node side by side, and looks after this PE's own.

use super::adopt::Backing;
use super::busy::Home;
use super::{Control, HUGE_PAGE, globals, pages};
use crate::{Layout, Plan, Result, error};
use farside_bootstrap::Launcher;
use farside_transports::shm::{Hub, MemoryFile, Reservation, Ticket, visit};
use std::collections::BTreeSet;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};

/// The segments that this PE can reach with loads and stores.
pub struct Segments {
    _reservation: Reservation,
    layout: Layout,
    /// For each PE of the job, the address of its heap here, or 0 if it is on another node.
    heaps: Box<[usize]>,
    own: usize,
    home: Arc<Home>,
    /// The numbers of the huge pages that have been committed ahead of their use.
    eager: Mutex<BTreeSet<usize>>,
}

/// Pieces of a neighbour's segment, side by side.
pub struct View {
    start: usize,
    _reservation: Option<Reservation>,
}

impl View {
    /// The address of the first byte.
    pub fn start(&self) -> usize {
        self.start
    }
}

impl Segments {
    /// Blocks up to this size get huge pages as they are allocated. Larger ones are often sized
    /// for the worst case and hardly touched.
    const EAGER_BLOCK: usize = 256 << 20;
    /// Freed blocks from this size on go back to the kernel. Smaller ones are kept for reuse.
    const DISCARDED_BLOCK: usize = 32 << 20;

    /// Collective. `neighbours` are the PEs of this node, in order.
    pub(crate) fn map(launcher: &Launcher, plan: &Plan, neighbours: &[usize]) -> Result<Self> {
        let failed = |cause| {
            error!(System, "cannot share memory among the node's {} PEs: {cause}", neighbours.len())
        };
        let (layout, me) = (*plan.layout(), launcher.rank());
        let index = neighbours.partition_point(|&pe| pe < me);
        let align = Self::max_align(&layout);
        let reserved = layout.end * neighbours.len() + align;
        let reservation = Reservation::new(reserved).map_err(failed)?;
        // An offset that is aligned must give an address that is, in every PE's own heap.
        let to_own_heap = index * layout.end + layout.heap;
        let first =
            (reservation.start().addr() + to_own_heap).next_multiple_of(align) - to_own_heap;

        let own_file =
            MemoryFile::create(Home::LABEL, layout.end - layout.control).map_err(failed)?;
        let mapped_globals = globals().filter(|_| plan.globals_mapped());
        let mut files = vec![own_file.as_fd()];
        files.extend(mapped_globals.and_then(|globals| globals.file()).map(AsFd::as_fd));
        let parts = [
            layout.control..layout.end,
            0..mapped_globals.map_or(0, |globals| globals.span().len()),
        ];
        let place = |owner: usize, files: Vec<OwnedFd>| {
            files.into_iter().zip(&parts).try_for_each(|(file, part)| {
                let at = reservation.start().with_addr(first + owner * layout.end + part.start);
                // SAFETY: each part has its own place in the reservation.
                unsafe { MemoryFile::from(file).map_at(at, 0..part.len()) }
            })
        };
        let name = plan.name().wrapping_add(plan.node_of(me) as u128);
        let ticket = Ticket { name, secret: plan.secret(), pes: neighbours.len() };
        let hub = (index == 0).then(|| Hub::open(ticket)).transpose().map_err(failed)?;
        launcher.barrier()?;
        match hub {
            Some(hub) => hub.serve(&files, place),
            None => visit(ticket, index, &files, place),
        }
        .map_err(failed)?;

        let mut heaps = vec![0; launcher.size()].into_boxed_slice();
        for (owner, &pe) in neighbours.iter().enumerate() {
            heaps[pe] = first + owner * layout.end + layout.heap;
        }
        let own = first + index * layout.end;
        pages::dump(first..first + layout.end * neighbours.len(), false);
        pages::keep_near(parts.iter().map(|part| own + part.start..own + part.end));
        let backing = Backing::new(own_file).map_err(failed)?;
        let home = Arc::new(Home { backing, addresses: own + layout.control..own + layout.end });
        Ok(Self { _reservation: reservation, layout, heaps, own, home, eager: Mutex::default() })
    }

    pub(super) fn home(&self) -> &Arc<Home> {
        &self.home
    }

    /// Shows `pieces` of the segment of `pe` side by side. If there are several, they are whole pages.
    pub fn view(&self, pe: usize, pieces: &[Range<usize>]) -> Option<View> {
        if let [piece] = pieces {
            let start = self.address(pe, piece.start)?.expose_provenance();
            return Some(View { start, _reservation: None });
        }
        let reservation = Reservation::new(pieces.iter().map(Range::len).sum()).ok()?;
        let (mut at, flags) = (reservation.start(), libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
        for piece in pieces {
            let old = self.address(pe, piece.start)?.cast();
            // SAFETY: an old length of 0 maps shared pages a second time, here into our reservation.
            if unsafe { libc::mremap(old, 0, piece.len(), flags, at) } == libc::MAP_FAILED {
                return None;
            }
            at = at.wrapping_add(piece.len());
        }
        Some(View { start: reservation.start().addr(), _reservation: Some(reservation) })
    }

    /// The largest alignment that a heap block can have.
    pub fn max_align(layout: &Layout) -> usize {
        (1 << layout.heap_limit().ilog2()).min(1 << 30)
    }

    pub(crate) fn heaps(&self) -> &[usize] {
        &self.heaps
    }

    /// The address of `offset` in the segment of `pe`, if that is on this node.
    #[inline]
    pub fn address(&self, pe: usize, offset: usize) -> Option<*mut u8> {
        let heap = Some(self.heaps[pe]).filter(|&heap| heap != 0)?;
        Some(std::ptr::with_exposed_provenance_mut(heap - self.layout.heap + offset))
    }

    /// The address of `offset` in this PE's segment.
    #[inline]
    pub fn own(&self, offset: usize) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.own + offset)
    }

    /// The control block of `pe`, if that is on this node.
    pub fn control(&self, pe: usize) -> Option<&Control> {
        // SAFETY: the block is mapped while `self` lives, and is all atomics, for which zero is valid.
        self.address(pe, self.layout.control).map(|block| unsafe { &*block.cast() })
    }

    fn addresses(&self, offsets: Range<usize>) -> Range<usize> {
        assert!(self.layout.pool <= offsets.start && offsets.end <= self.layout.end);
        self.own + offsets.start..self.own + offsets.end
    }

    /// Puts the heap's first `extent` bytes into core dumps, when before it was `old_extent`.
    pub(crate) fn heap_grew(&self, old_extent: usize, extent: usize) {
        let [start, end] =
            [old_extent, extent].map(|len| self.layout.heap + len.next_multiple_of(HUGE_PAGE));
        pages::dump(self.addresses(start..end), true);
    }

    /// Gets huge pages for a block of this PE's segment that has just been allocated.
    #[inline]
    pub fn prepare(&self, block: Range<usize>) {
        if block.len() >= HUGE_PAGE {
            self.prepare_large(block);
        }
    }

    fn prepare_large(&self, block: Range<usize>) {
        let whole = block.start.div_ceil(HUGE_PAGE)..block.end / HUGE_PAGE;
        let mut eager = self.eager.lock().unwrap();
        let missing = whole.len() - eager.range(whole.clone()).count();
        if missing == 0 {
            return;
        }
        pages::prefer_huge(self.addresses(block.clone()));
        let affordable = (eager.len() + missing) * HUGE_PAGE <= self.layout.heap_limit() / 8;
        if affordable && block.len() <= Self::EAGER_BLOCK {
            eager.extend(whole);
            // SAFETY: `addresses` checks that the block is inside the segment.
            unsafe { pages::commit_huge(self.addresses(block)) };
        }
    }

    /// Gives a freed block's pages back if it is large, and returns the offsets that now read as 0.
    ///
    /// # Safety
    /// Nothing uses the block, and no device has its pages pinned.
    #[inline]
    pub(crate) unsafe fn discard(&self, block: Range<usize>) -> Option<Range<usize>> {
        if block.len() < Self::DISCARDED_BLOCK {
            return None;
        }
        // SAFETY: the caller's promise.
        unsafe { self.clear(block) }
    }

    /// As [`discard`](Self::discard), whatever the block's size.
    ///
    /// # Safety
    /// The same.
    pub(super) unsafe fn clear(&self, block: Range<usize>) -> Option<Range<usize>> {
        let touched = block.start / HUGE_PAGE..block.end.div_ceil(HUGE_PAGE);
        self.eager.lock().unwrap().retain(|page| !touched.contains(page));
        // SAFETY: the caller's promise.
        let gone = unsafe { pages::discard(self.addresses(block)) }?;
        Some(gone.start - self.own..gone.end - self.own)
    }
}
