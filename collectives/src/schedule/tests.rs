//! Plays every rank of a schedule in one process. A send completes only when it is received, which
//! is the least that a link may do.

use super::*;
use farside_runtime::Result;
use farside_runtime::reduce::{Combine, Kernel, Operation};
use std::collections::{HashMap, VecDeque};

/// An index into `Wires::done`, and a buffer.
type Posted = (usize, *mut u8, usize);

#[derive(Default)]
struct Wires {
    rank: usize,
    /// By sender and receiver: the sends and the receives that are not matched yet.
    open: HashMap<(usize, usize), [VecDeque<Posted>; 2]>,
    done: Vec<bool>,
}

impl Wires {
    fn start(&mut self, pair: (usize, usize), side: usize, start: *mut u8, len: usize) -> usize {
        let id = self.done.len();
        self.done.push(false);
        let queues = self.open.entry(pair).or_default();
        queues[side].push_back((id, start, len));
        if !queues[1 - side].is_empty() {
            let [send, receive] = [0, 1].map(|side| queues[side].pop_front().unwrap());
            assert_eq!(send.2, receive.2, "lengths between {pair:?}");
            // SAFETY: both buffers are valid until they are marked done.
            unsafe { std::ptr::copy(send.1, receive.1, len) };
            (self.done[send.0], self.done[receive.0]) = (true, true);
        }
        id
    }
}

impl Link for Wires {
    type Pending = usize;
    unsafe fn send(&mut self, to: usize, start: *const u8, len: usize) -> Result<Option<usize>> {
        Ok(Some(self.start((self.rank, to), 0, start.cast_mut(), len)))
    }
    unsafe fn receive(&mut self, from: usize, start: *mut u8, len: usize) -> Result<usize> {
        Ok(self.start((from, self.rank), 1, start, len))
    }
    fn test(&mut self, pending: &mut usize) -> Result<bool> {
        Ok(self.done[*pending])
    }
}

/// A run of ranks `first..end`. Only neighbouring runs join, and only in order.
type Element = [u32; 2];
const WIDTH: usize = size_of::<Element>();
struct Join;

impl Operation<Element> for Join {
    fn apply(left: Element, right: Element) -> Element {
        if left[1] == right[0] { [left[0], right[1]] } else { [u32::MAX; 2] }
    }
}

fn run_of(ranks: std::ops::Range<usize>, index: usize) -> Element {
    [ranks.start, ranks.end].map(|rank| (rank + index) as u32)
}

/// Plays `build` on `size` ranks, whose source and dest both start as `input(rank, index)`.
fn play(
    (size, count): (usize, usize),
    input: impl Fn(usize, usize) -> Element,
    build: impl Fn(&mut Schedule, Span, Span),
    expected: impl Fn(usize, usize) -> Element,
) {
    let sources: Vec<Vec<_>> =
        (0..size).map(|rank| (0..count).map(|i| input(rank, i)).collect()).collect();
    let mut dests = sources.clone();
    let runs = (0..size).map(|rank| {
        let mut schedule = Schedule::new(rank, size);
        build(
            &mut schedule,
            Buffer::Dest.span(0..count * WIDTH),
            Buffer::Source.span(0..count * WIDTH),
        );
        (rank, Run::new(schedule))
    });
    let (mut runs, mut wires): (Vec<_>, _) = (runs.collect(), Wires::default());
    let join: &dyn Combine = &Kernel::of::<Element, Join>();
    while !runs.is_empty() {
        let before = (runs.len(), wires.done.len());
        runs.retain_mut(|(rank, run)| {
            wires.rank = *rank;
            let buffers = (dests[*rank].as_mut_ptr().cast(), sources[*rank].as_ptr().cast());
            // SAFETY: the buffers outlive the runs.
            !unsafe { run.advance(&mut wires, buffers, Some(join)) }.unwrap()
        });
        assert_ne!(before, (runs.len(), wires.done.len()), "deadlock at {size} ranks");
    }
    assert!(wires.done.iter().all(|&done| done));
    for (rank, dest) in dests.iter().enumerate() {
        let wrong = (0..count).find(|&i| dest[i] != expected(rank, i));
        assert_eq!(wrong, None, "rank {rank} of {size}, {count} elements");
    }
}

/// Numbers of ranks and of elements, on both sides of every threshold.
fn shapes() -> impl Iterator<Item = (usize, usize)> {
    let short = (1..=18).flat_map(|size| [(size, 0), (size, 3)]);
    let long = [2, 3, 5, 8, 11].map(|size| (size, 8195));
    short.chain(long).chain([(3, 270_001), (1000, 1), (4096, 1)])
}

fn own_run(rank: usize, index: usize) -> Element {
    run_of(rank..rank + 1, index)
}

