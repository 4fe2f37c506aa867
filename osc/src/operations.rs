//! Put, get and the accumulates.
//!
//! There are three paths, each of which leaves to the next what it does not recognise, mistakes
//! included. With one predefined datatype on both sides and a target whose shortcut applies,
//! [`Window::try_word`] moves one word and [`Window::start_operation`] any number of elements. All
//! else goes to `Window::operate`.

use crate::peer::{Issued, Peer, epoch};
use crate::transfer::{Layout, Target, Transfer};
use crate::update::Update;
use crate::window::Window;
use farside_compat::errhandler::Culprit;
use farside_compat::{Buffer, Data, Datatype, Handle, Object, Op, Result, abi, ensure, error, op};
use farside_runtime::copy_plan::Run;
use farside_runtime::observe::{self, Flow};
use farside_runtime::shm;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;

/// What a call asks for, as the program put it.
#[derive(Clone, Copy)]
pub struct Call {
    operand: Option<Buffer>,
    result: Option<Buffer>,
    target: Target,
    op: Option<Handle>,
}

impl Call {
    /// `MPI_Put`.
    #[inline(always)]
    pub fn put(origin: Buffer, target: Target) -> Self {
        Self { operand: Some(origin), result: None, target, op: None }
    }

    /// `MPI_Get`.
    #[inline(always)]
    pub fn get(origin: Buffer, target: Target) -> Self {
        Self { operand: None, result: Some(origin), target, op: None }
    }

    /// `MPI_Accumulate`, or with a `result`, `MPI_Get_accumulate`.
    #[inline(always)]
    pub fn accumulate(origin: Buffer, result: Option<Buffer>, target: Target, op: Handle) -> Self {
        Self { operand: (op != abi::NO_OP).then_some(origin), result, target, op: Some(op) }
    }

    #[inline(always)]
    fn flow(&self) -> Flow {
        match (self.op, self.operand) {
            (Some(_), _) => Flow::Atomic,
            (None, Some(_)) => Flow::Put,
            (None, None) => Flow::Get,
        }
    }
}

impl Window {
    /// The place of `len` bytes at `target`, if an epoch is open there and its shortcut has them.
    #[inline(always)]
    fn shortcut(&self, target: &Target, len: usize) -> Option<(&Peer, *mut u8, usize)> {
        let peer = self.peers.get(target.rank as usize)?;
        if self.epoch.load(Relaxed) == epoch::NONE && peer.epoch.load(Relaxed) == epoch::NONE {
            return None;
        }
        let offset = (target.displacement as usize).checked_mul(peer.unit)?;
        Some((peer, peer.shortcut.find(&peer.near.as_ref()?.control, offset, len)?, offset))
    }

    /// Carries out `call` if it is plain. Unless `WORD` is 0, it has one element of that size.
    #[inline(always)]
    unsafe fn try_directly<const WORD: usize>(&self, call: &Call) -> Option<()> {
        let Target { count, datatype, .. } = call.target;
        let plain = |side: Option<Buffer>| {
            side.is_none_or(|side| {
                side.count == count && side.datatype == datatype && side.has_address()
            })
        };
        if !(abi::has_size(datatype)
            && plain(call.operand)
            && plain(call.result)
            && Buffer::is_modest(count))
        {
            return None;
        }
        // SAFETY: predefined datatypes are never freed.
        let known = unsafe { Object::<Datatype>::find(datatype) }?;
        let len = if WORD == 0 { count as usize * abi::size_of_basic(datatype) } else { WORD };
        let (peer, here, offset) = self.shortcut(&call.target, len)?;
        let [operand, old] =
            [call.operand, call.result].map(|side| side.map_or(null_mut(), |side| side.start));
        if call.operand.is_some() {
            self.note_store();
        } else if call.result.is_none() {
            return None;
        }
        // SAFETY: the caller's promise, and the target's bytes are mapped at `here`.
        unsafe {
            match call.op {
                None if call.operand.is_some() => shm::overwrite(here, operand, len),
                None => shm::copy(old, here, len),
                Some(op) if WORD != 0 => {
                    let update = Update::recall(op, datatype, WORD)?;
                    update.apply_in_granule(peer.place(here, offset)?, operand, old, 1)
                }
                Some(op) => {
                    let (update, place) =
                        (Update::new(op, known.basic()?)?, peer.place(here, offset)?);
                    if place.is_in_granule(len) {
                        update.apply_in_granule(place, operand, old, count as usize);
                    } else {
                        update.apply(
                            place,
                            Run { offset: 0, block: len, count: 1, stride: 0 },
                            operand,
                            old,
                        );
                    }
                }
            }
        }
        // `try_word` runs only while nothing is observed.
        if WORD == 0 {
            observe::transfer(call.flow(), peer.pe, len);
        }
        Some(())
    }

