//! The route decision, made once for callers that know their addresses to be in the heap.

use crate::Job;
use crate::route::{Access, ROUTES};

impl Job {
    /// For each PE, where its symmetric heap starts here, or 0 unless a put to it is a plain store
    /// and a get a plain load. The answer holds until the job ends.
    pub fn direct_heaps(&self) -> Box<[usize]> {
        let heap = self.segments().own(self.layout().heap);
        let start = |pe| ROUTES.mapped(Access::Write, heap, 0, pe).map_or(0, <*mut u8>::addr);
        (0..self.size()).map(start).collect()
    }
}
