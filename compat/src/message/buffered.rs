//! Buffered sends. The attached buffer sets how much may be outstanding. The copies themselves lie
//! on the heap, so a message that fits is never refused for want of an unbroken stretch.

use super::task::{self, Task};
use super::{Engine, wait_for};
use crate::abi::{self, BSEND_OVERHEAD, Handle};
use crate::datatype::Bytes;
use crate::{Data, Result, Status, ensure, error};
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

/// The place for a buffer: that of the process, or of a communicator.
#[derive(Default)]
pub struct Attached(Mutex<Option<Arc<Budget>>>);

struct Budget {
    address: usize,
    size: usize,
    usage: Mutex<Usage>,
}

#[derive(Default)]
struct Usage {
    bytes: usize,
    /// The serial numbers of the parcels that have not left, and the next one.
    parcels: BTreeSet<u64>,
    next: u64,
}

/// A copy of a message, charged to a buffer until it is dropped.
pub(super) struct Parcel {
    pub(super) bytes: Bytes,
    budget: Arc<Budget>,
    cost: usize,
    serial: u64,
}

impl Drop for Parcel {
    fn drop(&mut self) {
        let mut usage = self.budget.usage.lock().unwrap();
        usage.bytes -= self.cost;
        usage.parcels.remove(&self.serial);
    }
}

/// Done once the parcels before this serial number have left.
struct Flush(Option<(Arc<Budget>, u64)>);

impl Flush {
    fn is_done(&self) -> bool {
        self.0.as_ref().is_none_or(|(budget, end)| {
            budget.usage.lock().unwrap().parcels.range(..end).next().is_none()
        })
    }
}

impl Task for Flush {
    fn advance(&mut self, _: &mut Engine) -> Option<Result<Status>> {
        self.is_done().then_some(Ok(Status::EMPTY))
    }
}

impl Attached {
    /// That of the process.
    pub fn shared() -> &'static Self {
        static SHARED: Attached = Attached(Mutex::new(None));
        &SHARED
    }

    fn budget(&self) -> Option<Arc<Budget>> {
        self.0.lock().unwrap().clone()
    }

    /// Attaches `size` bytes, or as many as are needed with `MPI_BUFFER_AUTOMATIC`.
    pub fn attach(&self, address: usize, size: i64) -> Result {
        let size = if address == abi::BUFFER_AUTOMATIC { 0 } else { size };
        ensure!(size >= 0, ERR_ARG, "size {size} is negative");
        let mut attached = self.0.lock().unwrap();
        ensure!(attached.is_none(), ERR_BUFFER, "a buffer is attached already");
        *attached =
            Some(Arc::new(Budget { address, size: size as usize, usage: Mutex::default() }));
        Ok(())
    }

    /// Waits for the buffered messages, and gives back the address and size, which are 0 if there
    /// was no buffer.
    pub fn detach(&self) -> Result<(usize, usize)> {
        self.flush()?;
        Ok(self.0.lock().unwrap().take().map_or((0, 0), |budget| (budget.address, budget.size)))
    }

    fn outstanding(&self) -> Flush {
        Flush(self.budget().map(|budget| {
            let end = budget.usage.lock().unwrap().next;
            (budget, end)
        }))
    }

    /// Waits until the messages that are buffered now have left.
    pub fn flush(&self) -> Result {
        let flush = self.outstanding();
        wait_for(|_| flush.is_done().then_some(()))
    }

    /// The nonblocking form of [`flush`](Self::flush).
    pub fn start_flush(&self) -> Result<Handle> {
        task::spawn(Box::new(self.outstanding()), None, false)
    }

    /// Copies `data`, at the charge of this buffer or else of the process's.
    pub(super) unsafe fn wrap(&self, engine: &mut Engine, data: &Data) -> Result<Parcel> {
        let budget = self.budget().or_else(|| Self::shared().budget());
        let budget =
            budget.ok_or_else(|| error!(ERR_BUFFER, "no buffer is attached for buffered sends"))?;
        let (cost, size) = (data.len() + BSEND_OVERHEAD as usize, budget.size);
        let fits = || {
            budget.address == abi::BUFFER_AUTOMATIC
                || budget.usage.lock().unwrap().bytes + cost <= size
        };
        while !fits() {
            let used = budget.usage.lock().unwrap().bytes;
            ensure!(
                engine.progress(),
                ERR_BUFFER,
                "the message needs {cost} bytes of the attached buffer, which has {size} with {used} in use"
            );
        }
        let mut usage = budget.usage.lock().unwrap();
        let serial = usage.next;
        (usage.bytes, usage.next) = (usage.bytes + cost, serial + 1);
        usage.parcels.insert(serial);
        drop(usage);
        // SAFETY: the caller's promise.
        Ok(Parcel { bytes: unsafe { data.packed() }, budget, cost, serial })
    }
}