    /// Carries out `call` if it is plain and has one word. It counts nothing.
    #[inline(always)]
    pub unsafe fn try_word(&self, call: Call) -> Option<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match (call.target.count, abi::size_of_basic(call.target.datatype)) {
                (1, 8) => self.try_directly::<8>(&call),
                (1, 4) => self.try_directly::<4>(&call),
                _ => None,
            }
        }
    }

    /// As [`try_word`](Self::try_word), for [`compare_and_swap`](Self::compare_and_swap).
    #[inline(always)]
    pub unsafe fn try_swap_word(
        &self,
        new: *const u8,
        expected: *const u8,
        result: *mut u8,
        target: Target,
    ) -> Option<()> {
        // SAFETY: the caller's promise.
        let basic = unsafe { Object::<Datatype>::find(target.datatype) }?.basic()?;
        if basic.handle != target.datatype
            || new.is_null()
            || expected.is_null()
            || result.is_null()
        {
            return None;
        }
        Update::compare_swap(basic)?;
        let (peer, here, offset) = self.shortcut(&target, basic.size)?;
        let place = peer.place(here, offset)?;
        self.note_store();
        // SAFETY: the caller's promise, and the target's bytes are mapped at `here`.
        unsafe {
            match basic.size {
                8 => place.compare_swap(new, expected, result, 8),
                4 => place.compare_swap(new, expected, result, 4),
                2 => place.compare_swap(new, expected, result, 2),
                1 => place.compare_swap(new, expected, result, 1),
                _ => return None,
            }
        }
        Some(())
    }

    /// Issues an operation that the epoch's next synchronization completes.
    #[inline(always)]
    pub unsafe fn start_operation(&self, call: Call) -> Result {
        // SAFETY: the caller's promise.
        unsafe {
            self.try_directly::<0>(&call).map_or_else(|| self.operate(call, false).map(drop), Ok)
        }
    }

    /// `MPI_Compare_and_swap`, whose target has one element.
    pub unsafe fn compare_and_swap(
        &self,
        new: *const u8,
        expected: *const u8,
        result: *mut u8,
        target: Target,
    ) -> Result {
        // SAFETY: the caller's promise.
        let datatype = unsafe { Object::<Datatype>::get(target.datatype)? };
        let basic = datatype.basic().filter(|_| datatype.is_predefined());
        let Some(update) = basic.and_then(Update::compare_swap) else {
            return Err(error!(
                ERR_TYPE,
                "{} is not an integer, logical or byte type",
                datatype.label()
            ));
        };
        let Some(peer) = self.accessible(target.rank)? else { return Ok(()) };
        for (buffer, name) in [(new, "origin"), (expected, "compare"), (result, "result")] {
            ensure!(!buffer.is_null(), ERR_BUFFER, "{name}_addr is null");
        }
        let width = update.width;
        observe::transfer(Flow::Atomic, peer.pe, width);
        // SAFETY: the caller's promise.
        unsafe {
            let mut both = [0; 16];
            shm::copy(both.as_mut_ptr(), new, width);
            shm::copy(both.as_mut_ptr().add(width), expected, width);
            let operand = Some(Data::dense(both.as_mut_ptr(), 2 * width));
            let (result, layout) = (Some(Data::dense(result, width)), Layout::new(datatype, 1)?);
            let transfer = Transfer { update: Some(update), operand, result, layout, len: width };
            self.issue(peer, target.displacement, &transfer, false).map(drop)
        }
    }

    /// The target of an operation, which is in an open epoch, or `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    fn accessible(&self, rank: i32) -> Result<Option<&Peer>> {
        let Some(peer) = self.peer(rank)? else { return Ok(None) };
        let open = self.epoch.load(Relaxed) | peer.epoch.load(Relaxed) != epoch::NONE;
        ensure!(open, ERR_RMA_SYNC, "no fence, start or lock has opened an epoch on rank {rank}");
        Ok(Some(peer))
    }

    /// Checks and issues any operation.
    #[inline(never)]
    unsafe fn operate(&self, call: Call, promptly: bool) -> Result<Issued> {
        // SAFETY: the caller's promise.
        let transfer = unsafe { check(&call)? };
        let Some(peer) = self.accessible(call.target.rank)? else { return Ok(Issued::Done) };
        observe::transfer(call.flow(), peer.pe, transfer.len);
        if transfer.len == 0 {
            return Ok(Issued::Done);
        }
        // SAFETY: the caller's promise.
        unsafe { self.issue(peer, call.target.displacement, &transfer, promptly) }
    }
}

