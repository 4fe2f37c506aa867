//! Plays a schedule.

use super::{Buffer, Schedule, Span, Step, spare};
use farside_runtime::reduce::Combine;
use farside_runtime::{Result, shm};
use smallvec::SmallVec;
use std::mem::take;

/// A copy lets messages move after every so many bytes.
const SLICE: usize = 32 << 10;

/// Messages between the ranks of one collective. Those between two ranks match in the order in
/// which they were started.
pub trait Link {
    /// A send or receive that has started.
    type Pending;

    /// Starts a send. `None` means that it is already done with the buffer.
    ///
    /// # Safety
    /// The buffer stays valid and unchanged until [`test`](Self::test) says that it is done.
    unsafe fn send(
        &mut self,
        to: usize,
        start: *const u8,
        len: usize,
    ) -> Result<Option<Self::Pending>>;

    /// Starts a receive of exactly `len` bytes.
    ///
    /// # Safety
    /// The buffer stays valid and unused until [`test`](Self::test) says that it is done.
    unsafe fn receive(&mut self, from: usize, start: *mut u8, len: usize) -> Result<Self::Pending>;

    /// Whether it is done. It is asked about the oldest that is not, and never blocks.
    fn test(&mut self, pending: &mut Self::Pending) -> Result<bool>;

    /// Moves the messages that it can, in the middle of a long copy.
    fn tend(&mut self) {}
}

/// One rank's way through a schedule.
pub struct Run<Pending> {
    schedule: Schedule,
    next: usize,
    /// What this round has started, and how many of those are done.
    pending: SmallVec<[Pending; 4]>,
    done: usize,
    /// Only the capacity is used, and each byte is written before it is read.
    scratch: Vec<u128>,
}

impl<Pending> Drop for Run<Pending> {
    #[inline]
    fn drop(&mut self) {
        spare::keep(take(&mut self.schedule.steps), take(&mut self.scratch));
    }
}

impl<Pending> Run<Pending> {
    /// Stands before the first step.
    #[inline(always)]
    pub fn new(schedule: Schedule) -> Self {
        let scratch = spare::scratch(schedule.scratch);
        Self { schedule, next: 0, pending: SmallVec::new(), done: 0, scratch }
    }

    /// Goes back to the first step of a run that has finished.
    pub fn rewind(&mut self) {
        self.next = 0;
    }

    /// Takes as many steps as it can without waiting, and returns whether it has finished.
    ///
    /// # Safety
    /// Every call of one run gets the same buffers. They hold the schedule's spans, and until it
    /// has finished nothing else writes them or reads `dest`.
    pub unsafe fn advance(
        &mut self,
        link: &mut impl Link<Pending = Pending>,
        (dest, source): (*mut u8, *const u8),
        operation: Option<&dyn Combine>,
    ) -> Result<bool> {
        let scratch = self.scratch.as_mut_ptr().cast::<u8>();
        let at = |span: Span| {
            let buffer = match span.buffer {
                Buffer::Source => source.cast_mut(),
                Buffer::Dest => dest,
                Buffer::Scratch => scratch,
            };
            buffer.wrapping_add(span.start)
        };
        while let Some(step) = self.schedule.steps.get(self.next) {
            // SAFETY: the caller vouches for the buffers, and a schedule waits before it reuses a span.
            unsafe {
                match *step {
                    Step::Send { to, from } => {
                        if let Some(pending) = link.send(to, at(from), from.len)? {
                            self.pending.push(pending);
                        }
                    }
                    Step::Receive { from, into } => {
                        self.pending.push(link.receive(from, at(into), into.len)?)
                    }
                    Step::Copy { from, into } if at(into) == at(from) => {}
                    Step::Copy { from, into } if from.len <= SLICE || self.pending.is_empty() => {
                        shm::copy(at(into), at(from), from.len)
                    }
                    Step::Copy { from, into } => {
                        for start in (0..from.len).step_by(SLICE) {
                            link.tend();
                            shm::copy_part(
                                at(into).add(start),
                                at(from).add(start),
                                SLICE.min(from.len - start),
                                from.len,
                            );
                        }
                    }
                    Step::Combine { left, right, into } => {
                        let operation = operation.expect("a reduction has an operation");
                        operation.combine(
                            at(into),
                            at(left),
                            at(right),
                            into.len / operation.width(),
                        );
                    }
                    Step::Wait => {
                        while let Some(oldest) = self.pending.get_mut(self.done) {
                            if !link.test(oldest)? {
                                return Ok(false);
                            }
                            self.done += 1;
                        }
                        self.pending.clear();
                        self.done = 0;
                    }
                }
            }

            tracing::trace!(rank = self.schedule.rank, "{step:?}");
            self.next += 1;
        }
        Ok(true)
    }
}
