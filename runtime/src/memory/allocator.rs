//! Hands out ranges of offsets. It never touches the memory that they stand for, so no stray put
//! can corrupt it, and the same calls give the same offsets on every PE.

use super::LINE;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// A best-fit allocator whose calls take logarithmic time.
#[derive(Debug)]
pub struct Allocator {
    /// The start and length of each block.
    blocks: BTreeMap<usize, usize>,
    /// The length and start of each gap between blocks.
    gaps: BTreeSet<(usize, usize)>,
    limit: usize,
}

impl Allocator {
    /// How many gaps are tried that are long enough but may be badly aligned.
    const NEAR_FITS: usize = 8;

    /// An allocator of the offsets below `limit`.
    pub const fn new(limit: usize) -> Self {
        Self { blocks: BTreeMap::new(), gaps: BTreeSet::new(), limit }
    }

    /// Takes at least `len` bytes at a multiple of `align`, which is a power of two.
    pub fn allocate(&mut self, len: usize, align: usize) -> Option<Range<usize>> {
        let (len, align) = (len.max(1).checked_next_multiple_of(LINE)?, align.max(LINE));
        let place = |gap: Range<usize>| {
            let start = gap.start.checked_next_multiple_of(align)?;
            (start.checked_add(len)? <= gap.end).then_some((start, gap))
        };
        let gaps_from =
            |least| self.gaps.range((least, 0)..).map(|&(len, start)| start..start + len);
        let (start, gap) = gaps_from(len)
            .take(Self::NEAR_FITS)
            .find_map(place)
            .or_else(|| place(gaps_from(len.saturating_add(align)).next()?))
            .or_else(|| place(self.end_before(usize::MAX)..self.limit))
            .or_else(|| gaps_from(len).find_map(place))?;
        self.occupy(start..start + len, gap);
        Some(start..start + len)
    }

    /// Gives back the block at `start`, and returns what it covered.
    pub fn free(&mut self, start: usize) -> Option<Range<usize>> {
        self.vacate(start).map(|(block, _)| block)
    }

    /// Changes the length of the block at `start` without moving it, if there is room.
    pub fn resize(&mut self, start: usize, len: usize) -> Option<Range<usize>> {
        let end = start.checked_add(len.max(1).checked_next_multiple_of(LINE)?)?;
        let (old, gap) = self.vacate(start)?;
        let new = (end <= gap.end).then_some(start..end);
        self.occupy(new.clone().unwrap_or(old), gap);
        new
    }

    /// The block that holds `offset`.
    pub fn block_at(&self, offset: usize) -> Option<Range<usize>> {
        let (&start, &len) = self.blocks.range(..=offset).next_back()?;
        (offset < start + len).then_some(start..start + len)
    }

    /// Where the last block that starts below `offset` ends.
    fn end_before(&self, offset: usize) -> usize {
        self.blocks.range(..offset).next_back().map_or(0, |(start, len)| start + len)
    }

    fn occupy(&mut self, block: Range<usize>, gap: Range<usize>) {
        self.list_gap(gap.clone(), false);
        self.list_gap(gap.start..block.start, true);
        self.list_gap(block.end..gap.end, true);
        self.blocks.insert(block.start, block.len());
    }

    /// Returns the block that was removed, and the gap that now covers it.
    fn vacate(&mut self, start: usize) -> Option<(Range<usize>, Range<usize>)> {
        let block = start..start + self.blocks.remove(&start)?;
        let next = self.blocks.range(start..).next().map_or(self.limit, |(&next, _)| next);
        let gap = self.end_before(start)..next;
        self.list_gap(gap.start..block.start, false);
        self.list_gap(block.end..gap.end, false);
        self.list_gap(gap.clone(), true);
        Some((block, gap))
    }

    /// The space after the last block is not listed: it is taken last, to keep the heap compact.
    fn list_gap(&mut self, gap: Range<usize>, listed: bool) {
        if gap.is_empty() || gap.end == self.limit {
            return;
        }
        let entry = (gap.len(), gap.start);
        let changed = if listed { self.gaps.insert(entry) } else { self.gaps.remove(&entry) };
        debug_assert!(changed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    const LIMIT: usize = 1 << 16;

    fn is_free(live: &[Range<usize>], range: Range<usize>) -> bool {
        range.end <= LIMIT
            && live.iter().all(|block| block.end <= range.start || range.end <= block.start)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 100, ..Default::default() })]

        #[test]
        fn blocks_are_disjoint_and_nothing_that_fits_is_refused(
            steps in prop::collection::vec((0..4, 1..5000_usize, 0..13, any::<usize>()), 1..200)
        ) {
            let mut allocator = Allocator::new(LIMIT);
            let mut live: Vec<Range<usize>> = Vec::new();
            for (action, len, align_bits, pick) in steps {
                let align = 1_usize << align_bits;
                if action < 2 || live.is_empty() {
                    let fits = |start| is_free(&live, start..start + len);
                    if let Some(block) = allocator.allocate(len, align) {
                        prop_assert!(block.start % align == 0 && block.len() >= len && is_free(&live, block.clone()));
                        live.push(block);
                    } else {
                        prop_assert!(!(0..LIMIT).step_by(align.max(LINE)).any(fits));
                    }
                    continue;
                }
                let block = live.swap_remove(pick % live.len());
                prop_assert_eq!(allocator.block_at(block.end - 1), Some(block.clone()));
                if action == 2 {
                    prop_assert_eq!(allocator.free(block.start), Some(block.clone()));
                    prop_assert_eq!(allocator.free(block.start), None);
                } else {
                    let resized = allocator.resize(block.start, len);
                    prop_assert_eq!(resized.is_some(), is_free(&live, block.start..block.start + len));
                    live.push(resized.unwrap_or(block));
                }
            }
            for block in live {
                allocator.free(block.start);
            }
            prop_assert!(allocator.gaps.is_empty());
            prop_assert_eq!(allocator.allocate(usize::MAX - 5, 1 << 63), None);
            prop_assert_eq!(allocator.allocate(LIMIT, 1), Some(0..LIMIT));
        }
    }
}
