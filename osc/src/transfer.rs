//! A checked operation of any shape, and how it is carried out on mapped memory.

use crate::update::{Place, Update};
use crate::wire::{Record, ask};
use farside_compat::datatype::Bytes;
use farside_compat::{Data, Datatype, Handle, Object, Result};
use farside_runtime::copy_plan::Run;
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
pub struct Layout {
    /// Its addresses count from [`ZERO`](Self::ZERO).
    data: Data,
    /// From its lowest byte to past its highest.
    pub bounds: Range<i128>,
}

impl Layout {
    /// Any address will do that is not mistaken for a null buffer.
    const ZERO: usize = 1 << 12;

    pub fn new(datatype: &Object<Datatype>, count: i64) -> Result<Self> {
        let data = datatype.data(std::ptr::without_provenance_mut(Self::ZERO), count)?;
        let (one, last) =
            (datatype.true_bounds(), datatype.extent() as i128 * i128::from(count - 1));
        Ok(Self { data, bounds: one.start as i128 + last.min(0)..one.end as i128 + last.max(0) })
    }

    pub fn len(&self) -> usize {
        self.data.len()
    }

    pub fn is_dense(&self) -> bool {
        self.data.plan().is_none()
    }

    /// What its plan counts from, or its first byte if it is dense.
    pub fn start(&self) -> isize {
        self.data.start().addr().wrapping_sub(Self::ZERO) as isize
    }

    /// Visits the places of these bytes of the packed form.
    pub fn for_each_run(&self, bytes: Range<usize>, mut visit: impl FnMut(Run)) {
        let start = self.start();
        match self.data.plan() {
            None => visit(Run {
                offset: start + bytes.start as isize,
                block: bytes.len(),
                count: 1,
                stride: 0,
            }),
            Some(plan) => plan.for_each_run(bytes, |run| {
                visit(Run { offset: run.offset.wrapping_add(start), ..run })
            }),
        }
    }
}

/// One operation. A put has an operand, a get has a result, and an update may have both.
pub struct Transfer {
    pub update: Option<Update>,
    pub operand: Option<Data>,
    pub result: Option<Data>,
    pub layout: Layout,
    /// How many packed bytes of the target it concerns.
    pub len: usize,
}

impl Transfer {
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

    /// As [`Layout::for_each_run`], but no element of an update is cut.
    pub fn for_each_run(&self, bytes: Range<usize>, mut visit: impl FnMut(Run)) {
        let Some(Update { width, .. }) = self.update.filter(Update::has_gap) else {
            return self.layout.for_each_run(bytes, visit);
        };
        for first in bytes.step_by(width) {
            self.layout.for_each_run(first..first + 1, |run| visit(Run { block: width, ..run }));
        }
    }

    /// Carries it out on a target whose displacement is at `place`.
    ///
    /// # Safety
    /// All the target's bytes are mapped there.
    pub unsafe fn apply(&self, place: Place) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.update {
                Some(update) => self.accumulate(update, place),
                None => self.copy(place.here),
            }
        }
    }

    unsafe fn copy(&self, here: *mut u8) {
        let puts = self.operand.is_some();
        let own = self.operand.as_ref().or(self.result.as_ref()).expect("it has one of the two");
        let target = self.layout.data.clone().at(here.wrapping_offset(self.layout.start()));
        let (dest, source) = if puts { (&target, own) } else { (own, &target) };
        // SAFETY: both hold at least `len` bytes.
        unsafe {
            match (dest.plan(), source.plan()) {
                (_, None) => dest.write(0..self.len, source.start()),
                (None, _) => source.read(0..self.len, dest.start()),
                (Some(plan), Some(other)) if plan == other => {
                    plan.for_each_run(0..self.len, |run| {
                        let [to, from] =
                            [dest, source].map(|side| side.start().wrapping_offset(run.offset));
                        run.copy(to, from, (run.stride, run.stride));
                    })
                }
                _ => {
                    let mut buffer = Bytes::new(self.len.min(Self::PIECE));
                    for bytes in self.pieces() {
                        source.read(bytes.clone(), buffer.start());
                        dest.write(bytes, buffer.start());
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
