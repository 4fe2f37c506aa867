//! Every backend keeps the contract in `fabric.rs`, between two workers of one process.

mod ofi;

use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use farside_tests::Run;
use farside_transports::fabric::*;
use farside_transports::strict::{Random, Strict};
use farside_transports::{mailbox, ucx};

#[derive(Default)]
struct Seen {
    messages: Vec<Vec<u8>>,
    done: Vec<(Token, u64)>,
    closing: bool,
}

impl Events for Seen {
    fn message(&mut self, bytes: &[u8]) {
        self.messages.push(bytes.to_vec());
    }

    fn done(&mut self, token: Token, fetched: u64) {
        self.done.push((token, fetched));
    }

    fn failed(&mut self, endpoint: Option<Endpoint>, cause: &str) {
        assert!(self.closing, "{endpoint:?} failed: {cause}");
    }
}

struct Pair {
    origin: Box<dyn Worker>,
    target: Box<dyn Worker>,
    seen: Seen,
    deadline: Instant,
}

impl Pair {
    fn until(&mut self, mut holds: impl FnMut(&mut Self) -> bool) {
        while !holds(self) {
            assert!(Instant::now() < self.deadline, "no progress");
            self.origin.progress(&mut self.seen);
            self.target.progress(&mut self.seen);
        }
    }

    fn issue(&mut self, mut operation: impl FnMut(&mut dyn Worker) -> Result<()>) {
        self.until(|pair| match operation(&mut *pair.origin) {
            Err(Error::Busy) => false,
            result => result.map(|()| true).unwrap(),
        });
    }

    fn complete(&mut self, mut operation: impl FnMut(&mut dyn Worker, Token) -> Result<()>) -> u64 {
        const TOKEN: Token = u64::MAX - 1;
        self.issue(|origin| operation(origin, TOKEN));
        self.until(|pair| !pair.seen.done.is_empty());
        let (token, fetched) = self.seen.done.pop().unwrap();
        assert!(token == TOKEN && self.seen.done.is_empty());
        fetched
    }
}

fn noise(len: usize) -> Vec<u8> {
    let mut random = Random(len as u64);
    (0..len).map(|_| random.word() as u8).collect()
}

fn keeps_the_contract(origin: &dyn Fabric, target: &dyn Fabric) {
    let properties = origin.properties();
    let (origin, target) = (origin.worker().unwrap(), target.worker().unwrap());
    let mut pair = Pair {
        origin,
        target,
        seen: Seen::default(),
        deadline: Instant::now() + Duration::from_secs(30),
    };
    let to = pair.origin.connect(&pair.target.address()).unwrap();
    messages_arrive_whole(&mut pair, to, properties.max_message);
    a_message_wakes_an_armed_worker(&mut pair, to);
    let [mut memory, mut own_memory] = [(); 2].map(|()| vec![0u64; 1024]);
    if let Some(rma) = properties.rma {
        one_sided_operations_work(&mut pair, (to, false), rma, &mut memory);
        // A library may take quite another path to its own worker.
        let to_itself = pair.origin.connect(&pair.origin.address()).unwrap();
        one_sided_operations_work(&mut pair, (to_itself, true), rma, &mut own_memory);
    }
    pair.seen.closing = true;
    pair.until(|pair| pair.origin.disconnect());
    pair.until(|pair| pair.target.disconnect());
    drop(pair);
}

fn messages_arrive_whole(pair: &mut Pair, to: Endpoint, max: usize) {
    let mut sent: Vec<Vec<u8>> = (1..100).chain([MIN_MESSAGE, max / 2, max]).map(noise).collect();
    for message in &sent {
        pair.issue(|origin| origin.send(to, message));
    }
    for len in [MAX_INLINE + 1, max - 1, max] {
        let mut message = noise(len);
        let (head, body) = message.split_at_mut(MAX_INLINE);
        let body = Local { start: body.as_mut_ptr(), len: body.len(), region: None };
        // SAFETY: the body outlives the operation.
        pair.complete(|origin, token| unsafe { origin.send_with(to, head, body, token) });
        sent.push(message);
    }
    pair.until(|pair| pair.seen.messages.len() == sent.len());
    sent.sort();
    pair.seen.messages.sort();
    assert!(sent == std::mem::take(&mut pair.seen.messages));
}

fn a_message_wakes_an_armed_worker(pair: &mut Pair, to: Endpoint) {
    pair.until(|pair| !pair.target.progress(&mut pair.seen) && pair.target.arm());
    let woken = |target: &dyn Worker| match (target.wait_fd(), target.doorbell()) {
        // SAFETY: one valid entry.
        (Some(fd), _) => unsafe {
            libc::poll(&mut libc::pollfd { fd, events: libc::POLLIN, revents: 0 }, 1, 1) == 1
        },
        // SAFETY: the doorbell lives as long as the worker.
        (None, Some(doorbell)) => unsafe { doorbell.as_ref() }.load(Relaxed) == 0,
        (None, None) => true,
    };
    let mut sent = false;
    while !(sent && woken(&*pair.target)) {
        assert!(Instant::now() < pair.deadline, "the worker was not woken");
        sent = sent || pair.origin.send(to, b"wake").is_ok();
        pair.origin.progress(&mut pair.seen);
    }
    pair.until(|pair| pair.seen.messages.pop().is_some());
}

