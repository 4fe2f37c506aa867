//! Adopts private memory that peers keep asking for, and gives it back.
//!
//! The pages move to this PE's pool, which its neighbours have mapped already. They stay there while
//! any [`Adoption`] covers them. Where they are mapped is always read from the kernel and never
//! remembered, so a program that frees or moves its memory too early loses nothing else by it.
//!
//! No write may fall between the copy and the new mapping. Either the caller is the program's only
//! thread and the progress thread is parked, or the kernel freezes the pages. A page that the region
//! shares with other data moves only in a program with one thread, whose fork handlers are ours first.

use super::adopt::{self, Backing, Stretch};
use super::hazards::{self, Kind, Refusal, overlap};
use super::procfs::{self, Mapping};
use super::threads::{self, Census, Freezer, Parked};
use super::{HUGE_PAGE, PoolBlock, fork};
use crate::Job;
use farside_transports::library::without_signals;
use rustix::mm::MapFlags;
use rustix::thread::futex;
use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut as pointer;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

/// A PE's own segment, as the place that pages are adopted to.
pub(super) struct Home {
    pub backing: Backing,
    /// Where the whole file is mapped.
    pub addresses: Range<usize>,
}

impl Home {
    pub const LABEL: &std::ffi::CStr = c"farside-segment";

    fn is_behind(&self, mapping: &Mapping) -> bool {
        mapping.inode == self.backing.inode && mapping.name.ends_with(Self::LABEL.to_bytes())
    }

    /// The pages of `mapping`, if they are adopted ones.
    pub fn adopted(&self, mapping: &Mapping) -> Option<Stretch> {
        let adopted = self.is_behind(mapping) && !overlap(&mapping.addresses, &self.addresses);
        (adopted && mapping.access[3] == b's')
            .then(|| Stretch { pages: mapping.addresses.clone(), offset: mapping.offset })
    }
}

/// What is adopted. Its lock also lets one thread at a time move pages, or fork.
pub(super) struct Ledger {
    home: Option<Arc<Home>>,
    /// For each [`Adoption`], by its number, the offsets in the file that it needs.
    holds: BTreeMap<u64, Vec<Range<usize>>>,
    adoptions: u64,
    /// Each with whether a private mapping refers to it, so that it must read as zeros for good.
    blocks: Vec<(PoolBlock, bool)>,
    retired: usize,
    /// Some adopted page may hold other data than its region's.
    neighbours: bool,
}

static LEDGER: Mutex<Ledger> = Mutex::new(Ledger {
    home: None,
    holds: BTreeMap::new(),
    adoptions: 0,
    blocks: Vec::new(),
    retired: 0,
    neighbours: false,
});

/// Pages that the PEs of this node can address. Dropping it gives back those that no other covers.
pub struct Adoption {
    job: &'static Job,
    number: u64,
    /// Their addresses here.
    pub pages: Range<usize>,
    /// Their offsets in this PE's segment, in the same order.
    pub pieces: Vec<Range<usize>>,
}

impl Adoption {
    /// The most [`pieces`](Self::pieces) that one has.
    pub const MOST_PIECES: usize = 32;
    /// The most that there are at a time. Each costs a few mappings.
    const MOST: usize = 1024;

    /// Whether [`new`](Self::new) has a chance on this thread.
    pub fn is_possible_here() -> bool {
        static CAN_FREEZE: LazyLock<bool> = LazyLock::new(|| Freezer::new().is_ok());
        !threads::is_progress_thread() || *CAN_FREEZE
    }

    /// Adopts the pages of `region`, or at least those wholly inside it.
    ///
    /// # Safety
    /// The program does not unmap the region meanwhile, no other process accesses it, and the
    /// caller holds no lock that the progress thread waits for.
    pub unsafe fn new(job: &'static Job, region: Range<usize>) -> Result<Self, Refusal> {
        let mut ledger = LEDGER.try_lock().map_err(|_| "other pages are being moved")?;
        let (home, layout) = (job.segments().home(), job.layout());
        if ledger.holds.len() >= Self::MOST || ledger.retired > (layout.heap - layout.pool) / 4 {
            return Err("too much has been adopted already");
        }
        if !home.backing.is_open() {
            return Err("the program has closed our descriptor");
        }
        hazards::check_nothing_pinned()?;
        let (pages, neighbours, freezer) = choose_method(&region)?;
        let parts = hazards::survey(&pages, |mapping| home.is_behind(mapping))?;
        let private = parts.iter().any(|(_, kind)| !matches!(kind, Kind::Adopted(_)));
        let block = private.then(|| make_room(job, &pages)).transpose()?;
        let (pieces, moves) =
            place(parts, block.as_ref().map(|&(_, offset)| (pages.start, offset)));
        if pieces.len() > Self::MOST_PIECES {
            return Err("it overlaps too many other windows");
        }
        fork::register_handlers();
        // SAFETY: the caller's promise, and the pages have passed the survey.
        without_signals(|| unsafe { move_pages(&home.backing, &moves, freezer) })?;

        ledger.adoptions += 1;
        let number = ledger.adoptions;
        ledger.holds.insert(number, pieces.clone());
        ledger.blocks.extend(block.map(|(block, _)| (block, false)));
        (ledger.home, ledger.neighbours) = (Some(home.clone()), ledger.neighbours || neighbours);
        let in_segment =
            |piece: Range<usize>| layout.control + piece.start..layout.control + piece.end;
        Ok(Self { job, number, pages, pieces: pieces.into_iter().map(in_segment).collect() })
    }
}

