//! The OpenSHMEM benchmarks in safe Rust. `SUITE=sweep` chooses the sweep.
#![deny(unsafe_code)]

mod rows;
mod sweep;
mod timing;

use shmem::Shmem;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;
const PAGE: usize = 4 * KIB;
/// Some processors move zeros faster. Doubles made of this byte are ordinary numbers.
const FILLING: u8 = 0x3f;

fn main() {
    Shmem::run(2, |shmem| {
        assert!(shmem.n_pes() > 1, "the benchmarks need 2 or more PEs");
        let timer = timing::Timer::new(shmem)?;
        match std::env::var("SUITE").as_deref() {
            Ok("sweep") => sweep::run(shmem, timer),
            _ => rows::run(shmem, timer),
        }
    });
}

/// `len` bytes of `room` that start on a page.
fn page_aligned(room: &mut Vec<u8>, len: usize) -> &mut [u8] {
    room.resize(len + PAGE, FILLING);
    let skipped = room.as_ptr().align_offset(PAGE);
    &mut room[skipped..][..len]
}
