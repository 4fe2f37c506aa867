//! The memory that a rank exposes in one window, and when its private parts are adopted.
//!
//! Each message from a neighbour is charged to its region at what it costs above a store. Once that
//! sum would have paid for moving the region, it is queued, and the engine's hook adopts it. The
//! window's generation then changes, and neighbours look the region up again.

use crate::control::Control;
use crate::wire::Whereabouts;
use bytemuck::Zeroable;
use farside_compat::{Result, ensure, error};
use farside_runtime::Job;
use farside_runtime::copy_plan::Run;
use farside_runtime::memory::Adoption;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

/// Rough costs in nanoseconds: of a message and of a kibibyte in it, and the same for an adoption.
const MESSAGE_COST: [usize; 2] = [400, 60];
const ADOPTION_COST: [usize; 2] = [400_000, 500];

fn cost([fixed, per_kib]: [usize; 2], len: usize) -> usize {
    fixed + (len / 1024).saturating_mul(per_kib)
}

pub struct Region {
    pub addresses: Range<usize>,
    control: Control,
    /// What the node can map: addresses, and their offsets in this PE's segment.
    shared: OnceLock<(Range<usize>, Vec<Range<usize>>)>,
    /// What messages have cost so far, and the sum at which adoption is next tried.
    spent: AtomicUsize,
    price: AtomicUsize,
    /// `None` once the region has gone. Message handlers never take this lock.
    adoption: Mutex<Option<Option<Adoption>>>,
}

static BUSY: Mutex<Vec<Arc<Region>>> = Mutex::new(Vec::new());
static ANY_BUSY: AtomicBool = AtomicBool::new(false);

impl Region {
    /// Charges a neighbour's message with `len` bytes of data. Calls come one at a time.
    pub fn charge(self: &Arc<Self>, len: usize) {
        let spent = self.spent.load(Relaxed) + cost(MESSAGE_COST, len);
        self.spent.store(spent, Relaxed);
        if spent >= self.price.load(Relaxed) && self.shared.get().is_none() {
            self.price.store(usize::MAX, Relaxed);
            BUSY.lock().unwrap().push(self.clone());
            ANY_BUSY.store(true, Relaxed);
        }
    }

    fn adopt(&self, job: &'static Job) {
        // If it is locked, it is going.
        let Ok(mut adoption) = self.adoption.try_lock() else { return };
        let Some(adoption) = &mut *adoption else { return };
        let addresses = &self.addresses;
        // SAFETY: the program keeps exposed memory, which `withdraw` cannot end while we hold the
        // lock. Peers reach it only through our handler, and hooks hold no lock that handlers take.
        match unsafe { Adoption::new(job, addresses.clone()) } {
            Ok(made) => {
                tracing::debug!("window memory at {addresses:#x?} is shared from now on");
                self.shared.get_or_init(|| (made.pages.clone(), made.pieces.clone()));
                *adoption = Some(made);
                self.control.next_generation();
            }
            Err(why) => {
                tracing::info!(
                    "peers reach window memory at {addresses:x?} by messages, because {why}"
                );
                self.price.store(self.spent.load(Relaxed).saturating_mul(2), Relaxed);
            }
        }
    }

    /// Gives adopted pages back. The caller holds no lock that a handler takes.
    pub fn withdraw(&self) {
        *self.adoption.lock().unwrap() = None;
    }

    pub fn whereabouts(&self) -> Whereabouts {
        let pair = |range: &Range<usize>| [range.start, range.end];
        let mut found = Whereabouts { region: pair(&self.addresses), ..Zeroable::zeroed() };
        if let Some((shared, pieces)) = self.shared.get() {
            found.shared = pair(shared);
            found.pieces.iter_mut().zip(pieces).for_each(|(slot, piece)| *slot = pair(piece));
        }
        found
    }
}

/// The engine's hook.
pub fn adopt_busy(job: &'static Job) -> bool {
    if !ANY_BUSY.load(Relaxed) || !Adoption::is_possible_here() {
        return false;
    }
    let busy = {
        let mut busy = BUSY.lock().unwrap();
        ANY_BUSY.store(false, Relaxed);
        std::mem::take(&mut *busy)
    };
    busy.iter().for_each(|region| region.adopt(job));
    true
}

/// The regions of a window, which do not overlap.
#[derive(Default)]
pub struct Regions {
    by_start: BTreeMap<usize, Arc<Region>>,
    /// How often nothing has been attached at each address.
    empty: BTreeMap<usize, usize>,
    /// The PEs whose current operation has been refused.
    pub refused: BTreeSet<usize>,
}

impl Regions {
    pub fn add(&mut self, job: &Job, control: Control, addresses: Range<usize>) -> Result {
        let (start, len) = (addresses.start, addresses.len());
        if len == 0 {
            *self.empty.entry(start).or_default() += 1;
            return Ok(());
        }
        if let Some((_, last)) = self.by_start.range(..addresses.end).next_back() {
            let taken = &last.addresses;
            ensure!(
                taken.end <= start,
                ERR_RMA_ATTACH,
                "{len} bytes at {start:#x} overlap the {} attached at {:#x}",
                taken.len(),
                taken.start
            );
        }
        let shared = OnceLock::new();
        if let Some(offset) = job.shared_offset_of(std::ptr::without_provenance(start), len) {
            shared.get_or_init(|| {
                (addresses.clone(), std::iter::once(offset..offset + len).collect())
            });
        }
        let (price, adoption) = (cost(ADOPTION_COST, len).into(), Mutex::new(Some(None)));
        let region = Region { addresses, control, shared, spent: 0.into(), price, adoption };
        self.by_start.insert(start, Arc::new(region));
        Ok(())
    }

    /// Removes the region at `start`, and returns it unless it is empty.
    pub fn remove(&mut self, start: usize) -> Result<Option<Arc<Region>>> {
        match self.empty.remove(&start) {
            Some(1) => Ok(None),
            Some(times) => Ok(self.empty.insert(start, times - 1).and(None)),
            None => match self.by_start.remove(&start) {
                None => Err(error!(ERR_BASE, "no memory is attached at {start:#x}")),
                removed => Ok(removed),
            },
        }
    }

    pub fn remove_all(&mut self) -> impl Iterator<Item = Arc<Region>> + use<> {
        std::mem::take(&mut self.by_start).into_values()
    }

    /// The region that holds `address`.
    pub fn at(&self, address: usize) -> Option<&Arc<Region>> {
        let last = self.by_start.range(..=address).next_back();
        last.map(|(_, region)| region).filter(|region| address < region.addresses.end)
    }

    fn cover(&self, mut start: usize, len: usize) -> bool {
        let Some(end) = start.checked_add(len) else { return false };
        while start < end {
            let Some(region) = self.at(start) else { return false };
            start = region.addresses.end;
        }
        true
    }

    /// The address of a block of `run` that is not all exposed. Adjacent regions count as one.
    pub fn first_outside(&self, run: Run) -> Option<usize> {
        let block = |index: usize| {
            run.offset.wrapping_add(run.stride.wrapping_mul(index as isize)) as usize
        };
        let reach =
            run.stride.unsigned_abs().saturating_mul(run.count - 1).saturating_add(run.block);
        if self.cover(block(if run.stride < 0 { run.count - 1 } else { 0 }), reach) {
            return None;
        }
        (0..run.count).map(block).find(|&start| !self.cover(start, run.block))
    }
}
