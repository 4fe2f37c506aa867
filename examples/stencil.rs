//! Heat flow on a ring of rows, split among the PEs. Each step puts a PE's edge rows into its
//! neighbours' halos with a signal, so no step needs a barrier.

use shmem::{Atomic, Cmp, Max, Shared, Shmem, Signal};
use std::f64::consts::TAU;

const ROWS: usize = 32;
const COLUMNS: usize = 256;
const STEPS: usize = 200;

type Row = [f64; COLUMNS];

fn main() {
    Shmem::run(4, |shmem| {
        let (me, pes) = (shmem.my_pe(), shmem.n_pes());
        let neighbours = [(me + pes - 1) % pes, (me + 1) % pes];
        // The rows from above and from below, for even and for odd steps.
        let halos = shmem.alloc::<Row, Shared>(4)?;
        let arrived = shmem.alloc::<u64, Atomic>(2)?;

        // A single wave keeps its shape and fades by a known factor each step.
        let (dy, dx) = (TAU / (ROWS * pes) as f64, TAU / COLUMNS as f64);
        let wave = |y: usize, x: usize| ((me * ROWS + y) as f64 * dy).sin() * (x as f64 * dx).sin();
        let fade = ((1.0 + 2.0 * dy.cos() + 2.0 * dx.cos()) / 5.0).powi(STEPS as i32);
        // Rows 0 and ROWS + 1 get copies of the halos.
        let mut now: Vec<Row> =
            (0..ROWS + 2).map(|y| std::array::from_fn(|x| wave(y, x))).collect();
        let mut next = now.clone();

        for step in 0..STEPS {
            let halo = |side| step % 2 * 2 + side;
            for (pe, edge, side) in [(neighbours[0], 1, 1), (neighbours[1], ROWS, 0)] {
                let signal = Signal::Add { index: side, value: 1 };
                halos.on(pe).put_signal(halo(side), &now[edge..=edge], &arrived, signal);
            }
            shmem.fence();
            for (side, row) in [(0, 0), (1, ROWS + 1)] {
                arrived.wait_until(side, Cmp::Gt, step as u64);
                now[row] = halos.local().read(halo(side));
            }
            for y in 1..=ROWS {
                for x in 0..COLUMNS {
                    let sides = now[y][(x + COLUMNS - 1) % COLUMNS] + now[y][(x + 1) % COLUMNS];
                    next[y][x] = (now[y][x] + now[y - 1][x] + now[y + 1][x] + sides) / 5.0;
                }
            }
            std::mem::swap(&mut now, &mut next);
        }

        let cells = (1..=ROWS).flat_map(|y| (0..COLUMNS).map(move |x| (y, x)));
        let error = cells.map(|(y, x)| (now[y][x] - fade * wave(y, x)).abs()).fold(0.0, f64::max);
        let error = shmem.reduce_value(error, Max);
        assert!(error < 1e-12, "the error is {error}");
        if me == 0 {
            println!("stencil: {STEPS} steps on {pes} PEs, error {error:.1e}: correct");
        }
        Ok(())
    });
}
