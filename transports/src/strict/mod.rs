//! A fabric for tests, within one process, that does all that [the contract](crate::fabric) allows and TCP never
//! does, as a seed decides. It panics when a caller breaks the contract.
//!
//! - Messages, the pieces of a put, and completions are each held back and reordered.
//! - Nothing happens at a worker unless that worker makes progress.
//! - A borrowed buffer is read at the last moment, and a put's token can be done long before its data lands.
//! - Calls are refused as busy, at random and when a short queue is full.
//! - An atomic reads its word in one step and writes it in another, so it loses a CPU's update in between.
//! - Every transfer must lie in live regions, of the right workers.

mod worker;
mod world;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use self::worker::StrictWorker;
use self::world::{Step, World};
use crate::fabric::{Fabric, MIN_MESSAGE, Properties, Quality, Result, Rma, Worker};

/// A small seeded generator (SplitMix64).
#[derive(Clone, Debug)]
pub struct Random(pub u64);

impl Random {
    /// The next 64 bits.
    pub fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    /// A number below `limit`.
    pub fn below(&mut self, limit: usize) -> usize {
        (self.word() % limit as u64) as usize
    }

    /// One of `choices`.
    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

/// The network. Its clones are the same network, so each process of a test job gets one as its [`Fabric`].
#[derive(Clone)]
pub struct Strict {
    properties: Properties,
    world: Arc<Mutex<World>>,
}

impl Strict {
    /// A network whose limits, registration mode and every decision come from `seed`.
    pub fn new(seed: u64) -> Self {
        let mut random = Random(seed);
        let properties = Properties {
            library: format!("strict transport, seed {seed}"),
            provider: "strict".into(),
            remarks: Vec::new(),
            quality: Quality::Rdma,
            max_message: random.pick(&[MIN_MESSAGE, 1500, 8192]),
            rma: Some(Rma {
                max_transfer: random.pick(&[3000, 1 << 20]),
                faster_from: [0, 2000, usize::MAX, 0][seed as usize % 4],
                registers_local: !seed.is_multiple_of(3),
                atomics: true,
            }),
        };
        let world = World {
            queue_depth: random.pick(&[2, 16, 256]),
            random,
            stations: Vec::new(),
            issued: 0,
        };
        Self { properties, world: Arc::new(Mutex::new(world)) }
    }

    /// Cuts off the worker with this address. The others are told if `noticed`, and otherwise just hear nothing.
    pub fn cut(&self, address: &[u8], noticed: bool) {
        let (mut world, lost) = (self.world(), station_of(address));
        world.stations[lost].cut = true;
        for station in (0..world.stations.len()).filter(|_| noticed) {
            world.schedule(station, Step::Failed(lost));
        }
    }

    /// How many bytes the worker with this address has exposed.
    pub fn exposed_bytes(&self, address: &[u8]) -> usize {
        let world = self.world();
        world.stations[station_of(address)]
            .regions
            .iter()
            .flatten()
            .filter(|r| r.2)
            .map(|region| region.1)
            .sum()
    }

    /// How many bytes of messages are waiting for the worker with this address.
    pub fn queued_bytes(&self, address: &[u8]) -> usize {
        let size = |step: &Step| if let Step::Message(bytes) = step { bytes.len() } else { 0 };
        self.world().stations[station_of(address)].steps.iter().map(size).sum()
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn station_of(address: &[u8]) -> usize {
    usize::from_le_bytes(address.try_into().expect("an address of the strict transport"))
}

impl Fabric for Strict {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn worker(&self) -> Result<Box<dyn Worker>> {
        Ok(Box::new(StrictWorker::new(self)))
    }
}