/// Issues an operation, and returns a request that completes once its buffers are free.
pub unsafe fn request(window: &Object<Window>, call: Call) -> Result<Handle> {
    window.locked_peer(call.target.rank)?;
    // SAFETY: the caller's promise.
    let issued = unsafe {
        window
            .try_directly::<0>(&call)
            .map_or_else(|| window.operate(call, call.result.is_some()), |()| Ok(Issued::Done))?
    };
    let (Issued::Sent(number), Some(_)) = (issued, call.result) else {
        return Ok(abi::REQUEST_SENT);
    };
    let (window, rank) = (window.share(), call.target.rank as usize);
    farside_compat::message::task::polled(Box::new(move || {
        let done = window.with_link(&window.peers[rank], |link| link.outbox.has_done(number));
        done.map(|done| done.then_some(()))
            .map_err(|error| error.blame(Some(Culprit::of(&window))))
            .transpose()
    }))
}

/// Checks the buffers, and that they go together.
#[inline]
unsafe fn check(call: &Call) -> Result<Transfer<'_>> {
    // SAFETY: the caller's promise.
    let datatype = unsafe { Object::<Datatype>::get(call.target.datatype)? };
    let layout = Layout::new(datatype, call.target.count)?;
    // SAFETY: the caller's promise.
    let [operand, result] =
        [call.operand, call.result].map(|side| side.map(|side| unsafe { side.data() }));
    let (operand, result) = (operand.transpose()?, result.transpose()?);
    // SAFETY: the caller's promise.
    let update =
        call.op.map(|op| unsafe { check_update(call, op, datatype) }).transpose()?.flatten();
    let (room, sent) = (layout.plan.size(), operand.as_ref().map(Data::len));
    let len = if call.target.rank == abi::PROC_NULL { 0 } else { sent.unwrap_or(room) };
    ensure!(
        len <= room,
        ERR_TRUNCATE,
        "the origin has {len} bytes, and the target's buffer {room}"
    );
    if let Some(result) = result.as_ref().filter(|_| call.target.rank != abi::PROC_NULL) {
        let fits = result.len();
        ensure!(
            len == room,
            ERR_COUNT,
            "the origin has {len} bytes, and the target's buffer {room}"
        );
        ensure!(
            len <= fits,
            ERR_TRUNCATE,
            "the target has {len} bytes, and the buffer for them {fits}"
        );
    }
    Ok(Transfer { update, operand, result, layout, len })
}

/// `None` if the target has no elements.
unsafe fn check_update(
    call: &Call,
    op: Handle,
    target: &Object<Datatype>,
) -> Result<Option<Update>> {
    // SAFETY: the caller's promise.
    let predefined = unsafe { Object::<Op>::get(op)? }.is_predefined();
    ensure!(
        predefined,
        ERR_OP,
        "operation {op:#x} is the program's, and windows take only predefined ones"
    );
    ensure!(
        op != abi::NO_OP || call.result.is_some(),
        ERR_OP,
        "MPI_NO_OP needs a call that fetches"
    );
    if target.size() == 0 || call.target.count == 0 {
        return Ok(None);
    }
    let Some(basic) = target.basic() else {
        return Err(error!(ERR_TYPE, "{} is not made of one predefined datatype", target.label()));
    };
    for side in [call.operand, call.result].into_iter().flatten().filter(|side| side.count != 0) {
        // SAFETY: the caller's promise.
        let own = unsafe { Object::<Datatype>::get(side.datatype)? };
        let alike =
            own.basic().is_some_and(|own| (own.element, own.size) == (basic.element, basic.size));
        ensure!(
            alike || own.size() == 0,
            ERR_TYPE,
            "{} and {} have different elements",
            own.label(),
            target.label()
        );
    }
    Update::new(op, basic).map(Some).ok_or_else(|| op::undefined(op, target))
}