#[test]
fn reductions_and_scans_combine_in_rank_order() {
    for shape @ (size, _) in shapes() {
        let all = |_, i| run_of(0..size, i);
        play(shape, own_run, |s, dest, source| s.all_reduce(dest, source, WIDTH), all);
        play(shape, own_run, |s, dest, _| s.all_reduce(dest, dest, WIDTH), all);
        let scan =
            |prefix| move |s: &mut Schedule, dest, source| s.scan(dest, source, WIDTH, prefix);
        play(shape, own_run, scan(Prefix::Inclusive), |rank, i| run_of(0..rank + 1, i));
        play(shape, own_run, scan(Prefix::Exclusive), |rank, i| run_of(0..rank.max(1), i));
    }
}

#[test]
fn rooted_and_scattered_reductions_combine_in_rank_order() {
    for shape @ (size, _) in shapes() {
        for root in [0, size / 2, size - 1] {
            let expected =
                |rank, i| if rank == root { run_of(0..size, i) } else { own_run(rank, i) };
            play(shape, own_run, |s, dest, source| s.reduce(dest, source, WIDTH, root), expected);
            play(shape, own_run, |s, dest, _| s.reduce(dest, dest, WIDTH, root), expected);
        }
    }
    let short = (1..=18).chain([70]).map(|size| (size, 1));
    for (size, each) in short.chain([(2, 9000), (7, 3000)]) {
        // The first piece is shorter, so the second straddles its own result.
        let bound = |rank: usize| (rank * each).saturating_sub(each / 2);
        let count = |rank| bound(rank + 1) - bound(rank);
        let scatter = |s: &mut Schedule, all: Span, _| {
            let piece = |rank| all.part(bound(rank) * WIDTH..bound(rank + 1) * WIDTH);
            s.reduce_scatter(all.part(0..count(s.rank) * WIDTH), piece)
        };
        let expected = |rank, i| {
            if i < count(rank) { run_of(0..size, bound(rank) + i) } else { own_run(rank, i) }
        };
        play((size, bound(size)), own_run, scatter, expected);
    }
}

#[test]
fn a_broadcast_reaches_every_rank_from_any_root() {
    for shape @ (size, _) in shapes() {
        for root in [0, size / 2, size - 1] {
            play(shape, own_run, |s, dest, _| s.broadcast(dest, root), |_, i| own_run(root, i));
        }
    }
}

#[test]
fn gathers_and_all_to_alls_put_each_block_in_its_place() {
    for size in (1..=18).chain([70]) {
        // Even ranks give two elements and odd ranks none.
        let bound = |rank: usize| rank.next_multiple_of(2) * WIDTH;
        let gather = |s: &mut Schedule, dest, _| s.all_gather(dest, bound);
        play((size, bound(size) / WIDTH), own_run, gather, |_, i| own_run(i / 2 * 2, i));

        let block =
            |span: Span| move |rank: usize| Some(span.part(rank * WIDTH..(rank + 1) * WIDTH));
        let exchange = |s: &mut Schedule, dest, source| s.all_to_all(block(source), block(dest));
        let label = |rank, index| [rank as u32, index as u32];
        play((size, size), label, exchange, |rank, i| label(i, rank));
    }
}

#[test]
fn an_all_to_all_ends_although_its_ranks_end_their_rounds_at_different_peers() {
    const PLACE: usize = 5000;
    let count = |from: usize, to: usize| (from * 7 + to * 3) % 5 * PLACE / 4;
    let block = |all: Span, rank: usize, count: usize| {
        Some(all.part(rank * PLACE * WIDTH..(rank * PLACE + count) * WIDTH))
    };
    let exchange = |s: &mut Schedule, dest, source| {
        let own = s.rank;
        s.all_to_all(
            |to| block(source, to, count(own, to)),
            |from| block(dest, from, count(from, own)),
        )
    };
    let label = |rank, index| [rank as u32, index as u32];
    play((9, 9 * PLACE), label, exchange, |rank, i| match (i / PLACE, i % PLACE) {
        (from, offset) if offset < count(from, rank) => label(from, rank * PLACE + offset),
        _ => label(rank, i),
    });
}

#[test]
fn a_barrier_hears_from_every_rank() {
    for size in 1..=70 {
        let schedules = (0..size).map(|rank| {
            let mut schedule = Schedule::new(rank, size);
            schedule.barrier();
            schedule.steps
        });
        let schedules: Vec<_> = schedules.collect();
        let mut heard: Vec<u128> = (0..size).map(|rank| 1 << rank).collect();
        for (step, _) in schedules[0].iter().enumerate() {
            let news = |rank: usize| match schedules[rank][step] {
                Step::Receive { from, .. } => heard[rank] | heard[from],
                _ => heard[rank],
            };
            heard = (0..size).map(news).collect();
        }
        assert!(heard.iter().all(|ranks| ranks.count_ones() as usize == size));
        play((size, 0), own_run, |s, _, _| s.barrier(), own_run);
    }
}
