//! Several engines in one process, over the strict transport. A failure names its seed.

mod faults;
mod messages;
mod operations;

use super::Net;
use super::core::{Config, Host, Limits};
use crate::{Error, Result, shm};
use farside_transports::fabric::Fabric;
use farside_transports::strict::Strict;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

/// A segment has globals at its start, then a gap that nothing may reach, then its heap.
const GLOBALS: usize = 4096;
const HEAP: usize = 2 * GLOBALS;
const SEGMENT: usize = HEAP + (256 << 10);
const WINDOW: usize = 16 << 10;

struct Memory {
    words: Box<[AtomicU64]>,
    heap_end: AtomicUsize,
}

impl Memory {
    fn at(&self, offset: usize) -> *mut u8 {
        self.words.as_ptr().cast::<u8>().cast_mut().wrapping_add(offset)
    }

    fn word(&self, offset: usize) -> u64 {
        self.words[offset / 8].load(Ordering::Acquire)
    }

    fn read(&self, range: Range<usize>) -> Vec<u8> {
        let mut bytes = vec![0; range.len()];
        assert!(range.end <= SEGMENT);
        // SAFETY: both are that long.
        unsafe { shm::copy(bytes.as_mut_ptr(), self.at(range.start), range.len()) };
        bytes
    }
}

struct TestHost {
    memory: Arc<Memory>,
    addresses: Vec<Vec<u8>>,
    maps_peers: bool,
}

impl Host for TestHost {
    fn resolve(&self, offset: usize, len: usize) -> Option<*mut u8> {
        let end = offset.checked_add(len)?;
        let holds = |(range, _): &(Range<usize>, _)| range.start <= offset && end <= range.end;
        self.exposed().iter().any(holds).then(|| self.memory.at(offset))
    }

    fn heap(&self) -> (Range<usize>, *mut u8) {
        (HEAP..self.memory.heap_end.load(Ordering::Relaxed), self.memory.at(HEAP))
    }

    fn exposed(&self) -> Vec<(Range<usize>, *mut u8)> {
        vec![self.heap(), (0..GLOBALS, self.memory.at(0))]
    }

    fn locate(&self, pe: usize) -> Result<(String, Vec<u8>)> {
        Ok((format!("host{pe}"), self.addresses[pe].clone()))
    }

    fn maps(&self, _: usize) -> bool {
        self.maps_peers
    }

    fn fail(&self, _: &Error, _: bool) {}
}

#[derive(Clone, Copy, Default)]
struct Options {
    nic_atomics: bool,
    maps_peers: bool,
    timeout: Option<Duration>,
}

struct TestJob {
    seed: u64,
    // Dropped before the memory.
    nets: Vec<Net>,
    memories: Vec<Arc<Memory>>,
    addresses: Vec<Vec<u8>>,
    network: Strict,
    barrier: Barrier,
}

impl TestJob {
    const KEY: u64 = 0x5eed_5eed_5eed_5eed;

    fn new(seed: u64, size: usize, Options { nic_atomics, maps_peers, timeout }: Options) -> Self {
        super::lock::allow_bias();
        let network = Strict::new(seed);
        let workers: Vec<_> = (0..size).map(|_| network.worker().unwrap()).collect();
        let addresses: Vec<_> = workers.iter().map(|worker| worker.address()).collect();
        let memory = |_| Memory {
            words: (0..SEGMENT / 8).map(|_| 0.into()).collect(),
            heap_end: SEGMENT.into(),
        };
        let memories: Vec<_> = (0..size).map(memory).map(Arc::new).collect();
        let limits = Limits::new(WINDOW, network.properties().max_message);
        let nets = workers.into_iter().enumerate().map(|(rank, worker)| {
            let config = Config {
                size,
                key: Self::KEY,
                limits,
                nic_atomics,
                rank,
                ports: 3,
                crowded: true,
                timeout,
            };
            let host = TestHost {
                memory: memories[rank].clone(),
                addresses: addresses.clone(),
                maps_peers,
            };
            Net::new(Box::new(network.clone()), worker, config, Box::new(host)).unwrap()
        });
        Self {
            seed,
            nets: nets.collect(),
            memories,
            addresses,
            network,
            barrier: Barrier::new(size),
        }
    }

    /// Runs `program` as every PE, and then shuts the job down.
    fn run(&self, program: impl Fn(usize, &Net) + Sync) {
        self.together(self.nets.len(), |pe| program(pe, &self.nets[pe]));
        self.together(self.nets.len(), |pe| self.finalize(pe));
    }

    fn finalize(&self, pe: usize) {
        let barrier = || {
            self.barrier.wait();
            Ok(())
        };
        self.nets[pe].shut_down(barrier).unwrap();
    }

    /// Runs `work` on so many threads. If one panics, or a minute passes, all engines fail, which ends their waits.
    fn together(&self, threads: usize, work: impl Fn(usize) + Sync) {
        std::thread::scope(|scope| {
            let (work, (report, reports)) = (&work, std::sync::mpsc::channel());
            for index in 0..threads {
                let report = report.clone();
                let thread =
                    std::thread::Builder::new().name(format!("seed {}, thread {index}", self.seed));
                let body = move || {
                    let passed =
                        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(index)))
                            .is_ok();
                    _ = report.send(passed);
                };
                thread.spawn_scoped(scope, body).unwrap();
            }
            if !(0..threads).all(|_| reports.recv_timeout(Duration::from_secs(60)) == Ok(true)) {
                self.nets.iter().for_each(|net| {
                    net.default.core.fail(crate::error!(Network, "the test failed"), false)
                });
                panic!("seed {} failed", self.seed);
            }
        });
    }

    /// Waits without calling any engine.
    fn watch<T>(&self, mut check: impl FnMut() -> Option<T>) -> T {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            if let Some(value) = check() {
                return value;
            }
            assert!(Instant::now() < deadline, "seed {}: nothing came", self.seed);
            self.nets[0].default.core.check().unwrap();
            std::thread::yield_now();
        }
    }
}

/// A few seeds, or as many as `FARSIDE_TEST_SEEDS` says.
fn seeds(usual: u64) -> Range<u64> {
    0..std::env::var("FARSIDE_TEST_SEEDS").map_or(usual, |count| count.parse().unwrap())
}