/// The pages to move, whether they hold other data too, and what freezes them unless we are alone.
fn choose_method(region: &Range<usize>) -> Result<(Range<usize>, bool, Option<Freezer>), Refusal> {
    let (page, census) = (rustix::param::page_size(), Census::take().or(Err(hazards::UNREADABLE))?);
    let outer = region.start / page * page..region.end.next_multiple_of(page);
    let inner = region.start.next_multiple_of(page)..region.end / page * page;
    let neighbours = outer != inner && census.program == 1 && hazards::neighbours_can_move(&outer);
    let freezer = (!census.is_alone(neighbours)).then(|| Freezer::new().ok()).flatten();
    match (neighbours, inner.is_empty()) {
        (true, _) if freezer.is_some() || census.is_alone(true) => Ok((outer, true, freezer)),
        (_, true) => Err("it has no page to itself, and the data beside it cannot be moved"),
        _ if freezer.is_some() || census.is_alone(false) => Ok((inner, false, freezer)),
        _ => Err("the program has other threads, and this user may not use userfaultfd"),
    }
}

/// Zeros in the pool for `pages`, and their offset in the file. Huge pages line up in both places.
fn make_room(job: &'static Job, pages: &Range<usize>) -> Result<(PoolBlock, usize), Refusal> {
    let align = if pages.len() >= HUGE_PAGE { HUGE_PAGE } else { rustix::param::page_size() };
    let lead = pages.start % align;
    let block = PoolBlock::new(job, lead + pages.len(), align).or(Err("shared memory is short"))?;
    // SAFETY: the block is new.
    unsafe { job.segments().clear(block.offsets()) }.ok_or("the pool cannot be cleared")?;
    let start = block.offsets().start + lead;
    job.segments().prepare(start..start + pages.len());
    Ok((block, start - job.layout().control))
}

/// Private pages with their place in the file, and those of them that are zeros unless touched.
type Move = (Stretch, Range<usize>);

/// The offsets in the file that `parts` will have, and what must move there. If any part is private,
/// `room` is the address of the first and the offset that [`make_room`] gave for it.
fn place(
    parts: Vec<(Range<usize>, Kind)>,
    room: Option<(usize, usize)>,
) -> (Vec<Range<usize>>, Vec<Move>) {
    let (mut pieces, mut moves) = (Vec::<Range<usize>>::new(), Vec::new());
    for (part, kind) in parts {
        let offset = if let Kind::Adopted(offset) = kind {
            offset
        } else {
            let (first, first_offset) = room.expect("private pages have been given room");
            let offset = first_offset + (part.start - first);
            let zero_filled = if matches!(kind, Kind::Anonymous) { part.clone() } else { 0..0 };
            moves.push((Stretch { pages: part.clone(), offset }, zero_filled));
            offset
        };
        match pieces.last_mut().filter(|last| last.end == offset) {
            Some(last) => last.end += part.len(),
            None => pieces.push(offset..offset + part.len()),
        }
    }
    (pieces, moves)
}

/// On an error no page has moved.
///
/// # Safety
/// The pages are private and their places in the file are zeros. Signals are blocked. Without a
/// `freezer`, no thread but this one and the progress thread writes the pages.
unsafe fn move_pages(
    backing: &Backing,
    moves: &[Move],
    freezer: Option<Freezer>,
) -> Result<(), Refusal> {
    let parked = freezer.is_none().then(Parked::new);
    let _parked = parked.map(|parked| parked.ok_or("the progress thread is busy")).transpose()?;
    if let Some(freezer) = &freezer {
        let frozen = moves.iter().try_for_each(|(stretch, _)| freezer.freeze(&stretch.pages));
        frozen.or(Err("the pages cannot be frozen"))?;
        // Another thread may have pinned them up to now.
        hazards::check_nothing_pinned()?;
    }
    // SAFETY: nothing writes the pages until the guards go.
    unsafe {
        let saved = moves.iter().try_for_each(|(stretch, zeros)| backing.save(stretch, zeros));
        saved.or(Err("shared memory is short"))?;
        moves.iter().for_each(|(stretch, _)| backing.map(stretch, MapFlags::SHARED));
    }
    Ok(())
}

impl Drop for Adoption {
    fn drop(&mut self) {
        if !fork::is_child() {
            let mut ledger = Ledger::lock();
            ledger.holds.remove(&self.number);
            ledger.give_back(self.job);
        }
    }
}