fn one_sided_operations_work(
    pair: &mut Pair,
    (to, itself): (Endpoint, bool),
    rma: Rma,
    memory: &mut [u64],
) {
    let (start, len) = (memory.as_mut_ptr().cast::<u8>(), rma.max_transfer.min(6000));
    let mut buffer = noise(len);
    // SAFETY: `memory` outlives the workers and holds every range below. `buffer` outlives its region and the
    // operations on it, each of which completes before the next begins.
    unsafe {
        let owner = if itself { &mut pair.origin } else { &mut pair.target };
        let (_, key) = owner.register(start, size_of_val(memory), true).unwrap();
        let region = pair.origin.import(to, &key).unwrap();
        let at = |offset| Remote { endpoint: to, region, offset };
        let (own, _) = pair.origin.register(buffer.as_mut_ptr(), len, false).unwrap();
        let local = Local { start: buffer.as_mut_ptr(), len, region: Some(own) };

        pair.complete(|origin, token| origin.put(local, at(1001), token));
        local.start.write_bytes(0, len);
        pair.issue(|origin| origin.put_copy(&noise(MAX_INLINE), at(100)));
        pair.complete(|origin, token| origin.flush(to, token));
        assert!(std::slice::from_raw_parts(start.add(1001), len) == noise(len));
        assert!(std::slice::from_raw_parts(start.add(100), MAX_INLINE) == noise(MAX_INLINE));
        pair.complete(|origin, token| origin.get(local, at(1001), token));
        pair.origin.deregister(own);
        assert!(buffer == noise(len));

        for (width, offset) in [(4, 4), (8, 16)].into_iter().filter(|_| rma.atomics) {
            use AtomicOp::*;
            let ones = u64::MAX >> (64 - 8 * width);
            // Each operation with its operand, its comparand and the old value that it must find.
            let steps = [
                (Add, u64::MAX, 0, 0),
                (And, 0b1100, 0, ones),
                (Or, 0b0110, 0, 0b1100),
                (Xor, 0b0011, 0, 0b1110),
                (CompareSwap, u64::MAX, 1, 0b1101),
                (CompareSwap, u64::MAX, 0b1101, 0b1101),
                (CompareSwap, 7, u64::MAX, ones),
                (Swap, 0, 0, 7),
            ];
            for (op, operand, compare, old) in steps {
                let atomic = Atomic { op, width, operand, compare };
                assert_eq!(
                    pair.complete(|origin, token| origin.atomic(atomic, at(offset), token)),
                    old,
                    "{atomic:?}"
                );
            }
        }
        assert_eq!(std::slice::from_raw_parts(start, 32), [0; 32]);
    }
}

/// Opens a backend twice, if its library is installed.
fn library_keeps_the_contract(transport: &'static str, open: fn(Needs) -> Result<Box<dyn Fabric>>) {
    if farside_tests::routes(transport).is_empty() {
        return;
    }
    // The libraries take their devices from the environment, so the test runs again with that set.
    let settings = farside_tests::LOOPBACK;
    if settings.iter().any(|&(name, value)| std::env::var(name).as_deref() != Ok(value)) {
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        let name = std::thread::current().name().expect("a test's thread has its name").to_owned();
        let done = again.args(["--exact", &name]).envs(settings).run().succeeds();
        return assert!(done.stdout.contains(" 1 passed"), "{done}");
    }
    for native_atomics in [false, true] {
        let open = || open(Needs { processes: 2, native_atomics }).unwrap();
        keeps_the_contract(&*open(), &*open());
    }
}

#[test]
fn strict() {
    for seed in 0..24 {
        let network = Strict::new(seed);
        keeps_the_contract(&network, &network);
    }
}

#[test]
fn mailbox() {
    let layout = std::alloc::Layout::from_size_align(mailbox::MAILBOX_BYTES, 4096).unwrap();
    // SAFETY: two zeroed mailboxes, which are freed after their workers are gone.
    unsafe {
        let mailboxes = [(); 2].map(|()| NonNull::new(std::alloc::alloc_zeroed(layout)).unwrap());
        keeps_the_contract(&*mailbox::open(&mailboxes, 0), &*mailbox::open(&mailboxes, 1));
        mailboxes.iter().for_each(|start| std::alloc::dealloc(start.as_ptr(), layout));
    }
}

#[test]
fn ucx() {
    library_keeps_the_contract("ucx", ucx::open);
}
