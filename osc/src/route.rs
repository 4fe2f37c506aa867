//! Which part of a target's window is mapped here.
//!
//! The [`Shortcut`] answers for one stretch without a lock. For memory that may come, go or move, an
//! [`Atlas`] remembers what the target has said of its regions. Both are valid for one generation of
//! the target's control block.

use crate::control::Control;
use crate::wire::Whereabouts;
use farside_runtime::Job;
use farside_runtime::memory::View;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize, fence};

/// Mapped bytes of a target's window.
#[derive(Clone, Default)]
pub struct Mapped {
    /// Their distances from the window's base.
    pub offsets: Range<usize>,
    /// Where the first one is here.
    pub here: usize,
}

impl Mapped {
    /// Where the window's base would be here, if all of `offsets` are mapped.
    pub fn base_for(&self, offsets: &Range<usize>) -> Option<usize> {
        let inside = self.offsets.start <= offsets.start && offsets.end <= self.offsets.end;
        inside.then(|| self.here.wrapping_sub(self.offsets.start))
    }
}

/// A [`Mapped`] under a sequence lock. One thread at a time changes it.
#[derive(Default)]
pub struct Shortcut {
    version: AtomicU64,
    generation: AtomicU64,
    start: AtomicUsize,
    len: AtomicUsize,
    here: AtomicUsize,
}

impl Shortcut {
    /// Where `len` bytes at `offset` are, if it knows.
    #[inline(always)]
    pub fn find(&self, control: &Control, offset: usize, len: usize) -> Option<*mut u8> {
        let version = self.version.load(Acquire); // [version]
        let known = self.len.load(Acquire); // [len]
        let at = offset.wrapping_sub(self.start.load(Relaxed));
        let (here, generation) = (self.here.load(Relaxed), self.generation.load(Relaxed));
        fence(Acquire); // [fields]
        let valid = self.version.load(Relaxed) == version && control.generation() == generation;
        (valid && at < known && len <= known - at)
            .then(|| std::ptr::with_exposed_provenance_mut(here + at))
    }

    pub fn clear(&self) {
        self.len.store(0, Relaxed);
    }

    pub fn set(&self, generation: u64, mapped: &Mapped) {
        self.clear();
        self.version.store(self.version.load(Relaxed) + 1, Release); // [version]
        fence(Release); // [fields]
        self.generation.store(generation, Relaxed);
        self.start.store(mapped.offsets.start, Relaxed);
        self.here.store(mapped.here, Relaxed);
        self.len.store(mapped.offsets.len(), Release); // [len]
    }
}

/// What an origin knows of a neighbour's regions.
#[derive(Default)]
pub struct Atlas {
    generation: u64,
    /// By each region's first offset: its end, and the part that is mapped.
    regions: BTreeMap<usize, (usize, Mapped)>,
    /// By the pieces that they show.
    views: Vec<(Vec<Range<usize>>, View)>,
}

impl Atlas {
    /// The most regions in several pieces that are mapped.
    const MOST_VIEWS: usize = 1024;

    /// Forgets all that is older than `generation`.
    pub fn renew(&mut self, generation: u64) {
        if std::mem::replace(&mut self.generation, generation) != generation {
            self.regions.clear();
            // Another thread may be using one.
            if farside_compat::world::thread_level() != farside_compat::abi::THREAD_MULTIPLE {
                self.views.clear();
            }
        }
    }

    /// What is mapped of the region at `offset`, if that is known.
    pub fn find(&self, offset: usize) -> Option<Mapped> {
        let (_, (end, mapped)) = self.regions.range(..=offset).next_back()?;
        (offset < *end).then(|| mapped.clone())
    }

    /// Notes what `pe` has said of a region in its window at `base`.
    pub fn learn(&mut self, job: &Job, pe: usize, base: usize, found: &Whereabouts) -> Mapped {
        let ([start, end], [low, high]) = (found.region, found.shared);
        let pieces = found.pieces.iter().map(|&[start, end]| start..end);
        let view = self.view(job, pe, pieces.take_while(|piece| !piece.is_empty()).collect());
        let mapped = view.map_or_else(Mapped::default, |view| Mapped {
            offsets: start.max(low) - base..end.min(high) - base,
            here: view + start.saturating_sub(low),
        });
        self.regions.insert(start - base, (end - base, mapped.clone()));
        mapped
    }

    fn view(&mut self, job: &Job, pe: usize, pieces: Vec<Range<usize>>) -> Option<usize> {
        if pieces.len() <= 1 {
            return Some(job.segments().address(pe, pieces.first()?.start)?.expose_provenance());
        }
        if let Some((_, view)) = self.views.iter().find(|view| view.0 == pieces) {
            return Some(view.start());
        }
        let view =
            (self.views.len() < Self::MOST_VIEWS).then(|| job.segments().view(pe, &pieces))??;
        let start = view.start();
        self.views.push((pieces, view));
        Some(start)
    }
}
