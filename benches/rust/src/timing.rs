//! The method of `timing.h`: each row is the median of seven runs of at least 4 ms, printed as
//! "name<TAB>nanoseconds per operation<TAB>core distance before<TAB>and after".

use memmap2::MmapRaw;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use shmem::Shmem;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

const SAMPLES: usize = 7;
const SAMPLE_NS: f64 = 4e6;

pub struct Timer<'s> {
    shmem: &'s Shmem,
    /// Only rows whose name, between `^` and `$`, contains one of these comma-separated texts are run.
    filter: String,
    distance_file: Option<MmapRaw>,
}

impl<'s> Timer<'s> {
    pub fn new(shmem: &'s Shmem) -> std::io::Result<Self> {
        let map =
            |path| MmapRaw::map_raw(&std::fs::File::options().read(true).write(true).open(path)?);
        let distance_file = std::env::var_os("DISTANCE_FILE").map(map).transpose()?;
        Ok(Self { shmem, filter: std::env::var("ROWS").unwrap_or_default(), distance_file })
    }

    /// Times `kernel`, which runs its operation as often as it is told. Returns the figure, if it ran.
    pub fn row(&self, name: &str, kernel: &mut dyn FnMut(usize)) -> Option<f64> {
        if !self.filter.split(',').any(|text| format!("^{name}$").contains(text)) {
            return None;
        }
        let mut time = |count| {
            self.shmem.barrier();
            let start = Instant::now();
            kernel(count);
            let elapsed = start.elapsed().as_nanos() as f64;
            self.shmem.barrier();
            elapsed
        };
        let mut count = 1;
        time(count);
        loop {
            // Asks twice, so that one stall does not end the calibration.
            let mut shortest = [time(count).min(time(count))];
            self.shmem.broadcast(&mut shortest, 0);
            if shortest[0] >= SAMPLE_NS {
                break;
            }
            count *= 2;
        }
        let before = self.core_distance();
        let mut ns = [(); SAMPLES].map(|()| time(count) / count as f64);
        let after = self.core_distance();
        ns.sort_by(f64::total_cmp);
        if self.shmem.my_pe() == 0 {
            println!("{name}\t{:.2}\t{before:.0}\t{after:.0}", ns[SAMPLES / 2]);
        }
        Some(ns[SAMPLES / 2])
    }

    /// A cache line's round trip between the first two cores, outside the library under test.
    #[allow(unsafe_code)]
    fn core_distance(&self) -> f64 {
        let Some(file) = self.distance_file.as_ref().filter(|file| file.len() >= 8) else {
            return 0.0;
        };
        // SAFETY: the mapping starts with an aligned word, which the PEs access only atomically.
        let line = unsafe { AtomicU64::from_ptr(file.as_mut_ptr().cast()) };
        let me = self.shmem.my_pe();
        if me == 0 {
            line.store(0, Ordering::Relaxed);
        }
        self.shmem.barrier();
        let distance = if me < 2 { rally(line, me) } else { 0.0 };
        self.shmem.barrier();
        distance
    }
}

/// Takes turns with another PE on `line`, from the core `side`, and returns the shortest round trip.
fn rally(line: &AtomicU64, side: usize) -> f64 {
    const TRIPS: usize = 50;
    const WINDOWS: usize = 10;
    let (before, mut core) = (sched_getaffinity(None).expect("a thread has cores"), CpuSet::new());
    core.set(side);
    sched_setaffinity(None, &core).expect("the first two cores are allowed");
    let mut turns = (side as u64..).step_by(2);
    let window = |_| {
        let start = Instant::now();
        for turn in turns.by_ref().take(TRIPS) {
            #[allow(clippy::missing_spin_loop, reason = "a pause would be part of the distance")]
            while line.load(Ordering::Acquire) != turn {} // [turn]
            line.store(turn + 1, Ordering::Release); // [turn]
        }
        start.elapsed()
    };
    let shortest = (0..WINDOWS).map(window).min().unwrap_or_default();
    sched_setaffinity(None, &before).expect("it had them before");
    shortest.as_nanos() as f64 / TRIPS as f64
}
