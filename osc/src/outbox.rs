//! The origin's side of the messages to one target.
//!
//! Records gather in a batch, which goes to the engine at the end of each operation unless the
//! epoch holds it back. A lock on another node is not asked for until then: its record leads the
//! batch, so that a lock, a few operations and the unlock take one round trip. If the lock is not
//! free the target ignores them all, and the origin waits for it and sends them again.

use crate::lock::Mode;
use crate::transfer::Transfer;
use crate::wire::{Head, KIND, RECORD, Record, STATUS, Status, Whereabouts, ask};
use bytemuck::{Zeroable, bytes_of, bytes_of_mut, pod_read_unaligned};
use farside_compat::{Data, Error, Result, error};
use farside_runtime::copy_plan::Run;
use farside_runtime::net::{Channel, Mark, Net};
use farside_runtime::{observe, wait};
use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::ptr::{dangling_mut, slice_from_raw_parts_mut};
use std::time::{Duration, Instant};

/// Longer blocks are cut between messages as needed. One of this length fits any message.
const WHOLE_BLOCK: usize = 512;
/// From this length on, dense data is a message of its own.
const LONG: usize = 4 << 10;
/// How many bytes of replies may be awaited before an operation waits for them.
const MOST_AWAITED: usize = 8 << 20;

/// Where some bytes of a reply belong.
struct Fetch {
    result: Data,
    bytes: Range<usize>,
}

/// A message whose reply needs work.
struct Flight {
    number: u64,
    reply: Vec<u8>,
    status_len: usize,
    fetches: Vec<Fetch>,
}

impl Flight {
    fn weight(&self) -> usize {
        self.reply.len() + size_of::<Self>()
    }
}

/// The messages of one window to one target.
pub struct Outbox {
    net: &'static Net,
    pe: usize,
    rank: usize,
    window: u64,
    /// Only the target knows what is in range.
    dynamic: bool,
    batch: Vec<u8>,
    fetches: Vec<Fetch>,
    fetch_len: usize,
    /// The lock whose record leads the batch.
    unclaimed: Option<Mode>,
    /// Messages are numbered from 1: the last one sent, done, and with a reply.
    sent: u64,
    done: u64,
    replying: u64,
    /// The acknowledgement that has been asked for, and the last message that it covers.
    mark: Option<(Mark, u64)>,
    flights: VecDeque<Flight>,
    /// The weight of the flights.
    awaited: usize,
    /// The target's first refusal that the program has not heard of.
    refusal: Option<Error>,
}

/// The error for a block that a dynamic window lacks.
pub fn not_attached(rank: usize, address: usize, len: usize) -> Error {
    error!(ERR_RMA_RANGE, "rank {rank} has not attached all {len} bytes at {address:#x}")
}

impl Outbox {
    pub fn new(net: &'static Net, pe: usize, rank: usize, window: u64, dynamic: bool) -> Self {
        Self {
            net,
            pe,
            rank,
            window,
            dynamic,
            batch: Vec::new(),
            fetches: Vec::new(),
            fetch_len: 0,
            unclaimed: None,
            sent: 0,
            done: 0,
            replying: 0,
            mark: None,
            flights: VecDeque::new(),
            awaited: 0,
            refusal: None,
        }
    }