impl Ledger {
    pub fn lock() -> MutexGuard<'static, Self> {
        LEDGER.lock().unwrap()
    }

    /// Where adopted pages are, if there may be any.
    pub fn home(&self) -> Option<Arc<Home>> {
        self.home.clone().filter(|_| !self.blocks.is_empty())
    }

    /// Gives back all pages that nothing holds. What cannot go now is found again the next time.
    fn give_back(&mut self, job: &Job) {
        let home = job.segments().home();
        let mut held: Vec<_> = self.holds.values().flatten().cloned().collect();
        held.sort_by_key(|offsets| offsets.start);
        let (mut stale, mut protected) = (Vec::new(), Vec::new());
        let listed = procfs::mappings(|mapping| match home.adopted(&mapping) {
            Some(stretch) if mapping.access == b"rw-s" => stale.extend(outside(&stretch, &held)),
            Some(stretch) => protected.push(stretch.offset..stretch.offset + stretch.pages.len()),
            None => {}
        });
        let Ok(census) = listed.and_then(|()| Census::take()) else { return };
        if let Err(cause) = hazards::check_nothing_pinned() {
            return tracing::info!("window memory stays shared for now, because {cause}");
        }
        let in_file = |block: &PoolBlock| {
            block.offsets().start - job.layout().control..block.offsets().end - job.layout().control
        };
        for stretch in stale {
            let offsets = stretch.offset..stretch.offset + stretch.pages.len();
            let parked = census.is_alone(self.neighbours).then(Parked::new).flatten();
            if parked.is_some() {
                // SAFETY: no other thread writes the pages, and no peer uses them any more.
                without_signals(|| unsafe { make_anonymous(home, &stretch) });
            } else if home.backing.is_open() {
                let behind =
                    self.blocks.iter_mut().filter(|(block, _)| overlap(&in_file(block), &offsets));
                behind.for_each(|(_, retired)| *retired = true);
                // SAFETY: no peer uses the pages any more.
                if !unsafe { make_private(home, &stretch) } {
                    protected.push(offsets);
                    continue;
                }
            } else {
                protected.push(offsets);
                continue;
            }
            let start = job.layout().control + offsets.start;
            // SAFETY: nothing depends on these pages of the file now.
            unsafe { job.segments().clear(start..start + offsets.len()) };
        }
        held.append(&mut protected);
        let unused = |(block, _): &mut (PoolBlock, bool)| {
            !held.iter().any(|offsets| overlap(offsets, &in_file(block)))
        };
        for (block, retired) in self.blocks.extract_if(.., unused) {
            // SAFETY: as above.
            unsafe { job.segments().clear(block.offsets()) };
            if retired {
                self.retired += block.offsets().len();
                block.retire();
            }
        }
        self.neighbours &= !self.blocks.is_empty();
    }
}

/// The parts of `stretch` whose offsets are not `held`, which is sorted by start.
fn outside(stretch: &Stretch, held: &[Range<usize>]) -> Vec<Stretch> {
    let (mut parts, mut next) = (Vec::new(), stretch.offset);
    let end = stretch.offset + stretch.pages.len();
    let address = |offset| stretch.pages.start + (offset - stretch.offset);
    for hold in held.iter().filter(|hold| hold.start < end).chain([&(end..end)]) {
        if hold.start > next {
            parts.push(Stretch { pages: address(next)..address(hold.start), offset: next });
        }
        next = next.max(hold.end);
    }
    parts
}

/// Leaves ordinary memory, which the kernel joins to the mappings around it.
///
/// # Safety
/// The stretch is adopted, nothing else accesses it meanwhile, and signals are blocked.
unsafe fn make_anonymous(home: &Home, stretch: &Stretch) {
    // The arguments may lie on the very pages, which read as zeros for a moment.
    // SAFETY: the copy is only used while the original lives, and is never dropped.
    let backing =
        std::hint::black_box(std::mem::ManuallyDrop::new(unsafe { std::ptr::read(&home.backing) }));
    let (stretch, source) =
        std::hint::black_box((stretch.clone(), home.addresses.start + stretch.offset));
    // SAFETY: the file still has the contents.
    unsafe {
        adopt::replace(&stretch.pages, MapFlags::PRIVATE, None);
        backing.copy_out(&stretch, source, stretch.pages.start);
    }
}

/// Leaves a private mapping of the file, which is right whatever other threads do meanwhile.
/// Returns whether every page has its own copy by now.
///
/// # Safety
/// The stretch is adopted, and no peer accesses it any more.
unsafe fn make_private(home: &Home, stretch: &Stretch) -> bool {
    let (Range { start, end }, page) = (stretch.pages.clone(), rustix::param::page_size());
    // SAFETY: the new mapping shows the same pages, and the advice changes no contents.
    let copied = unsafe {
        home.backing.map(stretch, MapFlags::PRIVATE);
        libc::madvise(pointer(start), end - start, libc::MADV_POPULATE_WRITE) == 0
    };
    // A thread that sleeps on a process-shared lock beside the region knows it by the file. Woken,
    // it goes back to sleep on the new page.
    let first = home.addresses.start + stretch.offset;
    for edge in [first, first + (end - start) - page] {
        for word in (edge..edge + page).step_by(4) {
            // SAFETY: the word is in the segment, and is not accessed.
            _ = futex::wake(unsafe { &*pointer(word) }, futex::Flags::empty(), i32::MAX as u32);
        }
    }
    copied
}
