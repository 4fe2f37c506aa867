//! A checked operation of any shape, and how it is carried out on mapped memory.

use crate::update::{Place, Update};
use crate::wire::{Record, ask};
use farside_compat::datatype::Bytes;
use farside_compat::{Data, Datatype, Handle, Object, Result, ensure, error};
use farside_runtime::copy_plan::{CopyPlan, Run};
use std::borrow::Cow;
use std::ops::Range;
use std::ptr::null_mut;

/// The target of an operation, as the program names it.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Target {
    pub rank: i32,
    pub displacement: i64,
    pub count: i64,
    pub datatype: Handle,
}

/// Where a target buffer's bytes lie, counted from its displacement.
pub struct Layout<'a> {
    pub plan: Cow<'a, CopyPlan>,
    /// From its lowest byte to past its highest.
    pub bounds: Range<i128>,
}

impl<'a> Layout<'a> {
    #[inline]
    pub fn new(datatype: &'a Object<Datatype>, count: i64) -> Result<Self> {
        datatype.check_committed()?;
        let (one, last) =
            (datatype.true_bounds(), datatype.extent() as i128 * (i128::from(count) - 1));
        let plan = match count {
            1 => Cow::Borrowed(&**datatype.plan()),
            _ => {
                let fits = datatype.size().checked_mul(error::count(count, "count")?).is_some();
                ensure!(fits, ERR_COUNT, "count {count} of {} is too large", datatype.label());
                Cow::Owned(datatype.plan().repeated(count as usize, datatype.extent()))
            }
        };
        Ok(Self { plan, bounds: one.start as i128 + last.min(0)..one.end as i128 + last.max(0) })
    }
}

/// One operation. A put has an operand, a get has a result, and an update may have both.
pub struct Transfer<'a> {
    pub update: Option<Update>,
    pub operand: Option<Data>,
    pub result: Option<Data>,
    pub layout: Layout<'a>,
    /// How many packed bytes of the target it concerns.
    pub len: usize,
}

impl Transfer<'_> {
    /// How many bytes at a time pass through a buffer, where both sides are scattered.
    const PIECE: usize = 16 << 10;

    /// The unit that must not be cut.
    pub fn width(&self) -> usize {
        self.update.map_or(1, |update| update.width)
    }

    /// Its records, but for their places.
    pub fn record(&self) -> Record {
        let fetches = self.result.is_some();
        match self.update {
            None => Record::new(if fetches { ask::GET } else { ask::PUT }, 0),
            Some(Update { op, datatype, .. }) => {
                let ask = if fetches { ask::GET_ACCUMULATE } else { ask::ACCUMULATE };
                Record { op: op as u16, datatype, ..Record::new(ask, 0) }
            }
        }
    }

    /// As [`CopyPlan::for_each_run`], but no element of an update is cut.
    pub fn for_each_run(&self, bytes: Range<usize>, mut visit: impl FnMut(Run)) {
        let Some(Update { width, .. }) = self.update.filter(Update::has_gap) else {
            return self.layout.plan.for_each_run(bytes, visit);
        };
        for first in bytes.step_by(width) {
            self.layout
                .plan
                .for_each_run(first..first + 1, |run| visit(Run { block: width, ..run }));
        }
    }

    /// Carries it out on a target whose displacement is at `place`.
    ///
    /// # Safety
    /// All the target's bytes are mapped there.
    #[inline]
    pub unsafe fn apply(&self, place: Place) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.update {
                Some(update) => self.accumulate(update, place),
                None => self.copy(place.here),
            }
        }
    }

    #[inline]
    unsafe fn copy(&self, here: *mut u8) {
        let (puts, target) = (self.operand.is_some(), &*self.layout.plan);
        let own = self.operand.as_ref().or(self.result.as_ref()).expect("it has one of the two");
        // SAFETY: both sides hold at least `len` bytes.
        unsafe {
            let target_side = |bytes, packed: *mut u8| match puts {
                true => target.unpack(here, bytes, packed),
                false => target.pack(here, bytes, packed),
            };
            let own_side = |bytes, packed: *mut u8| {
                if puts { own.read(bytes, packed) } else { own.write(bytes, packed) }
            };
            match (own.plan(), target.as_block()) {
                (None, _) => target_side(0..self.len, own.start()),
                (_, Some(start)) => own_side(0..self.len, here.wrapping_offset(start)),
                (Some(plan), _) if **plan == *target => target.for_each_run(0..self.len, |run| {
                    let sides = if puts { [here, own.start()] } else { [own.start(), here] };
                    let [to, from] = sides.map(|side| side.wrapping_offset(run.offset));
                    run.copy(to, from, (run.stride, run.stride));
                }),
                _ => {
                    let mut buffer = Bytes::new(self.len.min(Self::PIECE));
                    let (first, second): (&dyn Fn(_, _), &dyn Fn(_, _)) =
                        if puts { (&own_side, &target_side) } else { (&target_side, &own_side) };
                    for bytes in self.pieces() {
                        first(bytes.clone(), buffer.start());
                        second(bytes, buffer.start());
                    }
                }
            }
        }
    }

    fn pieces(&self) -> impl Iterator<Item = Range<usize>> {
        let step = Self::PIECE / self.width() * self.width();
        (0..self.len).step_by(step).map(move |start| start..self.len.min(start + step))
    }

    unsafe fn accumulate(&self, update: Update, place: Place) {
        let sides = [&self.operand, &self.result];
        let mut buffers =
            sides.map(|side| side.as_ref()?.plan().map(|_| Bytes::new(self.len.min(Self::PIECE))));
        for bytes in self.pieces() {
            let [operand, old] = [0, 1].map(|side| match (sides[side], &mut buffers[side]) {
                (_, Some(buffer)) => buffer.start(),
                (Some(data), _) => data.start().wrapping_add(bytes.start),
                (None, _) => null_mut(),
            });
            let mut done = 0;
            // SAFETY: the caller's promise, and each side has the piece or room for it.
            unsafe {
                if let (Some(data), Some(_)) = (&self.operand, &buffers[0]) {
                    data.read(bytes.clone(), operand);
                }
                self.for_each_run(bytes.clone(), |run| {
                    let old = if old.is_null() { old } else { old.add(done) };
                    update.apply(place, run, operand.wrapping_add(done), old);
                    done += run.block * run.count;
                });
                if let (Some(data), Some(_)) = (&self.result, &buffers[1]) {
                    data.write(bytes, old);
                }
            }
        }
    }
}