    fn channel(&self) -> &'static Channel {
        self.net.default_channel()
    }

    /// Whether there is nothing to wait for or to report.
    pub fn is_idle(&self) -> bool {
        self.batch.is_empty() && self.done == self.sent && self.refusal.is_none()
    }

    /// The bytes of data that one more record can have, both ways, besides a value to compare.
    fn room(&self) -> usize {
        let used = (self.batch.len() + RECORD + size_of::<u64>()).max(self.fetch_len + STATUS);
        self.net.piece().saturating_sub(used)
    }

    /// Adds a record without data.
    pub fn add_record(&mut self, record: Record) -> Result {
        if self.room() == 0 {
            self.send()?;
        }
        self.batch.extend_from_slice(bytes_of(&record));
        Ok(())
    }

    /// Has the next message ask for the lock.
    pub fn claim(&mut self, mode: Mode) -> Result {
        self.send()?;
        self.unclaimed = Some(mode);
        self.add_record(Record::of_lock(ask::LOCK, mode, 0))
    }

    pub fn is_unclaimed(&self) -> bool {
        self.unclaimed.is_some()
    }

    /// Adds an operation whose displacement is at `address` in the target. Its operand may be
    /// reused on return.
    ///
    /// # Safety
    /// Its buffers are valid, the result until the operation is done.
    pub unsafe fn add(&mut self, transfer: &Transfer, address: usize) -> Result {
        let (mut record, all) = (Record { first: 1, ..transfer.record() }, 0..transfer.len);
        let place = |run: Run| Run { offset: run.offset.wrapping_add_unsigned(address), ..run };
        let (width, dense) = (transfer.width(), transfer.layout.plan.as_block());
        let source = transfer.operand.as_ref().and_then(Data::as_dense);
        if let Some(source) = source.filter(|_| all.end >= LONG && transfer.result.is_none())
            && let Some(start) = dense
            && width.is_power_of_two()
        {
            let offset = address.wrapping_add_signed(start);
            self.send()?;
            // SAFETY: the caller's promise.
            let body = unsafe { std::slice::from_raw_parts(source, all.end) };
            return self.launch(Some(Record { offset, block: all.end, count: 1, ..record }), body);
        }
        let mut outcome = Ok(());
        let mut attempt = |work: &mut dyn FnMut() -> Result| {
            if outcome.is_ok() {
                outcome = work();
            }
        };
        // A target can refuse all of an operation only if it hears of all of it first.
        if self.dynamic && (dense.is_none() || all.end > WHOLE_BLOCK) {
            transfer.layout.plan.for_each_run(all.clone(), |run| {
                let check =
                    Record { first: mem::take(&mut record.first), ..Record::new(ask::CHECK, 0) };
                attempt(&mut || self.add_record(check.with_run(place(run))));
            });
        }
        let mut at = 0;
        transfer.for_each_run(all, |run| {
            // SAFETY: the caller's promise.
            attempt(&mut || unsafe { self.add_run(transfer, record, place(run), &mut at) });
        });
        outcome
    }

    /// Adds the packed bytes from `at` on, which belong to `run`.
    unsafe fn add_run(
        &mut self,
        transfer: &Transfer,
        record: Record,
        mut run: Run,
        at: &mut usize,
    ) -> Result {
        while run.count > 0 {
            let mut count = 1;
            if run.block > WHOLE_BLOCK {
                let block = transfer.width();
                let elements =
                    Run { block, count: run.block / block, stride: block as isize, ..run };
                // SAFETY: the caller's promise.
                unsafe { self.add_run(transfer, record, elements, at)? };
            } else {
                if self.room() < run.block {
                    self.send()?;
                }
                count = if run.count == 1 { 1 } else { run.count.min(self.room() / run.block) };
                self.batch.extend_from_slice(bytes_of(&record.with_run(Run { count, ..run })));
                let bytes = *at..*at + count * run.block;
                *at = bytes.end;
                // SAFETY: the caller's promise.
                unsafe { self.add_data(transfer, bytes) };
            }
            run.offset = run.offset.wrapping_add(run.stride.wrapping_mul(count as isize));
            run.count -= count;
        }
        Ok(())
    }

    unsafe fn add_data(&mut self, transfer: &Transfer, bytes: Range<usize>) {
        if let Some(operand) = &transfer.operand {
            let len = transfer.update.map_or(bytes.len(), |update| update.operand_len(bytes.len()));
            self.batch.reserve(len);
            // SAFETY: the caller's promise, and the new bytes are written before they count.
            unsafe {
                operand.read(
                    bytes.start..bytes.start + len,
                    self.batch.as_mut_ptr().add(self.batch.len()),
                );
                self.batch.set_len(self.batch.len() + len);
            }
        }
        if let Some(result) = &transfer.result {
            self.fetch_len += bytes.len();
            match self.fetches.last_mut().filter(|_| bytes.start != 0) {
                Some(fetch) => fetch.bytes.end = bytes.end,
                None => self.fetches.push(Fetch { result: result.clone(), bytes }),
            }
        }
    }

    /// # Safety
    /// `reply` stays valid until the message is done.
    unsafe fn request(
        &mut self,
        status_len: usize,
        long: Option<Record>,
        body: &[u8],
        reply: *mut [u8],
    ) -> Result {
        #[derive(Clone, Copy, bytemuck::Pod, Zeroable)]
        #[repr(C)]
        struct Both(Head, Record);
        let both = Both(Head { window: self.window, status_len }, long.unwrap_or_default());
        let head = if long.is_some() { bytes_of(&both) } else { bytes_of(&both.0) };
        self.sent += 1;
        // SAFETY: the caller's promise.
        Ok(unsafe { self.channel().request(self.pe, KIND, head, body, reply) }?)
    }

    /// Sends a message whose reply is for the fetches so far.
    fn launch(&mut self, long: Option<Record>, body: &[u8]) -> Result {
        let status_len = if self.dynamic { STATUS } else { 0 };
        let len = status_len + mem::take(&mut self.fetch_len);
        let direct = match &self.fetches[..] {
            _ if self.dynamic => None,
            [] => Some(dangling_mut()),
            [only] => only.result.as_dense().map(|start| start.wrapping_add(only.bytes.start)),
            _ => None,
        };
        let reply = direct.unwrap_or_else(|| {
            let (reply, fetches) = (vec![0; len], mem::take(&mut self.fetches));
            let flight = Flight { number: self.sent + 1, reply, status_len, fetches };
            self.awaited += flight.weight();
            self.flights.push_back(flight);
            self.flights.back_mut().expect("it was just added").reply.as_mut_ptr()
        });
        self.fetches.clear();
        // SAFETY: a result is valid until its operation is done, and a flight stays until then.
        unsafe { self.request(status_len, long, body, slice_from_raw_parts_mut(reply, len))? };
        self.replying = if len > 0 { self.sent } else { self.replying };
        if self.awaited > MOST_AWAITED { self.drain() } else { Ok(()) }
    }

    /// Sends `body`, and waits for its reply, which starts with a status.
    fn exchange(&mut self, body: &[u8], reply: &mut [u8]) -> Result<Status> {
        // SAFETY: the reply has come when `drain` returns, unless the engine has stopped for good.
        unsafe { self.request(STATUS, None, body, reply)? };
        self.drain().map(|()| pod_read_unaligned(&reply[..STATUS]))
    }

    /// Hands the batch to the engine. If it asks for a lock, this waits until that is held.
    pub fn send(&mut self) -> Result {
        if self.batch.is_empty() {
            return Ok(());
        }
        let mut batch = mem::take(&mut self.batch);
        let sent = match self.unclaimed.take() {
            None => self.launch(None, &batch),
            Some(mode) => self.send_with_claim(mode, &batch),
        };
        batch.clear();
        self.batch = batch;
        sent
    }

    fn send_with_claim(&mut self, mode: Mode, batch: &[u8]) -> Result {
        let mut reply = vec![0; STATUS + self.fetch_len];
        let mut claim = self.exchange(batch, &mut reply)?.claim;
        if claim == 0 {
            let fetches = mem::take(&mut self.fetches);
            self.fetch_len = 0;
            self.land(&Flight { number: self.sent, reply, status_len: STATUS, fetches });
            return Ok(());
        }
        // It asks less often the longer it has waited.
        let (start, rank) = (Instant::now(), self.rank);
        observe::describing(
            |f| write!(f, "(rank {rank})"),
            || {
                while claim != 0 {
                    let next = Instant::now() + (start.elapsed() / 8).min(Duration::from_millis(1));
                    wait::until(|| (Instant::now() >= next).then_some(()));
                    let record = Record::of_lock(ask::LOCK, mode, claim);
                    claim = self.exchange(bytes_of(&record), &mut [0; STATUS])?.claim;
                }
                Ok::<_, Error>(())
            },
        )?;
        if batch.len() > RECORD { self.launch(None, &batch[RECORD..]) } else { Ok(()) }
    }

    /// Asks the target where its region at `address` is.
    pub fn locate(&mut self, address: usize) -> Result<Whereabouts> {
        let (record, mut reply) = (Record::new(ask::LOCATE, address), Whereabouts::zeroed());
        // SAFETY: as in `exchange`.
        unsafe { self.request(0, None, bytes_of(&record), bytes_of_mut(&mut reply))? };
        self.drain().map(|()| reply)
    }

    fn land(&mut self, flight: &Flight) {
        let (status, mut rest) = flight.reply.split_at(flight.status_len);
        let status = bytemuck::try_pod_read_unaligned::<Status>(status).unwrap_or_default();
        if status.len != 0 {
            self.refusal.get_or_insert_with(|| not_attached(self.rank, status.address, status.len));
        }
        for Fetch { result, bytes } in &flight.fetches {
            // SAFETY: the result is valid until now, and the reply has its bytes.
            unsafe { result.write(bytes.clone(), rest.as_ptr()) };
            rest = &rest[bytes.len()..];
        }
    }

    /// Asks the target to acknowledge all that has been sent.
    pub fn hurry(&mut self) -> Result {
        if self.done < self.sent && self.mark.is_none_or(|mark| mark.1 < self.sent) {
            self.mark = Some((self.channel().mark(self.pe)?, self.sent));
        }
        Ok(())
    }

    fn pass_mark(&mut self) {
        self.done = self.mark.take().map_or(self.done, |mark| mark.1);
        while let Some(flight) = self.flights.pop_front_if(|flight| flight.number <= self.done) {
            self.awaited -= flight.weight();
            self.land(&flight);
        }
    }

    /// Waits until all that has been sent is done.
    fn drain(&mut self) -> Result {
        self.hurry()?;
        if let Some((mark, _)) = self.mark {
            self.channel().reach(mark)?;
            self.pass_mark();
        }
        Ok(())
    }

    /// Completes all operations at the target, and keeps any refusal for later.
    pub fn settle(&mut self) -> Result {
        self.send().and_then(|()| self.drain())
    }

    /// Completes all operations here, and if `remotely` at the target too. Reports any refusal.
    pub fn complete(&mut self, remotely: bool) -> Result {
        self.send()?;
        if remotely || self.replying > self.done {
            self.drain()?;
        }
        self.refusal.take().map_or(Ok(()), Err)
    }

    /// The number of the last message sent.
    pub fn sent(&self) -> u64 {
        self.sent
    }

    /// Whether message `number` is done. It does not wait.
    pub fn has_done(&mut self, number: u64) -> Result<bool> {
        if self.done < number && self.mark.is_some_and(|mark| self.channel().reached(mark.0)) {
            self.pass_mark();
        }
        if self.done < number && self.mark.is_none() {
            self.hurry()?;
        }
        Ok(self.done >= number)
    }
}
