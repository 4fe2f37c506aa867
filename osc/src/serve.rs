//! The target's side: carries out the records of origins that cannot map its memory.
//!
//! It runs on the progress thread, or on any thread that waits in the library, and never blocks on
//! another rank. Every address is checked against the window's regions before anything is written.

use crate::control::Control;
use crate::lock::Claim;
use crate::region::{self, Regions};
use crate::update::{COMPARE_SWAP, Place, Stripes, Update};
use crate::wire::{Head, KIND, RECORD, Record, STATUS, Status, Whereabouts, ask};
use bytemuck::{Zeroable, bytes_of, pod_read_unaligned};
use farside_compat::{Datatype, Object, Result};
use farside_runtime::Job;
use farside_runtime::copy_plan::Run;
use farside_runtime::memory::PoolBlock;
use farside_runtime::net::{Incoming, Net};
use std::collections::BTreeMap;
use std::ptr::{null_mut, with_exposed_provenance_mut as pointer};
use std::sync::{Arc, Mutex, Once};

/// What a rank shows of a window.
pub struct Exposure {
    pub control: Control,
    pub regions: Mutex<Regions>,
    pub ranks: usize,
    /// The memory of `control`, and the window's own if it has any.
    pub _blocks: (PoolBlock, Option<PoolBlock>),
}

/// By the window's id. Handlers hold the lock while they work.
static EXPOSURES: Mutex<BTreeMap<u64, Arc<Exposure>>> = Mutex::new(BTreeMap::new());

pub fn open(id: u64, exposure: Arc<Exposure>) {
    EXPOSURES.lock().unwrap().insert(id, exposure);
}

/// Stops serving a window, and gives its adopted pages back.
pub fn close(id: u64) {
    let Some(exposure) = EXPOSURES.lock().unwrap().remove(&id) else { return };
    let regions = exposure.regions.lock().unwrap().remove_all();
    regions.for_each(|region| region.withdraw());
}

pub fn close_all() {
    let ids: Vec<_> = EXPOSURES.lock().unwrap().keys().copied().collect();
    ids.into_iter().for_each(close);
}

/// Has this process send and serve messages from now on.
pub fn start(job: &'static Job) -> Result {
    static STARTED: Once = Once::new();
    if !STARTED.is_completed() {
        let net = Net::require(job)?;
        STARTED.call_once(|| {
            net.register(KIND, Box::new(move |message| serve(job, message)));
            net.add_hook(Box::new(move || region::adopt_busy(job)));
        });
    }
    Ok(())
}

fn serve(job: &'static Job, Incoming { pe, head, mut body, at, reply, .. }: Incoming) {
    let (head, long) = head.split_at(size_of::<Head>());
    let (head, exposures) = (pod_read_unaligned::<Head>(head), EXPOSURES.lock().unwrap());
    // Only a post that no start has matched can outlive its window.
    let Some(exposure) = exposures.get(&head.window) else { return };
    let (status, reply) = reply.split_at_mut(head.status_len.min(reply.len()));
    let regions = &mut exposure.regions.lock().unwrap();
    let mut service = Service { job, pe, exposure, regions, status: Status::default(), reply };
    if long.is_empty() {
        while let Some(record) = body.split_off(..RECORD)
            && service.take(pod_read_unaligned(record), &mut body)
        {}
    } else {
        let record = pod_read_unaligned::<Record>(long);
        let piece =
            Run { offset: (record.offset + at) as isize, block: body.len(), ..record.run() };
        service.access(record, piece, &mut body);
    }
    if status.len() == STATUS {
        status.copy_from_slice(bytes_of(&service.status));
    }
}

/// The work on one message.
struct Service<'a> {
    job: &'static Job,
    pe: usize,
    exposure: &'a Exposure,
    regions: &'a mut Regions,
    status: Status,
    reply: &'a mut [u8],
}

impl<'a> Service<'a> {
    /// Returns whether the rest of the message counts.
    fn take(&mut self, record: Record, body: &mut &[u8]) -> bool {
        let control = self.exposure.control;
        match record.ask {
            ask::LOCK => {
                let mut claim = Claim(record.offset as u64);
                if !control.lock().step(record.mode(), &mut claim) {
                    self.status.claim = claim.0;
                    return false;
                }
            }
            ask::UNLOCK => control.lock().release(record.mode()),
            ask::POST => {
                assert!(record.offset < self.exposure.ranks);
                // SAFETY: the rank has just been checked.
                unsafe { control.set_posts(record.offset, record.count as u8) };
            }
            ask::COMPLETE => control.add_completion(),
            ask::LOCATE => {
                let region = self.regions.at(record.offset);
                let found = region.map_or_else(Whereabouts::zeroed, |region| region.whereabouts());
                self.reply_of(size_of::<Whereabouts>()).copy_from_slice(bytes_of(&found));
            }
            ask::CHECK => _ = self.admit(record, record.run()),
            _ => self.access(record, record.run(), body),
        }
        true
    }

    fn reply_of(&mut self, len: usize) -> &'a mut [u8] {
        self.reply.split_off_mut(..len).expect("the origin has made room for what it fetches")
    }

    /// Whether `run` is exposed, and no earlier record of its operation was refused.
    fn admit(&mut self, record: Record, run: Run) -> bool {
        if record.first != 0 {
            self.regions.refused.remove(&self.pe);
        }
        if let Some(address) = self.regions.first_outside(run) {
            (self.status.address, self.status.len) = (address, run.block);
            self.regions.refused.insert(self.pe);
        }
        !self.regions.refused.contains(&self.pe)
    }

    /// Carries out `part` of a record, whose data it takes from `body`.
    fn access(&mut self, record: Record, part: Run, body: &mut &[u8]) {
        let (len, mut whole) = (part.block * part.count, record.run());
        let update = matches!(record.ask, ask::ACCUMULATE | ask::GET_ACCUMULATE).then(|| {
            let basic = Object::<Datatype>::named(record.datatype).basic();
            let op = record.operation();
            let update = |basic| {
                if op == COMPARE_SWAP {
                    Update::compare_swap(basic)
                } else {
                    Update::new(op, basic)
                }
            };
            basic.and_then(update).expect("the origin has checked it")
        });
        let sent = update
            .map_or(if record.ask == ask::PUT { len } else { 0 }, |update| update.operand_len(len));
        let operand = body.split_off(..sent).expect("a record comes with its data").as_ptr();
        let fetches = matches!(record.ask, ask::GET | ask::GET_ACCUMULATE);
        let old = if fetches { self.reply_of(len).as_mut_ptr() } else { null_mut() };
        if update.is_some_and(|update| update.has_gap()) {
            // The block is one `MPI_SHORT_INT`, whose length was given without its gap.
            whole.block = size_of::<(i16, i32)>();
        }
        if !self.admit(record, whole) {
            return;
        }
        let (target, dense) = (pointer::<u8>(part.offset as usize), part.block as isize);
        // SAFETY: the blocks are window memory, and the message has their data and room for their values.
        unsafe {
            match update {
                Some(update) => {
                    let stripes =
                        Stripes::of(self.job, self.job.rank()).expect("they precede any window");
                    let place = Place { here: target, there: target.addr(), stripes };
                    update.apply(place, Run { offset: 0, ..part }, operand, old);
                }
                None if fetches => part.copy(old, target, (dense, part.stride)),
                None => part.copy(target, operand, (part.stride, dense)),
            }
        }
        if self.job.segments().control(self.pe).is_some() {
            self.regions.at(target.addr()).inspect(|region| region.charge(len));
        }
    }
}
