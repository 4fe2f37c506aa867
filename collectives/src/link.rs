//! Plays a schedule over the network's tagged messages.

use crate::call::Call;
use crate::presence::{HasLeft, check_present, is_gone};
use crate::schedule::{Link, Run, Schedule};
use farside_runtime::net::Net;
use farside_runtime::observe::{self, Counter};
use farside_runtime::reduce::Combine;
use farside_runtime::wait::Waiter;
use farside_runtime::{Result, ensure, shm};

/// Each message ends with its sender's [`Call`].
type Trailer = [usize; 2];

pub(crate) struct NetLink<'a, F> {
    pub(crate) net: &'a Net,
    /// The group's id. Its collectives come one after another, so they can share a tag.
    pub(crate) tag: u128,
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
        let (mut run, mut player) =
            (Run::new(schedule), Player { link: self, waiter: Waiter::default() });
        // SAFETY: the caller's promise.
        while !unsafe { run.advance(&mut player, buffers, operation) }? {
            player.waiter.pause();
        }
        Ok(())
    }
}

struct Player<'a, F> {
    link: NetLink<'a, F>,
    waiter: Waiter,
}

impl<F: Fn(usize) -> usize> Link for Player<'_, F> {
    type Pending = (usize, *mut u8, usize);

    unsafe fn send(
        &mut self,
        to: usize,
        start: *const u8,
        len: usize,
    ) -> Result<Option<Self::Pending>> {
        // SAFETY: the caller vouches for the buffer, which may be null if it is empty.
        let body = if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } };
        let NetLink { net, tag, call, pe_of, .. } = &self.link;
        let trailer: Trailer = [call.what as usize, call.len];
        net.send(pe_of(to), *tag, &[body, bytemuck::bytes_of(&trailer)])?;
        observe::count(Counter::InternalBytesSent, len);
        Ok(None)
    }

    unsafe fn receive(&mut self, from: usize, start: *mut u8, len: usize) -> Result<Self::Pending> {
        Ok(((self.link.pe_of)(from), start, len))
    }

    fn test(&mut self, &mut (pe, start, len): &mut Self::Pending) -> Result<bool> {
        let NetLink { net, tag, call, has_left, .. } = &self.link;
        let gone = is_gone(&self.waiter, pe, *has_left, |pe| net.has_left(pe));
        let Some(message) = net.try_receive(pe, *tag) else {
            return check_present(pe, gone).map(|()| false);
        };
        let (body, trailer) = message.split_at(message.len().saturating_sub(size_of::<Trailer>()));
        let [what, whole]: Trailer = bytemuck::try_pod_read_unaligned(trailer).unwrap_or_default();
        call.expect_of(|| pe, Call { what: what as u32, len: whole })?;
        ensure!(
            body.len() == len,
            Mismatch,
            "PE {pe} sent {} bytes where {len} were due",
            body.len()
        );
        // SAFETY: the buffer that `receive` was given holds `len` bytes.
        unsafe { shm::copy(start, body.as_ptr(), len) };
        observe::count(Counter::InternalBytesReceived, len);
        net.recycle(message);
        Ok(true)
    }
}
