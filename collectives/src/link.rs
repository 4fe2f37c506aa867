//! Plays a schedule over the network's tagged messages.

use crate::call::Call;
use crate::presence::{HasLeft, check_present, is_gone};
use crate::schedule::{Link, Run, Schedule};
use farside_runtime::net::{Label, Net, Wanted};
use farside_runtime::observe::{self, Counter};
use farside_runtime::reduce::Combine;
use farside_runtime::wait::Waiter;
use farside_runtime::{Result, ensure};
use smallvec::SmallVec;
use std::ptr::{slice_from_raw_parts, slice_from_raw_parts_mut};

pub(crate) struct NetLink<'a, F> {
    pub(crate) net: &'a Net,
    /// The group's id. Its collectives come one after another, so they can share a tag.
    pub(crate) tag: u64,
    pub(crate) call: Call,
    pub(crate) has_left: HasLeft,
    /// The PE of each rank of the schedule.
    pub(crate) pe_of: F,
}

impl<F: Fn(usize) -> usize> NetLink<'_, F> {
    /// Plays `schedule` to its end.
    ///
    /// # Safety
    /// As for [`Run::advance`].
    pub(crate) unsafe fn play(
        self,
        schedule: Schedule,
        buffers: (*mut u8, *const u8),
        operation: Option<&dyn Combine>,
    ) -> Result {
        let mut run = Run::new(schedule);
        let mut player = Player { link: self, waiter: Waiter::default(), sends: SmallVec::new() };
        let mut play = || {
            // SAFETY: the caller's promise.
            while !unsafe { run.advance(&mut player, buffers, operation) }? {
                player.waiter.pause();
            }
            Ok(())
        };
        play().inspect_err(|_| player.link.net.withdraw(player.link.tag))
    }

    /// Each message names its sender's call.
    fn label(&self) -> Label {
        [self.call.what as usize, self.call.len]
    }
}

struct Player<'a, F> {
    link: NetLink<'a, F>,
    waiter: Waiter,
    /// The PE and body of each send of this round. They start once the round's receives are
    /// expected, since messages come in while a send waits.
    sends: SmallVec<[(usize, *const [u8]); 4]>,
}

impl<F: Fn(usize) -> usize> Link for Player<'_, F> {
    /// `None` stands for a send.
    type Pending = Option<Wanted>;

    unsafe fn send(
        &mut self,
        to: usize,
        start: *const u8,
        len: usize,
    ) -> Result<Option<Self::Pending>> {
        self.sends.push(((self.link.pe_of)(to), slice_from_raw_parts(start, len)));
        Ok(Some(None))
    }

    unsafe fn receive(&mut self, from: usize, start: *mut u8, len: usize) -> Result<Self::Pending> {
        let (pe, tag, label) = ((self.link.pe_of)(from), self.link.tag, self.link.label());
        let wanted = Wanted { pe, tag, label, buffer: slice_from_raw_parts_mut(start, len) };
        // SAFETY: the caller's promise, and a run that fails withdraws its receives.
        unsafe { self.link.net.expect(&wanted) };
        Ok(Some(wanted))
    }

    fn test(&mut self, pending: &mut Self::Pending) -> Result<bool> {
        let NetLink { net, tag, call, has_left, .. } = &self.link;
        for (pe, body) in self.sends.drain(..) {
            // SAFETY: `send` was given the buffer, which may be null if it is empty.
            let body = if body.is_empty() { &[] } else { unsafe { &*body } };
            net.send(pe, *tag, self.link.label(), body)?;
            observe::count(Counter::InternalBytesSent, body.len());
        }
        let Some(wanted) = pending else { return Ok(true) };
        let (pe, due) = (wanted.pe, wanted.buffer.len());
        let gone = is_gone(&self.waiter, pe, *has_left, |pe| net.has_left(pe));
        // SAFETY: as in `receive`.
        let Some(([what, whole], len)) = (unsafe { net.try_receive(wanted) }) else {
            return check_present(pe, gone).map(|()| false);
        };
        call.expect_of(|| pe, Call { what: what as u32, len: whole })?;
        ensure!(len == due, Mismatch, "PE {pe} sent {len} bytes where {due} were due");
        observe::count(Counter::InternalBytesReceived, len);
        self.waiter.restart();
        Ok(true)
    }
}
