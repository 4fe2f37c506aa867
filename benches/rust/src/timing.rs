//! The method of `timing.h`: each row is the median of seven runs of at least 4 ms, printed as
//! "name<TAB>nanoseconds per operation<TAB>core distance before<TAB>and after".

use memmap2::MmapRaw;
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

    /// The distance of two cores means nothing to more than two threads.
    pub fn ignore_distance(&mut self) {
        self.distance_file = None;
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

    /// A cache line's round trip between two PEs, outside the library under test.
    #[allow(unsafe_code)]
    fn core_distance(&self) -> f64 {
        const TRIPS: u64 = 500;
        let Some(file) = self.distance_file.as_ref().filter(|file| file.len() >= 8) else {
            return 0.0;
        };
        // SAFETY: the mapping starts with an aligned word, which both PEs access only atomically.
        let line = unsafe { AtomicU64::from_ptr(file.as_mut_ptr().cast()) };
        let me = self.shmem.my_pe() as u64;
        if me == 0 {
            line.store(0, Ordering::Relaxed);
        }
        self.shmem.barrier();
        let mut start = Instant::now();
        for turn in (me..2 * TRIPS).step_by(2) {
            #[allow(clippy::missing_spin_loop, reason = "a pause would be part of the distance")]
            while line.load(Ordering::Acquire) != turn {} // [turn]
            if turn == TRIPS {
                start = Instant::now();
            }
            line.store(turn + 1, Ordering::Release); // [turn]
        }
        let distance = start.elapsed().as_nanos() as f64 / (TRIPS / 2) as f64;
        self.shmem.barrier();
        distance
    }
}
